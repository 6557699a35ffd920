"""Measures what a running program has used, from outside, where it cannot interfere."""

import os
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Return the processor time of all of a process's threads.

    The clock's id is what clock_getcpuclockid(3) gives.
    """
    return time.clock_gettime(~pid << 3 | 2)


def thread_states(pid: int, most: int) -> list[bytes]:
    """Return a letter for each thread, as ps shows them; it stops after `most`."""
    states = []
    try:
        threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
    except OSError:
        return []
    for thread in threads[:most]:
        try:
            states.append(Path(f"/proc/{pid}/task/{thread}/stat").read_bytes().rpartition(b") ")[2][:1])
        except OSError:  # it has just ended
            states.append(b"X")
    return states


def file_sizes(folder: Path) -> list[int]:
    with os.scandir(folder) as entries:
        return [entry.stat(follow_symlinks=False).st_size for entry in entries]
