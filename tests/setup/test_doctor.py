"""`tsbatch doctor`, on this machine and on a private Slurm."""

import json
import math
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests import runs, scripted
from tests.cluster import ROOT, until, write_profile
from tests.command_line import invoke
from tests.engines.mock_server import MockServer
from tests.files import write_jsonl
from tsbatch.config.load import load_config
from tsbatch.config.profile import JobKind, Profile
from tsbatch.config.schema import Config
from tsbatch.runners.slurm.partitions import parse_nodes
from tsbatch.runners.slurm.profile_checks import misjudged_gpus
from tsbatch.setup.doctor import job_python, storage
from tsbatch.setup.doctor.probe import entropy_fault
from tsbatch.setup.doctor.site import check_site
from tsbatch.store.samples import Sample


class NegativeEntropy(scripted.ScriptedEngine):
    """As if log-probabilities came back in place of entropies."""

    def sample(self, requests):
        for traces in super().sample(requests):
            yield [replace(trace, entropy=-1.5) for trace in traces]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def doctor(*arguments, status=0):
    """The checklist as {"level topic": [text, ...]}."""
    result = invoke("doctor", *arguments)
    assert result.exit_code == status, result.output
    findings = {}
    for level, topic, text in re.findall(
        r"^(ok|warning|FAILED|skipped) +(\w+) +(.*(?:\n .*)*)", result.stdout, re.M
    ):
        findings.setdefault(f"{level} {topic}", []).append(text)
    return findings


def troubles(findings):
    return {key for key in findings if not key.startswith("ok")}


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_sound_config_passes_and_the_probe_leaves_nothing(tmp_path):
    schedules = {"cooling": {"by_position": {0: 1.2, 4: 0.6}}}
    models = [runs.model(), runs.model("greedy", temperatures=[0])]
    config = runs.write_config(tmp_path, models=models, arms=schedules, temperatures=[0.6, "cooling"])
    before = everything(tmp_path)
    findings = doctor(config, "--probe")
    assert not troubles(findings)
    assert findings["ok questions"] == ["d: 5 questions (math), gold answers usable"]
    assert [text.partition(":")[0] for text in findings["ok probe"]] == ["m", "greedy"]
    assert everything(tmp_path) == before


def test_it_goes_on_after_each_failure_and_names_its_line(tmp_path):
    runs.write_questions(tmp_path / "good.jsonl")
    (tmp_path / "twice.jsonl").write_text(2 * '{"id": "a", "question": "?", "answer": "1"}\n')
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.yaml").write_text(
        f"""datasets:
  - twice.jsonl
  - good.jsonl
models:
  - {{id: sound, engine: "{scripted.NAME}"}}
  - {{id: long, engine: "{scripted.NAME}", max_tokens: 40000}}
  - {{id: empty, engine: openai, engine_args: {{base_url: "http://127.0.0.1:9", api_key_env: NO_SUCH_KEY}}}}
judge: {{}}
"""
    )
    findings = doctor("c.yaml", "--probe", status=2)
    assert re.match(r"c.yaml, line 2: .*twice.jsonl, line 2", *findings["FAILED questions"])
    assert re.match(r"c.yaml, line 6: max_tokens is 40000.* 32768-token context", *findings["FAILED model"])
    assert "Set NO_SUCH_KEY" in findings["FAILED key"][0]
    assert "Set OPENAI_API_KEY" in findings["warning judge"][0]
    assert {"ok questions", "ok model", "ok python"} <= set(findings)
    assert not any("probe" in key for key in findings)


def test_the_cluster_is_checked_even_if_the_config_is_not_sound(slurm, tmp_path):
    config = runs.write_config(tmp_path, temperature=0.6)
    findings = doctor(config, "--cluster", write_profile(tmp_path, generate={"partition": "gpus"}), status=2)
    assert "Did you mean 'temperatures'?" in findings["FAILED config"][0]
    assert re.search(r"Correct `generate`.* gpu \(gpu:h100:8, 128 CPUs, 1024G\)", *findings["FAILED slurm"])
    assert len(findings["ok slurm"]) == 2


def test_an_existing_run_is_held_to_its_settings_and_left_alone(tmp_path):
    runs.sample(run := runs.start(tmp_path))
    before = everything(tmp_path)
    grown = doctor("config.yaml", "--run-dir", run.path, "--set", "samples=10")
    assert grown["ok disk"][0].startswith("20 traces to draw")
    changed = doctor("config.yaml", "--run-dir", run.path, "--set", "max_tokens=10", status=2)
    assert "cannot be pooled" in changed["FAILED model"][0]
    assert everything(tmp_path) == before


@pytest.mark.parametrize(("free", "level"), [(1100, "ok"), (800, "warning"), (400, "failed")])
def test_disk_space_is_set_against_traces_of_half_and_of_full_length(tmp_path, monkeypatch, free, level):
    run = runs.start(tmp_path, temperatures=[1], samples=20_000, max_tokens=6600)  # 100,000 traces of 10 kB
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free * 10**6))
    finding = storage.check_disk(run)
    assert finding.level.lower() == level
    assert "about 505 MB, or 1 GB if all" in finding.text


def test_folders_on_the_login_nodes_own_disk_are_named(tmp_path, monkeypatch):
    home, scratch = tmp_path / "shared home", tmp_path / "shared home" / "local"
    scratch.mkdir(parents=True)
    escaped = str(home).replace(" ", r"\040")
    (tmp_path / "mounts").write_text(
        f"/dev/sda / xfs rw 0 0\nauto {escaped} autofs rw 0 0\nnas:/h {escaped} nfs4 rw 0 0\n"
        f"tmpfs {escaped}/local tmpfs rw 0 0\n"
    )
    monkeypatch.setattr(storage, "_MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(scratch / "hub"))
    config, _ = load_config(runs.write_config(tmp_path, models=["some/model"]))

    def warned(profile, config, run_dir):
        found = storage.check_sharing(profile, config, run_dir, has_other_machines=True)
        return [finding.text.partition(",")[0] for finding in found if finding.level == "warning"]

    assert warned(Profile(), config, scratch / "run") == ["The run's place", "The hub's cache", "This Python"]
    assert warned(Profile(python="python3"), None, home / "run") == []


def test_the_sandbox_is_tried_for_a_code_task(tmp_path):
    tests = json.dumps([{"input": "1\n", "output": "1\n", "testtype": "stdin"}])
    row = {
        "question_id": "a",
        "question_content": "Echo.",
        "public_test_cases": tests,
        "private_test_cases": tests,
    }
    (tmp_path / "code.jsonl").write_text(json.dumps(row))
    dataset = {"path": "code.jsonl", "task": "code", "grading": {"sandbox": "none", "packages": []}}
    config = runs.write_config(tmp_path, datasets=[dataset])
    assert "all your rights" in doctor(config)["warning sandbox"][0]
    findings = doctor(config, "--set", "datasets.0.grading.packages=[no_such_package]", status=2)
    assert "no_such_package" in findings["FAILED sandbox"][0]


def python_findings(tmp_path, models=None, will_probe=False, **profile):
    config, _ = load_config(runs.write_config(tmp_path, models=models or [runs.model()]))
    found = job_python.check_pythons(config, None, Profile.model_validate(profile), tmp_path, will_probe)
    return "\n".join(f"{finding.level} {finding.topic} {finding.text}" for finding in found)


def with_modules(folder, **sources):
    """A set-up line that puts these modules before the installed ones."""
    folder.mkdir()
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return f"export PYTHONPATH={shlex.quote(str(folder))}:$PYTHONPATH"


def test_the_jobs_python_is_the_one_after_the_set_up_lines(tmp_path):
    old = with_modules(tmp_path / "old one", tsbatch="__version__ = '0.0.1'")
    found = python_findings(tmp_path, generate={"setup": [old]})
    assert re.search(r"FAILED python generate jobs: .* has tsbatch 0\.0\.1\. Install", found)
    assert "ok python cpu, advance jobs" in found


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            {"setup": ["true", "no-module load cuda"]},
            "status 127: no-module load cuda (no-module: command not found)",
        ),
        ({"python": "/no/such/python"}, "did not start, or died (/no/such/python: No such file"),
        ({"python": f"{shlex.quote(sys.executable)} -S -E"}, "cannot run tsbatch (ModuleNotFoundError"),
    ],
)
def test_a_python_that_cannot_run_jobs_is_explained(tmp_path, profile, message):
    (found,) = python_findings(tmp_path, **profile).splitlines()
    assert found.startswith("FAILED python") and message in found


def test_a_set_up_line_that_never_ends_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(job_python, "PATIENCE", 0.2)
    assert "no answer" in python_findings(tmp_path, setup=["sleep 500"])


def test_an_engine_that_does_not_import_fails_unless_a_probe_follows(tmp_path):
    broken = with_modules(tmp_path / "broken", torch="raise OSError('libcudart.so: not found')")
    keys = {"models": [{"id": "some/model", "engine": "torch"}], "setup": [broken]}
    assert re.search(r"FAILED engine some/model: .*libcudart.so", python_findings(tmp_path, **keys))
    assert "FAILED" not in python_findings(tmp_path, will_probe=True, **keys)


def test_the_site_limits_are_checked(slurm, tmp_path):
    slurm.call("scontrol", "update", "PartitionName=gpu", "MaxTime=10")
    slurm.call("scontrol", "update", "PartitionName=cpu", "State=DOWN")
    models = [runs.model(), runs.model("big")]
    config = runs.write_config(tmp_path, models=models, shard_samples=2)
    sizes = {"big": {"gres": "gpu:h100:9", "time": "5:00"}, "typo": {}}
    profile = write_profile(tmp_path, models=sizes, max_array=4)
    findings = doctor(config, "--cluster", profile, "--run-dir", "100%", status=2)
    too_long, too_many = findings["FAILED slurm"]
    assert "`generate.time` is 20:00, but the partition allows 0:10:00" in too_long
    assert "`models.big`" in too_many
    assert "`cpu.partition`, cpu, as up" in findings["warning slurm"][0]
    assert "'%'" in findings["FAILED run"][0] and "'typo'" in findings["warning profile"][0]
    assert findings["ok limits"][0].startswith("18 generate tasks in 6 arrays of at most 4")
    changes = "--set", "cluster.max_array=5000", "--set", "cluster.generate.partition=whole"
    findings = doctor(config, "--cluster", profile, *changes, status=2)
    assert "bills its 4 GPUs" in findings["warning gpu"][0]
    assert "at most 1001" in findings["FAILED limits"][0]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({}, "set `gres: gpu:h100:4` and `gpus_per_engine: 1`"),
        ({"gres": "gpu:2"}, "set `gres: gpu:4` and `gpus_per_engine: 2`"),
        ({"gres": None, "gpus": 2, "partition": "gpu"}, "asks Slurm for nothing"),
        ({"gres": "gpu:4", "gpus_per_engine": 1}, None),
    ],
)
def test_gpus_that_would_be_billed_and_not_used_are_pointed_out(keys, advice):
    nodes = parse_nodes(
        "whole|up|infinite|8|1|gpu:h100:4|1|1|EXCLUSIVE|x\ngpu|up|infinite|8|1|gpu:4|1|1|NO|x"
    )
    profile = Profile(generate={"partition": "whole", "gres": "gpu:h100:1"} | keys)
    note = misjudged_gpus(profile, JobKind("generate", "m"), nodes)
    assert advice in note if advice else note is None


def test_a_limit_on_queued_jobs_is_reported(slurm, tmp_path, monkeypatch):
    # Slurm enforces this limit only with accounting, so its refusal is added in front of the real sbatch.
    (tmp_path / "sbatch").write_text(
        f"""#!/bin/bash
        [[ $* =~ --array=0-([0-9]+) ]] && ((BASH_REMATCH[1] >= ROOM)) &&
            echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2 && exit 1
        exec {shutil.which("sbatch")} "$@"
        """
    )
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    run, profile = runs.start(tmp_path, shard_samples=1), Profile(generate={"partition": "gpu"})

    def limits(room):
        monkeypatch.setenv("ROOM", str(room))
        return next(found for found in check_site(profile, None, run, run.path) if found.topic == "limits")

    assert "queue" not in limits(17).text
    assert "lets you queue 5 now" in limits(5).text
    assert limits(0).level == "warning"


def test_a_probe_on_slurm_reports_each_model_and_tries_no_failure_twice(slurm, tmp_path):
    (faults := tmp_path / "faults").mkdir()
    (faults / "gpu-oom").touch()
    (shared := tmp_path / "shared place").mkdir()
    models = [
        runs.model("fine"),
        runs.model("huge", engine_args={"faults": str(faults)}),
        {"id": "wrong", "engine": "tests.setup.test_doctor:NegativeEntropy"},
    ]
    profile = write_profile(tmp_path, generate={"time": "4:00:00"})
    arguments = runs.write_config(tmp_path, models=models), "--cluster", profile, "--run-dir", shared / "run"
    findings = doctor(*arguments, "--probe", status=1)
    assert findings["ok probe"][0].startswith("fine: scripted 1")
    huge, wrong = findings["FAILED probe"]
    assert huge.startswith("huge: out of GPU memory") and "Tried to allocate" in huge
    assert "an entropy of -1.5" in wrong
    assert len((faults / "loads").read_text().splitlines()) == 1
    assert slurm.call("squeue", "-h", "--states=all", "-o", "%l %P").splitlines() == ["30:00 gpu"] * 3
    assert not any(shared.iterdir())


def test_an_interrupted_probe_leaves_no_job_and_no_file(slurm, tmp_path):
    slurm.call("sbatch", "-p", "gpu", "--gres=gpu:8", "-J", "other", "-o", "/dev/null", "--wrap", "sleep 600")
    arguments = ["doctor", runs.write_config(tmp_path), "--cluster", write_profile(tmp_path), "--probe"]
    before = everything(tmp_path)

    with subprocess.Popen([sys.executable, "-m", "tsbatch", *arguments]) as command:
        until(lambda: "tsbatch-" in slurm.call("squeue", "-h", "-o", "%j"))
        command.terminate()
    assert command.returncode == 1
    assert slurm.call("squeue", "-h", "-o", "%j").split() == ["other"]
    assert everything(tmp_path) == before


def test_a_server_is_probed_and_its_entropy_called_a_bound(tmp_path):
    with MockServer() as server:
        model = {"id": "served", "engine": "openai", "engine_args": {"base_url": server.url}}
        findings = doctor(runs.write_config(tmp_path, models=[model]), "--probe")
    assert "is a lower bound" in findings["ok probe"][0]


@pytest.mark.model
def test_a_real_model_is_probed_and_a_job_without_a_gpu_is_warned_of(slurm, tmp_path):
    torch = pytest.importorskip("torch")
    from tests.engines.tiny_model import VOCABULARY, build_tiny_model

    build_tiny_model(tmp_path / "tiny")
    config = runs.write_config(tmp_path, models=[{"id": "tiny"}, {"id": "tiny", "name": "idle"}])
    no_vllm = with_modules(tmp_path / "hide", sitecustomize="import sys; sys.modules['vllm'] = None")
    profile = write_profile(tmp_path, setup=[no_vllm], models={"idle": {"gres": None}})
    findings = doctor(config, "--cluster", profile)
    assert re.search(rf"auto is torch {re.escape(torch.__version__)}$", *findings["ok engine"])
    assert findings["warning gpu"][0].startswith("The jobs of idle ask for no GPU")
    assert len(findings["warning gpu"]) == (1 if torch.version.cuda else 2)

    probed = doctor(config, "--set", "models=[{id: tiny, engine: torch}]", "--probe")
    entropy = re.search(r"^tiny: torch .* ([\d.]+) nats, is exact", *probed["ok probe"])
    assert 0 < float(entropy[1]) < math.log(VOCABULARY)


@pytest.mark.parametrize(
    ("mean", "by_token", "is_sound"),
    [
        (1.5, [1, 2], True),
        (0.0, [], True),
        (None, [], False),
        (1, [3, -1], False),
        (50, [], False),
        (2, [1], False),
    ],
)
def test_the_entropy_check(mean, by_token, is_sound):
    assert (entropy_fault([Sample(0, 0, "", entropy=mean, token_entropy=by_token)]) is None) == is_sound


def test_references_that_fail_their_tests_are_named(tmp_path):
    rows = [
        {
            "id": name,
            "text": "Halve.",
            "code": f"def f(n):\n    return n {sign} 2",
            "test_list": ["assert f(3) == 1.5"],
        }
        for name, sign in {"sound": "/", "unsolvable": "//"}.items()
    ]
    dataset = {"path": str(write_jsonl(tmp_path / "code.jsonl", rows)), "task": "code"}
    [text] = doctor(runs.write_config(tmp_path, datasets=[dataset]))["warning reference"]
    assert "1 of 2" in text and "exclude: ['unsolvable']" in " ".join(text.split())
    findings = doctor(runs.write_config(tmp_path, datasets=[dataset | {"exclude": ["unsolvable"]}]))
    assert findings["ok reference"] == ["code: the tests pass 1 reference solution"]
    write_jsonl(tmp_path / "code.jsonl", [rows[0], rows[1] | {"id": "cut", "code": "def f(n"}])
    [text] = doctor(runs.write_config(tmp_path, datasets=[dataset]))["warning reference"]
    assert " ".join(text.split()).endswith("is not valid Python: cut.")


def test_golds_that_the_rules_cannot_read_are_counted(tmp_path):
    rows = [{"id": n, "question": "p=1", "answer": gold} for n, gold in enumerate(["7", "It is never so."])]
    config = runs.write_config(tmp_path, datasets=[str(write_jsonl(tmp_path / "worded.jsonl", rows))])
    assert "cannot read 1 of the 2 gold answers" in doctor(config)["warning questions"][0]


def test_engine_args_are_checked_by_the_engine_that_auto_turns_out_to_be(tmp_path):
    pytest.importorskip("torch")
    model = {"id": "org/model", "engine_args": {"no_such_option": 1}}
    config = Config.model_validate({"models": [model], "datasets": ["aime25"]})
    findings = {each.topic: each for each in job_python.check_pythons(config, None, None, tmp_path, False)}
    assert findings["options"].level == "FAILED" and "no_such_option" in findings["options"].text


def test_a_scorer_is_tried_in_the_python_of_its_jobs(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def length(question, trace):\n    return len(trace)\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = runs.start(tmp_path, scorers={"long": {"function": "only_here:length"}})
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def finding(**profile):
        found = job_python.check_pythons(run.config, run, Profile(**profile), tmp_path, False)
        return next(each.text for each in found if each.topic == "stage")

    assert "The scorer 'long' cannot be used" in finding()
    assert finding(setup=[f"export PYTHONPATH={ROOT}:{tmp_path}"]) == "the scorer long has what it needs"
