"""Keeps what imported rows say of their questions: the text, and often the gold answer too."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tsbatch.formats import Row
from tsbatch.formats.chats import chat_in
from tsbatch.formats.own_rows import RowKeeper
from tsbatch.formats.scratch import ScratchList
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


class Asked(NamedTuple):
    """This is a question as a row of samples gives it."""

    text: str
    """The question, or a whole prompt that holds it."""
    row: Mapping[str, Any]
    """The question as a row of a question file, without an id."""
    gold_column: str | None
    dataset: str | None
    """The name that a log has for its task."""
    task: str | None
    """The task that can grade the question, or None if the row does not say what is right."""
    number: int
    """Its place among the questions that the rows give."""

    @property
    def choices(self) -> Any:
        return next((self.row[name] for name in _CHOICES if name in self.row), None)

    @property
    def id(self) -> str:
        """Make an id for a row that has none. The same question gets the same in every file."""
        gold = None if self.gold_column == "answer" else repr(self.row.get("answer"))
        return f"q-{digest(words_of(self.text), repr(self.choices), gold)[:10]}"


def _task_for(text: str, row: Mapping[str, Any]) -> str | None:
    if "private_test_cases" in row or any("assert" in str(row.get(name)) for name in _TESTS):
        return "code"
    if row["answer"] is None:
        return None
    has_choices = not row.keys().isdisjoint(_CHOICES) or lists_its_choices(text, str(row["answer"]))
    return "choice" if has_choices else "math"


class AskedQuestions:
    """This lists the distinct questions that the rows of an import give, and keeps the first row of each."""

    def __init__(self) -> None:
        self.listed, self.rows = ScratchList[Asked](), RowKeeper()
        self._numbers: dict[bytes, int] = {}
        self._last: tuple[Any, int | None] = None, None

    def add(
        self,
        row: Row,
        column: str,
        gold_column: str | None,
        dataset: str | None,
        of_trace: Collection[str],
        names: tuple,
    ) -> int | None:
        """Return the number of the question in a row's `column`, or None if that holds no question.

        The columns `of_trace` are no part of the question's row. One text under other `names`, such as
        another id, is listed again, so that each question has a row of its own.
        """
        gold = row.get(gold_column) if gold_column else None
        besides = repr((gold, row.get(*_CHOICES), row.get(*NAMES["context"]), dataset, names))
        if self._last[0] == (given := (row.get(column), besides)):  # a question's rows mostly come together
            return self._last[1]
        text = given[0]
        if chat := chat_in(row, column):
            text = next((message["content"] for message in reversed(chat) if message["role"] == "user"), "")
        # Some files keep an id, or the name of a template, under such a name as `question` or `prompt`.
        if not isinstance(text, str) or re.fullmatch(r"\s*[\w./:-]*\s*", text, re.ASCII):
            return None
        key = hashlib.blake2b(f"{besides}{text}".encode(errors="replace"), digest_size=15).digest()
        if key not in self._numbers:
            values = {name: row.values[name] for name in _CARRIED if row.values.get(name) is not None}
            if isinstance(gold, str) and gold_column:
                gold = row.answer(gold_column)
            values |= {"question": chat or text, "answer": gold}
            self._numbers[key] = number = len(self.listed)
            gold_column = None if gold is None else gold_column
            self.listed.append(Asked(text, values, gold_column, dataset, _task_for(text, values), number))
            self.rows.add(row, of_trace)
        self._last = given, self._numbers[key]
        return self._numbers[key]
