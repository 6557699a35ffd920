"""Asks Slurm about a run's jobs, and turns its states and reasons into a plain `Queue`."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from tsbatch.runners.jobs import Job, read_jobs
from tsbatch.runners.queue import LogPhrases, Queue, QueueEntry
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.programs import SlurmUnavailable
from tsbatch.runners.slurm.site import read_site
from tsbatch.store.run import Run

_SECONDS_FOR_A_LOOK, _SECONDS_FOR_A_DECISION = 15, 120
_ENDED = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT".split()  # noqa: SIM905
)
_HELD = frozenset(["REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"])
_WAITING = _HELD | {"PENDING", "REQUEUED", "REQUEUE_FED", "EXPEDITING"}
# These match Slurm's reasons for holding a task back. `QueueEntry` says what each group means.
_STUCK = re.compile(r"launch.fail|retrieval.failed|NeverSatisfied|JobHoldMaxRequeue")
_BEYOND_LIMITS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Per(Job|Node|Limit)|InvalidQOS|NotAllowed|QOSMin"
)
_PARKED = re.compile(
    r"JobHeld|Partition(Down|Inactive)|ReqNodeNotAvail(?!, May be reserved)"
    r"|requeued.in.held.state|Reservation.*[Dd]eleted"
)
_FAILURE_KINDS = {
    "OUT_OF_MEMORY": "host_memory",
    "TIMEOUT": "time",
    "DEADLINE": "time",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
}
NOTICE_MARK = "tsbatch: Slurm gives notice of preemption"
PHRASES = LogPhrases(
    endings={
        "host_memory": r"oom[-_]kill|Out Of Memory|Exceeded job memory|exceeded memory limit",
        "time": r"DUE TO TIME LIMIT",
        "node": r"DUE TO NODE FAILURE",
        "preempted": rf"DUE TO PREEMPTION|^{NOTICE_MARK}",
        "cancelled": r"\*\*\* JOB .* CANCELLED AT",
    },
    chatter=("submitit INFO", "submitit WARNING"),
)


def read_queue(run: Run, tolerant: bool = False) -> Queue:
    """Read the run's jobs, and ask which of their tasks are alive. A local run needs no Slurm for this.

    It calls squeue once for each cluster that may have jobs of the run. If that fails, or cannot show all of
    them, it raises, or if `tolerant` sets `queue_error`.
    """
    jobs = read_jobs(run)
    submitted = [job for job in jobs if not job.is_local and job.belongs_to(run)]
    if not submitted:
        return Queue(run, jobs, {})
    users, newest = {job.user for job in submitted} | {os.getuid()}, submitted[-1].details.cluster
    others = {job.details.cluster for job in submitted if job.details.cluster != newest and job.may_be_queued}
    entries: dict[str, list[QueueEntry]] = {}
    queue_error: str | None
    try:
        for cluster in (newest, *others):
            entries |= list_entries(
                users, _SECONDS_FOR_A_LOOK if tolerant else _SECONDS_FOR_A_DECISION, cluster
            )
        queue_error = _why_hidden(submitted, entries)
        forget = f"tsbatch cancel {shlex.quote(str(run.path))} --forget"
        advice = f"Run the command where they can be seen. If you know that they have ended, type `{forget}`."
    except SlurmUnavailable as error:
        queue_error, advice = str(error), "Try again on a login node when Slurm answers."
    if queue_error and not tolerant:
        raise SlurmUnavailable(
            f"{queue_error}. There is no telling which jobs of {run.path} are alive, so none was submitted "
            f"or cancelled. {advice}"
        )
    jobs = read_jobs(run, jobs)  # an advance job may have been submitting meanwhile
    return Queue(run, jobs, entries, queue_error, PHRASES)


def _why_hidden(jobs: Sequence[Job], entries: Mapping[str, object]) -> str | None:
    """Say why some of these jobs may be alive though squeue does not list them, or return None."""
    # One listed job shows that we see all that its user has on its cluster.
    in_sight = {(job.details.cluster_name, job.user) for job in jobs if job.name in entries}
    site_of = cache(read_site)
    for job in reversed(jobs):
        cluster, is_mine = job.details.cluster_name, os.getuid() in (job.user, 0)
        if (cluster, job.user) in in_sight or (is_mine and not cluster) or not job.may_be_queued:
            continue
        site = site_of(job.details.cluster)
        if cluster and site.name is None:
            raise SlurmUnavailable("scontrol does not say which cluster this is")
        if cluster and site.name != cluster:
            return f"the run's jobs went to the cluster {cluster}, and this is {site.name}"
        if site.has_private_jobs and not is_mine:
            return f"the run's jobs belong to user {job.user}, and this site hides other users' jobs"
    return None


def queue_entry(job_id: str, index: int, state: str, reason: str) -> QueueEntry:
    """Interpret the state and the reason that squeue prints for one task."""
    is_pending = state in _WAITING
    is_beyond_limits = is_pending and bool(_BEYOND_LIMITS.search(reason))
    return QueueEntry(
        job_id,
        index,
        state,
        reason,
        is_live=state not in _ENDED,
        is_pending=is_pending,
        is_stuck=is_pending and bool(_STUCK.search(reason)),
        is_beyond_limits=is_beyond_limits,
        is_parked=is_beyond_limits or state in _HELD or (is_pending and bool(_PARKED.search(reason))),
        has_failed=state == "FAILED",
        ended_by=_FAILURE_KINDS.get(state),
    )


def list_entries(
    users: Iterable[int], timeout: float = _SECONDS_FOR_A_DECISION, cluster: str | None = None
) -> dict[str, list[QueueEntry]]:
    """List these users' tasks by job name, with those that ended in the last few minutes."""
    listed = ",".join(map(str, sorted(users)))
    options = "--noheader", "--array", "--all", "--states=all", f"--user={listed}", "--format=%F|%K|%T|%j|%r"
    queue: dict[str, list[QueueEntry]] = {}
    for line in programs.call("squeue", *options, timeout=timeout, cluster=cluster).splitlines():
        fields = line.split("|", 4)
        if len(fields) == 5 and fields[3].startswith("tsbatch-"):
            job_id, index, state, name, reason = fields
            queue.setdefault(name, []).extend(queue_entry(job_id, i, state, reason) for i in _indices(index))
    return queue


def _indices(text: str) -> list[int]:
    """Expand `2-5,7%4`. Tasks that were cancelled before they started share a line, even with --array."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text.partition("%")[0])
    return [index for first, last in ranges for index in range(int(first), int(last or first) + 1)] or [0]


def accounted_failures(jobs: Sequence[Job]) -> dict[str, str]:
    """Return the kind of failure of each task, by its id. It is empty if accounting is off or slow."""
    states: dict[str, str] = {}
    cluster = jobs[-1].details.cluster
    job_ids = {str(job.job_id) for job in jobs if job.details.cluster_name == jobs[-1].details.cluster_name}
    with suppress(SlurmUnavailable):
        options = "--noheader", "--parsable2", "--format=JobID,State", f"--jobs={','.join(job_ids)}"
        for line in programs.call("sacct", *options, timeout=5, cluster=cluster).splitlines():
            step, _, state = line.partition("|")
            if "." not in step or state == "OUT_OF_MEMORY":
                states[step.partition(".")[0]] = state.partition(" ")[0]
    return {task: _FAILURE_KINDS[state] for task, state in states.items() if state in _FAILURE_KINDS}
