"""What happens inside a Slurm job: signals, the watchdog, the work, and requeueing."""

import faulthandler
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from itertools import count
from pathlib import Path

from tsbatch import __version__
from tsbatch.errors import InputError, WorkError
from tsbatch.schedule import slurm
from tsbatch.schedule.attempt import attempting, cores, message_of
from tsbatch.schedule.ledger import Job, newest_advance, stop_marker
from tsbatch.schedule.sbatch import ENVIRONMENT_FD, warning_lead
from tsbatch.stages.control import Control, Interrupted, NotReady
from tsbatch.stages.survey import Survey
from tsbatch.store.lock import Busy
from tsbatch.store.run import Run

_WARNING_MAY_COME_EARLY_BY = 60


def run_in_slurm(folder: Path, index: int) -> None:
    job = Job.read(folder)
    if job is None:
        sys.exit(f"tsbatch: {folder}/job.json is gone. Was the run moved while this job waited?")
    control = Control()
    watch = _Watch(job, control)
    print(f"tsbatch: {job.stage} {job.tasks[index]['name']}", flush=True)
    try:
        with attempting(job, index, control, watch.on_step):
            run = Run.open(Path(job.run_path))
            watch.begin(run.config.hang_seconds if job.stage == "generate" else None)
            _work(run, job, index, control)
    except NotReady as reason:
        print(f"tsbatch: nothing to do yet: {reason}")
    except Interrupted as reason:
        print(f"tsbatch: {reason}", flush=True)
        # After SIGTERM it is for Slurm to requeue: doing it here would undo an scancel.
        if control.saves and not control.stop and not stop_marker(run).exists():
            _requeue()
        _exit_failed()
    except Exception as error:
        if not isinstance(error, InputError | WorkError):
            traceback.print_exc()
        print(f"tsbatch: failed: {message_of(error)}")
        _exit_failed()
    faulthandler.dump_traceback_later(60, exit=True)  # an engine's threads can keep a finished job alive


def _work(run: Run, job: Job, index: int, control: Control) -> None:
    if job.stage == "advance":
        _advance(run, job)
    elif job.stage == "command":
        if status := subprocess.call([sys.executable, "-m", "tsbatch", *job.details["arguments"]]):
            raise WorkError(f"`tsbatch {job.details['arguments'][0]}` ended with status {status}.")
    elif job.tsbatch != __version__:
        raise WorkError(
            f"This job was submitted by tsbatch {job.tsbatch}, but its Python has {__version__}. Install one "
            "version for the login node and the jobs."
        )
    else:
        from tsbatch.stages.execute import execute

        threading.Thread(target=_wake_advance, args=[run], daemon=True).start()
        execute(Survey(run), job.unit(index), control, workers=cores(), gpus=max(1, job.gpus))


def _advance(run: Run, job: Job) -> None:
    """If this job gave up, none would follow it. So it outwaits a silent controller and a full queue."""
    from tsbatch.schedule.commands import advance

    deadline = time.monotonic() + 0.7 * (job.time_limit or 1800)
    with slurm.environment(_environment_before_setup()):
        for failures in count(1):
            try:
                print(advance(run, job).summary())
                break
            except (slurm.SlurmUnavailable, Busy) as error:
                if not slurm.is_installed():
                    raise WorkError(
                        "sbatch is not on the compute node's PATH, so nothing is retried by itself."
                    ) from None
                print(f"tsbatch: trying again: {error}", flush=True)
            if time.monotonic() > deadline:
                _requeue()
            time.sleep(min(60, 3 * failures))


def _environment_before_setup() -> dict[str, str]:
    """The job script has left it in a pipe, as it may hold keys. A wrapper around Python may close that."""
    with suppress(OSError, KeyError), os.fdopen(int(os.environ[ENVIRONMENT_FD]), "rb") as pipe:
        pairs = (os.fsdecode(entry).partition("=") for entry in pipe.read().split(b"\0"))
        variables = {name: value for name, _, value in pairs if name}
        if "SLURM_JOB_ID" in variables and shutil.which("sbatch", path=variables.get("PATH")):
            return variables
    return dict(os.environ)


def _wake_advance(run: Run) -> None:
    """Slurm has no "after these jobs, or in 15 minutes", so running tasks release an advance job that is due.

    Otherwise a task that failed in the first hour would wait days, for the end of its array, to be retried.
    """
    while job := newest_advance(run):
        left = job.details["due"] - time.time()
        if left < 0 and job.job_id and not job.attempts and job.belongs_to(run):
            with suppress(slurm.SlurmUnavailable):
                slurm.update(job.job_id, Dependency="")
        # Spread out, so that the first to wake spares the controller the calls of the rest.
        time.sleep(max(0, left) + job.details["every"] * random.uniform(0.05, 0.5))


class _Watch:
    """Turns signals and the clock into requests to stop, and ends a task that shows no life."""

    def __init__(self, job: Job, control: Control) -> None:
        self.control = control
        self.started = float(os.environ.get("TSBATCH_JOB_STARTED", time.time()))
        self.limit = job.time_limit
        self.patience: float | None = None
        self.armed_at = 0.0
        # Only these two have work to save.
        signal.signal(
            signal.SIGTERM, self._on_terminate if job.stage in ("generate", "verify") else signal.SIG_DFL
        )
        signal.signal(signal.SIGUSR2, self._on_warning)
        signal.signal(signal.SIGCONT, signal.SIG_DFL)

    def begin(self, patience: float | None) -> None:
        self.patience = patience
        self.on_step(0)

    def on_step(self, traces: int) -> None:
        now = time.time()
        if self.limit and now > self.started + self.limit - warning_lead(self.limit):
            self.control.wind_down = True
        # This watchdog is a C thread, so it fires even while Python is stuck in a library.
        if self.patience and now - self.armed_at > self.patience / 10:
            faulthandler.dump_traceback_later(self.patience * 1.1, exit=True)
            self.armed_at = now

    def _on_terminate(self, *_: object) -> None:
        self.control.stop = True

    def _on_warning(self, *_: object) -> None:
        # A short job gets Slurm's warning as it starts. Our own clock serves it better.
        if self.limit is None or self.limit > 3 * _WARNING_MAY_COME_EARLY_BY:
            self.control.wind_down = True


def _requeue() -> None:
    """Where requeueing is off, the advance job submits the rest instead."""
    own_id = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # an array's last task has the id of the whole array
        own_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        slurm.call("scontrol", "requeue", own_id)
    except slurm.SlurmUnavailable as error:
        print(f"tsbatch: not requeued: {error}")


def _exit_failed() -> None:
    with suppress(OSError):
        sys.stdout.flush()
    faulthandler.dump_traceback_later(60, exit=True)
    sys.exit(1)
