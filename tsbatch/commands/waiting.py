"""These functions cancel a run's jobs, wait for them, and watch them."""

import time
from collections.abc import Callable, Iterator

from tsbatch.runners.jobs import stop_marker
from tsbatch.runners.queue import Queue
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.slurm.withdraw import cancel_all
from tsbatch.store.files import write_json
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.run import Run

_LONGEST_PAUSE = 60


def cancel(run: Run, patience: float = 45, forget: bool = False) -> tuple[int, int]:
    """Stop the run's jobs. Return how many array tasks there were, and how many outlasted `patience`.

    With `forget`, jobs that cannot be seen from here count as ended from now on.
    """
    write_json(stop_marker(run), {"time": time.time()})
    with locked(run.path, SUBMIT_LOCK):
        write_json(stop_marker(run), {"time": time.time()})  # a resubmit that held the lock has deleted it
        tasks = live = cancel_all(run, forget)
    deadline = time.monotonic() + patience
    while live and time.monotonic() < deadline:
        time.sleep(1)
        live = read_queue(run).live
    return len(tasks), len(live)


def looks(run: Run) -> Iterator[Queue]:
    """Yield the run's queue at once, and again after each pause until it is empty.

    The pauses grow, to spare the controller. One that does not answer is waited out.
    """
    started = time.monotonic()
    while True:
        yield (queue := read_queue(Run.open(run.path), tolerant=True))
        if not queue.live and not queue.queue_error:
            return
        time.sleep(min(_LONGEST_PAUSE, 1 + (time.monotonic() - started) / 50))


def wait(run: Run, on_look: Callable[[Queue], None] = lambda queue: None) -> None:
    for queue in looks(run):
        on_look(queue)
