"""Takes tasks out of the queue, and clears away what ended jobs no longer need."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tsbatch.chain import STAGES, Stage
from tsbatch.errors import WorkError
from tsbatch.runners.jobs import Job, read_jobs
from tsbatch.runners.queue import ArrayTask, Queue, by_job
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.run import Run

_ADVANCE_LOGS_KEPT = 10


def withdraw(tasks: Sequence[ArrayTask]) -> None:
    """Cancel tasks that we are replacing, so that they do not count as failures."""
    for group in by_job(tasks):
        job = group[0].job
        job.details.withdrawn = sorted({*job.details.withdrawn, *(t.index for t in group)})
        job.save()
    cancel_tasks(tasks)


def withdraw_from_gpus(run: Run) -> None:
    """Withdraw the tasks that wait for GPUs, as each would cost some only to find the run at its cap."""
    with suppress(WorkError, OSError), locked(run.path, SUBMIT_LOCK, patience=30):  # or the advance job does
        withdraw([task for task in read_queue(run).live if task.is_pending and task.job.is_for_gpus])


def cancel_all(run: Run, forget: bool = False) -> list[ArrayTask]:
    """Cancel the run's live tasks, and return them. With `forget`, those out of sight count as ended."""
    queue = read_queue(run, tolerant=forget)
    cancel_tasks(queue.live)
    _note_as_gone(run, queue.jobs)
    if queue.queue_error:
        for job in (job for job in read_jobs(run) if job.details.cluster):
            job.details.cluster = None  # so that no command asks that cluster again
            job.save()
    return queue.live


def _note_as_gone(run: Run, jobs: Iterable[Job]) -> None:
    for job in jobs:
        if not job.is_local and job.belongs_to(run) and job.may_be_queued:
            job.details.has_left = True
            with suppress(PermissionError):  # a colleague's
                job.save()


def cancel_tasks(tasks: Sequence[ArrayTask]) -> None:
    """Cancel tasks, the last stage first, because cancelling an array releases the jobs that wait for it."""
    order = list(reversed(STAGES))
    ranked = sorted(tasks, key=lambda task: (order.index(task.job.stage), -int(task.job.job_id or 0)))
    for group in by_job([task for task in ranked if not task.job.is_local]):
        job_id = next(task.entry.job_id for task in group if task.entry)
        is_whole = len(group) == len(group[0].job.tasks)
        programs.cancel(
            job_id, None if is_whole else [task.index for task in group], group[0].job.details.cluster
        )


def clear_away(queue: Queue) -> None:
    """Delete the files of ended jobs that nobody will read.

    Quotas count files, and every command reads each job's folder, so a long run must not pile them up.
    """
    in_use = {task.job.name for task in queue.live}
    ended = [job for job in queue.jobs if job.name not in in_use and not job.is_local]
    _note_as_gone(queue.run, ended)
    advances = [job.name for job in ended if job.stage == Stage.ADVANCE]
    for job in ended:
        never_ran = len(job.details.withdrawn) == len(job.tasks) and not job.attempts
        if never_ran or job.name in advances[:-_ADVANCE_LOGS_KEPT]:
            shutil.rmtree(job.folder, ignore_errors=True)
        else:
            for name in (name for name in job.files if name.endswith(".pkl")):  # submitit's, two a task
                (job.folder / name).unlink(missing_ok=True)
