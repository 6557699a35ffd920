"""What goes into a real Slurm's queue. Another job fills the node, so nothing runs and no test waits."""

import json
import re
import shutil
import sys
from dataclasses import replace

import pytest

from tests import runs
from tests.cluster import HOW_TO_GET, is_installed, private_cluster, until, write_profile
from tests.command_line import tsbatch
from tests.judge.judge_server import JudgeServer
from tests.runners.slurm.sweeps import Sweep, wrap
from tsbatch.runners.slurm import resubmit
from tsbatch.runners.slurm.squeue import read_queue

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def full_cluster():
    """A cluster for all tests of a module, and the id of the job that fills its first node."""
    if not is_installed():
        pytest.skip(HOW_TO_GET)
    with private_cluster() as cluster:
        blocker = cluster.occupy()
        until(lambda: cluster.show(blocker)["JobState"] == "RUNNING")
        yield cluster, blocker


@pytest.fixture
def sweep(full_cluster, tmp_path):
    cluster, blocker = full_cluster
    sweep = Sweep(cluster, tmp_path).configure()
    sweep.blocker = blocker
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.variables.items():
            patch.setenv(name, value)
        yield sweep
    cluster.call("scancel", "--state=PENDING", "--me")
    cluster.call("scontrol", "update", "PartitionName=gpu", "State=UP", "MaxTime=UNLIMITED")
    until(lambda: not cluster.queue())


@pytest.fixture
def server():
    with JudgeServer() as server:
        yield server
        server.shutdown()


def launch(sweep, *options, status=0, **profile):
    return tsbatch(*sweep.launch_line(**profile), *options, status=status)


def queued(sweep):
    stages = ("generate", "verify", "aggregate", "vote", "report", "advance")
    return [len(sweep.cluster.queue(stage)) for stage in stages]


def waits_for(sweep, stage):
    return sweep.cluster.show(sweep.cluster.queue(stage)[0])["Dependency"]


def advance(sweep):
    """Play the advance job here."""
    sweep.cluster.call("scancel", *sweep.cluster.queue("advance"))
    return resubmit.advance(sweep.run, sweep.jobs("advance")[-1])


def test_resubmit_twice_and_from_two_shells_submits_each_task_once(sweep):
    launch(sweep)
    before = sweep.cluster.queue()
    assert queued(sweep) == [2, 1, 1, 1, 1, 1]
    assert "6 task(s) were in the queue already" in tsbatch("resubmit", sweep.path)
    assert sorted(sweep.cluster.queue()) == sorted(before)

    sweep.cluster.call("scancel", sweep.cluster.queue("generate")[0])
    shells = [sweep.cluster.start("resubmit", sweep.path) for _ in range(2)]
    outputs = [shell.communicate()[0] for shell in shells]
    assert sorted("generate m, 1 task(s)" in output for output in outputs) == [False, True], outputs
    assert queued(sweep) == [2, 1, 1, 1, 1, 1]
    assert not set(sweep.cluster.queue("verify")) & set(before), "it would not have waited for the retry"
    assert all(f"afterany:{job.job_id}" in waits_for(sweep, "verify") for job in sweep.jobs("generate"))
    assert not json.loads(tsbatch("status", sweep.path, "--json"))["failures"]


def test_a_lost_follow_up_is_replaced_with_those_after_it(sweep):
    launch(sweep)
    sampling = sweep.cluster.queue("generate") + sweep.cluster.queue("verify")
    sweep.cluster.call("scancel", *sweep.cluster.queue("aggregate"))
    tsbatch("resubmit", sweep.path)
    assert queued(sweep) == [2, 1, 1, 1, 1, 1] and set(sampling) <= set(sweep.cluster.queue())
    assert f"afterany:{sweep.jobs('aggregate')[-1].job_id}" in waits_for(sweep, "vote")


def test_set_reaches_tasks_that_wait_and_lasts(sweep):
    launch(sweep)
    output = tsbatch("resubmit", sweep.path, "--set", "cluster.generate.time=8:00:00")
    assert "2 waiting task(s) had other resources" in output and queued(sweep) == [2, 1, 1, 1, 1, 1]
    tsbatch("cancel", sweep.path)
    tsbatch("resubmit", sweep.path)
    assert sweep.cluster.show(sweep.cluster.queue("generate")[0])["TimeLimit"] == "08:00:00"


@pytest.mark.parametrize("dies_at", [0, 1, 2, 5])
def test_resubmit_after_sbatch_took_a_job_and_its_answer_was_lost(sweep, monkeypatch, dies_at):
    calls = sweep.folder / "calls"
    script = f"""if [[ $1 != -* ]]; then
        echo >> {calls}
        if (($(wc -l < {calls}) == {dies_at + 1})); then
            sbatch "$@"; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1
        fi
    fi"""
    monkeypatch.setenv("PATH", wrap(sweep.folder, "sbatch", script))
    assert "Run the command again" in launch(sweep, status=1)
    tsbatch("resubmit", sweep.path)
    assert queued(sweep) == [2, 1, 1, 1, 1, 1]
    assert all(task.job.job_id for task in read_queue(sweep.run).live)


def test_status_calls_squeue_once_and_nothing_else(sweep, monkeypatch):
    launch(sweep)
    for program in ("squeue", "sacct", "scontrol", "sinfo"):
        path = wrap(sweep.folder, program, f"echo {program} >> {sweep.folder}/calls")
    monkeypatch.setenv("PATH", path)
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    state = json.loads(tsbatch("status", sweep.path, "--json"))
    assert (sweep.folder / "calls").read_text() == "squeue\n"
    assert state["queued_tasks"] == 7 and state["stages"]["generate"]["pending"] == 2


def test_cancel_and_logs_touch_only_this_run(sweep):
    launch(sweep)
    mine = set(sweep.cluster.queue())
    launch(Sweep(sweep.cluster, sweep.folder, "other").configure())
    copy = shutil.copytree(sweep.path, sweep.folder / "copy")
    assert "has no jobs" in tsbatch("cancel", copy) and "No task has failed" in tsbatch(
        "logs", copy, "--failed"
    )
    assert "generate m, 2 task(s)" in tsbatch("resubmit", copy)
    others = set(sweep.cluster.queue()) - mine
    assert len(others) == 14

    (sweep.folder / "link").symlink_to(sweep.path)
    assert "Cancelled 7 task(s)" in tsbatch("cancel", sweep.folder / "link")
    assert set(sweep.cluster.queue()) == others
    assert sweep.cluster.show(sweep.blocker)["JobState"] == "RUNNING"
    assert tsbatch("logs", sweep.path, "--failed").count("generate m_T") == 2
    assert "No task has failed" in tsbatch("logs", copy, "--failed")
    assert "cancelled" in resubmit.advance(sweep.run, sweep.jobs("advance")[-1]).summary()


def test_the_profile_beats_the_environment_of_a_job_around_us(sweep, monkeypatch):
    around = {
        "SLURM_JOB_ID": sweep.blocker,
        "SLURM_ARRAY_TASK_ID": "3",
        "SLURM_MEM_PER_CPU": "7",
        "CUDA_VISIBLE_DEVICES": "5",
        "SBATCH_PARTITION": "urgent",
        "SBATCH_TIMELIMIT": "1",
        "SBATCH_MEM_PER_CPU": "7",
        "SBATCH_GRES": "gpu:4",
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_JOB_NAME": "mine",
        "SBATCH_WAIT": "1",
        "SBATCH_ACCOUNT": "lab",
    }
    for name, value in around.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", wrap(sweep.folder, "sbatch", f"env > {sweep.folder}/seen"))
    sweep.configure(("small", "large"))
    launch(sweep, models={"large": {"gres": "gpu:h100:2", "mem": "3G", "sbatch": {"comment": "a 'b' c"}}})
    keys = "Partition", "TimeLimit", "MinMemoryNode", "TresPerNode", "Requeue", "Account"
    shown = [sweep.cluster.show(job.job_id) for job in sweep.jobs("generate") + sweep.jobs("verify")[:1]]
    assert [[job.get(key, "").removeprefix("gres")[-10:] for key in keys] for job in shown] == [
        ["gpu", "00:20:00", "1G", "gpu:h100:1", "1", "lab"],
        ["gpu", "00:20:00", "3G", "gpu:h100:2", "1", "lab"],
        ["cpu", "00:20:00", "1G", "", "1", "lab"],
    ]
    seen = {line.partition("=")[0] for line in (sweep.folder / "seen").read_text().splitlines()}
    assert "SLURM_CONF" in seen and not seen & {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "CUDA_VISIBLE_DEVICES"}


def test_what_slurm_would_refuse_is_refused_before_anything_is_written(sweep):
    assert "Correct `generate`" in launch(sweep, status=2, generate={"partition": "nowhere"})
    assert "Correct `models.m`" in launch(sweep, status=2, models={"m": {"gres": "gpu:h100:9"}})
    assert "Correct `cpu`" in launch(sweep, status=2, cpu={"sbatch": {"no-such-option": 1}})
    assert not sweep.path.exists()
    sweep.path = sweep.folder / "100%j"
    assert "'%'" in launch(sweep, status=2)
    assert not sweep.path.exists() and not sweep.cluster.queue()


@pytest.mark.parametrize("refused", ["advance", "generate"])
def test_a_launch_that_sbatch_refuses_leaves_the_waiting_tasks_in_their_places(sweep, monkeypatch, refused):
    launch(sweep)
    before = sorted(sweep.cluster.queue())
    refuse = (
        f'! grep -qs -- "job-name=.*-{refused}" "$1" || {{ echo "sbatch: error: No budget" >&2; exit 1; }}'
    )
    monkeypatch.setenv("PATH", wrap(sweep.folder, "sbatch", refuse))
    said = launch(sweep.configure(samples=16), status=2, generate={"time": "30:00"})
    assert "No budget" in said and "as it was before" in said
    assert sorted(sweep.cluster.queue()) == before
    assert not json.loads(tsbatch("status", sweep.path, "--json"))["failures"]


def test_each_stage_gets_its_own_resources_and_waits_only_for_its_inputs(sweep, server, monkeypatch):
    def shown(stage):
        jobs = [sweep.cluster.show(job.job_id) for job in sweep.jobs(stage)]
        return [(job["Partition"], job.get("TresPerNode", "")[-6:], job["MinMemoryNode"]) for job in jobs]

    def awaited(stage):
        ids = re.findall(r"afterany:(\d+)", waits_for(sweep, stage))
        return sorted({job.stage for job in read_queue(sweep.run).jobs if job.job_id in ids})

    monkeypatch.setattr("tsbatch.scorers._version", lambda *_, **keys: "1")  # no job runs, so none needs it
    scorers = {"orm": {"model": "o/orm"}, "prm": {"model": "o/prm"}, "style": {"function": "style:of"}}
    grader = {"model": "g", "base_url": server.url}
    sweep.configure(scorers=scorers, datasets=[{"name": "d", "path": "questions.jsonl", "grader": grader}])
    sections = {"generate": {"gres": "gpu:h100:4"}, "score": {"mem": "2G"}, "network": {"mem": "3G"}}
    launch(sweep, **sections, models={"prm": {"gres": "gpu:h100:2"}})
    assert shown("score") == [("gpu", "h100:1", "2G"), ("gpu", "h100:2", "2G"), ("cpu", "", "1G")]
    assert shown("grade") == [("cpu", "", "3G")]
    assert awaited("score") == ["generate"] and awaited("grade") == ["generate", "verify"]
    assert awaited("aggregate") == ["generate", "grade", "score", "verify"]
    assert "Job" not in tsbatch("resubmit", sweep.path)
    assert "Correct `score`" in launch(sweep, status=2, score={"partition": "nowhere"})


def test_a_time_limit_above_the_partitions_is_pointed_out(sweep):
    sweep.cluster.call("scontrol", "update", "PartitionName=gpu", "MaxTime=10")
    assert "--set cluster.generate.time=0:10:00" in launch(sweep)
    until(lambda: "PartitionTimeLimit will not pass by itself" in tsbatch("status", sweep.path))
    assert "allows" not in tsbatch("resubmit", sweep.path, "--set", "cluster.generate.time=0:10:00")
    assert sweep.cluster.show(sweep.cluster.queue("generate")[0])["TimeLimit"] == "00:10:00"


def test_a_grown_config_adds_only_what_is_new_and_a_changed_one_is_refused(sweep):
    launch(sweep)
    first = set(sweep.cluster.queue("generate"))
    sweep.configure(("m", "n"), temperatures=[0.6, 0.9, 1.2], samples=12)
    launch(sweep)
    tasks = [task for task in read_queue(sweep.run).live if task.job.stage == "generate"]
    assert first < set(sweep.cluster.queue("generate"))
    assert sum(task.job.work_item(task.index).traces for task in tasks) == 2 * 3 * 12 * 5
    assert queued(sweep)[1:] == [2, 2, 2, 1, 1]
    assert "max_tokens is 10" in launch(sweep, "--set", "max_tokens=10", status=2)
    assert "has jobs in the queue" in tsbatch("resubmit", sweep.path, "--cluster", "local", status=1)


def test_room_under_parallel_is_handed_on(sweep):
    def throttles():
        shown = [sweep.cluster.show(job.job_id) for job in sweep.jobs("generate")]
        return [int(job["ArrayTaskThrottle"]) if job["Dependency"] == "(null)" else 0 for job in shown]

    sweep.configure(("a", "b", "c"), shard_samples=2)
    launch(sweep, generate={"parallel": 6})
    assert throttles() == [6, 0, 0]
    a, b, _ = (job.job_id for job in sweep.jobs("generate"))
    runs.sample(sweep.run, only=lambda shard: shard.model == "a" and shard.arm == "0.6")
    sweep.cluster.call("scancel", f"{a}_[0-3]")
    advance(sweep)
    assert [sweep.cluster.show(task)["Dependency"] for task in (f"{a}_4", f"{b}_0")] == ["(null)"] * 2
    assert throttles()[1:] == [2, 0]
    assert f"?afterany:{a}_" in waits_for(sweep, "advance"), "then b can have all six"

    sweep.cluster.call("scontrol", "hold", f"{a}_[4-7]")
    tsbatch("resubmit", sweep.path)
    assert throttles()[1:] == [5, 0]
    tsbatch("resubmit", sweep.path, "--set", "cluster.generate.parallel=12")
    assert throttles()[1:] == [8, 3]


@pytest.mark.parametrize("is_trial_limited", [True, False])
def test_what_exceeds_the_limit_on_queued_jobs_is_left_to_advance(sweep, monkeypatch, is_trial_limited):
    script = f"""[[ $1 == -* ]] && asked="{"$*" if is_trial_limited else "none"}" || asked=$(< "$1")
    [[ $asked =~ --array=0-([0-9]+) ]] && more=${{BASH_REMATCH[1]}} || more=0
    if [[ $asked != none ]] && (($(squeue -hr -o %j | grep -c tsbatch) + more >= 8)); then
        echo "sbatch: error: AssocMaxSubmitJobLimit" >&2; exit 1
    fi"""
    monkeypatch.setenv("PATH", wrap(sweep.folder, "sbatch", script))
    assert "13 task(s) exceed the site's limit" in launch(sweep.configure(shard_samples=1))
    assert queued(sweep) == [7, 0, 0, 0, 0, 1]
    for left_over in (6, 0):
        names = {task.name for task in read_queue(sweep.run).live}
        runs.sample(sweep.run, only=lambda shard, names=names: shard.name in names)
        sweep.cluster.call("scancel", *sweep.cluster.queue("generate"))
        assert advance(sweep).left_over == left_over
    assert queued(sweep) == [2, 1, 1, 1, 1, 1]


def test_a_long_history_does_not_pile_up(sweep):
    launch(sweep)
    for _ in range(14):
        advance(sweep)
    assert queued(sweep) == [2, 1, 1, 1, 1, 1], "waiting for a busy cluster is no lack of progress"
    assert len(sweep.jobs("advance")) == 11
    sweep.cluster.call("scancel", *sweep.cluster.queue("generate"))
    advance(sweep)
    advance(sweep)
    assert len(sweep.jobs("verify")) == 1 and not list(sweep.jobs("generate")[0].folder.glob("*.pkl"))


@pytest.mark.parametrize("is_reporting", [False, True])
def test_advance_stops_when_tasks_end_well_and_leave_nothing(sweep, monkeypatch, is_reporting):
    monkeypatch.setattr("tsbatch.runners.missing.is_hopeless", lambda *_: False)
    monkeypatch.setattr(resubmit, "MOST_IDLE_ROUNDS", 3)
    launch(sweep)
    if is_reporting:  # as if a report were still running in every round
        reports = [task for task in resubmit.read_queue(sweep.run).live if task.job.stage == "report"]
        find_needs = resubmit.find_needs
        assert reports
        monkeypatch.setattr(
            resubmit, "find_needs", lambda *a, **k: replace(find_needs(*a, **k), kept=reports)
        )
    for _ in range(3):
        sweep.cluster.call("scancel", *sweep.cluster.queue())
        said = resubmit.advance(sweep.run, sweep.jobs("advance")[-1]).summary()
    assert "No progress in 3 rounds" in said and not sweep.cluster.queue()


def test_a_command_for_a_later_stage_leaves_the_sampling_as_it_is(sweep, monkeypatch):
    launch(sweep, generate={"parallel": 1})
    sampling, python = sweep.cluster.queue("generate"), sys.executable
    monkeypatch.setattr(sys, "executable", "/a/python/without/engines")
    tsbatch("verify", sweep.path, "--cluster", write_profile(sweep.folder, "other.yaml", cpu={"mem": "5G"}))
    assert sweep.cluster.queue("generate") == sampling
    assert sweep.cluster.show(sweep.jobs("generate")[0].job_id)["ArrayTaskThrottle"] == "1"
    sweep.cluster.call("scancel", *sampling)
    advance(sweep)
    (script,) = sweep.jobs("generate")[-1].folder.glob("*.sh")
    assert f"exec {python} " in script.read_text()


def test_later_stages_alone_go_to_the_cluster(sweep):
    runs.sample(runs.start(sweep.folder))
    profile = sweep.launch_line()[-1]
    tsbatch("verify", sweep.path, "--cluster", profile)
    assert queued(sweep) == [0, 1, 0, 0, 0, 1]
    tsbatch("report", sweep.path)
    assert queued(sweep) == [0, 1, 1, 1, 1, 1]
    tsbatch("aggregate", sweep.path)
    assert sweep.jobs("advance")[-1].goal.stages[-1] == "report"
