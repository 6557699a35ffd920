"""End sampling that has shown no sign of life for too long."""

import faulthandler
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tsbatch.control import Control, Hung
from tsbatch.text import duration

_LOOKS = 10
"""So many looks in a row without a step make a hang. Unlike a clock, they stand still during a Ctrl-Z."""
_STDERR = 2


def seconds_until_exit(patience: float) -> float:
    """Return how long a hung process lives at most, if it cannot even raise an error."""
    return 1.2 * patience + 20


@contextmanager
def watching(control: Control, patience: float) -> Iterator[None]:
    """Raise Hung in the enclosed work if it takes no step for `patience` seconds.

    No error can be raised in code that is stuck inside a library. Soon afterwards, the process therefore
    writes its stacks to standard error, and exits.
    """
    on_step, has_stepped, is_over = control.on_step, False, threading.Event()
    message = f"The engine showed no sign of life for {duration(patience)} (hang_seconds)."
    can_raise = threading.current_thread() is threading.main_thread()

    def step(traces: int) -> None:
        nonlocal has_stepped
        has_stepped = True
        on_step(traces)

    def raise_hung(*_: object) -> None:
        raise Hung(message)

    def restart_timer() -> None:
        # This timer is a C thread, so it fires even while Python is stuck.
        faulthandler.dump_traceback_later(seconds_until_exit(patience), exit=True, file=_STDERR)

    def watch() -> None:
        nonlocal has_stepped
        silent_looks = 0
        while not is_over.wait(patience / _LOOKS):
            silent_looks, has_stepped = 0 if has_stepped else silent_looks + 1, False
            if not silent_looks:
                restart_timer()
            elif silent_looks == _LOOKS and can_raise:
                os.write(_STDERR, f"tsbatch: {message} This is where it stands:\n".encode())
                faulthandler.dump_traceback(_STDERR)
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    handlers = {signal.SIGUSR1: raise_hung, signal.SIGTSTP: _suspend} if can_raise else {}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    control.on_step = step
    watcher = threading.Thread(target=watch, daemon=True)
    restart_timer()
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        faulthandler.cancel_dump_traceback_later()
        control.on_step = on_step
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _suspend(*_: object) -> None:
    """Do what Ctrl-Z does, but first stop the timer, which would run on. The next look restarts it."""
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, _suspend)
