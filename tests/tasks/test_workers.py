import os
import signal
import time
from pathlib import Path

import pytest

from tsbatch.tasks import workers as workers_module
from tsbatch.tasks.workers import FailedCall, LimitedWorkers


def act(folder, item):
    """Runs in the worker."""
    match item:
        case "spin":
            return 9**9**9
        case "sleep":
            time.sleep(0.6)
        case "hang":
            time.sleep(600)
        case "eat":
            bytearray(3 << 30)
        case "raise":
            raise ValueError("no")
        case "print":
            print("noise")
        case "pid":
            return os.getpid()
        case "die":
            os.kill(os.getpid(), signal.SIGTERM)
        case "die once" if not Path(folder, "died").exists():
            Path(folder, "died").touch()
            os.kill(os.getpid(), signal.SIGTERM)
    return item


@pytest.fixture
def workers():
    workers = LimitedWorkers("tests.tasks.test_workers:act", count=2, cpu_seconds=0.3)
    yield workers
    workers.close()


def test_each_failure_costs_only_its_own_item(workers, tmp_path):
    items = ["spin", 1, "eat", "raise", "print", "die", "die once", "sleep", "\ud800\n"]
    assert workers.map([str(tmp_path)], items) == [
        FailedCall(True, "over 0.3 s of processor time"),
        1,
        FailedCall(True, "out of memory"),
        FailedCall(False, "ValueError: no"),
        "print",
        FailedCall(False, "the grading process ended with status -15"),
        "die once",
        "sleep",  # Waiting is not processor time.
        "\ud800\n",
    ]


def test_results_keep_their_order_and_outgrow_a_pipe(workers):
    items = [f"{number}" * 1000 for number in range(500)]
    assert workers.map([""], items) == items


def test_processes_are_shared_kept_and_ended(workers):
    pids = set(workers.map([""], ["pid"] * 200))
    assert len(pids) == 2
    assert set(workers.map([""], ["pid"] * 200)) == pids
    workers.close()
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_process_that_neither_runs_nor_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(workers_module, "SILENCE_SECONDS", 0)
    [failure] = LimitedWorkers("tests.tasks.test_workers:act", 1, cpu_seconds=0.02).map([""], ["hang"])
    assert not failure.over_limit
