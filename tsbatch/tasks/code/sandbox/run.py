"""Hands a program to a forked child, and watches until it answers, ends or passes a limit."""

import contextlib
import os
import re
import select
import shutil
import signal
import socket
import time
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from tsbatch.tasks.code.sandbox import usage
from tsbatch.tasks.code.sandbox.inside import messages
from tsbatch.tasks.code.sandbox.interpreter import (
    WarmInterpreter,
    memory_file,
    packet_pair,
    receive_with_sender,
)
from tsbatch.tasks.code.sandbox.policy import SandboxError
from tsbatch.tasks.code.sandbox.view import START_SECONDS

_TICK_SECONDS = 0.025
# A program cannot send signals, so any but these came from outside: preemption, or the job's memory limit.
_OWN_SIGNALS = {
    signal.Signals[f"SIG{name}"]
    for name in ("SEGV", "BUS", "FPE", "ILL", "TRAP", "ABRT", "ALRM", "VTALRM", "PROF", "XFSZ", "PIPE")
}


class Ending(Enum):
    """An ending says whether a program finished, crashed or ran out of time."""

    FINISHED = auto()
    CRASHED = auto()
    """It raised, died or passed a limit other than time."""
    TIMED_OUT = auto()


@dataclass(frozen=True)
class ProgramOutcome:
    """An outcome holds how a program ended, with its output or the cause of its failure."""

    ending: Ending
    output: bytes = b""
    cause: str = ""


def compile_script(interpreter: WarmInterpreter, source: bytes) -> ProgramOutcome:
    """Compile a script into the output that `run_script` takes.

    Even compiling is confined, as it can exhaust memory or the stack.
    """
    with ProgramRun(interpreter, messages.COMPILE, source) as run:
        return run.wait()


def run_script(interpreter: WarmInterpreter, compiled: bytes, stdin: bytes) -> ProgramOutcome:
    with ProgramRun(interpreter, messages.SCRIPT, compiled, stdin) as run:
        return run.wait()


def start_function(interpreter: WarmInterpreter, source: bytes, name: str) -> "ProgramRun":
    """Start a program that defines a function.

    `wait` for it to load, then `call` it for as long as it finishes.
    """
    return ProgramRun(interpreter, messages.FUNCTION + name.encode(), source)


def start_checks(interpreter: WarmInterpreter, first: bytes, source: bytes) -> "ProgramRun":
    """Start a program whose tests are code, after the code `first`. `wait`, then `call` each check."""
    return ProgramRun(interpreter, messages.CHECKS, first + b"\0" + source)


class ProgramRun:
    """This context manager watches one child.

    On leaving it, the child is dead and the scratch folder is empty.
    """

    def __init__(self, interpreter: WarmInterpreter, request: bytes, program: bytes, stdin: bytes = b""):
        self._interpreter = interpreter
        self._limits = interpreter.policy.limits
        self._answers_calls = request.startswith((messages.FUNCTION, messages.CHECKS))
        self._status: int | None = None
        self._raised = ""
        self._cpu_before = 0.0
        with contextlib.ExitStack() as own:
            self._input, self._output = _new_file(own, stdin), _new_file(own, b"")
            self._channel, theirs = map(own.enter_context, packet_pair())
            descriptors = [theirs.fileno(), _new_file(own, program), self._input, self._output]
            socket.send_fds(interpreter.control, [request], descriptors)
            theirs.close()
            self._channel.settimeout(START_SECONDS)
            message, self.pid = receive_with_sender(self._channel)
            if message != messages.READY:
                raise SandboxError(message[1:].decode() or "the warm interpreter has ended")
            self._resources = own.pop_all()
        self._events = select.poll()
        self._events.register(self._channel, select.POLLIN)
        self._events.register(interpreter.control, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        with self._resources:
            if kind is not None:
                self._interpreter.close()
                return
            if self._status is None:
                os.kill(self.pid, signal.SIGKILL)
                self._receive_status()
            self._empty_scratch()

    def call(self, arguments: bytes, time_factor: float = 1) -> ProgramOutcome:
        """Call the program's function with one JSON value a line, or run a check.

        Each call has the whole time limit, times `time_factor`.
        """
        limits = self._interpreter.policy.limits
        self._limits = (
            limits if time_factor == 1 else replace(limits, cpu_seconds=limits.cpu_seconds * time_factor)
        )
        _replace(self._input, arguments)
        os.ftruncate(self._output, 0)
        self._cpu_before = usage.cpu_seconds(self.pid)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # `wait` finds out why
            self._channel.send(messages.CALL, socket.MSG_NOSIGNAL)
        return self.wait()

    def wait(self) -> ProgramOutcome:
        started = looked = time.monotonic()
        asleep = 0.0
        while not self._is_done():
            now = time.monotonic()
            if now - looked < _TICK_SECONDS:
                continue
            states = usage.thread_states(self.pid, self._limits.threads + 1)
            if all(state in b"SZX" for state in states):
                asleep += min(now - looked, 4 * _TICK_SECONDS)  # the grader itself may have been held up
            looked = now
            if breach := self._breach(len(states), asleep):
                return breach
            if now - started > self._limits.stall_seconds:
                raise SandboxError(f"the node gave the program too little processor in {now - started:.0f} s")
        return self._outcome()

    def _is_done(self) -> bool:
        """Say whether the program has answered or ended, waiting for at most one tick."""
        ready = dict(self._events.poll(_TICK_SECONDS * 1000))
        if self._channel.fileno() in ready:
            try:
                message = os.read(self._channel.fileno(), messages.MAX_BYTES)
            except ConnectionResetError:  # it closed its end with a call unread
                return False
            if not message:
                self._events.unregister(self._channel)
            elif message.startswith(messages.RAISED):
                self._raised = re.sub(rb"[^\w.: ]", b"", message[1:80]).decode()
            return self._answers_calls and message == messages.ANSWERED
        if ready:
            self._receive_status()
        return bool(ready)

    def _receive_status(self) -> None:
        status = self._interpreter.control.recv(messages.MAX_BYTES)
        if not status:
            raise SandboxError("the warm interpreter has ended")
        self._status = int(status)

    def _breach(self, threads: int = 1, asleep: float = 0.0) -> ProgramOutcome | None:
        limits = self._limits
        if os.fstat(self._output).st_size > limits.output_bytes:
            return ProgramOutcome(Ending.CRASHED, cause="too much output")
        sizes = usage.file_sizes(self._interpreter.scratch)
        if len(sizes) > limits.scratch_files or sum(sizes) > limits.scratch_bytes:
            return ProgramOutcome(Ending.CRASHED, cause="too much in the scratch folder")
        if threads > limits.threads:
            return ProgramOutcome(Ending.CRASHED, cause=f"over {limits.threads} threads")
        if usage.cpu_seconds(self.pid) - self._cpu_before > limits.cpu_seconds:
            return ProgramOutcome(Ending.TIMED_OUT, cause=f"over {limits.cpu_seconds:g} s of processor time")
        if asleep > limits.sleep_seconds:
            return ProgramOutcome(Ending.TIMED_OUT, cause=f"asleep for {limits.sleep_seconds:g} s")
        return None

    def _outcome(self) -> ProgramOutcome:
        status = self._status
        if status is not None and status < 0 and -status not in _OWN_SIGNALS:
            raise SandboxError(f"the program was ended from outside ({signal.strsignal(-status)})")
        if breach := self._breach():
            return breach
        if status is None or (status == 0 and not self._answers_calls):
            return ProgramOutcome(Ending.FINISHED, os.pread(self._output, os.fstat(self._output).st_size, 0))
        died = signal.strsignal(-status) if status < 0 else None
        return ProgramOutcome(Ending.CRASHED, cause=died or self._raised or f"exit status {status}")

    def _empty_scratch(self) -> None:
        for entry in self._interpreter.scratch.iterdir():
            if entry.is_dir() and not entry.is_symlink():  # only with no sandbox
                shutil.rmtree(entry)
            else:
                entry.unlink()


def _new_file(owner: contextlib.ExitStack, content: bytes) -> int:
    descriptor = memory_file()
    owner.callback(os.close, descriptor)
    if content:
        _replace(descriptor, content)
    return descriptor


def _replace(descriptor: int, content: bytes) -> None:
    if os.pwrite(descriptor, content, 0) < len(content):
        raise SandboxError("no memory is left for a test's input")
    os.ftruncate(descriptor, len(content))
