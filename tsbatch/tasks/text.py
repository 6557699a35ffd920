"""Holds the task for free-form replies, which only a model can grade."""

from collections.abc import Iterator
from pathlib import Path

from tsbatch.errors import InputError
from tsbatch.tasks.base import Question, Task, TaskSettings
from tsbatch.tasks.math.extract import extractor
from tsbatch.tasks.rows import load_questions
from tsbatch.verdicts import Verdict


class TextTask(Task):
    """This task takes the whole reply as the answer, unless `extract` finds a shorter one."""

    has_rules = False
    traces_per_slice = 10_000  # A slice's answers are all in memory.

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        if self.settings.options:
            raise InputError("The task 'text' has no `grading` settings. Put the model's under `grader`.")
        self._extract = extractor(self.settings.extract) if self.settings.extract else str.strip

    def load(self, path: Path) -> Iterator[Question]:
        return load_questions(path, self.settings, any_gold=True)

    def extract(self, text: str) -> str | None:
        return self._extract(text)

    def grade(self, question: Question, answer: str) -> Verdict:
        """Call no answer correct, so that each goes to the model."""
        return Verdict.WRONG

    def key(self, answer: str) -> str | None:
        """Let short answers vote by their words. Whole replies hardly ever agree, so they do not vote."""
        return " ".join(answer.casefold().split()).rstrip(".") if self.settings.extract else None
