"""The queue and the ledger side by side: which of this run's tasks are alive, and what became of the rest."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tsbatch.region import Block, Region
from tsbatch.schedule import slurm
from tsbatch.schedule.ledger import Attempt, Job, read_jobs
from tsbatch.stages.survey import Unit
from tsbatch.store.files import listing
from tsbatch.store.lock import LOCAL_LOCK, is_locked
from tsbatch.store.run import Run


@dataclass(frozen=True, eq=False)
class Task:
    """One index of a job."""

    job: Job
    index: int
    entry: slurm.Entry | None = None
    """None once the controller has forgotten it."""

    @property
    def name(self) -> str:
        return self.job.tasks[self.index]["name"]

    @property
    def model(self) -> str | None:
        return self.job.tasks[self.index]["model"]

    @property
    def attempts(self) -> list[Attempt]:
        return self.job.attempts_of(self.index)

    @property
    def is_live(self) -> bool:
        return bool(self.entry and self.entry.is_live)

    @property
    def is_pending(self) -> bool:
        return bool(self.entry and self.entry.is_pending)


class Board:
    def __init__(self, run: Run, tolerant: bool = False) -> None:
        """Makes at most one squeue call. If that fails it raises, or if `tolerant` sets `queue_error`."""
        self.run = run
        self.queue_error: str | None = None
        folders = listing(run.jobs)
        self.jobs = read_jobs(run)
        queue: dict[str, list[slurm.Entry]] = {}
        if users := {job.user for job in self.jobs if not job.is_local and job.belongs_to(run)}:
            try:
                queue = slurm.read_queue(users | {os.getuid()})
            except slurm.SlurmUnavailable as error:
                if not tolerant:
                    raise slurm.SlurmUnavailable(
                        f"{error}. There is no telling which jobs of {run.path} are alive, so "
                        "nothing was changed. Try again on a login node when Slurm answers."
                    ) from None
                self.queue_error = str(error)
            if listing(run.jobs) != folders:  # an advance job was submitting meanwhile
                self.jobs = read_jobs(run)
        self.tasks = [task for job in self.jobs for task in self._tasks_of(job, queue.get(job.name, []))]

    def _tasks_of(self, job: Job, entries: list[slurm.Entry]) -> Iterator[Task]:
        by_index = {entry.index: entry for entry in entries if job.belongs_to(self.run)}
        if job.is_local and job is self.jobs[-1] and self._runs_locally(job):
            by_index = {i: slurm.Entry("", i, "", "RUNNING", "") for i in range(len(job.tasks))}
        return (Task(job, index, by_index.get(index)) for index in range(len(job.tasks)))

    def _runs_locally(self, job: Job) -> bool:
        is_open = not any(attempt.outcome for attempt in job.attempts_of(0))
        return is_open and job.belongs_to(self.run) and is_locked(self.run.path, LOCAL_LOCK)

    @cached_property
    def live(self) -> list[Task]:
        return [task for task in self.tasks if task.is_live]

    @cached_property
    def _history(self) -> dict[tuple[str, str], list[Task]]:
        history = defaultdict(list)
        for task in self.tasks:
            history[task.job.stage, task.name].append(task)
        return history

    def history(self, unit: Unit) -> list[Task]:
        """Oldest first."""
        return self._history.get((unit.stage, unit.name), [])


class Claims:
    """The traces that generate tasks are going to draw."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        blocks: dict[tuple[str, str], dict[str, list[Block]]] = defaultdict(lambda: defaultdict(list))
        for task in tasks:
            for shard in task.job.unit(task.index).shards:
                for dataset, region in shard.regions.items():
                    blocks[shard.model, shard.arm][dataset] += region.blocks
        self._regions = {
            key: {name: Region.of(b) for name, b in by_name.items()} for key, by_name in blocks.items()
        }

    def rest_of(self, unit: Unit) -> Unit:
        """The unit without the claimed traces; it has no shards if all are."""
        left = (shard.minus(self._regions.get((shard.model, shard.arm), {})) for shard in unit.shards)
        return replace(unit, shards=tuple(shard for shard in left if shard.regions))
