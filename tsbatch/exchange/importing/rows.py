"""Reads the traces in a file of samples, under the column names that other harnesses use."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tsbatch.arms import label_of
from tsbatch.config.values import arm_label, is_arm_name
from tsbatch.errors import InputError, did_you_mean
from tsbatch.exchange.drawings import DRAWING_COLUMNS, UNKNOWN, drawing_in
from tsbatch.exchange.importing.asked import GOLD_NAMES, QUESTION_NAMES, AskedQuestions
from tsbatch.exchange.importing.logs import Logged, LogReader, Translator
from tsbatch.fields import Signal, all_signals, further_signals, import_names
from tsbatch.formats import Row, column_name, read_rows
from tsbatch.formats.findings import doubt
from tsbatch.formats.numbers import MISSING
from tsbatch.formats.row import shown
from tsbatch.store.manifest import Drawing
from tsbatch.tasks.rows import NO_COLUMN
from tsbatch.verdicts import Verdict

MAX_TEMPERATURE = 100
MAX_INDEX = 2**31 - 3

_LISTS = {"samples", "texts", "completions", "responses", "generations", "outputs", "output_list", "traces"}
_LISTS |= {"resps", "predictions", "extracted_answers", "preds", "answers"}
"""Only in these is a CSV's `[1, 2]` a list of samples; elsewhere it is an interval."""
_FOR_EACH_SAMPLE = ("text", "answer", "temperature", "sample", "finish_reason")
"""Beside a list of samples, these columns and those of the signals may hold a list too."""
_OF_THE_RUN = ("model", "dataset", "temperature")
"""A user may add these columns to a log, whose own word they then replace."""
_VERDICTS = {None, *(verdict.label for verdict in Verdict)}
_STRIPPED = (
    "The columns 'gt' and 'answer' differ, and 'gt' is taken as the gold answer. Some harnesses strip "
    "units and words from 'gt': to take the other, add --column gold=answer."
)
_TRUTH = {"true": 1.0, "false": 0.0}
_TRUNCATED = {"length", "max_tokens", "max_length", "max_output_tokens", "model_length"}


class Group(NamedTuple):
    """A group is the cell that a trace belongs to, as its row spells it."""

    model: str | None
    dataset: str | None
    arm: str
    question_id: str
    asked: int | None = None
    """The number of the question that the row gives, in the reader's list."""
    is_request: bool = False
    """The id is that of a request in a batch."""
    drawing: Drawing = UNKNOWN


class ImportedTrace(NamedTuple):
    """This is one trace as an imported row gives it."""

    group: Group
    sample: int | None
    text: str | None
    """None if the row has no column for it."""
    answer: str | None
    """As the row gives it; empty if it says that there is none."""
    answer_stands: bool
    """False beside a column of text, where `answer` may well be the gold answer."""
    is_export: bool
    finish_reason: str
    signals: dict[str, float | None]
    """The value of each signal that the row has a column for."""
    entropy_kind: str
    token_ids: bytes
    token_entropy: bytes


class _FieldColumns(NamedTuple):
    """A layout says where each field is, in all rows that have the same columns."""

    columns: dict[str, str]
    """The rows' column for each of our fields, or an empty text."""
    samples: str
    """The column that holds the sample, or a list of samples."""
    signals: list[tuple[str, Signal, bool]]
    """The column of each signal that the rows have, and whether it may be stray."""


@dataclass(frozen=True)
class RowSettings:
    """These are the options of `tsbatch import` that say how to read a row."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The file's own name for each of ours."""
    temperature: str | None = None
    """For rows that have none."""
    extract_again: bool = False
    renumber: bool = False
    id_pattern: str | None = None
    """A regex whose group is the part of a row's id that names its question."""
    encoding: str | None = None
    """Of the files that have no byte-order mark. None is UTF-8."""

    def encoding_of(self, path: Path) -> str | None:
        """Return the encoding to read a file in. JSON is UTF-8 by its standard."""
        return None if {".json", ".jsonl"} & set(map(str.lower, path.suffixes)) else self.encoding


class RowReader:
    """A row reader turns the rows of a file into traces."""

    def __init__(self, settings: RowSettings) -> None:
        self.settings, self._signals, self._further = settings, all_signals(), further_signals()
        known = import_names() | {"question": QUESTION_NAMES, "gold": GOLD_NAMES}
        for ours in settings.columns:
            if ours not in known:
                raise InputError(f"--column: there is no column '{ours}'. {did_you_mean(ours, known)}")
        chosen = {ours: column_name(theirs) for ours, theirs in settings.columns.items()}
        self._chosen = {ours: name for ours, name in chosen.items() if name != NO_COLUMN}
        self.names = {
            ours: tuple(name for name in map(column_name, names) if name not in chosen.values())
            for ours, names in known.items()
        } | {ours: (name,) if name != NO_COLUMN else () for ours, name in chosen.items()}
        self._expected = [*settings.columns.values(), *(name for names in known.values() for name in names)]
        self._expected += ["doc", "custom_id"]  # so that the one row of a log is not taken for a wrapper
        self._drawings: dict[str, Drawing] = {}
        self.asked, self._id_pattern = AskedQuestions(), _id_pattern(settings.id_pattern)
        self._answer_is_chosen = "answer" in chosen and "text" not in chosen
        self._layout = lru_cache(maxsize=64)(self._find_layout)
        try:
            self._arm = None if settings.temperature is None else _arm_of(settings.temperature)
        except ValueError as error:
            raise InputError(f"--temperature: {error}") from None

    def read(self, path: Path) -> Iterator[tuple[Row, ImportedTrace]]:
        unseen, first, logs = set(self._chosen), None, LogReader(path)

        @lru_cache(maxsize=64)
        def way_to_read(names: tuple[str, ...]) -> tuple[_FieldColumns, Translator | None]:
            layout = self._layout(names)
            return layout, logs.translator(names, bool(layout.columns["text"]))

        for given in read_rows(path, self._expected, self.settings.encoding_of(path)):
            first = first or given
            layout, translate = way_to_read(tuple(given.values))
            row, asked, is_request = given, None, False
            if logged := translate and translate(given):
                row, question = self._translated(given, logged), self._logged_question(given, logged)
                asked = self._asked(question, self._layout_of(question).columns, logged.dataset, True)
                layout, is_request = self._layout_of(row), logged.is_request
            elif layout.columns["question"]:
                asked = self._asked(row, layout.columns, None, bool(layout.columns["text"]))
            main = layout.samples
            items = row.structured(main) if main in _LISTS else row.values.get(main)
            for single in self._samples(row, layout, items) if isinstance(items, list) else (row,):
                own = layout if single is row else self._layout_of(single)
                if unseen:
                    unseen -= {ours for ours in unseen if own.columns[ours]}
                yield row, self._drawn(single, own, asked, is_request)
        for ours in sorted(unseen) if first else ():
            assert first is not None
            raise first.missing(*self.names[ours], fix=f"Correct --column {ours}=NAME.")

    def _translated(self, row: Row, logged: Logged) -> Row:
        """Return a log's row in our own columns, with any that the user has chosen or added."""
        values = {name: value for name, value in logged.samples.items() if value is not None}
        if not logged.samples["text"] and isinstance(logged.samples["text"], list):
            return Row({(self.names["text"] or ("text",))[0]: []}, row.source, row.position)
        if "text" in self._chosen and not isinstance(row.get(self._chosen["text"]), list):
            # The user's column holds one trace, and the log's lists describe the first.
            values = {name: value[0] if isinstance(value, list) else value for name, value in values.items()}
        if _says_how_drawn(row):  # our own chats
            values = {**row.values, **values}
        columns = self._layout_of(row).columns
        for ours in (*_OF_THE_RUN, *self._chosen):
            if (name := columns[ours]) and row.values[name] is not None:
                values.pop(ours, None)
                values[name] = row.values[name]
        return Row(values, row.source, row.position)

    def _logged_question(self, row: Row, logged: Logged) -> Row:
        chosen = {name: row.get(name) for ours, name in self._chosen.items() if ours in ("question", "gold")}
        values = {name: value for name, value in (logged.question | chosen).items() if value is not None}
        return Row(values, row.source, row.position)

    def _asked(self, row: Row, columns: dict[str, str], dataset: str | None, has_text: bool) -> int | None:
        """Note the question that a row gives. `answer` is its gold only beside a trace or another answer."""
        gold = columns["gold"]
        if gold == columns["answer"] and (columns["verdict"] or not has_text):
            gold = ""
        elif gold == "gt" and "gold" not in self._chosen and row.get("answer") not in (None, row.get("gt")):
            if columns["answer"] != "answer":  # the model's answer is in another column
                gold = "answer"
            elif not columns["verdict"]:
                doubt(_STRIPPED, f"{row.source.name}, {row.source.unit} {row.position}")
        return (
            self.asked.add(row, columns["question"], gold or None, dataset) if columns["question"] else None
        )

    def _layout_of(self, row: Row) -> _FieldColumns:
        return self._layout(tuple(row.values))

    def _find_layout(self, present: tuple[str, ...]) -> _FieldColumns:
        """Choose one column for each field, so that an empty `pred` never falls back on `answer`."""
        columns = {ours: next((n for n in names if n in present), "") for ours, names in self.names.items()}
        samples = columns["answer"] if self._answer_is_chosen else columns["text"] or columns["answer"]
        signals = [
            (columns[name], signal, self._may_be_stray(columns[name], columns))
            for name, signal in self._signals.items()
            if columns.get(name)
        ]
        return _FieldColumns(columns, samples, signals)

    def _samples(self, row: Row, layout: _FieldColumns, items: list[Any]) -> Iterator[Row]:
        """Yield a row for each of the `items` in a row's list of samples."""
        columns, main = layout.columns, layout.samples
        if len(items) == 1 and isinstance(items[0], list):  # lm-evaluation-harness
            items = items[0]
        shared, beside = dict(row.values), {}
        del shared[main]
        for name in filter(
            shared.get, [columns.get(ours, "") for ours in (*_FOR_EACH_SAMPLE, *self._signals)]
        ):
            if isinstance(values := row.structured(name), list):
                if len(values) == len(items):
                    beside[name] = values
                elif name != columns["answer"] and not self._may_be_stray(name, columns):
                    raise row.error(
                        f"'{main}' lists {len(items)} samples, but '{name}' {len(values)}. Give one for each."
                    )
                del shared[name]
            elif name in (columns["answer"], columns["sample"], columns["tokens"], columns["score"]):
                del shared[name]  # one value for the whole list: the gold answer, a count, a total, a mean
        own_id = set(self.names["question_id"]) if columns["question_id"] else set()
        for number, item in enumerate(items):
            values = shared | {name: column[number] for name, column in beside.items()}
            if isinstance(item, dict):
                values |= {n: value for key, value in item.items() if (n := column_name(key)) not in own_id}
            else:
                values[main] = item
            yield Row(values, row.source, row.position)

    def _may_be_stray(self, column: str, columns: dict[str, str]) -> bool:
        """Say whether a column is taken for a further signal only by its name, such as `score`.

        Files use those names for all sorts of things, so such a column is passed over if it does not fit.
        """
        return any(columns.get(name) == column and name not in self._chosen for name in self._further)

    def _drawing(self, row: Row) -> Drawing:
        if not _says_how_drawn(row):
            return UNKNOWN
        written = repr([row.values.get(name) for name in DRAWING_COLUMNS])
        if written not in self._drawings:
            self._drawings[written] = drawing_in(row)
        return self._drawings[written]

    def _question_id(self, row: Row, column: str, asked: int | None) -> str:
        if (question_id := row.id(column)) is None:
            if asked is None:
                raise self._missing(row, "question_id")
            return self.asked.listed[asked].id
        if self._id_pattern is None:
            return question_id
        if not ((found := self._id_pattern.fullmatch(question_id)) and found[1]):
            raise row.error(
                f"the id {shown(question_id)} does not fit --id-pattern. It must match the whole id."
            )
        return found[1]

    def _drawn(self, row: Row, layout: _FieldColumns, asked: int | None, is_request: bool) -> ImportedTrace:
        columns = layout.columns
        question_id = self._question_id(row, columns["question_id"], asked)
        if not (columns["text"] or columns["answer"]):
            raise row.missing("text", "answer", fix="Name yours with --column text=NAME.")
        model = row.id(columns["model"]) if columns["model"] else None
        dataset = row.id(columns["dataset"]) if columns["dataset"] else None
        signals = {}
        for column, signal, may_be_stray in layout.signals:
            if not (may_be_stray and _is_no_number(row, column)):
                signals[signal.name] = _signal(row, column, signal)
        kind = row.id(columns["entropy_kind"]) if columns["entropy_kind"] else None
        reason = (row.id(columns["finish_reason"]) or "") if columns["finish_reason"] else ""
        text, answer, answer_stands, is_export = self._text_and_answer(row, columns)
        return ImportedTrace(
            Group(
                model,
                dataset,
                self._arm_in(row, columns["temperature"], is_export or _says_how_drawn(row)),
                question_id,
                asked,
                is_request,
                self._drawing(row),
            ),
            None if self.settings.renumber else _count(row, columns["sample"]),
            text,
            answer,
            answer_stands,
            is_export,
            "length" if reason.lower() in _TRUNCATED else reason,
            signals,
            _entropy_kind(signals.get("entropy"), kind),
            *_token_arrays(row, columns),
        )

    def _text_and_answer(
        self, row: Row, columns: dict[str, str]
    ) -> tuple[str | None, str | None, bool, bool]:
        text = (row.text(columns["text"]) or "") if columns["text"] else None
        verdict = row.id(columns["verdict"]) if columns["verdict"] else None
        verdict = verdict and verdict.lower()
        is_export = bool(columns["verdict"]) and columns["answer"] == "answer" and verdict in _VERDICTS
        if text is None or self._answer_is_chosen or (is_export and not text):
            return text, row.answer(columns["answer"]) or "", True, is_export
        if not is_export:
            given = row.values.get(columns["answer"])
            return text, None if isinstance(given, list | dict) else row.text(columns["answer"]), False, False
        answer = row.text("answer")
        if self.settings.extract_again or (answer or "").startswith("(extraction failed:"):
            return text, None, True, True
        return text, "" if verdict == "no_answer" else answer, True, True

    def _arm_in(self, row: Row, column: str, is_export: bool) -> str:
        value = row.values.get(column)
        if is_export and isinstance(value, str) and is_arm_name(value):  # even `greedy` or `null`
            return value
        if type(value) is float and 0 <= value <= MAX_TEMPERATURE:
            return _arm_of(value)
        if value is None or str(value).strip().lower() in MISSING:
            if self._arm is None:
                raise row.missing(
                    *self.names["temperature"] or ["temperature"], fix="Add one, or give --temperature."
                )
            return self._arm
        try:
            is_name = isinstance(value, str) and value.lstrip()[:1].isalpha()
            return _arm_of(value if is_name else str(row.number(column)))
        except ValueError as error:
            raise row.error(str(error)) from None

    def _missing(self, row: Row, ours: str) -> InputError:
        return row.missing(*self.names[ours] or [ours], fix=f"Name yours with --column {ours}=NAME.")


def _says_how_drawn(row: Row) -> bool:
    """Say whether the row has the columns with which an export says how its traces were drawn."""
    return "planned_samples" in row.values


@lru_cache(maxsize=1024)
def _arm_of(given: str | float) -> str:
    """Return the label of an imported temperature, which need not be one that our engines can sample."""
    text = str(given)
    if text.strip().lower() == "greedy":
        return label_of(0)
    try:
        temperature = float(text)
    except ValueError:
        return arm_label(text[:80])
    if not 0 <= temperature <= MAX_TEMPERATURE:
        raise ValueError(f"the temperature is {shown(text)}. Give a number from 0 to {MAX_TEMPERATURE}.")
    return label_of(temperature)


def _signal(row: Row, column: str, signal: Signal) -> float | None:
    """Read one signal from a row. A count may also be given as the list of what it counts."""
    if signal.type is int:
        return _count(row, column, or_list=True)
    given, (lowest, highest) = row.values.get(column), signal.bounds
    value = _TRUTH.get(str(given).lower()) if _is_truth(given) else row.number(column)
    if value is not None and not lowest < value < highest:
        raise row.error(f"the {signal.name} is {value:g}. {signal.advice}")
    return value


def _is_truth(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.lower() in _TRUTH)


def _is_no_number(row: Row, column: str) -> bool:
    try:
        return not _is_truth(row.values.get(column)) and row.number(column) is None
    except InputError:
        return True


def _id_pattern(text: str | None) -> re.Pattern[str] | None:
    if text is None:
        return None
    with suppress(re.error, OverflowError, RecursionError):
        if (pattern := re.compile(text)).groups == 1:
            return pattern
    raise InputError(
        f"--id-pattern: {shown(text)} is not a regex with one group. Write one such as '(.+)-\\d+'."
    )


def _entropy_kind(entropy: float | None, stated: str | None) -> str:
    if entropy is None:
        return "none"
    return stated if stated in ("exact", "lower_bound") else "imported"


def _count(row: Row, column: str, or_list: bool = False) -> int | None:
    if (value := row.values.get(column)) is None:
        return None
    count = len(value) if or_list and isinstance(value, list) else row.integer(column)
    if count is not None and not 0 <= count <= MAX_INDEX:
        raise row.error(f"'{column}' is {shown(value)}. Give a whole number from 0 to {MAX_INDEX:,}.")
    return count


def _token_arrays(row: Row, columns: dict[str, str]) -> tuple[bytes, bytes]:
    if not (columns["token_ids"] and columns["token_entropy"]):
        return b"", b""
    lists: list[Any] = [row.structured(columns[ours]) or [] for ours in ("token_ids", "token_entropy")]
    try:
        ids, entropies = np.array(lists[0], np.int32), np.array(lists[1], np.float32)
        if ids.ndim == entropies.ndim == 1 and len(entropies) in (0, len(ids)):
            return ids.tobytes(), entropies.tobytes()
    except (ValueError, TypeError, OverflowError):
        pass
    raise row.error("token_ids and token_entropy must be lists of numbers, of one length. Mend or drop them.")
