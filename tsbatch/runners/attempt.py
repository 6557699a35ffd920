"""Runs work as one attempt, so that `jobs/` tells how it went even if it is killed."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tsbatch.control import Control, Hung, Interrupted, NotReady
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.gpu_hours import CapWatch
from tsbatch.runners.jobs import NOTE_SECONDS, Attempt, Job
from tsbatch.store.files import DamagedFile
from tsbatch.store.run import Run

_SECONDS_BETWEEN_LOOKS = 0.5
_AT_THE_CAP = "Stopped, as the run has reached its max_gpu_hours. The work so far is saved."


def message_of(error: BaseException) -> str:
    """Put an error into one line. Only an unexpected error is given with its type."""
    text = " ".join(str(error).split())[:1000]
    return text if isinstance(error, InputError | WorkError) else f"{type(error).__name__}: {text}"


@contextmanager
def attempting(
    job: Job,
    index: int,
    control: Control,
    gpus_held: int | None = None,
    on_cap: Callable[[Run], None] = lambda run: None,
) -> Iterator[None]:
    """Record the enclosed work as an attempt: its start, each save, the time so far, and its outcome.

    Work on GPUs is wound down at the run's cap, and then raises NotReady: it waits for a higher one.
    """
    attempt = Attempt(job.folder, index, gpus=None if gpus_held == job.gpus else gpus_held)
    control.saves = 0
    attempt.note(0)
    try:
        cap = CapWatch(Run.open(Path(job.run_path)), attempt, on_cap) if job.is_for_gpus else None
        if cap and cap.is_reached():
            raise NotReady(_AT_THE_CAP)
        with _watched(attempt, control, cap):
            yield
    except BaseException as error:
        attempt.note(control.saves, _outcome(error, control), message_of(error))
        raise
    attempt.note(control.saves, "done")


@contextmanager
def _watched(attempt: Attempt, control: Control, cap: CapWatch | None) -> Iterator[None]:
    """Write the notes and look at the cap in a thread, as the work takes no step while it loads a model."""
    has_ended, is_capped = threading.Event(), threading.Event()

    def watch() -> None:
        noted_saves, noted_at = 0, time.monotonic()
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if control.saves != noted_saves or time.monotonic() - noted_at > NOTE_SECONDS:
                noted_saves, noted_at = control.saves, time.monotonic()
                attempt.note(noted_saves)
            if cap and not is_capped.is_set() and cap.is_reached():
                is_capped.set()
                control.wind_down = True

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    except Interrupted:
        if is_capped.is_set() and not control.stop:
            raise NotReady(_AT_THE_CAP) from None
        raise
    finally:
        has_ended.set()
        thread.join()
        if is_capped.is_set():  # the stages that need no GPU go on
            control.wind_down = False


def _outcome(error: BaseException, control: Control) -> str:
    if isinstance(error, NotReady):
        return "waiting"
    # After SIGTERM any error counts as a stop: an engine's workers get the signal too, and die.
    if control.stop or isinstance(error, KeyboardInterrupt):
        return "stopped"
    if isinstance(error, DamagedFile):
        return "damaged"
    if isinstance(error, Hung):
        return "hung"
    return "time" if isinstance(error, Interrupted) else "failed"
