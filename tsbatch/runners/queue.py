"""A `Queue` says which of a run's array tasks are alive, and what became of the rest.

It is plain data. `slurm.squeue.read_queue` fills it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tsbatch.chain import Stage
from tsbatch.config.profile import Profile
from tsbatch.grouping import grouped
from tsbatch.region import Block, Region
from tsbatch.runners.jobs import Attempt, Job
from tsbatch.state.run import WorkItem
from tsbatch.store.lock import LOCAL_LOCK, is_locked
from tsbatch.store.run import Run

NAME_SEPARATOR = " + "
"""This joins the names of the work items that one array task has, if it runs several engines."""


@dataclass(frozen=True)
class QueueEntry:
    """A queue entry is what the runner knows of one array task. By default the task is running."""

    job_id: str
    index: int
    state: str = "RUNNING"
    reason: str = ""
    """The state and the reason for waiting are in Slurm's words, for messages. Decisions use the flags."""
    is_live: bool = True
    is_pending: bool = False
    is_stuck: bool = False
    """It will never start, though a new job with the same resources would."""
    is_beyond_limits: bool = False
    """It asks for more than the site allows."""
    is_parked: bool = False
    """It cannot start for now, however many GPUs are free."""
    has_failed: bool = False
    """Its script ended with an error status."""
    ended_by: str | None = None
    """If Slurm itself ended it, this is the `Failure.kind`."""


@dataclass(frozen=True)
class LogPhrases:
    """These patterns match what a runner itself writes into a task's log."""

    endings: Mapping[str, str] = field(default_factory=dict)
    """By `Failure.kind`, its words for having ended the task."""
    chatter: Sequence[str] = ()
    """How its lines start that say nothing of a failure."""


@dataclass(frozen=True, eq=False)
class ArrayTask:
    """An array task is one index of a job, with what the queue says of it."""

    job: Job
    index: int
    entry: QueueEntry | None = None
    """It is None once the controller has forgotten the task."""
    is_ours: bool = True
    """It is False in a copy of the run, as the task works on the original."""
    phrases: LogPhrases = field(default_factory=LogPhrases)

    @property
    def name(self) -> str:
        return self.job.tasks[self.index]["name"]

    @property
    def model(self) -> str | None:
        return self.job.tasks[self.index]["model"]

    @property
    def datasets(self) -> frozenset[str]:
        """Return the data sets that the task samples. Only a generate task has any."""
        return frozenset(name for shard in self.job.tasks[self.index]["shards"] for name in shard["regions"])

    @property
    def attempts(self) -> list[Attempt]:
        return self.job.attempts_of(self.index)

    @property
    def is_live(self) -> bool:
        return bool(self.entry and self.entry.is_live)

    @property
    def is_pending(self) -> bool:
        return bool(self.entry and self.entry.is_pending)

    @property
    def is_dead_end(self) -> bool:
        """Say whether the task can never do its work.

        Besides a stuck task, that is one whose submitter died before saving the job's id: it may lack
        the files that submitit starts it from.
        """
        return not self.job.job_id or bool(self.entry and self.entry.is_stuck)

    def is_outdated(self, profile: Profile) -> bool:
        """Say whether the job asked for other resources than the profile now does."""
        return self.job.details.resources != profile.resources(*self.job.kind).digest


def by_job(tasks: Iterable[ArrayTask]) -> list[list[ArrayTask]]:
    return list(grouped(tasks, lambda task: task.job.name).values())


class Queue:
    """A queue holds every array task that a run has submitted, each with its entry if it still has one."""

    def __init__(
        self,
        run: Run,
        jobs: list[Job],
        entries: Mapping[str, Sequence[QueueEntry]],
        queue_error: str | None = None,
        phrases: LogPhrases | None = None,
    ) -> None:
        """`entries` are by job name. If they could not all be read, `queue_error` says why."""
        self.run, self.jobs, self.phrases = run, jobs, phrases or LogPhrases()
        self.queue_error = queue_error
        self.tasks = [task for job in jobs for task in self._tasks_of(job, entries.get(job.name, []))]

    def _tasks_of(self, job: Job, entries: Sequence[QueueEntry]) -> Iterator[ArrayTask]:
        is_ours = job.belongs_to(self.run)
        by_index = {entry.index: entry for entry in entries if is_ours}
        if is_ours and job.is_local and self._runs_locally(job):
            by_index = {i: QueueEntry("", i) for i in range(len(job.tasks))}
        return (
            ArrayTask(job, index, by_index.get(index), is_ours, self.phrases)
            for index in range(len(job.tasks))
        )

    def _runs_locally(self, job: Job) -> bool:
        newest = next(other for other in reversed(self.jobs) if other.stage == job.stage)
        is_open = job is newest and not any(attempt.outcome for attempt in job.attempts_of(0))
        return is_open and is_locked(self.run.path, LOCAL_LOCK)

    @cached_property
    def live(self) -> list[ArrayTask]:
        return [task for task in self.tasks if task.is_live]

    @cached_property
    def _history(self) -> dict[tuple[Stage, str], list[ArrayTask]]:
        history = defaultdict(list)
        for task in self.tasks:
            for name in task.name.split(NAME_SEPARATOR):
                history[task.job.stage, name].append(task)
        return history

    def history(self, item: WorkItem) -> list[ArrayTask]:
        """List the array tasks that were given this work item, oldest first.

        If a shard was split by data set, only the tasks for data sets that it still lacks are listed.
        """
        tasks = self._history.get((item.stage, item.name), [])
        if datasets := {dataset for shard in item.shards for dataset in shard.regions}:
            return [task for task in tasks if datasets & task.datasets]
        return tasks


class Claims:
    """Claims are the traces that some generate tasks are going to draw."""

    def __init__(self, tasks: Iterable[ArrayTask]) -> None:
        blocks: dict[tuple[str, str], dict[str, list[Block]]] = defaultdict(lambda: defaultdict(list))
        for task in tasks:
            for shard in task.job.work_item(task.index).shards:
                for dataset, region in shard.regions.items():
                    blocks[shard.model, shard.arm][dataset] += region.blocks
        self._regions = {
            key: {name: Region.of(b) for name, b in by_name.items()} for key, by_name in blocks.items()
        }

    def rest_of(self, item: WorkItem) -> WorkItem:
        """Return the work item without the claimed traces. It has no shards if all are claimed."""
        if not self._regions:
            return item
        left = (shard.minus(self._regions.get((shard.model, shard.arm), {})) for shard in item.shards)
        return replace(item, shards=tuple(shard for shard in left if shard.regions))
