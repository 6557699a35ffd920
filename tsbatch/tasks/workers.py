"""Run calls that may never end or may eat all memory, such as algebra or a grader, in limited processes.

The limit is on processor time, so a busy node changes no outcome. The kernel enforces it by
ending the process, which also stops a call that is stuck in C code.
"""

import importlib
import json
import os
import resource
import selectors
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

MEMORY_BYTES = 2 << 30
BATCH = 64
"""The most items sent at once: enough to hide the round trip, few enough to share out slow ones."""
SILENCE_SECONDS = 900.0
"""How long to wait, beyond ten times the limit, for processes that neither answer nor run."""
_START = f"from {__name__} import serve; serve()"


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
        """Return `function(*shared, item)` or a FailedCall for each item. All values travel as JSON."""
        results: list[Any] = [None] * len(items)
        waiting = deque(range(len(items)))
        retried: set[int] = set()
        with selectors.DefaultSelector() as busy:
            try:
                while waiting or busy.get_map():
                    while waiting and len(busy.get_map()) < self._count:
                        process = self._idle.pop() if self._idle else _Process(self._setup, self._is_foreign)
                        busy.register(process.output, selectors.EVENT_READ, process)
                        size = min(len(waiting), BATCH, max(8, len(waiting) // self._count))
                        process.owed.extend(waiting.popleft() for _ in range(size))
                        process.send([shared, [items[index] for index in process.owed]])
                    is_timed = self._is_foreign and all(key.data.is_loaded for key in busy.get_map().values())
                    patience = 10 * self._cpu_seconds + (0 if is_timed else SILENCE_SECONDS)
                    ready = [key for key, _ in busy.select(patience)]
                    for key in ready or list(busy.get_map().values()):
                        process = key.data
                        if not (ready and process.receive(results)):
                            busy.unregister(process.output)
                            failure, index = self._failure(process.stop()), process.owed[0]
                            if is_timed and not ready:
                                failure = FailedCall(True, f"no result within {patience:g} s")
                            # A signal meant for the whole job is no fault of the item.
                            if failure.over_limit or index in retried:
                                results[process.owed.popleft()] = failure
                            retried.add(index)
                            waiting.extend(process.owed)
                        elif not process.owed:
                            busy.unregister(process.output)
                            self._idle.append(process)
            finally:
                for key in busy.get_map().values():
                    key.data.stop()
        return results

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def _failure(self, status: int) -> FailedCall:
        if status == -signal.SIGPROF:
            return FailedCall(True, f"over {self._cpu_seconds:g} s of processor time")
        return FailedCall(False, f"the grading process ended with status {status}")


class _Process:
    """This class starts one worker, sends it items and collects its replies."""

    def __init__(self, setup: Sequence[Any], has_scratch: bool) -> None:
        # Not a fork: the parent may hold threads, a model and open HDF5 files.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path),
            },
        )
        assert self._child.stdin and self._child.stdout
        self._input, self.output = self._child.stdin, self._child.stdout
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True) if has_scratch else None
        self._unfinished, self.is_loaded = b"", False
        self.owed: deque[int] = deque()
        self.send([*setup, self._scratch and self._scratch.name])

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death.
            self._input.write(json.dumps(message).encode() + b"\n")
            self._input.flush()

    def receive(self, results: list[Any]) -> bool:
        """Store the replies that have arrived. Return False once the process has ended."""
        data = os.read(self.output.fileno(), 1 << 16)
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        self.is_loaded |= bool(lines)  # A worker's first line is empty, and says just that.
        for line in filter(None, lines):
            value, failure = json.loads(line)
            results[self.owed.popleft()] = FailedCall(*failure) if failure else value
        return bool(data)

    def stop(self) -> int:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._input.close()
        self.output.close()
        status = self._child.wait()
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


def serve() -> None:
    """Answer calls as a worker, until the parent closes the pipe or dies."""
    # The pipes move aside, so that a call which reads or prints cannot disturb them.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    name, cpu_seconds, memory_bytes, made_from, scratch = json.loads(requests.readline())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    module, _, attribute = name.partition(":")
    function = getattr(importlib.import_module(module), attribute)
    if made_from is not None:
        function = function(*made_from)
        os.chdir(scratch)
    with suppress(ValueError, OSError):  # The site's own limit is already lower.
        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + memory_bytes, held + memory_bytes))
    print(file=replies, flush=True)
    for line in requests:
        shared, items = json.loads(line)
        for item in items:
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            result = outcome_of(function, *shared, item)
            signal.setitimer(signal.ITIMER_PROF, 0)
            reply = [None, astuple(result)] if isinstance(result, FailedCall) else [result, None]
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
