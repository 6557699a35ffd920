"""Run calls that may never end or may eat all memory, such as algebra or a grader, in limited processes.

The limit is on processor time, so a busy node changes no outcome. The kernel enforces it by
ending the process, which also stops a call that is stuck in C code.
"""

import os
import pkgutil
import resource
import selectors
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tsbatch.children import Child

MEMORY_BYTES = 2 << 30
BATCH = 64
"""The most items sent at once: enough to hide the round trip, few enough to share out slow ones."""
SILENCE_SECONDS = 900.0
"""How long to wait, beyond ten times the limit, for processes that neither answer nor run."""


@dataclass(frozen=True)
class FailedCall:
    """A failed call stands in the place of the result that a worker did not give."""

    over_limit: bool
    """Whether the call ran out of time or memory, as opposed to raising or being killed."""
    detail: str


def outcome_of(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return what the function returns, or a FailedCall for whatever it raises, `exit()` included."""
    try:
        return function(*arguments)
    except MemoryError:
        return FailedCall(True, "out of memory")
    except BaseException as error:
        # A worker ignores Ctrl-C, so there a KeyboardInterrupt is the function's own.
        if isinstance(error, KeyboardInterrupt) and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            raise
        return FailedCall(False, f"{type(error).__name__}: {error}"[:200])


class LimitedWorkers:
    """These workers are up to `count` processes that call `function`, given as `module:name`.

    They start on first use. Each may take `memory_bytes` more than it holds once its module is loaded.

    For code that we do not know, give `made_from`. `function` is then called once with these arguments, and
    returns the function to call. That one runs in a scratch folder, and is also ended if it is silent for
    ten times `cpu_seconds`.
    """

    def __init__(
        self,
        function: str,
        count: int,
        cpu_seconds: float,
        memory_bytes: int = MEMORY_BYTES,
        made_from: Sequence[Any] | None = None,
    ) -> None:
        self._setup = [function, cpu_seconds, memory_bytes, made_from]
        self._count, self._cpu_seconds, self._is_foreign = max(1, count), cpu_seconds, made_from is not None
        self._idle: list[_Process] = []

    def map(self, shared: Sequence[Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(*shared, item)` or a FailedCall for each item. All values must pickle."""
        results: list[Any] = [None] * len(items)
        waiting = deque(range(len(items)))
        retried: set[int] = set()
        with selectors.DefaultSelector() as busy:
            try:
                while waiting or busy.get_map():
                    while waiting and len(busy.get_map()) < self._count:
                        process = self._idle.pop() if self._idle else _Process(self._setup, self._is_foreign)
                        busy.register(process.line, selectors.EVENT_READ, process)
                        size = min(len(waiting), BATCH, max(8, len(waiting) // self._count))
                        process.owed.extend(waiting.popleft() for _ in range(size))
                        process.send([shared, [items[index] for index in process.owed]])
                    is_timed = self._is_foreign and all(key.data.is_loaded for key in busy.get_map().values())
                    patience = 10 * self._cpu_seconds + (0 if is_timed else SILENCE_SECONDS)
                    ready = [key for key, _ in busy.select(patience)]
                    for key in ready or list(busy.get_map().values()):
                        process = key.data
                        if not (ready and process.receive(results)):
                            busy.unregister(process.line)
                            failure, index = self._failure(process.end()), process.owed[0]
                            if is_timed and not ready:
                                failure = FailedCall(True, f"no result within {patience:g} s")
                            # A signal meant for the whole job is no fault of the item.
                            if failure.over_limit or index in retried:
                                results[process.owed.popleft()] = failure
                            retried.add(index)
                            waiting.extend(process.owed)
                        elif not process.owed:
                            busy.unregister(process.line)
                            self._idle.append(process)
            finally:
                for key in busy.get_map().values():
                    key.data.end()
        return results

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _failure(self, status: int) -> FailedCall:
        if status == -signal.SIGPROF:
            return FailedCall(True, f"over {self._cpu_seconds:g} s of processor time")
        return FailedCall(False, f"the grading process ended with status {status}")


class _Process(Child):
    """This is one worker, with the indices of the items whose results it owes."""

    def __init__(self, setup: Sequence[Any], has_scratch: bool) -> None:
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True) if has_scratch else None
        self.is_loaded = False
        self.owed: deque[int] = deque()
        super().__init__(_serve, *setup, self._scratch and self._scratch.name)

    def receive(self, results: list[Any]) -> bool:
        """Store the next reply. Return False if the process has ended instead."""
        try:
            reply = self.line.recv()
        except (EOFError, OSError):
            return False
        if self.is_loaded:
            results[self.owed.popleft()] = reply
        self.is_loaded = True  # A worker's first message says just that.
        return True

    def end(self, patience: float = 0) -> int:
        status = super().end(patience)
        if self._scratch:
            self._scratch.cleanup()
        return status


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Keep a stretch of a worker's time, such as a first import, from counting against the current item."""
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, left)


def _serve(
    line: Connection,
    name: str,
    cpu_seconds: float,
    memory_bytes: int,
    made_from: Sequence[Any] | None,
    scratch: str,
) -> None:
    """Answer calls as a worker, until the parent hangs up."""
    os.dup2(2, 1)  # what a call prints must not get into the command's output
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    function = pkgutil.resolve_name(name)
    if made_from is not None:
        function = function(*made_from)
        os.chdir(scratch)
    with suppress(ValueError, OSError):  # The site's own limit is already lower.
        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + memory_bytes, held + memory_bytes))
    line.send(None)
    while True:
        shared, items = line.recv()
        for item in items:
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            result = outcome_of(function, *shared, item)
            signal.setitimer(signal.ITIMER_PROF, 0)
            line.send(result)
