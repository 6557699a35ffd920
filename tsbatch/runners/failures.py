"""Say why an array task ended without finishing its work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.runners.queue import ArrayTask

ATTEMPT_MARK = "tsbatch: the job script starts"
SETUP_MARK = "tsbatch: a set-up line failed"
MOST_TRIES = 5
_TAIL_BYTES = 1 << 16

_CAUSES = {
    "setup": "a set-up line failed",
    "gpu_memory": "out of GPU memory",
    "host_memory": "out of host memory",
    "disk": "the disk is full",
    "damaged": "it met a damaged file",
    "hang": "it hung, and was ended",
    "time": "time limit",
    "node": "node failure",
    "preempted": "preempted",
    "cancelled": "cancelled",
    "killed": "killed without a word",
}
_IN_THE_LOG = {
    "gpu_memory": r"CUDA.{0,20}out of memory|torch\.\S*OutOfMemoryError|No available memory for the cache"
    r"|larger than the available KV cache|less than desired GPU memory",
    "host_memory": r"^MemoryError|can't allocate memory|std::bad_alloc",
    "disk": r"No space left on device|Disk quota exceeded|disk or its quota is full",
    "hang": r"^Timeout \(.*\)!$",
}


@dataclass(frozen=True)
class Failure:
    """A failure is the reason why an array task left its work unfinished."""

    kind: str
    """A key of _CAUSES, or `error`."""
    detail: str = ""

    @property
    def cause(self) -> str:
        return ": ".join(filter(None, [_CAUSES.get(self.kind), self.detail]))

    def is_like(self, other: "Failure") -> bool:
        """Compare the causes without their numbers, as process ids, ports and sizes differ each time."""
        return re.sub(r"\w*\d\w*", "", self.cause) == re.sub(r"\w*\d\w*", "", other.cause)


def log_tail(path: Path) -> str:
    """Return the end of what the last attempt wrote to a log."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            return file.read().decode(errors="replace").rpartition(ATTEMPT_MARK)[2]
    except FileNotFoundError:
        return ""


def failure_of(task: ArrayTask, ended_by: str | None = None) -> Failure | None:
    """Say why a task that has left the queue failed. Return None if it did its work, or had no input yet.

    `ended_by` is the kind of failure that the runner's accounts give, if its queue has forgotten the task.
    """
    last = task.attempts[-1] if task.attempts else None
    outcome = last.outcome if last else None
    job = task.job
    if outcome in ("done", "waiting") or task.index in job.details.withdrawn:
        return None
    # Without an outcome it may never have been submitted, or be alive where this run cannot see it.
    is_seen = task.is_ours and (job.stage == Stage.GENERATE if job.is_local else job.job_id)
    if not outcome and not is_seen:
        return None
    if last and outcome == "damaged":
        return Failure("damaged", last.notes.get("message", ""))
    if outcome == "hung":
        return Failure("hang")
    log = log_tail(job.log(task.index))
    if line := re.search(rf"^{SETUP_MARK} (.*)", log, re.MULTILINE):
        return Failure("setup", line[1])
    patterns = [*_IN_THE_LOG.items(), *task.phrases.endings.items()]
    found = [kind for kind, pattern in patterns if re.search(pattern, log, re.MULTILINE)]
    if outcome:  # then the watchdog only ended a process that would not exit
        found = [kind for kind in found if kind != "hang"]
    by_runner = task.entry.ended_by if task.entry else ended_by
    if by_runner in ("host_memory", "cancelled"):  # the log may be of an attempt before a requeue
        return Failure(by_runner)
    if outcome == "time":  # a notice of preemption also makes a task wind down
        return Failure("preempted" if "preempted" in found else "time")
    if kind := found[0] if found else by_runner:
        return Failure(kind)
    if last and outcome == "failed":
        return Failure("error", last.notes.get("message", ""))
    said = [
        line for line in log.strip().splitlines() if not line.startswith(("tsbatch: ", *task.phrases.chatter))
    ]
    if last is None and said:  # Python did not get as far as our code
        return Failure("error", said[-1][:300])
    has_died = job.log(task.index).exists() or last or (task.entry and task.entry.has_failed)
    return Failure("killed" if has_died and outcome is None else "cancelled")


@dataclass(frozen=True)
class Try:
    """A try is what came of one ended array task. Whether to retry its work item depends on these."""

    session: str
    failure: Failure | None = None
    has_progressed: bool = False
    """It saved something, or finished."""
    datasets: frozenset[str] = frozenset()
    """The data sets that it was to sample. Only a generate task has any."""


def read_try(task: ArrayTask, session: str) -> Try:
    """Read the log and the attempts of an ended task. If it is of another session, it cannot count."""
    if task.job.session != session:
        return Try(task.job.session, datasets=task.datasets)
    has_progressed = any(attempt.outcome == "done" or attempt.notes.get("saves") for attempt in task.attempts)
    return Try(session, failure_of(task), has_progressed, task.datasets)


def is_hopeless(tries: Sequence[Try], session: str) -> bool:
    """Say whether to stop retrying a work item, given its tries from oldest to newest.

    Only the newest tries count that belong to this session and saved nothing. We stop if the last two of
    them failed alike, or if `MOST_TRIES` of them failed.
    """
    fruitless = takewhile(
        lambda tried: tried.session == session and not tried.has_progressed, reversed(tries)
    )
    failures = [tried.failure for tried in fruitless if tried.failure]
    # Being thrown off a node says nothing about the task, and a damaged file is not met a second time.
    own = [failure for failure in failures if failure.kind not in ("preempted", "node")]
    is_repeated = len(own) >= 2 and own[0].is_like(own[1]) and own[0].kind != "damaged"
    return is_repeated or len(own) >= MOST_TRIES
