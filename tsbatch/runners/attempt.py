"""Runs work as one attempt, so that `jobs/` tells how it went even if it is killed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tsbatch.control import Control, Hung, Interrupted, NotReady
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.jobs import Attempt, Job
from tsbatch.store.files import DamagedFile

_NOTE_SECONDS = 60


def message_of(error: BaseException) -> str:
    """Put an error into one line. Only an unexpected error is given with its type."""
    text = " ".join(str(error).split())[:1000]
    return text if isinstance(error, InputError | WorkError) else f"{type(error).__name__}: {text}"


@contextmanager
def attempting(
    job: Job, index: int, control: Control, on_step: Callable[[int], None], gpus_held: int | None = None
) -> Iterator[None]:
    """Record the enclosed work as an attempt: its start, each save, the time so far, and its outcome."""
    attempt = Attempt(job.folder, index, gpus=None if gpus_held == job.gpus else gpus_held)
    control.saves = 0
    attempt.note(0)
    noted_saves, noted_at = 0, time.monotonic()

    def step(traces: int) -> None:
        nonlocal noted_saves, noted_at
        on_step(traces)
        if control.saves != noted_saves or time.monotonic() - noted_at > _NOTE_SECONDS:
            attempt.note(control.saves)
            noted_saves, noted_at = control.saves, time.monotonic()

    control.on_step = step
    try:
        yield
    except BaseException as error:
        attempt.note(control.saves, _outcome(error, control), message_of(error))
        raise
    attempt.note(control.saves, "done")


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
