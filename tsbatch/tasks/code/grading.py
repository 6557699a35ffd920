"""Grades one program by running it on a problem's tests."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator

from tsbatch.tasks.base import Grade
from tsbatch.tasks.code import asserts, compare, sandbox
from tsbatch.tasks.code.problems import Problem, ProblemTest
from tsbatch.tasks.code.sandbox import Ending, ProgramOutcome, WarmInterpreter
from tsbatch.tasks.code.sandbox.inside.checks import PASSED
from tsbatch.verdicts import Verdict


def grade_program(interpreter: WarmInterpreter, problem: Problem, program: str, tolerance: float) -> Grade:
    """Return the program's verdict and vote key.

    The first test that fails gives the verdict. Raises SandboxError or OSError if the sandbox fails.
    """
    same, canonical = _comparison(problem)
    with _loaded(interpreter, program, problem) as (loading, run):
        if loading.ending is not Ending.FINISHED:
            return _failure("loading", loading, key=None)

        # The key must not depend on the expected outputs, so a wrong answer does not end this loop.
        digest = hashlib.sha256(b"" if problem.public else program.encode(errors="replace"))
        first_wrong = None
        for case in problem.public:
            outcome = run(case)
            if outcome.ending is not Ending.FINISHED:
                return _failure(*(first_wrong or (case.name, outcome)), key=None)
            text = canonical(outcome.output, tolerance).encode(errors="surrogateescape")
            digest.update(hashlib.sha256(text).digest())
            if first_wrong is None and not same(outcome.output, case.expected, tolerance):
                first_wrong = case.name, outcome
        key = digest.hexdigest()[:32]
        if first_wrong:
            return _failure(*first_wrong, key)

        for case in problem.private:
            outcome = run(case)
            if outcome.ending is not Ending.FINISHED or not same(outcome.output, case.expected, tolerance):
                return _failure(case.name, outcome, key)
    return Grade(Verdict.CORRECT, key)


def _comparison(
    problem: Problem,
) -> tuple[Callable[[bytes, bytes, float], bool], Callable[[bytes, float], str]]:
    """Return the function that says whether an output is right, and the one that spells it for the key."""
    if problem.stub is not None:
        return (lambda output, *_: output.startswith(PASSED)), (lambda output, _: output[1:].hex())
    if problem.function:
        return compare.same_value, compare.canonical_value
    return compare.same_text, compare.canonical_text


@contextlib.contextmanager
def _loaded(
    interpreter: WarmInterpreter, program: str, problem: Problem
) -> Iterator[tuple[ProgramOutcome, Callable[[ProblemTest], ProgramOutcome]]]:
    """Load the program. Yield how loading ended, and a function that runs it on a test.

    A script gets a new process for each test. A function is called in one process, as the official runner
    calls it, so what a program computes while it loads is computed once.
    """
    source = program.encode(errors="replace")
    if problem.stub is not None:
        parts = asserts.completed(program, problem.stub, problem.function or "")
        run = sandbox.start_checks(interpreter, *(part.encode(errors="replace") for part in parts))
    elif problem.function:
        run = sandbox.start_function(interpreter, source, problem.function)
    else:
        compiled = sandbox.compile_script(interpreter, source)
        yield compiled, lambda case: sandbox.run_script(interpreter, compiled.output, case.input)
        return
    with run:
        yield run.wait(), lambda case: run.call(case.input, case.time_factor)


def _failure(place: str, outcome: ProgramOutcome, key: str | None) -> Grade:
    verdict = Verdict.TIMEOUT if outcome.ending is Ending.TIMED_OUT else Verdict.WRONG
    return Grade(verdict, key, detail=f"{place}: {outcome.cause or 'wrong answer'}")
