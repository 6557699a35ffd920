"""`tsbatch init`: the files, and the profile that it makes of a cluster."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.command_line import tsbatch
from tsbatch.config.load import load_config
from tsbatch.config.profile import JobKind
from tsbatch.config.templates import templates
from tsbatch.runners.profiles import choose_profile
from tsbatch.runners.slurm import partitions
from tsbatch.runners.slurm.partitions import parse_nodes
from tsbatch.runners.slurm.profile_checks import check_cluster
from tsbatch.runners.slurm.starter_profile import cpu_choices, generate_choices
from tsbatch.setup.init import shipped_configs
from tsbatch.stages.prepare.questions import load_questions

# Lines as `sinfo --exact --format=%P|%a|%l|%c|%m|%G|%p|%D|%h|%f` prints them.
LARGE_SITE = """\
debug*|up|30:00|96|1031000|gpu:h100:4(S:0-1)|1|2|NO|(null)
batch|up|3-00:00:00|128|257000|(null)|1|400|NO|amd,milan
gpu|up|2-00:00:00|64|515000|gpu:a100:4(S:0-1)|1|90|NO|(null)
gpu|up|2-00:00:00|64|515000|gpu:nvidia_h100_1g.10gb:28(S:0-1)|1|4|NO|(null)
hopper|up|2:00:00|56+|515000+|gpu:nvidia_h100_80gb_hbm3:8(S:0,2),shard:h100:64(S:0-1)|1|8|NO|(null)
new|down|infinite|96|2063000|gpu:h100:8|1|64|NO|(null)
empty|up|infinite|0|0|(null)|1|0|NO|(null)
"""


def init(*arguments, status=0):
    return tsbatch("init", *arguments, status=status)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def profile_in(folder):
    return choose_profile(str(folder / "cluster.yaml"), folder / "run")


@pytest.fixture
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


def test_without_slurm_it_writes_the_quickstart_and_the_template(tmp_path, no_slurm):
    folder = tmp_path / "my sweeps"
    output = init(folder)
    config, _ = load_config(folder / "quickstart.yaml")
    assert all(Path(d.path).is_relative_to(folder) and load_questions(d) for d in config.datasets)
    assert (folder / "cluster.yaml").read_text() == (templates("slurm") / "h100.yaml").read_text()
    assert "template for H100" in output
    launch = [
        "tsbatch",
        "launch",
        str(folder / "quickstart.yaml"),
        "--run-dir",
        str(folder / "runs/quickstart"),
    ]
    assert shlex.split(output.splitlines()[-1]) == launch


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_is_offered_and_loads(tmp_path, no_slurm, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert name in init("--help")
    init("--config", name)
    assert load_config(tmp_path / f"{name}.yaml")[0].models


def test_nothing_is_overwritten_and_what_is_missing_comes_back(tmp_path, no_slurm):
    init(tmp_path)
    for path in files(tmp_path):
        path.write_text("mine")
    before = files(tmp_path)
    assert "Wrote" not in init(tmp_path)
    assert files(tmp_path) == before
    (tmp_path / "quickstart.yaml").unlink()
    assert init(tmp_path).count("Wrote") == 1
    assert {path for path, text in files(tmp_path).items() if text != b"mine"} == {
        tmp_path / "quickstart.yaml"
    }


def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, no_slurm):
    assert "Did you mean 'paper'?" in init(tmp_path / "new", "--config", "papr", status=2)
    assert not (tmp_path / "new").exists()
    (tmp_path / "file").write_text("mine")
    for folder in ("file", "file/below"):
        assert "Cannot make the folder" in init(tmp_path / folder, status=2)


def test_a_large_site_gives_whole_h100s_within_the_limit_and_a_partition_without_gpus():
    nodes = parse_nodes(LARGE_SITE)
    best, second, *_ = generate_choices(nodes)
    gres = "gpu:nvidia_h100_80gb_hbm3:1"
    assert best == {"partition": "hopper", "gres": gres, "cpus": 7, "mem": "62G", "time": "2:00:00"}
    assert second == {"partition": "gpu", "gres": "gpu:a100:1", "cpus": 16, "mem": "125G", "time": "4:00:00"}
    assert cpu_choices(nodes)[0] == {"partition": "batch", "cpus": 8, "mem": "16G", "time": "1:00:00"}


def test_gpus_without_a_type_are_told_apart_by_their_features():
    nodes = parse_nodes(
        "gpu*|up|infinite|32|1|gpu:4|1|20|NO|v100,ib\ngpu*|up|infinite|32|1|gpu:4(S:0)|1|2|NO|ib,H100\n"
    )
    expected = {"gres": "gpu:1", "constraint": "H100", "cpus": 8, "mem": None, "time": "4:00:00"}
    assert generate_choices(nodes)[0] == {"partition": "gpu", **expected}


def test_a_cluster_without_gpus_asks_for_none():
    (choice,) = generate_choices(parse_nodes("main*|up|1-00:00:00|4|8000|(null)|1|3|NO|(null)"))
    assert choice == {"partition": "main", "gres": None, "cpus": 4, "mem": "7G", "time": "4:00:00"}


def test_the_profile_of_a_real_cluster_is_accepted_by_it(slurm, tmp_path):
    assert f"--cluster {tmp_path / 'cluster.yaml'}" in init(tmp_path)
    written = yaml.safe_load((tmp_path / "cluster.yaml").read_text())
    eighth = {"partition": "gpu", "gres": "gpu:h100:1", "cpus": 16, "mem": "128G", "time": "4:00:00"}
    assert written["generate"].items() >= eighth.items()
    assert written["cpu"]["partition"] == "cpu"
    check_cluster(profile_in(tmp_path), tmp_path / "run", [JobKind("generate", "m")])

    # A partition that sinfo lists but that refuses our jobs is passed over, and a time limit is kept.
    slurm.call("scontrol", "update", "PartitionName=gpu", "MinNodes=2")
    for name in ("cpu", "wide", "whole"):
        slurm.call("scontrol", "update", f"PartitionName={name}", "MaxTime=45")
    init(tmp_path / "again")
    profile = profile_in(tmp_path / "again")
    assert (profile.generate.partition, profile.generate.time, profile.cpu.time) == (
        "cpu",
        "0:45:00",
        "0:45:00",
    )
    check_cluster(profile, tmp_path / "run", [JobKind("generate", "m")])


def test_an_exclusive_partition_gets_an_engine_for_each_gpu(slurm, tmp_path):
    for name in ("cpu", "gpu", "urgent", "wide"):
        slurm.call("scontrol", "update", f"PartitionName={name}", "State=INACTIVE")
    assert "an engine on every GPU" in init(tmp_path)
    generate = profile_in(tmp_path).generate
    assert (generate.gres, generate.engines, generate.cpus, generate.parallel) == ("gpu:h100:4", 4, 64, 16)
    check_cluster(profile_in(tmp_path), tmp_path / "run", [JobKind("generate", "m")])


def test_whole_nodes_come_second_and_can_be_had_without_gres():
    listing = (
        "a|up|infinite|96|512000|gpu:h100:4|1|9|EXCLUSIVE|(null)\nb|up|infinite|96|512000|gpu:h100:4|1|2|NO|x"
    )
    shared, whole, without_gres = generate_choices(parse_nodes(listing))
    assert (shared["gres"], whole["gres"]) == ("gpu:h100:1", "gpu:h100:4")
    assert without_gres == whole | {"gres": None, "mem": None, "gpus": 4}
    assert all(kind.is_exclusive for kind in parse_nodes(listing, gives_whole_nodes=True))


def test_whole_nodes_are_seen_where_only_scontrol_shows_them(monkeypatch):
    """These are the forms of Slurm 26.05."""
    kinds = {"a": "NODE", "b": "TOPO", "c": "USER", "d": "NO"}

    def call(*command, **_):
        if command[0] == "sinfo":
            return "\n".join(f"{name}*|up|infinite|96|512000|gpu:8|1|9|NO|(null)" for name in kinds)
        return "".join(
            f"PartitionName={name}\n   Exclusive={kind} GraceTime=0\n\n" for name, kind in kinds.items()
        )

    monkeypatch.setattr(partitions.programs, "call", call)
    assert [kind.is_exclusive for kind in partitions.read_nodes()] == [True, True, False, False]
