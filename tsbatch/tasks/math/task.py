"""The math task."""

import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from tsbatch.tasks.base import Question, Task, TaskSettings
from tsbatch.tasks.math.extract import extractor, last_box
from tsbatch.verdicts import Verdict


class MathTask(Task):
    prompt = (
        "{question}\n\nWork through the problem step by step, then write your final answer inside \\boxed{}."
    )

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        self._extract = extractor(self.settings.extract)

    def load(self, path: Path) -> Iterator[Question]:
        from tsbatch.tasks.rows import load_questions

        return load_questions(path, self.settings)

    def extract(self, text: str) -> str | None:
        return self._extract(text)

    def grade(self, question: Question, answer: str) -> Verdict:
        return Verdict.CORRECT if self.key(answer) == self.key(question.answer) else Verdict.WRONG

    def key(self, answer: str) -> str:
        text = re.sub(r"[\s$]", "", last_box(answer) or answer)
        text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
        if re.fullmatch(r"-?\d{1,99}(\.\d{1,99}|/[1-9]\d{0,99})?", text):
            return str(Fraction(text))
        return text
