"""Whole runs on a real Slurm. Each scenario gets a Sweep on a cluster of its own; the longest come first."""

import csv
import json
import os
import shlex
import shutil
import signal
import time
from dataclasses import replace

import pytest

from tests import runs
from tests.cluster import until
from tests.judge.judge_server import JudgeServer
from tests.runners.slurm.faults import survive
from tests.runners.slurm.sweeps import SLOW, Sweep, corrupt, on_cluster, side_by_side, two_datasets, wrap
from tsbatch.runners.failures import log_tail
from tsbatch.state.run import RunState


def causes(state, stage="generate"):
    return [failure["cause"] for failure in state["failures"] if failure["stage"] == stage]


def models_with_results(sweep):
    path = sweep.path / "results" / "voting.csv"
    return {row["model"] for row in csv.DictReader(path.read_text().splitlines())} if path.exists() else set()


def one_fault_of_each_kind(sweep):
    assert len(survive(sweep, seed=0, count=10)) == 10


def one_fault_of_each_kind_while_cells_settle(sweep):
    keys = {"early_exit": "settled", "wave_rounds": 4, "shard_traces": 60}
    assert len(survive(sweep, seed=1, count=10, **keys)) == 10
    assert sweep.status()["early_exit"]["samples_saved"] > 0


def a_task_requeues_itself_at_its_time_limit(sweep):
    sweep.configure(engine=SLOW, temperatures=[0.6], samples=16).launch(generate={"time": "1:00"})
    until(lambda: "time" in sweep.outcomes())
    sweep.hurry()
    state = sweep.check()
    assert len(sweep.jobs("generate")) == 1 and sweep.outcomes()[-1] == "done"
    assert state["traces_restarted"] == 0 and state["gpu_hours"] > 10 / 3600


def preemption_and_node_failure_requeue_and_a_kill_is_retried(sweep):
    cluster = sweep.cluster
    sweep.configure(engine=SLOW, temperatures=[0.6], samples=256).launch()
    sweep.await_part()
    state = sweep.status()
    assert state["stages"]["generate"] == {"total": 1, "done": 0, "running": 1, "pending": 0, "failed": 0}
    (task,) = cluster.queue("generate")

    urgent = cluster.occupy()
    until(lambda: cluster.queue("generate", "PENDING"))
    assert not sweep.status()["failures"]
    cluster.call("scancel", urgent)
    until(lambda: sweep.loads() == 2)

    cluster.call("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
    assert "Job" not in sweep.do("resubmit").stdout
    cluster.attempt("scontrol", "update", "NodeName=node1", "State=RESUME")
    until(lambda: sweep.loads() == 3)
    assert cluster.queue("generate") == [task]

    # The warning is due a minute before the end. The task's own clock knows nothing of this change.
    cluster.call("scontrol", "update", f"JobId={task}", "EndTime=now+80")
    until(lambda: sweep.loads() == 4)
    cluster.call("scontrol", "update", f"JobId={task}", "TimeLimit=20")
    assert sweep.outcomes()[-2] == "time" and cluster.queue("generate") == [task]

    sweep.await_part()
    saved = runs.rows_on_disk(sweep.run)
    assert cluster.kill(task)
    until(lambda: sweep.loads() == 5)
    assert runs.rows_on_disk(sweep.run) >= saved
    assert sweep.status()["seconds_left"] > 0
    sweep.hurry()
    assert sweep.check()["traces_restarted"] == 0
    assert len(sweep.jobs("generate")) == 2


def a_task_that_fails_twice_is_given_up_and_holds_back_no_other_model(sweep):
    sweep.configure(("bad", "good"))
    sweep.draws_report = True
    (sweep.faults("bad") / "fail-T1.2").touch()
    done = sweep.launch("--wait", status=1)
    assert "bad on d lacks 40 of 80 traces, at T = 1.2" in done.stderr
    assert (sweep.loads("bad"), sweep.loads("good")) == (3, 2)
    assert models_with_results(sweep) == {"good"} and (sweep.path / "results" / "report.html").exists()
    assert causes(sweep.status()) == ["RuntimeError: the scripted engine was told to fail"]
    logs = sweep.do("logs", "--failed").stdout
    assert logs.count("==> generate") == 1 and "in _misbehave" in logs
    assert "lacks 40 of 80" in sweep.do("aggregate", status=1).stderr
    (sweep.faults("bad") / "fail-T1.2").unlink()
    sweep.do("resubmit", "--wait")
    sweep.check()
    assert (sweep.loads("bad"), sweep.loads("good")) == (4, 2)


def a_data_set_that_breaks_the_engine_holds_back_no_other(sweep):
    sweep.configure(temperatures=[0.6], datasets=two_datasets(sweep.folder))
    (sweep.faults() / "fail-on-poison").touch()
    sweep.launch()
    state = sweep.drain()
    assert state["stages"]["vote"]["done"] == 1 and sweep.loads() == 3
    assert causes(state) == ["RuntimeError: the scripted engine met a prompt that it cannot take"]


def retries_and_results_do_not_wait_for_a_slow_array(sweep):
    sweep.configure(("slow", "quick"), SLOW | {"step_seconds": 2}, samples=16)
    (sweep.faults("slow") / "fail-T1.2-once").touch()
    (sweep.faults("quick") / "hurry").touch()
    sweep.launch(advance_every="0:15")
    until(lambda: models_with_results(sweep) == {"quick"} and sweep.loads("slow") == 3)
    assert sweep.status()["stages"]["generate"]["running"] == 2
    sweep.cluster.kill(sweep.cluster.queue("generate")[0])
    until(lambda: sweep.loads("slow") == 4)  # by now only a running task can have woken the advance job
    assert sweep.do("cancel").stdout.startswith("Cancelled")
    state = sweep.drain()
    assert state["cancelled"] and set(causes(state)) == {"cancelled"} and sweep.loads("slow") == 4


def status_names_each_cause_and_its_fix_works(sweep):
    sweep.configure(("hangs", "big-1.7b", "dies"), temperatures=[0.6], hang_seconds=20)
    for model, fault in zip(sweep.models, ("hang", "gpu-oom", "crash"), strict=True):
        (sweep.faults(model) / fault).touch()
    sweep.launch(models={"big-1.7b": {"mem": "2G"}})
    state = sweep.drain()
    assert causes(state) == ["it hung, and was ended", "out of GPU memory", "killed without a word"]
    assert [sweep.loads(model) for model in sweep.models] == [2, 2, 2]
    assert state["failures"][1]["fix"] in sweep.do("status").stdout
    sweep.cluster.occupy()
    sweep.cluster.tsbatch(*shlex.split(state["failures"][1]["fix"])[1:])
    assert [job.gpus for job in sweep.jobs("generate")[-3:]] == [1, 2, 1]


def a_failing_setup_line_is_named_and_setup_is_not_inherited(sweep):
    sweep.configure(temperatures=[0.6])
    done = sweep.launch("--wait", status=1, setup=["true", "cd /no/such/folder && true", "true"])
    assert "a set-up line failed: with status 1: cd /no/such/folder && true" in done.stderr
    assert sweep.loads() == 0 and causes(sweep.status(), "advance")

    seen = shlex.quote(str(sweep.folder / "seen"))
    (sweep.faults() / "fail-once").touch()
    profile = {"setup": ['export SEEN="${SEEN}x"'], "generate": {"setup": [f'echo "$SEEN" >> {seen}']}}
    sweep.launch(**profile)
    until(lambda: sweep.loads() == 2)
    assert (sweep.folder / "seen").read_text() == "x\nx\n"


@on_cluster(MAX_ARRAY=3)
def arrays_are_split_and_parallel_caps_the_whole_run(sweep):
    sweep.configure(("a", "b"), {"step_seconds": 0.1}, shard_samples=4)
    sweep.launch(generate={"parallel": 4})
    assert [len(job.tasks) for job in sweep.jobs("generate")] == [3, 1, 3, 1]
    looks = [json.loads(line) for line in sweep.do("status", "--json", "--watch").stdout.splitlines()]
    assert looks[-1]["complete"] and not looks[0]["complete"]
    sweep.check()
    assert most_at_once(sweep) in (2, 3, 4)


def most_at_once(sweep):
    """By the controller's own record."""
    options = "--noheader", "--array", "--states=all", "--format=%S %e %j"
    lines = [
        line.split() for line in sweep.cluster.call("squeue", *options).splitlines() if "-generate-" in line
    ]
    return max(sum(start <= moment < end for start, end, _ in lines) for moment, _, _ in lines)


@on_cluster(ACCOUNTING=1, MIN_JOB_AGE=2)
def a_run_gets_through_a_real_limit_on_queued_jobs(sweep):
    cluster = sweep.cluster
    cluster.call("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=5")
    until(lambda: not cluster.attempt("sbatch", "--test-only", "--array=0-5", "--wrap=true"))
    done = sweep.configure(shard_samples=2).launch(cluster="tsbatch")  # --clusters too needs accounting
    assert "generate m, 4 task(s)" in done.stdout and "8 task(s) exceed the site's limit" in done.stdout
    sweep.check()

    user = cluster.user.name if cluster.user else cluster.call("id", "-un").strip()
    cluster.call("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=-1")
    cluster.call("sacctmgr", "-i", "modify", "user", user, "set", "MaxSubmitJobs=3")
    until(
        lambda: not cluster.attempt("sbatch", "--test-only", "--array=0-3", "--wrap=true", user=cluster.user)
    )
    done = sweep.configure(engine=SLOW, samples=64, shard_samples=64).launch(advance_every="0:10")
    assert "generate m, 2 task(s)" in done.stdout and "4 task(s) exceed the site's limit" in done.stdout

    log = sweep.jobs("advance")[-1].log(0)
    until(lambda: "trying again: Slurm takes no more jobs" in log_tail(log))

    # The node dies with its tasks, which leave no word. Then the controller forgets them.
    until(lambda: sweep.loads() == 10)
    cluster.call("scancel", *cluster.queue("advance"))
    for task in cluster.queue("generate"):
        cluster.call("scontrol", "update", f"JobId={task}", "Requeue=0")
    cluster.call("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
    until(lambda: not cluster.queue("generate", "all"), pause=2)
    for job in sweep.jobs("generate"):
        for index in range(len(job.tasks)):
            job.log(index).unlink()
    until(lambda: causes(sweep.status()) == ["node failure"] * 2, 60)


def waves_need_no_further_job_and_a_top_up_follows_by_itself(sweep):
    keys = {"temperatures": [0.6, 1.2], "samples": 32, "wave_rounds": 2, "shard_traces": 80}
    sweep.configure(early_exit="settled", settled_after=1, **keys).launch()
    early = sweep.check()["early_exit"]
    assert early["final"] and early["samples_saved"] == 320 - runs.rows_on_disk(sweep.run) > 0
    full_run = runs.start(sweep.folder, "full", **keys)
    assert len(sweep.jobs("generate")) == 1 and sweep.loads() == 2 < len(RunState(full_run).shards)
    sweep.configure(early_exit="settled", settled_after=3, **keys).launch()
    assert 0 < sweep.check()["early_exit"]["samples_saved"] < early["samples_saved"]
    assert len(sweep.jobs("generate")) == 2


def a_launch_that_is_killed_half_way_mends_itself(sweep):
    submitted = sweep.folder / "submitted"
    stall = f'grep -qs -- -generate- "$1" && sbatch "$@" && echo $$ > {submitted} && exec sleep 600'
    path = wrap(
        sweep.folder, "sbatch", f"[[ $SLURM_JOB_ID || -e {submitted} || $1 == -* ]] || {{ {stall}; }}"
    )
    launch = sweep.cluster.start(*sweep.configure().launch_line(advance_every="0:15"), PATH=path)
    until(lambda: submitted.exists() and submitted.read_text())
    launch.kill()
    os.kill(int(submitted.read_text()), signal.SIGKILL)
    launch.communicate()
    sweep.check()
    assert sweep.loads() == 2


def a_run_with_an_awkward_path_grows_is_mended_and_moves(sweep):
    cluster = sweep.cluster
    sweep.path = sweep.folder / """it's a "run" #1 $HOME `id` é"""
    blocker = cluster.occupy()
    sweep.configure(temperatures=[0.6], samples=4).launch()
    sweep.configure(temperatures=[0.6], samples=8, shard_samples=8).launch()
    assert sum(job.work_item(i).traces for job in sweep.jobs("generate") for i in range(len(job.tasks))) == 40
    cluster.call("scancel", blocker)
    sweep.check()

    corrupt(sweep.files()[0])
    assert "is damaged" in sweep.do("resubmit").stderr
    sweep.check()
    assert sweep.loads() == 3 and len(sweep.files("*.bad")) == 1
    assert not [path for path in sweep.path.rglob("*") if path.is_symlink()]

    assert "Job" in sweep.do("verify", "--force", "--wait").stdout
    assert sweep.status()["stages"]["aggregate"]["done"] == 0
    assert "Table 1" in sweep.do("aggregate", "--cluster", sweep.folder / "cluster.yaml", "--wait").stdout

    moved = Sweep(cluster, sweep.folder, "laptop")
    shutil.move(sweep.path, moved.path)
    assert "Table 2" in moved.do("vote", PATH="/nowhere").stdout
    state = json.loads(moved.do("status", "--json", PATH="/nowhere").stdout)
    assert state["stages"]["vote"]["done"] == 1 and not state["queue_error"] and not state["failures"]
    assert "--cluster local" in moved.do("resubmit", status=2, PATH="/nowhere").stderr


def a_silent_controller_is_not_an_empty_queue(sweep):
    cluster = sweep.cluster
    cluster.occupy()
    sweep.configure().launch()
    before = cluster.queue()
    controller = int((cluster.folder / "slurmctld.pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        assert "the queue is unknown" in sweep.do("status").stdout
    finally:
        os.kill(controller, signal.SIGCONT)
    cluster.stop_controller()
    state = sweep.status()
    assert state["queue_error"] and state["queued_tasks"] is None and not state["failures"]
    assert "no telling which jobs" in sweep.do("resubmit", status=1).stderr
    cluster.script("up")
    assert sorted(cluster.queue()) == sorted(before)


def a_whole_node_runs_an_engine_on_each_gpu_and_outlives_one(sweep):
    sweep.configure(engine=SLOW, samples=64, shard_samples=32, part_seconds=3600)
    (sweep.faults() / "crash-on-2").touch()
    # It asks for two GPUs, and gets all four.
    whole = {"partition": "whole", "gres": "gpu:h100:2", "gpus_per_engine": 1}
    done = sweep.launch(generate=whole | {"parallel": 1})
    assert "generate m, 2 task(s)" in done.stdout and "bills its 4 GPUs" in done.stdout
    until(lambda: len(list(sweep.faults().glob("steps-on-*"))) == 4)
    (task,) = sweep.cluster.queue("generate", "RUNNING")
    job = sweep.jobs("generate")[0]
    until(lambda: "The engine on GPU 2 failed" in log_tail(job.log(0)))

    sweep.cluster.call("scancel", "--batch", "--signal=USR2", task)
    until(lambda: "time" in sweep.outcomes())
    assert len(sweep.files("*.part.h5")) >= 3, "each sound engine has saved"
    sweep.hurry()
    state = sweep.check()
    (job,) = sweep.jobs("generate")
    seconds = sum(attempt.seconds for attempts in job.attempts.values() for attempt in attempts)
    assert state["gpu_hours"] == pytest.approx(4 * seconds / 3600) and state["traces_restarted"] == 0


def a_task_saves_when_its_grace_time_starts(sweep):
    cluster = sweep.cluster
    cluster.call("scontrol", "update", "PartitionName=gpu", "GraceTime=900")
    sweep.configure(engine=SLOW, temperatures=[0.6], samples=256, part_seconds=3600).launch()
    until(lambda: sweep.loads() and "tsbatch-notice" in cluster.call("squeue", "--steps", "--format=%j"))
    time.sleep(1)
    (task,) = cluster.queue("generate")
    urgent = cluster.occupy()
    until(lambda: cluster.show(urgent)["JobState"] == "RUNNING")
    assert sweep.files("*.part.h5") and cluster.queue("generate") == [task]
    assert not sweep.status()["failures"]


def jobs_find_the_model_cache_where_the_site_exports_nothing(sweep):
    seen = sweep.folder / "seen"
    sweep.cluster.occupy("--partition=whole")  # so that no later stage runs
    for count, options in enumerate([{}, {"export": "NONE"}], start=1):
        generate = {"setup": [f'echo "$HF_HOME,$KEY" >> {seen}'], "sbatch": options}
        sweep.path = sweep.folder / f"run{count}"
        line = sweep.configure(temperatures=[0.6]).launch_line(generate=generate, cpu={"partition": "whole"})
        sweep.cluster.tsbatch(*line, SBATCH_EXPORT="NONE", HF_HOME="/my models", KEY="k")
        until(lambda count=count: seen.exists() and len(seen.read_text().splitlines()) == count)
    assert seen.read_text() == "/my models,k\n/my models,\n"


@on_cluster(PRIVATE_JOBS=1)
def a_colleagues_hidden_jobs_are_not_submitted_again(sweep):
    if not sweep.cluster.user:
        pytest.skip("It takes root to act as a second user.")
    owner = Sweep(replace(sweep.cluster, user=None), sweep.folder).configure()
    owner.cluster.occupy()
    owner.launch()
    owner.cluster.call("chown", "-R", sweep.cluster.user.name, sweep.path)
    state = sweep.status()
    assert "hides other users' jobs" in state["queue_error"] and not state["failures"]
    assert "no telling" in sweep.do("resubmit", status=1).stderr
    assert len(owner.cluster.queue()) == 7
    owner.do("cancel")
    assert "generate m, 2 task(s)" in sweep.do("resubmit").stdout


def a_purged_run_reports_is_drawn_again_and_goes_on_to_a_higher_limit(sweep):
    sweep.configure(temperatures=[0.6], max_tokens=6).launch("--wait")
    shutil.rmtree(sweep.path / "samples")
    assert "40 traces of m on d are absent" in sweep.do("verify", "--force", "--wait").stderr
    sweep.do("aggregate", "--wait")
    assert sweep.loads() == 1
    sweep.do("resubmit")
    assert len(sweep.jobs("verify")) == 3  # at once, and not only by an advance job
    sweep.check()
    sweep.configure(temperatures=[0.6], max_tokens=11).launch()
    sweep.check()


def scorers_and_a_grader_that_only_the_login_node_reaches(sweep):
    rewards = (
        "def length(question, trace):\n    return len(trace)\n\n\ndef broken(question, trace):\n    1 / 0\n"
    )
    (sweep.folder / "rewards.py").write_text(rewards)
    scorers = {name: {"function": f"rewards:{name}"} for name in ("length", "broken")}
    path = (sweep.cluster.user or sweep.cluster).variables["PYTHONPATH"]
    with JudgeServer() as server:
        dataset = {"name": "d", "path": "questions.jsonl", "grader": {"model": "g", "base_url": server.url}}
        sweep.configure(temperatures=[0.6], scorers=scorers, datasets=[dataset])
        variables = {"PYTHONPATH": f"{sweep.folder}:{path}"}
        done = sweep.cluster.tsbatch(*sweep.launch_line(network="login"), "--wait", status=1, **variables)
        server.shutdown()
    state = sweep.status()
    assert server.bodies and not sweep.jobs("grade")
    assert state["accuracy"]["m"] == pytest.approx(1 - state["truncated"]["m"]), "it accepts any answer"
    assert "rewards:broken raised ZeroDivisionError" in done.stderr and len(causes(state, "score")) == 1
    picks = (sweep.path / "results" / "picks.csv").read_text()
    assert "best_length" in picks and "best_broken" not in picks and state["stages"]["report"]["done"]


def the_cap_stops_all_tasks_in_time_and_a_higher_one_lets_them_go_on(sweep):
    keys = {"engine": SLOW | {"step_seconds": 1}, "samples": 48, "shard_samples": 24}
    done = sweep.configure(**keys, max_gpu_hours=0.01).launch("--wait", status=1, generate={"parallel": 2})
    state = sweep.status()
    assert "Stopped at max_gpu_hours" in done.stderr and state["capped"] and not state["failures"]
    assert sweep.outcomes() in (["waiting"], ["waiting"] * 2), "the others never started"
    sweep.hurry()
    sweep.do("resubmit", "--set", "max_gpu_hours=9")
    assert sweep.check()["traces_restarted"] == 0


SCENARIOS = [
    one_fault_of_each_kind,
    one_fault_of_each_kind_while_cells_settle,
    a_run_gets_through_a_real_limit_on_queued_jobs,
    a_task_requeues_itself_at_its_time_limit,
    preemption_and_node_failure_requeue_and_a_kill_is_retried,
    waves_need_no_further_job_and_a_top_up_follows_by_itself,
    a_run_with_an_awkward_path_grows_is_mended_and_moves,
    a_purged_run_reports_is_drawn_again_and_goes_on_to_a_higher_limit,
    a_whole_node_runs_an_engine_on_each_gpu_and_outlives_one,
    a_task_that_fails_twice_is_given_up_and_holds_back_no_other_model,
    status_names_each_cause_and_its_fix_works,
    retries_and_results_do_not_wait_for_a_slow_array,
    scorers_and_a_grader_that_only_the_login_node_reaches,
    the_cap_stops_all_tasks_in_time_and_a_higher_one_lets_them_go_on,
    a_launch_that_is_killed_half_way_mends_itself,
    arrays_are_split_and_parallel_caps_the_whole_run,
    a_data_set_that_breaks_the_engine_holds_back_no_other,
    a_silent_controller_is_not_an_empty_queue,
    a_failing_setup_line_is_named_and_setup_is_not_inherited,
    a_task_saves_when_its_grace_time_starts,
    jobs_find_the_model_cache_where_the_site_exports_nothing,
    a_colleagues_hidden_jobs_are_not_submitted_again,
]


@pytest.fixture(scope="module")
def outcomes(request):
    chosen = [item.callspec.params["scenario"] for item in request.session.items if item.path == request.path]
    with side_by_side(chosen, at_once=7) as futures:
        yield futures


@pytest.mark.slurm
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_scenario(outcomes, scenario):
    outcomes[scenario].result()
