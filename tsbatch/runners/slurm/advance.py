"""Runs inside jobs, and sees to it that one advance job follows another."""

import os
import random
import shutil
import time
from contextlib import suppress
from itertools import count

from tsbatch.chain import Stage
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.jobs import Job, newest_advance
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.programs import SlurmUnavailable, is_installed
from tsbatch.runners.slurm.resubmit import advance
from tsbatch.runners.slurm.sbatch import ENVIRONMENT_FD
from tsbatch.state.run import RunState
from tsbatch.store.lock import Busy
from tsbatch.store.run import Run

_SECONDS_TO_GRADE = 120


def run_advance(run: Run, job: Job) -> None:
    """Do the work of an advance job.

    If it gave up, no job would follow it. So it waits out a silent controller and a full queue.
    """
    deadline = time.monotonic() + 0.7 * (job.time_limit or 1800)
    with programs.environment(_environment_before_setup()):
        for failures in count(1):
            try:
                print(advance(run, job).summary())
                break
            except InputError as error:  # Slurm has refused even the next advance job
                raise WorkError(f"{error} So nothing is retried by itself.") from None
            except (SlurmUnavailable, Busy) as error:
                if not is_installed():
                    raise WorkError(
                        "sbatch is not on the compute node's PATH, so nothing is retried by itself."
                    ) from None
                print(f"tsbatch: trying again: {error}", flush=True)
            if time.monotonic() > deadline:
                programs.requeue_this_task()
            time.sleep(min(60, 3 * failures))
    _grade_for_status(run, min(_SECONDS_TO_GRADE, deadline - time.monotonic()))


def _grade_for_status(run: Run, seconds: float) -> None:
    """Grade a sample of the finished shards, so that `status` need not. `verify` waits for them all."""
    run_state = RunState(run)
    if run_state.unfinished(Stage.GENERATE):
        from tsbatch.runners.preview import preview

        preview(run_state, seconds, runs_programs=True)


def _environment_before_setup() -> dict[str, str]:
    """Return the environment as it was before the profile's set-up lines, or failing that our own.

    The job script leaves it in a pipe, as it may hold keys. A wrapper around Python may close that pipe.
    """
    with suppress(OSError, KeyError), os.fdopen(int(os.environ[ENVIRONMENT_FD]), "rb") as pipe:
        pairs = (os.fsdecode(entry).partition("=") for entry in pipe.read().split(b"\0"))
        variables = {name: value for name, _, value in pairs if name}
        if "SLURM_JOB_ID" in variables and shutil.which("sbatch", path=variables.get("PATH")):
            return variables
    return dict(os.environ)


def wake_advance(run: Run) -> None:
    """Release the advance job from its dependencies once it is due. Every running task does this in a thread.

    Slurm has no "after these jobs, or in 15 minutes". Without this, a task that failed in the first hour
    would wait days, for the end of its array, to be retried.
    """
    while job := newest_advance(run):
        left = job.details.due - time.time()
        if left < 0 and job.job_id and not job.attempts and job.belongs_to(run):
            with suppress(SlurmUnavailable):
                programs.update(job, Dependency="")
        # Spread out, so that the first to wake spares the controller the calls of the rest.
        time.sleep(max(0, left) + job.details.every * random.uniform(0.05, 0.5))
