"""Finds the logs that `tsbatch logs` prints."""

from pathlib import Path

from tsbatch.runners.queue import Queue
from tsbatch.runners.status import Status


def find_logs(queue: Queue, only_failed: bool) -> dict[Path, str]:
    """Return the path of each array task's log, with a title that says what the task did."""
    titles = {}
    if only_failed:
        for failed in Status(queue).failed:
            title = f"{failed.item.stage} {failed.item.name}: {failed.failure.cause}"
            titles[failed.task.job.log(failed.task.index)] = title
    else:
        for task in queue.tasks:
            if (path := task.job.log(task.index)).exists():
                titles[path] = f"{task.job.stage} {task.name}"
    return titles
