"""Runs inside a Slurm job: it watches for signals, does the work, and requeues."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.control import Control, Interrupted, NotReady, Setup
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.attempt import attempting, message_of
from tsbatch.runners.gpus import in_groups, visible_gpus
from tsbatch.runners.jobs import Job, stop_marker
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.advance import run_advance, wake_advance
from tsbatch.runners.slurm.allocation import cores, gpus_held, own_task_id, tell_engines
from tsbatch.runners.slurm.preemption import on_notice
from tsbatch.runners.slurm.sbatch import warning_lead
from tsbatch.runners.slurm.squeue import NOTICE_MARK
from tsbatch.runners.slurm.withdraw import withdraw_from_gpus
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.version import __version__

_WARNING_MAY_COME_EARLY_BY = 60
_SECONDS_TO_EXIT = 60
"""An engine's threads can keep a job alive whose work has ended. After so long, it is made to exit."""


def run_in_slurm(folder: Path, index: int) -> None:
    """Run one array task of the job in `folder`. If it fails, the process exits with status 1."""
    job = Job.read(folder)
    if job is None:
        sys.exit(f"tsbatch: {folder}/job.json is gone. Was the run moved while this job waited?")
    control = Control(job_id=own_task_id())
    watch = _Watch(job, control)
    control.on_step = watch.on_step
    _log(f"{job.stage} {job.tasks[index]['name']}")
    try:
        with attempting(job, index, control, gpus_held(job.gpus), on_cap=withdraw_from_gpus):
            run = Run.open(Path(job.run_path))
            watch.on_step(0)
            _work(run, job, index, control)
    except NotReady as reason:
        _log(f"waiting: {reason}")
    except Interrupted as reason:
        _log(str(reason))
        # After SIGTERM it is for Slurm to requeue: doing it here would undo an scancel.
        if control.saves and not control.stop and not stop_marker(run).exists():
            programs.requeue_this_task()
        sys.exit(1)
    except Exception as error:
        if hasattr(error, "__notes__") or not isinstance(error, InputError | WorkError):
            traceback.print_exc()
        _log(f"failed: {message_of(error)}")
        sys.exit(1)
    finally:
        faulthandler.dump_traceback_later(_SECONDS_TO_EXIT, exit=True)


def _work(run: Run, job: Job, index: int, control: Control) -> None:
    if job.stage == Stage.ADVANCE:
        run_advance(run, job)
    elif job.tsbatch != __version__:
        raise WorkError(
            f"This job was submitted by tsbatch {job.tsbatch}, but its Python has {__version__}. Install one "
            "version for the login node and the jobs."
        )
    else:
        from tsbatch.stages.execute import execute

        tell_engines()
        threading.Thread(target=wake_advance, args=[run], daemon=True).start()
        if job.stage == Stage.GENERATE:
            _sample(run, job, index, control)
        else:
            execute(RunState(run), job.work_item(index), Setup(control, cores(), job.details.pilot, say=_log))


def _sample(run: Run, job: Job, index: int, control: Control) -> None:
    from tsbatch.runners.sampling.single import SingleEngine
    from tsbatch.runners.sampling.team import EngineTeam

    groups, held = [], gpus_held(job.gpus)
    if job.gpus_per_engine and held > job.gpus_per_engine:
        # A site that does not schedule GPUs names none, and the job then has all of the node's.
        names = visible_gpus() or [str(number) for number in range(held)]
        groups = in_groups(names[:held], job.gpus_per_engine)
    if groups:
        _log(f"{len(groups)} engine(s), on GPUs {' '.join(map(','.join, groups))}")
        engines: EngineTeam | SingleEngine = EngineTeam(groups, cores(), _log)
    else:
        engines = SingleEngine(job.gpus_per_engine or max(1, job.gpus), cores())

    def wind_down() -> None:
        time.sleep(1)  # an scancel ends the step too, and then our own SIGTERM is about to come
        if not control.stop:
            print(NOTICE_MARK, flush=True)
            control.wind_down = True

    with closing(engines), on_notice(wind_down):
        try:
            engines.generate(run, job.work_item(index).shards, control)
        finally:
            faulthandler.dump_traceback_later(_SECONDS_TO_EXIT, exit=True)


def _log(text: str) -> None:
    with suppress(OSError):  # on a full disk, the work must still end as it would
        print(f"tsbatch: {text}", flush=True)


class _Watch:
    """The watch turns signals and the clock into requests to stop."""

    def __init__(self, job: Job, control: Control) -> None:
        self.control = control
        self.started = float(os.environ.get("TSBATCH_JOB_STARTED", time.time()))
        self.limit = job.time_limit
        saves = job.stage.line.saves_when_stopped
        signal.signal(signal.SIGTERM, self._on_terminate if saves else signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, self._on_warning)
        signal.signal(signal.SIGCONT, signal.SIG_DFL)

    def on_step(self, traces: int) -> None:
        if self.limit and time.time() > self.started + self.limit - warning_lead(self.limit):
            self.control.wind_down = True

    def _on_terminate(self, *_: object) -> None:
        self.control.stop = True

    def _on_warning(self, *_: object) -> None:
        # A short job gets Slurm's warning as it starts. Our own clock serves it better.
        if self.limit is None or self.limit > 3 * _WARNING_MAY_COME_EARLY_BY:
            self.control.wind_down = True
