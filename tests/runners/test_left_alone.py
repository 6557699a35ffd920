"""What `status` shows of an unfinished run, and the cap on GPU hours."""

# ruff: noqa: F811 (the fixture `sweep` is imported)

import time
from collections import Counter

import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.forecast.test_forecast import with_sampling_time
from tests.runners.test_local import assert_whole, launch, state_of, sweep  # noqa: F401 (a fixture)
from tsbatch.chain import STAGES, Stage
from tsbatch.control import Control, Interrupted
from tsbatch.runners import preview
from tsbatch.runners.gpu_hours import CapWatch, is_capped
from tsbatch.runners.gpus import GpuChoice, only_visible, visible_gpus
from tsbatch.runners.jobs import Attempt, Job
from tsbatch.state.run import RunState
from tsbatch.store.files import write_json


def shares(run, is_counted=lambda arm, sample: True):
    """The shares of correct and of truncated traces, from their text."""
    traces = [
        (text.endswith(f"{{{question + 1}}}"), reason == "length")
        for (_, _, arm, question, sample), (text, _, _, reason) in runs.traces(run).items()
        if is_counted(arm, sample)
    ]
    return pytest.approx([sum(column) / len(traces) for column in zip(*traces, strict=True)])


def shown(sweep):
    state = state_of(sweep)
    return [state["accuracy"]["m"], state["truncated"]["m"]]


def sample_a_part(run, traces):
    """Draw about so many traces of the first unfinished shard, and stop."""

    def count(finished):
        nonlocal traces
        traces -= finished
        control.stop = traces <= 0

    control = Control(on_step=count)
    with pytest.raises(Interrupted):
        runs.sample(run, control)


def test_every_function_that_the_table_names_is_there_and_inputs_come_first():
    for number, stage in enumerate(STAGES):
        assert all(callable(stage.function(name)) for name in ("items", "work", "check", "progress"))
        assert stage.follows <= set(list(STAGES)[:number])


def test_only_finished_shards_count_and_looking_changes_no_file(sweep):
    run = runs.start(sweep.folder, temperatures=[0.6, 1.2], samples=16)
    assert shown(sweep) == [None, None] and state_of(sweep)["gpu_hours_expected"] is None
    runs.sample(run, only=lambda shard: shard.arm == "0.6")
    sample_a_part(run, 20)
    assert shown(sweep) == shares(run, lambda arm, sample: arm == "0.6") != shares(run)
    assert not (run.path / "verdicts").exists()
    runs.finish(run)
    assert shown(sweep) == shares(run)


def test_a_settled_run_is_read_from_its_first_wave_and_other_early_exits_are_withheld(sweep):
    keys = {"temperatures": [0.6], "samples": 64, "wave_rounds": 8}
    run = runs.start(sweep.folder, early_exit="settled", **keys)
    runs.sample(run)
    assert shown(sweep) == shares(run, lambda arm, sample: sample < 8) != shares(run)
    sweep.path = runs.finish(runs.start(sweep.folder, "other", early_exit="verifier", **keys)).run.path
    assert shown(sweep) == [None, None]
    assert "m on d is not shown, as sampling stopped early" in tsbatch("status", sweep.path)


def test_large_files_are_sampled_and_what_was_graded_is_kept_for_the_next_look(sweep, monkeypatch):
    monkeypatch.setattr(preview, "_TRACES_A_FILE", 15)
    monkeypatch.setattr(preview, "_SECONDS_WORTH_KEEPING", 0)
    runs.sample(run := runs.start(sweep.folder, temperatures=[0.6], samples=16))
    assert preview.preview(RunState(run), 0, False)["m"]["0.6"].accuracy is None
    found = preview.preview(RunState(run), 60, False)["m"]["0.6"]
    assert (found.traces, found.graded) == (80, 15)
    assert found.accuracy == shares(run, lambda arm, sample: sample < 3).expected[0]
    assert found.truncated == shares(run).expected[1]
    assert preview.preview(RunState(run), 0, False)["m"]["0.6"] == found


@pytest.mark.parametrize(("max_tokens", "warnings"), [(3, 1), (11, 0)])
def test_a_run_that_cuts_off_most_traces_says_so_before_any_shard_has_ended(sweep, max_tokens, warnings):
    sample_a_part(runs.start(sweep.folder, temperatures=[0.6], samples=16, max_tokens=max_tokens), 30)
    assert tsbatch("status", sweep.path).count("max_tokens has cut off") == warnings
    assert shown(sweep) == [None, None]


def test_the_expected_hours_go_by_each_arms_own_lengths(sweep):
    run = runs.start(sweep.folder, temperatures=[0.6, 1.2], samples=16, shard_samples=4)
    runs.sample(run, only=lambda shard: "_s0-" in shard.name or (shard.arm == "0.6" and "_s4-" in shard.name))
    with_sampling_time(run, seconds_a_token=36)
    tokens = Counter()
    for (_, _, arm, _, _), (_, length, _, _) in runs.traces(run).items():
        tokens[arm] += length
    assert state_of(sweep)["gpu_hours_expected"] == pytest.approx((tokens["0.6"] + 3 * tokens["1.2"]) / 100)


def test_a_reward_model_that_runs_here_gets_the_chosen_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3,4,5")
    with only_visible(GpuChoice("2,3,4,5", 2)):
        assert visible_gpus() == ["2", "3"]
    assert len(visible_gpus()) == 5


def job_with(run, gpus, seconds, outcome=None):
    """A job on Slurm whose one attempt began so many seconds ago, and has just written a note."""
    job = Job.new(run, Stage.GENERATE, RunState(run).unfinished("generate")[:1], gpus=gpus)
    job.save()
    attempt = Attempt(job.folder, 0, round(1000 * (time.time() - seconds)))
    attempt.note(0, outcome)
    return attempt


def test_the_cap_counts_every_task_and_keeps_time_in_hand_for_those_at_work(sweep):
    def is_reached(attempt):
        return CapWatch(run, attempt, lambda run: marked.append(attempt)).is_reached()

    run, marked = runs.start(sweep.folder, max_gpu_hours=100), []
    job_with(run, gpus=10, seconds=9 * 3600, outcome="failed")
    killed = job_with(run, gpus=1, seconds=50 * 3600)
    write_json(killed.path, {"seconds": 3600})
    first = job_with(run, gpus=8, seconds=3600)
    assert not is_reached(first) and not is_capped(run)  # 99 hours, and 40 minutes in hand
    second = job_with(run, gpus=8, seconds=0)
    assert is_reached(second) and is_reached(first) and marked == [second] and is_capped(run)


def test_a_local_run_stops_at_its_cap_and_goes_on_under_a_higher_one(sweep):
    sweep.configure(engine={"step_seconds": 0.1, "batch": 1}, samples=128, max_gpu_hours=2 / 3600)
    assert "Stopped at max_gpu_hours" in launch(sweep, status=1)
    state, loads = state_of(sweep), sweep.loads()
    assert state["capped"] and not state["failures"] and state["traces"] < state["traces_wanted"]
    assert "--set max_gpu_hours=" in tsbatch("resubmit", sweep.path, status=1) and sweep.loads() == loads
    sweep.hurry()
    tsbatch("resubmit", sweep.path, "--set", "max_gpu_hours=1")
    assert_whole(sweep)
    assert not state_of(sweep)["capped"]
