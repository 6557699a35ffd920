"""Reads question files, under the column names that public data sets use."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats import Row, column_name, read_rows
from tsbatch.formats.chats import chat_in
from tsbatch.formats.findings import doubt, fault, faults_so_far
from tsbatch.formats.json_text import parse_json
from tsbatch.formats.own_rows import RowKeeper
from tsbatch.formats.row import shown
from tsbatch.tasks.base import CHAT, PREFILL, Question, TaskSettings
from tsbatch.tasks.boxes import all_boxed
from tsbatch.tasks.suspects import ShiftWatch, check_gold, check_texts

Names = Mapping[str, Sequence[str]]

NO_COLUMN = "none"
"""In `columns:`, this says that the file has no column for a field, whatever its columns are called."""
_VERL_INDEX = "extra_info.index"
_NUMBERING = "number the rows with `columns: {id: none}`"
_KEPT = ("data_source", "extra_info")
"""verl passes these columns to a reward function."""
ID_NAMES = (
    "id",
    "question_id",
    "unique_id",
    "problem_id",
    "task_id",
    "qid",
    "uid",
    "uuid",
    "idx",
    "problem_idx",
    "index",
    "record_id",
    _VERL_INDEX,
)
NAMES: Names = {
    "id": ID_NAMES,
    "question": (
        "question", "problem", "question_text", "problem_statement", "prompt", "query", "input", "messages",
        "conversations", "content",
    ),
    "context": ("context", "body", "passage", "story"),
    "answer": (
        "answer", "expected_answer", "final_answer", "gold_answer", "correct_answer", "reference_answer",
        "ground_truth", "gold", "gt", "target", "label", "short_answer", "reward_model.ground_truth",
    ),
    "solution": ("solution", "solutions", "reference_solution", "reference_solutions"),
}  # fmt: skip
_encode_json = json.JSONEncoder(default=str).encode
_keeping: ContextVar[tuple[RowKeeper, list[str]] | None] = ContextVar("keeping", default=None)


class Columns:
    """This class finds the column of each field of a task: the config's choice, or else a usual name."""

    def __init__(
        self, settings: TaskSettings, names: Names = NAMES, also_expected: Sequence[str] = ()
    ) -> None:
        self._also_expected, self._encoding = also_expected, settings.encoding
        self._names = {"id": ID_NAMES, PREFILL: (), **names}
        self.chosen = dict(settings.columns)
        for field, column in self.chosen.items():
            if field not in self._names:
                raise InputError(
                    f"columns: this task has no field '{field}'. {did_you_mean(field, self._names)}"
                )
            self._names[field] = (column,)
            if column.lower() == NO_COLUMN and field not in ("question", "answer"):
                self._names[field] = ()
        self._row: Row | None = None
        self._found: dict[str, Sequence[str]] = {}
        """The column of each field in that row, which was asked about last."""
        self._chat_of: tuple[Row | None, Any] = None, None

    def __getitem__(self, field: str) -> Sequence[str]:
        return self._names[field]

    @property
    def expected(self) -> list[str]:
        return [name for names in (*self._names.values(), self._also_expected) for name in names]

    def rows(self, path: Path, also_expected: Iterable[str] = ()) -> Iterator[Row]:
        """Read the rows of a question file."""
        return read_rows(path, [*self.expected, *also_expected], self._encoding)

    def of(self, row: Row, field: str) -> Sequence[str]:
        """Return the row's one column for a field, so that an empty `answer` never falls back on `label`."""
        if row is not self._row:
            if self._row is None or row.values.keys() != self._row.values.keys():
                columns = {field: row.column(*names) for field, names in self._names.items()}
                self._found = {field: (column,) if column else () for field, column in columns.items()}
            self._row = row
        return self._found[field]

    def missing(self, row: Row, field: str) -> InputError:
        return row.missing(*self[field] or [field], fix=f"Rename one, or {_naming(field)}.")

    def optional(self, row: Row, field: str) -> str:
        """Return the field's text, trimmed and with plain line ends, so that a Windows file asks the same."""
        if field == "question" and (chat := self._chat(row)[0]):
            return clean(chat[-1]["content"])
        return clean(row.text(*self.of(row, field)) or "")

    def required(self, row: Row, field: str) -> str:
        if text := self.optional(row, field):
            return text
        raise self.missing(row, field)

    def question(self, row: Row) -> str:
        """Return the row's question, after its context if it has one that the question does not repeat."""
        is_text = "context" in self.chosen or isinstance(row.get(*self.of(row, "context")), str)
        context, question = self.optional(row, "context") if is_text else "", self.required(row, "question")
        return question if context in question else f"{context}\n\n{question}"

    def texts(self, row: Row) -> list[object]:
        """Return the cells that hold the row's question and its context, as they stand."""
        return [row.get(*self.of(row, field)) for field in ("question", "context") if field in self._names]

    def data(self, row: Row) -> dict[str, Any]:
        """Return what every task keeps of a row in `Question.data`: its chat, and verl's columns."""
        kept = {name: value for name in _KEPT if (value := row.structured(name)) is not None}
        kept = parse_json(_encode_json(kept).encode()) if kept else kept
        chat, prefill = self._chat(row)
        if chat:
            kept[CHAT] = chat[:-1]
        if prefill := row.text(*self.of(row, PREFILL)) if PREFILL in self.chosen else prefill:
            kept[PREFILL] = prefill
        return kept

    def _chat(self, row: Row) -> tuple[list[dict[str, str]] | None, str | None]:
        """Return the row's chat up to its last user message, and any words of the assistant's after it."""
        if self._chat_of[0] is not row:
            chat, after = chat_in(row, *self.of(row, "question")), []
            while chat and chat[-1]["role"] != "user":
                after.append(chat.pop())
            if chat == []:
                raise row.error("the chat has no message with the role 'user'. Add the question as one.")
            is_prefill = [message["role"] for message in after] == ["assistant"]
            self._chat_of = row, (chat, after[0]["content"] if is_prefill else None)
        return self._chat_of[1]


def clean(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0").strip()


@contextmanager
def keeping_rows() -> Iterator[tuple[RowKeeper, list[str]]]:
    """Keep the rows that a task reads inside the block, and list their ids. A task yields only questions."""
    kept: tuple[RowKeeper, list[str]] = RowKeeper(), []
    token = _keeping.set(kept)
    try:
        yield kept
    finally:
        _keeping.reset(token)


def identified_rows(path: Path, columns: Columns) -> Iterator[tuple[str, Row]]:
    """Yield each row with its id, or its number from 0 if none has one.

    A repeated id and an empty file are refused. Text that looks damaged is reported as a doubt.
    """
    seen: dict[str, int] = {}
    unseen = {field: name for field, name in columns.chosen.items() if columns[field]}
    first: Row | None = None
    keeping = _keeping.get()
    for number, row in enumerate(columns.rows(path)):
        if first is None:
            first, is_numbered = row, _needs_numbers(path, row, columns)
        if unseen:
            unseen = {field: name for field, name in unseen.items() if not row.column(name)}
        identity = str(number) if is_numbered else row.id(*columns.of(row, "id"))
        if is_numbered and not columns.of(first, "id") and row.id(*columns.of(row, "id")) is not None:
            raise first.error(
                f"the row has no id, but {row.source.unit} {row.position} has. Give it one, or {_NUMBERING}."
            )
        if identity is None:
            raise columns.missing(row, "id")
        if identity in seen:
            raise row.error(
                f"the id {shown(identity)} is also on {row.source.unit} {seen[identity]}. "
                f"Give each question its own id, or {_naming('id')}, or {_NUMBERING}."
            )
        seen[identity] = row.position
        check_texts(identity, row, columns.texts(row))
        if keeping:
            keeping[0].add(row)
            keeping[1].append(identity)
        yield identity, row
    if first is None:
        if faults_so_far():  # Its rows could not be read.
            return
        raise InputError(
            f"{path}: the file has no questions. It needs a row for each, under a header if it is a CSV."
        )
    for field in unseen:
        raise columns.missing(first, field)


def _needs_numbers(path: Path, first: Row, columns: Columns) -> bool:
    """Say whether the rows have no ids, and so go by their numbers."""
    if "id" in columns.chosen:
        return not columns["id"]
    if columns.of(first, "id") == (column_name(_VERL_INDEX),):
        # verl's files are often joined from several, each of which counts from 0.
        indices = [row.id(_VERL_INDEX) for row in columns.rows(path)]
        return None in indices or len(set(indices)) < len(indices)
    if columns.of(first, "id"):
        return False
    # With ids under a name that we do not know, imported traces would meet the wrong questions.
    used = {*map(column_name, columns.expected), *_KEPT, "reward_model", "ability"}
    if unused := [name for name in first.values if name not in used]:
        doubt(
            f"With no id column, questions are numbered from 0. If another holds ids, {_naming('id')}.",
            f"{first.source.name}: its other columns are {', '.join(map(shown, unused[:10]))}",
        )
    return True


def _naming(field: str) -> str:
    return f"set `columns: {{{field}: NAME}}` in the config (for `import`, --set columns.{field}=NAME)"


def solutions(row: Row, columns: Columns) -> tuple[str, ...]:
    """Return the reference solutions, which a row gives as one text or as a list."""
    if not (names := columns.of(row, "solution")):
        return ()
    value = row.structured(*names)
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    texts = (row.as_text(item, *names) for item in (value if is_list else [row.get(*names)]))
    return tuple(clean(text) for text in texts if text and text.strip())


def load_questions(path: Path, settings: TaskSettings, any_gold: bool = False) -> Iterator[Question]:
    """Yield the questions of a file with `id`, `question`, `answer` and perhaps `context` and `solution`.

    Each column may have any of its usual names. With `any_gold`, a gold answer may be a list or an object:
    `Question.answer` then holds its JSON text, and `data["ground_truth"]` its value.
    """
    columns, shifts = Columns(settings), ShiftWatch()
    for identity, row in identified_rows(path, columns):
        if not columns.of(row, "question"):
            raise columns.missing(row, "question")
        if not (columns.of(row, "answer") or columns.of(row, "solution")):
            raise columns.missing(row, "answer")
        try:
            question = _question(identity, row, columns, any_gold)
        except InputError as error:
            fault(error, identity)
            continue
        for name in columns.of(row, "answer"):
            shifts.see(identity, row, name)
            if not isinstance(row.get(name), list | dict):
                check_gold(identity, row, row.text(name) or "")
        yield question
    shifts.finish()


def _question(identity: str, row: Row, columns: Columns, any_gold: bool) -> Question:
    text, worked, data = columns.question(row), solutions(row, columns), columns.data(row)
    if any_gold and isinstance(gold := row.get(*columns.of(row, "answer")), list | dict):
        answer = json.dumps(gold, default=str)
        return Question(identity, text, answer, worked, data | {"ground_truth": json.loads(answer)})
    answer = clean(_answer(row, columns, worked) or "")
    if "\n#### " in answer:  # GSM8K keeps the solution and the answer in one field.
        solution, _, answer = answer.rpartition("\n#### ")
        worked = worked or (solution,)
    if not answer:
        raise columns.missing(row, "answer")
    if row.column("body") and (counted := re.fullmatch(r"(.*\d) \([a-zA-Z /]+\)", answer)):
        answer = counted[1]  # ASDiv writes "9 (apples)".
    return Question(identity, text, answer, worked, data)


def _answer(row: Row, columns: Columns, worked: Sequence[str]) -> str | None:
    names = columns.of(row, "answer")
    if not names and worked and "answer" not in columns.chosen:
        # MATH's own files have the answer only in the solution's box.
        return all_boxed(worked[0])
    given = row.get(*names)
    # OlympiadBench lists its answers, and says whether a question asks for several.
    if isinstance(given, list) and (len(given) == 1 or row.get("is_multiple_answer") is True):
        return ", ".join(row.as_text(item, *names) or "" for item in given)
    return row.answer(*names)
