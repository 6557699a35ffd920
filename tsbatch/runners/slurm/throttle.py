"""Keeps all of a run's generate arrays within `parallel`, though Slurm throttles each alone.

An array is either open, with a throttle, or waits through a dependency for the arrays before it. That holds
the cap with nobody watching. Each advance job then hands on what the open arrays cannot use.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tsbatch.runners.jobs import Job
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.programs import SlurmUnavailable


@dataclass
class Array:
    """An array counts the live tasks of one job."""

    job: Job
    running: int
    pending: int
    is_parked: bool = False
    """Its pending tasks cannot start for now, however much room there is."""

    @property
    def id(self) -> str:
        return str(self.job.job_id)

    @property
    def tasks(self) -> int:
        return self.running + self.pending

    @property
    def throttle(self) -> int:
        return self.job.details.throttle or self.tasks

    @property
    def demand(self) -> int:
        """Count the places that it could use. A parked array asks for one more, to start when it can."""
        return self.running + (min(1, self.pending) if self.is_parked else self.pending)


def open_arrays(arrays: Sequence[Array]) -> list[Array]:
    """Return the arrays that have started, or that wait for no other live array."""
    live = {array.id for array in arrays}
    return [a for a in arrays if a.running or not live.intersection(a.job.details.after)]


def shares(arrays: Sequence[Array], parallel: int) -> dict[str, int]:
    """Divide `parallel` places among the arrays, earlier ones first, and return the shares by job id.

    An array with a share of 0 goes on waiting. A place that one array gives up may still have a task on it,
    so it goes to another array only in a later call, once it is seen to be free.
    """
    if len(arrays) == 1:
        return {arrays[0].id: min(parallel, arrays[0].tasks)}
    # An open array holds the places that its tasks run on, and those that its throttle lets it take any time.
    held = {a.id: max(a.running, min(a.throttle, a.demand)) for a in open_arrays(arrays)}
    free_now = max(0, parallel - sum(held.values()))
    # Every open array keeps one place, because Slurm takes a throttle of 0 to mean no limit.
    left_to_divide = max(0, parallel - len(held))
    result = {}
    for array in arrays:
        guaranteed = 1 if array.id in held else 0
        extra = min(array.demand - guaranteed, left_to_divide)
        left_to_divide -= extra
        # That is its due. For now it can grow only into places that no other array holds.
        holds = held.get(array.id, 0)
        share = min(guaranteed + extra, holds + free_now)
        free_now -= max(0, share - holds)
        result[array.id] = share
    return result


def share_out(arrays: Sequence[Array], parallel: int) -> None:
    """Give each array its share. If Slurm takes only some of the changes, the next call makes the rest."""
    share, live = shares(arrays, parallel), {array.id for array in arrays}
    opened = {array.id for array in arrays if share[array.id]}
    with suppress(SlurmUnavailable):
        # Open arrays go first, so that none still waits for an array that is about to wait for it.
        for array in sorted(arrays, key=lambda array: array.id not in opened):
            waits_for = live.intersection(array.job.details.after)
            throttle = min(share[array.id] or parallel, array.tasks)
            if array.pending and throttle != min(array.throttle, array.tasks):
                programs.update(array.job, ArrayTaskThrottle=throttle)
                array.job.details.throttle = throttle
                array.job.save()
            after = set() if array.id in opened else waits_for | opened
            if after != waits_for:
                programs.update(array.job, Dependency=programs.after_all(sorted(after)))
                array.job.details.after = sorted(after)
                array.job.save()


def is_cramped(arrays: Sequence[Array], parallel: int) -> bool:
    """Say whether the end of one open array would leave room that only an advance job can hand on."""
    opened = open_arrays(arrays)
    is_narrowed = any(array.throttle < min(array.tasks, parallel) for array in opened)
    return len(opened) > 1 and (is_narrowed or len(opened) < len(arrays))
