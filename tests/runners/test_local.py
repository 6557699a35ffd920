"""The local runner, through the command line. The report, which takes seconds, is left empty."""

import errno
import json
import os
import re
import signal

import pytest

from tests import runs
from tests.cluster import Cluster, until
from tests.command_line import tsbatch
from tests.runners.slurm.sweeps import SLOW, Sweep, corrupt, two_datasets
from tsbatch.state.run import RunState
from tsbatch.store import files
from tsbatch.store.results import PAGE


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    def write_report(run, *_, **options):
        (run.results / PAGE).write_text("")

    monkeypatch.setattr("tsbatch.report.write.write_report", write_report)
    return Sweep(Cluster(tmp_path / "no cluster"), tmp_path).configure()


def launch(sweep, status=0):
    return tsbatch("launch", sweep.config, "--run-dir", sweep.path, status=status)


def state_of(sweep):
    return json.loads(tsbatch("status", sweep.path, "--json"))


def assert_whole(sweep):
    expected = sweep.undisturbed()
    assert RunState(sweep.run).complete
    assert runs.traces(sweep.run) == expected and runs.rows_on_disk(sweep.run) == len(expected)


@pytest.mark.parametrize("how", ["Ctrl-C", "cancel", "SIGKILL"])
def test_a_stopped_run_keeps_its_work_and_only_one_samples_at_a_time(sweep, how):
    sweep.configure(engine=SLOW, samples=64, part_seconds=0.5 if how == "SIGKILL" else 3600)
    shell = sweep.cluster.start("launch", sweep.config, "--run-dir", sweep.path)
    try:
        until(sweep.loads)
        assert "being sampled by a local tsbatch" in launch(sweep, status=1)
        assert "being sampled by a local tsbatch" in tsbatch("resubmit", sweep.path, status=1)
        assert state_of(sweep)["stages"]["generate"]["running"] == 2
        if how == "cancel":
            assert "Cancelled 2 task(s)" in tsbatch("cancel", sweep.path)
        elif how == "SIGKILL":
            sweep.await_part()
            shell.kill()
        else:
            shell.send_signal(signal.SIGINT)
        output = shell.communicate(timeout=120)[0]
    finally:
        shell.kill()
    assert how == "SIGKILL" or (shell.returncode == 1 and "the work so far is saved" in output)
    assert sweep.files("*.part.h5")
    causes = {failure["cause"] for failure in state_of(sweep)["failures"]}
    assert causes == {"killed without a word" if how == "SIGKILL" else "cancelled"}
    sweep.hurry()
    tsbatch("resubmit", sweep.path)
    assert_whole(sweep)
    assert state_of(sweep)["traces_restarted"] == 0


def test_a_failing_shard_holds_back_no_other(sweep):
    sweep.configure(("bad", "good"), shard_samples=2)
    (sweep.faults("bad") / "fail-T0.6").touch()
    output = launch(sweep, status=1)
    assert "bad on d lacks 40 of 80 traces, at T = 0.6" in output and "told to fail" in output
    assert state_of(sweep)["stages"]["vote"]["done"] == 1
    assert "in _misbehave" in tsbatch("logs", sweep.path, "--failed")
    assert "--partial" in tsbatch("aggregate", sweep.path, status=1)
    assert "Partial: bad on d lacks 40" in tsbatch("aggregate", sweep.path, "--partial")
    (sweep.faults("bad") / "fail-T0.6").unlink()
    tsbatch("resubmit", sweep.path)
    assert_whole(sweep)


def test_a_data_set_that_breaks_the_engine_holds_back_no_other(sweep):
    sweep.configure(datasets=two_datasets(sweep.folder), shard_samples=2)
    (sweep.faults() / "fail-on-poison").touch()
    assert "m on bad lacks 80 of 80" in launch(sweep, status=1)
    state = state_of(sweep)
    assert state["stages"]["vote"]["done"] == 1 and state["stages"]["generate"]["failed"] == 8


@pytest.mark.parametrize("damage", [corrupt, lambda path: os.truncate(path, 100)])
@pytest.mark.parametrize("last_stage", ["generate", "vote"])
def test_damaged_files_are_set_aside_and_drawn_again(sweep, damage, last_stage):
    sweep.configure(shard_samples=2)
    run = runs.start(sweep.folder, **sweep.keys)
    runs.sample(run) if last_stage == "generate" else runs.finish(run)
    for path in sweep.files()[1:6]:
        damage(path)
    tsbatch("resubmit", sweep.path)
    assert_whole(sweep)
    assert len(sweep.files("*.bad")) == 5


def test_a_full_disk_loses_nothing(sweep, monkeypatch):
    def sync(path):
        if len(sweep.files()) >= 3 and path.is_file():
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", sync)
        assert "Free some space" in launch(sweep.configure(shard_samples=2), status=1)
    saved = sweep.files()
    assert len(saved) == 3
    tsbatch("resubmit", sweep.path)
    assert_whole(sweep)
    assert set(saved) < set(sweep.files())


def test_a_model_that_hangs_is_ended_and_holds_back_no_other(sweep):
    sweep.configure(("hangs", "good"), temperatures=[0.6], hang_seconds=3)
    (sweep.faults("hangs") / "hang").touch()
    assert "it hung, and was ended" in launch(sweep, status=1)
    assert "in _misbehave" in tsbatch("logs", sweep.path, "--failed")
    assert state_of(sweep)["stages"]["vote"]["done"] == 1


def test_progress_shows_in_lines_when_output_is_redirected(sweep, monkeypatch):
    monkeypatch.setattr("tsbatch.cli.views.following._FIRST_LINE_SECONDS", 0.05)
    output = launch(sweep.configure(engine={"step_seconds": 0.02}))
    done = [int(count) for count in re.findall(r"generate m: (\d+) of 80 \(\d+ %\) after", output)]
    assert done == sorted(done) and any(0 < count < 80 for count in done)
