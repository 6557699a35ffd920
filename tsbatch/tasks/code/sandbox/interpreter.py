"""Starts a warm interpreter, and talks to it from the grader's side."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Self

from tsbatch.tasks.code.sandbox import seccomp
from tsbatch.tasks.code.sandbox.inside import kernel, messages
from tsbatch.tasks.code.sandbox.inside.syscalls import MACHINES
from tsbatch.tasks.code.sandbox.policy import Backend, Policy, SandboxError
from tsbatch.tasks.code.sandbox.view import START_SECONDS, environment, find_view, last_line, python_command

_CREDENTIALS = struct.Struct("iII")


class WarmInterpreter:
    """A warm interpreter runs one program at a time. After a SandboxError, close it and start another."""

    def __init__(self, policy: Policy) -> None:
        if sys.platform != "linux" or os.uname().machine not in MACHINES:
            raise SandboxError(f"programs run only on Linux on {' or '.join(MACHINES)}")
        self.policy = policy
        self._resources = contextlib.ExitStack()
        self.close = weakref.finalize(self, _release, self._resources, os.getpid())
        try:
            self._start()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SandboxError(str(error)) from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> None:
        backend, limits, own = self.policy.backend, self.policy.limits, self._resources
        view = find_view(self.policy.packages)
        self.scratch = Path(tempfile.mkdtemp(prefix="tsbatch-sandbox-")).resolve()
        own.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self.control, their_control = map(own.enter_context, packet_pair())
        _, their_lifeline = map(own.enter_context, socket.socketpair())
        errors = memory_file()
        own.callback(os.close, errors)
        filters = [] if backend is Backend.NONE else [seccomp.warm_filter(), seccomp.child_filter()]
        settings = {
            "control": their_control.fileno(),
            "lifeline": their_lifeline.fileno(),
            "packages": view.packages,
            "memory_bytes": limits.memory_bytes,
            # One byte more, so that a file's size shows that it passed its limit.
            "file_bytes": max(limits.output_bytes, limits.scratch_bytes) + 1,
            "landlock": view.landlock_rules(self.scratch) if backend is Backend.LANDLOCK else None,
            "filters": [instructions.hex() for instructions in filters],
        }
        wrapper = view.bubblewrap_command(self.scratch) if backend is Backend.BUBBLEWRAP else []
        process = subprocess.Popen(
            [*wrapper, *python_command("warm"), json.dumps(settings)],
            env=environment(),
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=(their_control.fileno(), their_lifeline.fileno()),
            start_new_session=True,
        )
        own.callback(_end, process)
        their_control.close()
        their_lifeline.close()

        self.control.settimeout(START_SECONDS)
        message, self.pid = receive_with_sender(self.control)
        if message != messages.READY:
            raise SandboxError(last_line(os.pread(errors, 1 << 16, 0)))
        # Where the job runs out of memory, the kernel should take a program and spare the grader.
        with contextlib.suppress(OSError):
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")


def packet_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets: our end and the sandbox's."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


def receive_with_sender(channel: socket.socket) -> tuple[bytes, int]:
    """Receive a message and its sender's pid, which the kernel translates out of bubblewrap's namespace."""
    message, attached, _, _ = channel.recvmsg(messages.MAX_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
    return message, _CREDENTIALS.unpack(attached[0][2])[0] if attached else 0


def memory_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tsbatch")
    close_on_exec = 1
    return kernel.syscall("memfd_create", b"tsbatch", close_on_exec)  # conda's builds lack the function


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _release(resources: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the grader must not end its parent's sandbox
        resources.close()
