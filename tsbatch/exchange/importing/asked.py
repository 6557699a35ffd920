"""Keeps what imported rows say of their questions: the text, and often the gold answer too."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tsbatch.formats import Row, column_name
from tsbatch.formats.chats import chat_in
from tsbatch.names import digest
from tsbatch.tasks.choice.rows import lists_its_choices
from tsbatch.tasks.rows import NAMES

QUESTION_NAMES = ("question_content", *(name for name in NAMES["question"] if name != "content"))
# `answer` comes last, as it may be the model's. `label` more often says whether a trace is right.
GOLD_NAMES = ("gold", "gts", *(name for name in NAMES["answer"] if name not in ("answer", "label")), "answer")
_CHOICES = ("choices", "options")
_TESTS = ("test", "test_list", "private_test_cases")
_CARRIED = (
    *NAMES["context"], *_CHOICES, *_TESTS, "public_test_cases", "starter_code", "metadata", "entry_point",
    "test_setup_code", "test_imports", "reference_solution", "is_multiple_answer", "data_source",
    "extra_info",
)  # fmt: skip
"""A task may need these columns of a row, beside its question and its gold answer."""
_LAYOUT = re.compile(
    r"\[asy\].*?\[/asy\]|\\[()]"
    r"|\\(?:left|right|displaystyle|q?quad|text\w*|math(?:rm|bf)|bigg?[lr]?)(?![a-z])",
    re.DOTALL,
)
_TOKEN = re.compile(r"\\[a-z]+|\d+(?:\.\d+)?|[^\W\d_]+|[-+*/=<>^?!()]")


def words_of(text: str) -> str:
    """Spell a text as its words, numbers and operators, between spaces. Copies differ in all else."""
    text = _LAYOUT.sub(" ", unicodedata.normalize("NFKC", text).casefold()).replace("\u2212", "-")
    text = re.sub(r"\(?\b([a-z])\)", r" \1 ", text)  # a choice's letter may be written (A), A) or A.
    tokens = _TOKEN.findall(re.sub(r"\\[dt]frac", r"\\frac", text))
    return f" {' '.join(tokens)} "


@dataclass(frozen=True)
class Asked:
    """This is a question as a row of samples gives it."""

    text: str
    """The question, or a whole prompt that holds it."""
    row: Mapping[str, Any]
    """The question as a row of a question file, without an id."""
    gold_column: str | None
    dataset: str | None
    """The name that a log has for its task."""

    @property
    def choices(self) -> Any:
        return next((self.row[name] for name in _CHOICES if name in self.row), None)

    @property
    def task(self) -> str | None:
        """Name the task that can grade the question, or none if the row does not say what is right."""
        if "private_test_cases" in self.row or any("assert" in str(self.row.get(name)) for name in _TESTS):
            return "code"
        if self.gold_column is None:
            return None
        has_choices = self.choices is not None or lists_its_choices(self.text, str(self.row.get("answer")))
        return "choice" if has_choices else "math"

    @property
    def id(self) -> str:
        """Make an id for a row that has none. The same question gets the same in every file."""
        gold = None if self.gold_column == "answer" else repr(self.row.get("answer"))
        return f"q-{digest(words_of(self.text), repr(self.choices), gold)[:10]}"


class AskedQuestions:
    """This lists the distinct questions that the rows of an import give."""

    def __init__(self) -> None:
        self.listed: list[Asked] = []
        self._numbers: dict[tuple, int] = {}

    def add(self, row: Row, column: str, gold_column: str | None, dataset: str | None) -> int | None:
        """Return the number of the question in a row's `column`, or None if that holds no question."""
        chat = chat_in(row, column)
        text = (
            next((m["content"] for m in reversed(chat) if m["role"] == "user"), "")
            if chat
            else row.get(column)
        )
        # Some files keep an id, or the name of a template, under such a name as `question` or `prompt`.
        if not isinstance(text, str) or re.fullmatch(r"\s*[\w./:-]*\s*", text, re.ASCII):
            return None
        gold = row.get(gold_column) if gold_column else None
        key = text, repr(gold), repr(row.get(*_CHOICES)), repr(row.get(*NAMES["context"])), dataset
        if key not in self._numbers:
            values = {
                name: value for name in map(column_name, _CARRIED) if (value := row.get(name)) is not None
            }
            if isinstance(gold, str) and gold_column:
                gold = row.answer(gold_column)
            values |= {"question": chat or text, "answer": gold}
            self._numbers[key] = len(self.listed)
            self.listed.append(Asked(text, values, None if gold is None else gold_column, dataset))
        return self._numbers[key]
