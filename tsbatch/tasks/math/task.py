"""Holds the task for questions with a closed-form answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

from tsbatch.errors import InputError
from tsbatch.formats.findings import fault
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.math.extract import boxed_answer, extractor, gold_answer, listed_texts
from tsbatch.tasks.math.plain import COMPARED_AS_TEXT, digest, plain_value, printed_numbers, rational_key
from tsbatch.tasks.options import check_option_names, number_option
from tsbatch.tasks.rows import load_questions
from tsbatch.tasks.workers import FailedCall, LimitedWorkers
from tsbatch.verdicts import Verdict

MAX_LENGTH = 5000
TIME_LIMIT = 5.0
# Only a gold answer with decimals or a power of ten can have been rounded.
_ROUNDED = re.compile(r"\d?\.\d|\d[eE][-+]?\d|(?:\\times|\\cdot|\*|\u00d7) ?10\^")
_NAMED = re.compile(r"^[a-zA-Z] ?= ?")
# Comparing as text does well enough for a word or two, such as "Mrs. Doyle", and for a few signs.
_A_NAME = re.compile(r"(?> *[^\W\d_]+\.?(?:[ -][^\W\d_]+)?[. ]*(?:,|$))+|.{,8}")
_ASSESS = "tsbatch.tasks.math.compare:assess"
_LOST_BACKSLASH = re.compile(r"[\x07\x08\x0b\x0c]|\t(?:ext|imes|heta|an|frac)|\right")


class MathTask(Task):
    """This task grades plain numbers on the spot, and sends every other answer to a worker with limits."""

    version = "4"
    prompt = (
        "{question}\n\nWork through the problem step by step, then write your final answer inside \\boxed{}."
    )

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        self._extract = extractor(self.settings.extract)
        options = self.settings.options
        check_option_names(options, "math", ["time_limit", "tolerance"])
        self._time_limit = number_option(options, "time_limit", TIME_LIMIT, 0.1, 3600)
        self._tolerance = number_option(options, "tolerance", 0, 0, 0.5)
        self._workers = LimitedWorkers(_ASSESS, self.settings.workers, self._time_limit)
        self._golds_as_text: set[str] = set()

    def load(self, path: Path) -> Iterator[Question]:
        for question in load_questions(path, self.settings):
            gold, items = gold_answer(question.answer), listed_texts(question.answer)
            if len(items) > 1:
                _refuse(question, "is a list. Give one answer, or all of its parts with commas between them")
            is_worked = not items and len(question.answer) > len(gold) + len(r"$\boxed{ }$.")
            solutions = question.solutions or ((question.answer,) if is_worked else ())
            yield replace(question, answer=gold, solutions=solutions)

    def extract(self, text: str) -> str | None:
        return self._extract(text)

    def grade(self, question: Question, answer: str) -> Verdict:
        return self.assess(question, [answer])[0].verdict

    def key(self, answer: str) -> str:
        return self.assess(Question("", "", "0"), [answer])[0].key or digest(answer)

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        gold = gold_answer(question.answer)
        tolerance = self._tolerance if _ROUNDED.search(gold) else 0
        gold_value = None if tolerance or printed_numbers(gold) else plain_value(gold)
        texts = [boxed_answer(answer) or answer.strip() for answer in answers]
        grades = {text: _at_a_glance(gold_value, text) for text in texts}
        hard = [text for text, grade in grades.items() if grade is None]
        if hard:
            replies = self._workers.map([question.text, tolerance], [(gold, text) for text in hard])
            grades.update(zip(hard, map(_grade, replies), strict=True))
        return [grade for text in texts if (grade := grades[text])]

    def check(self, questions: Sequence[Question]) -> None:
        hard: dict[str, list[Question]] = {}
        for question in questions:
            gold = gold_answer(question.answer)
            if flaw := _flaw(gold, question.answer):
                _refuse(question, flaw)
            elif plain_value(gold) is None:
                hard.setdefault(gold, []).append(question)
        grades = map(_grade, self._workers.map(["", 0], [(gold, gold) for gold in hard]))
        for (gold, alike), grade in zip(hard.items(), grades, strict=True):
            if grade.detail == COMPARED_AS_TEXT and not _A_NAME.fullmatch(
                re.sub(r"\\text\w*|[${}]", "", gold)
            ):
                self._golds_as_text.add(gold)
            if grade.verdict != Verdict.CORRECT:
                cause = grade.detail or "nothing is left without its markup"
                for question in alike:
                    _refuse(question, f"cannot be graded against itself ({cause}). Write it more simply")

    def unreadable(self, questions: Sequence[Question]) -> list[Question]:
        return [
            each
            for each in questions
            if self._golds_as_text and gold_answer(each.answer) in self._golds_as_text
        ]

    def close(self) -> None:
        self._workers.close()


def _at_a_glance(gold: int | Fraction | None, text: str) -> Grade | None:
    if len(text) > MAX_LENGTH:
        return Grade(Verdict.WRONG, digest(text), detail=f"longer than {MAX_LENGTH:,} characters")
    if gold is not None and (value := plain_value(_NAMED.sub("", text))) is not None:
        return _grade_of_number(value, value == gold)
    return None


@lru_cache(maxsize=2**14)
def _grade_of_number(value: int | Fraction, is_right: bool) -> Grade:
    return Grade(Verdict.CORRECT if is_right else Verdict.WRONG, rational_key(value))


def _grade(reply: Any) -> Grade:
    if isinstance(reply, FailedCall):
        return Grade(Verdict.TIMEOUT if reply.over_limit else Verdict.GRADER_ERROR, None, detail=reply.detail)
    verdict, key, detail = reply
    return Grade(Verdict(verdict), key, detail=detail)


def _flaw(gold: str, as_given: str) -> str | None:
    if not gold:
        return "is empty. Fill it in"
    if _LOST_BACKSLASH.search(as_given):
        return "has a control character where a backslash was meant. In JSON, write \\\\frac for \\frac"
    if len(gold) > MAX_LENGTH or len(re.findall(r"(?<!\S)[a-zA-Z]{2,}(?!\S)", gold)) > 30:
        return (
            "is too long for a final answer. If it is a solution, put its answer in \\boxed{} or after ####"
        )
    unescaped = re.sub(r"\\[\\{}]", "", gold)
    if unescaped.count("{") != unescaped.count("}"):
        return "has unbalanced braces. Complete it"
    return None


def _refuse(question: Question, flaw: str) -> None:
    shown = question.answer if len(question.answer) <= 60 else question.answer[:57] + "..."
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in shown)
    message = f"Question {question.id!r}: the gold answer '{shown}' {flaw}, or remove the question."
    fault(InputError(message), question.id)
