"""Chooses a sandbox that works here, and grades on one warm interpreter for each core."""

import contextlib
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tsbatch.errors import InputError
from tsbatch.tasks.base import Grade
from tsbatch.tasks.code import sandbox
from tsbatch.tasks.code.grading import grade_program
from tsbatch.tasks.code.options import Options
from tsbatch.tasks.code.problems import Problem
from tsbatch.tasks.code.sandbox import Backend, Limits, Policy, SandboxError, WarmInterpreter
from tsbatch.tasks.code.sandbox.view import locate_package
from tsbatch.verdicts import Verdict

_MEGABYTE = 1 << 20
_ATTEMPTS = 2


def working_policy(options: Options) -> Policy:
    """Return the first allowed sandbox that runs a small program here. Raises InputError if there is none."""
    try:
        for name in options.packages:
            locate_package(name)
    except SandboxError as error:
        raise InputError(f"grading.packages: {error}. Install it, or take it off the list.") from None
    limits = Limits(
        cpu_seconds=options.time_limit,
        memory_bytes=int(options.memory_mb * _MEGABYTE),
        output_bytes=int(options.output_mb * _MEGABYTE),
        scratch_bytes=int(options.scratch_mb * _MEGABYTE),
    )
    auto = options.sandbox == "auto"
    reasons = []
    for backend in (Backend.LANDLOCK, Backend.BUBBLEWRAP) if auto else (Backend(options.sandbox),):
        policy = Policy(backend, limits, options.packages)
        try:
            _try_out(policy)
        except (SandboxError, OSError) as error:
            reasons.append(f"{backend}: {error}")
        else:
            return policy
    if options.sandbox == Backend.NONE:
        raise InputError(f"Programs cannot run on this machine ({reasons[0].removeprefix('none: ')}).")
    raise InputError(
        f"Generated programs need a sandbox, and none works on this machine ({'; '.join(reasons)}). "
        "Grade on a machine with Landlock (Linux 5.13 or later) or install bubblewrap (on conda-forge). "
        "To run them unconfined, with all your rights, set `grading: {sandbox: none}` on the data set."
    )


def _try_out(policy: Policy) -> None:
    """Run a small program that imports the allowed packages.

    A package that fails only in the sandbox would otherwise make right programs wrong.
    """
    source = "".join(f"import {name}\n" for name in policy.packages) + "print(input())"
    patient = Limits(cpu_seconds=60, memory_bytes=policy.limits.memory_bytes)
    with WarmInterpreter(Policy(policy.backend, patient, policy.packages)) as interpreter:
        compiled = sandbox.compile_script(interpreter, source.encode())
        outcome = sandbox.run_script(interpreter, compiled.output, b"echo\n")
    if not outcome.output.endswith(b"echo\n"):
        raise SandboxError(f"a program that imports {list(policy.packages)} fails with {outcome.cause}")


class SandboxWorkers:
    """These workers grade several programs at once.

    Threads suffice, as they only wait for the sandbox. Interpreters start when needed and are kept.
    """

    def __init__(self, policy: Policy, count: int, tolerance: float) -> None:
        self.policy = policy
        self._count = max(1, count)
        self._tolerance = tolerance
        self._idle: queue.SimpleQueue[WarmInterpreter] = queue.SimpleQueue()

    def grade_all(self, problem: Problem, programs: Sequence[str]) -> list[Grade]:
        with ThreadPoolExecutor(self._count) as threads:
            return list(threads.map(lambda program: self._grade(problem, program), programs))

    def close(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def _grade(self, problem: Problem, program: str) -> Grade:
        for attempt in range(_ATTEMPTS):
            try:
                # Whatever ended one interpreter may have ended the idle ones too.
                interpreter = WarmInterpreter(self.policy) if attempt else self._idle_or_new()
                with contextlib.ExitStack() as on_failure:
                    on_failure.enter_context(interpreter)
                    grade = grade_program(interpreter, problem, program, self._tolerance)
                    on_failure.pop_all()
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
            else:
                self._idle.put(interpreter)
                return grade
        return Grade(Verdict.GRADER_ERROR, None, detail=cause)

    def _idle_or_new(self) -> WarmInterpreter:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return WarmInterpreter(self.policy)
