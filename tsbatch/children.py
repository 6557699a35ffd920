"""Runs a function in a Python process of its own, with a line to it: for an engine, a grader or a worker."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

# Ctrl-C and Slurm's notice of the time limit are for the parent. The imports take seconds, so they come last.
_PROGRAM = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
descriptor, sys.path[:], sys.argv[1:] = int(sys.argv[1]), sys.argv[2:], []
from {__name__} import _serve
_serve(descriptor)
"""


class Child:
    """A child is a process that calls `function(line, *arguments)`, and ends quietly if the parent hangs up.

    It is not a fork, as the parent may hold threads, a model and open HDF5 files.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *arguments: Any,
        env: Mapping[str, str] | None = None,
        leads: bool = False,
    ) -> None:
        """If it `leads` a process group, all that it starts is ended with it."""
        self.line, other_end = Pipe()
        self._leads, folders = leads, [Path(folder).absolute() for folder in sys.path]
        with other_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _PROGRAM, str(other_end.fileno()), *folders],
                env=env,
                stdin=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                process_group=0 if leads else None,
            )
        self.send((function, arguments))

    def send(self, message: Any) -> None:
        with suppress(OSError):  # it has died, which the next read of the line will show
            self.line.send(message)

    def end(self, patience: float = 0) -> int:
        """Hang up, kill the process unless it exits within `patience` seconds, and return its status."""
        self.line.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, patience))
        if self._leads:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a GPU's driver cannot die
            self.process.wait(10)
        return self.process.returncode


def _serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as line, suppress(EOFError, ConnectionError):
        function, arguments = line.recv()
        function(line, *arguments)
