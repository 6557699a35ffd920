"""Holds the task for programming problems."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsbatch.errors import InputError
from tsbatch.formats.row import shown
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.code.fences import extractor
from tsbatch.tasks.code.options import Options
from tsbatch.tasks.code.problems import NAMES, Problem, check_tests, load_problems
from tsbatch.tasks.rows import Columns
from tsbatch.verdicts import Verdict

if TYPE_CHECKING:
    from tsbatch.tasks.code.workers import SandboxWorkers


class CodeTask(Task):
    """A program is correct when it passes every test. Programs vote by their outputs on the public inputs."""

    version = "4"
    takes_grader = False
    prompt = (
        "Solve the following programming problem in Python 3. Your program is judged by hidden tests, "
        "and has to pass every one.\n\n{question}\n\n"
        "End your reply with the complete program in a single ```python code block."
    )
    # At 2.5 s a program, mostly spent by the few that run out of time, 8 cores take half an hour.
    traces_per_slice = 6_000

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        self.options = Options.parse(self.settings.options)
        self._columns = Columns(self.settings, NAMES)
        self._extract = extractor(self.settings.extract)
        self._workers: SandboxWorkers | None = None
        self._last_unpacked: tuple[Mapping[str, Any], Problem] | None = None

    def load(self, path: Path) -> Iterator[Question]:
        return load_problems(path, self._columns)

    def extract(self, text: str) -> str | None:
        return self._extract(text)

    def grade(self, question: Question, answer: str) -> Verdict:
        return self.assess(question, [answer])[0].verdict

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        """Grade each program in the sandbox. Raises InputError where there is no sandbox."""
        workers = self._ready_workers()
        try:
            problem = self._problem(question)
        except ValueError as error:
            return [Grade(Verdict.GRADER_ERROR, None, detail=str(error))] * len(answers)
        programs = list(dict.fromkeys(answers))
        grades = dict(zip(programs, workers.grade_all(problem, programs), strict=True))
        return [grades[answer] for answer in answers]

    def check(self, questions: Sequence[Question]) -> None:
        for question in questions:
            try:
                check_tests(question.data)
            except ValueError as error:
                raise InputError(f"Question {shown(question.id)}: {error}. Mend it, or exclude it.") from None
        self._ready_workers()

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _ready_workers(self) -> "SandboxWorkers":
        from tsbatch.tasks.code.workers import SandboxWorkers, working_policy

        if self._workers is None:
            policy = working_policy(self.options)
            self._workers = SandboxWorkers(policy, self.settings.workers, self.options.tolerance)
        return self._workers

    def _problem(self, question: Question) -> Problem:
        """Unpack a question's tests, and keep only the latest.

        A question's programs come in many batches, and its tests can take hundreds of megabytes.
        """
        if self._last_unpacked is None or self._last_unpacked[0] != question.data:
            self._last_unpacked = None
            self._last_unpacked = question.data, Problem.unpack(question.data)
        return self._last_unpacked[1]
