"""Question files: the column names that public sets use, ids, and plain question-and-answer rows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats import Row, read_rows
from tsbatch.formats.row import shown
from tsbatch.tasks.base import Question, TaskSettings

Names = Mapping[str, Sequence[str]]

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
)
NAMES: Names = {
    "id": ID_NAMES,
    "question": ("question", "problem", "question_text", "problem_statement", "prompt", "query", "input"),
    "answer": (
        "answer", "expected_answer", "final_answer", "gold_answer", "correct_answer", "reference_answer",
        "ground_truth", "gold", "gt", "target", "label",
    ),
    "solution": ("solution", "solutions", "reference_solution", "reference_solutions"),
}  # fmt: skip


class Columns:
    """The columns that may hold each field of a task: the config's choice, or else the usual names."""

    def __init__(
        self, settings: TaskSettings, names: Names = NAMES, also_expected: Sequence[str] = ()
    ) -> None:
        self._also_expected = also_expected
        self._names = {"id": ID_NAMES, **names}
        self.chosen = dict(settings.columns)
        for field, column in self.chosen.items():
            if field not in self._names:
                raise InputError(
                    f"columns: this task has no field '{field}'. {did_you_mean(field, self._names)}"
                )
            self._names[field] = (column,)

    def __getitem__(self, field: str) -> Sequence[str]:
        return self._names[field]

    @property
    def expected(self) -> list[str]:
        return [name for names in (*self._names.values(), self._also_expected) for name in names]

    def of(self, row: Row, field: str) -> Sequence[str]:
        """The row's one column for a field, so that an empty `answer` never falls back on `label`."""
        column = row.column(*self[field])
        return (column,) if column else ()

    def missing(self, row: Row, field: str) -> InputError:
        return row.missing(
            *self[field], fix=f"Rename one, or set `columns: {{{field}: NAME}}` in the config."
        )

    def optional(self, row: Row, field: str) -> str:
        """The field's text, trimmed and with plain line ends, so that a Windows file asks the same."""
        return clean(row.text(*self.of(row, field)) or "")

    def required(self, row: Row, field: str) -> str:
        if text := self.optional(row, field):
            return text
        raise self.missing(row, field)


def clean(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0").strip()


def identified_rows(path: Path, columns: Columns) -> Iterator[tuple[str, Row]]:
    """Each row with its id, or its number from 0 if none has one. Refuses a repeated id and an empty file."""
    seen: dict[str, int] = {}
    unseen = dict(columns.chosen)
    first: Row | None = None
    for number, row in enumerate(read_rows(path, columns.expected)):
        first = first or row
        unseen = {field: name for field, name in unseen.items() if not row.column(name)}
        identity = row.id(*columns.of(row, "id"))
        if not columns.of(first, "id") and "id" not in columns.chosen:
            if identity is not None:
                raise first.error(
                    f"the row has no id, but {row.source.unit} {row.position} has. Give it one."
                )
            identity = str(number)
        if identity is None:
            raise columns.missing(row, "id")
        if identity in seen:
            raise row.error(
                f"the id {shown(identity)} is also on {row.source.unit} {seen[identity]}. "
                "Give each question its own id, or set `columns: {id: NAME}` in the config."
            )
        seen[identity] = row.position
        yield identity, row
    if first is None:
        raise InputError(
            f"{path}: the file has no questions. It needs a row for each, under a header if it is a CSV."
        )
    for field in unseen:
        raise columns.missing(first, field)


def solutions(row: Row, columns: Columns) -> tuple[str, ...]:
    """The reference solutions: one text, or a list of them."""
    names = columns.of(row, "solution")
    value = row.structured(*names)
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    texts = (row.as_text(item, *names) for item in (value if is_list else [row.get(*names)]))
    return tuple(clean(text) for text in texts if text and text.strip())


def load_questions(path: Path, settings: TaskSettings) -> Iterator[Question]:
    """Rows of `id`, `question`, `answer` and perhaps `solution`, under any of their usual names."""
    columns = Columns(settings)
    for identity, row in identified_rows(path, columns):
        text, worked = columns.required(row, "question"), solutions(row, columns)
        answer = clean(_answer(row, columns, worked) or "")
        if "\n#### " in answer:  # GSM8K keeps the solution and the answer in one field.
            solution, _, answer = answer.rpartition("\n#### ")
            worked = worked or (solution,)
        if not answer:
            raise columns.missing(row, "answer")
        yield Question(identity, text, answer, worked)


def _answer(row: Row, columns: Columns, worked: Sequence[str]) -> str | None:
    names = columns.of(row, "answer")
    if not names and worked and "answer" not in columns.chosen:
        # MATH's own files have the answer only in the solution's box.
        from tsbatch.tasks.math.extract import last_box

        return last_box(worked[0])
    given = row.get(*names)
    return row.as_text(given[0] if isinstance(given, list) and len(given) == 1 else given, *names)
