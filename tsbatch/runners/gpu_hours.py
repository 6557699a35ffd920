"""Adds up a run's GPU hours, and keeps them below `max_gpu_hours`.

Every task on GPUs reads the attempts of all the others, ever more often as the cap comes near. The first to
find it reached leaves a marker, which stops the rest.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tsbatch.errors import InputError, WorkError
from tsbatch.runners.jobs import Attempt, Job, read_jobs
from tsbatch.store.files import read_json, write_json
from tsbatch.store.run import Run

_SECONDS_TO_STOP = 300
"""So long is kept in hand for each GPU at work: a task may have to finish loading, and must save."""
_MOST_IN_HAND = 0.25
"""A small cap keeps at most this share in hand."""
_LONGEST_PAUSE = 300


def gpu_hours(jobs: Iterable[Job]) -> float:
    """Add up the hours of all GPUs that jobs held, with model loading and failed attempts."""
    return sum(gpus * attempt.seconds_used for job in jobs for attempt, gpus in job.gpu_attempts) / 3600


def is_capped(run: Run, jobs: Iterable[Job] | None = None) -> bool:
    """Say whether work on GPUs must wait for a higher `max_gpu_hours`."""
    if (cap := run.config.max_gpu_hours) is None:
        return False
    return _is_marked(run) or gpu_hours(read_jobs(run) if jobs is None else jobs) >= cap


def _marker(run: Run) -> Path:
    return run.jobs / "capped.json"


def _is_marked(run: Run) -> bool:
    """Say whether a task has stopped at this cap, or at a higher one."""
    cap = run.config.max_gpu_hours
    return cap is not None and cap <= (read_json(_marker(run)) or {}).get("max_gpu_hours", 0)


class CapWatch:
    """The watch tells one attempt on GPUs when to stop."""

    def __init__(self, run: Run, attempt: Attempt, on_marking: Callable[[Run], None]) -> None:
        """`on_marking` is called if this attempt is the first to find the cap reached."""
        self.run, self.attempt, self.on_marking = run, attempt, on_marking
        self.due = time.monotonic() + (0 if run.config.max_gpu_hours else _LONGEST_PAUSE)

    def is_reached(self) -> bool:
        if time.monotonic() < self.due and not _is_marked(self.run):
            return False
        with suppress(InputError, OSError):
            self.run = Run.open(self.run.path)  # a later launch may have changed the cap
        if _is_marked(self.run):
            return True
        if (seconds := self._seconds_left()) > 0:
            self.due = time.monotonic() + min(seconds / 2, _LONGEST_PAUSE)
            return False
        with suppress(WorkError, OSError):  # on a full disk, each task finds out for itself
            write_json(_marker(self.run), {"max_gpu_hours": self.run.config.max_gpu_hours})
        self.on_marking(self.run)
        return True

    def _seconds_left(self) -> float:
        """Find how long the GPUs that are at work now can go on."""
        if (cap := self.run.config.max_gpu_hours) is None:
            return float("inf")
        left, at_work = 3600 * cap, 0
        for job in read_jobs(self.run):
            for attempt, gpus in job.gpu_attempts:
                is_running = attempt.path == self.attempt.path or (not job.is_local and attempt.seems_alive)
                left -= gpus * (time.time() - attempt.started / 1000 if is_running else attempt.seconds_used)
                at_work += gpus if is_running else 0
        in_hand = min(at_work * _SECONDS_TO_STOP, 3600 * cap * _MOST_IN_HAND)
        return (left - in_hand) / max(1, at_work)
