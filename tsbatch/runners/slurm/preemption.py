"""Lets a task hear of its preemption as early as the site tells anyone.

At the start of a partition's or a QOS's GraceTime, Slurm sends SIGTERM to a job's steps but not to its
script. Our Python is the script, so it keeps an idle step whose end is the news.
"""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_IDLE_STEP = "srun --overlap --nodes=1 --ntasks=1 --mpi=none --cpu-bind=none --job-name=tsbatch-notice cat"


@contextmanager
def on_notice(act: Callable[[], None]) -> Iterator[None]:
    """Call `act`, in another thread, if Slurm gives notice during the enclosed work.

    Where no step can be started, SIGTERM still comes when the grace time is over.
    """
    # If the profile's `python` is `srun ...`, we are a step, and get the signal ourselves.
    if "SLURM_STEP_ID" in os.environ or not shutil.which("srun"):
        yield
        return
    step = subprocess.Popen(
        _IDLE_STEP.split(), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )

    def listen() -> None:
        if step.wait() == 128 + signal.SIGTERM:
            act()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        with suppress(OSError):
            assert step.stdin
            step.stdin.close()
        listener.join(2)
        step.kill()
