"""Reads the traces in a file of samples, under the column names that other harnesses use."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tsbatch.arms import label_of
from tsbatch.config.values import arm_label, is_arm_name
from tsbatch.errors import InputError, did_you_mean
from tsbatch.exchange.drawings import DRAWING_COLUMNS, QUESTION_DIGEST, UNKNOWN, drawing_in
from tsbatch.exchange.importing.asked import GOLD_NAMES, QUESTION_NAMES, AskedQuestions
from tsbatch.exchange.importing.logs import Logged, LogReader, Translator
from tsbatch.fields import FIELDS, Signal, all_signals, import_names, is_score, signal_named
from tsbatch.formats import Row, column_name, read_rows
from tsbatch.formats.findings import doubt
from tsbatch.formats.numbers import MISSING
from tsbatch.formats.row import RowFile, shown, valid_unicode
from tsbatch.store.manifest import Drawing
from tsbatch.tasks.rows import NO_COLUMN
from tsbatch.verdicts import Verdict

T = TypeVar("T")

MAX_TEMPERATURE = 100
MAX_INDEX = 2**31 - 3

_BATCH_ROWS, _BATCH_CHARACTERS = 512, 2**20
_OF_THE_QUESTION = ("question", "gold", "question_id", "dataset")
_ONLY_EXPORTED = {*DRAWING_COLUMNS, *(field.name for field in FIELDS if not field.imported)}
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
_NO_NUMBER = "These values stand among numbers, and count as unknown. Write each as a number, such as -0.6."
_TRUTH = {"true": 1.0, "false": 0.0}
_TRUNCATED = {"length", "max_tokens", "max_length", "max_output_tokens", "model_length"}


class Group(NamedTuple):
    """A group is the traces of one arm, as their rows name it."""

    model: str | None
    dataset: str | None
    arm: str
    drawing: Drawing


Mention = tuple[str | None, str, int | None, bool, str | None]
"""What a row says of its question: the data set, the id, the number of its text among those that rows give,
whether the id is that of a request in a batch, and the digest of its text in an export."""


class GivenAnswer(NamedTuple):
    """This is what a row says of its trace's answer."""

    text: str | None
    """As the row gives it; empty if it says that there is none."""
    stands: bool
    """False beside a column of text, where `answer` may well be the gold answer."""
    is_export: bool


class ImportedTraces(NamedTuple):
    """These are some traces of one file. Each list has an item for each of them."""

    source: RowFile
    positions: list[int]
    groups: list[Group]
    mentions: list[Mention]
    samples: list[int | None]
    texts: list[str]
    prefills: list[str]
    answers: list[GivenAnswer]
    finish_reasons: list[str]
    signals: dict[str, list[float | None]]
    """Of each signal that the rows have a column for."""
    entropy_kinds: list[str]
    token_arrays: list[tuple[bytes, bytes]]
    is_graded_by_model: bool


class _Layout(NamedTuple):
    """A layout says where each field is, in all rows that have the same columns."""

    columns: dict[str, str]
    """The rows' column for each of our fields, or an empty text."""
    samples: str
    """The column that holds the sample, or a list of samples."""
    signals: list[tuple[str, Signal, bool]]
    """The column of each signal that the rows have, and whether it may be stray.

    Files use such names as `score` for all sorts of things, so a stray column is passed over where it does
    not fit.
    """
    of_trace: set[str]
    """The columns that differ between the traces of one question."""


class _Batch:
    """A batch gathers rows that have the same layout and one trace each, to read them a column at a time."""

    def __init__(self, layout: _Layout) -> None:
        self.layout, self.characters = layout, 0
        self.rows: list[Row] = []
        self.asked: list[int | None] = []
        self.are_requests: list[bool] = []

    def values(self, column: str) -> list[Any]:
        return [row.values[column] for row in self.rows]

    def read(self, read: Callable[[Row], T], *columns: str) -> list[T]:
        """Read each row with a function that depends only on some columns, once for each distinct value."""
        if not (columns := tuple(name for name in columns if name in self.rows[0].values)):
            return [read(self.rows[0])] * len(self.rows)
        keys = list(map(itemgetter(*columns), [row.values for row in self.rows]))
        try:
            firsts = dict(zip(reversed(keys), reversed(self.rows), strict=True))
        except TypeError:  # a list or an object is no key
            return list(map(read, self.rows))
        found = {key: read(firsts[key]) for key in dict.fromkeys(keys)}
        return list(map(found.__getitem__, keys))

    def field(self, ours: str, read: Callable[[Row, str], T]) -> list[T]:
        column = self.layout.columns[ours]
        return self.read(lambda row: read(row, column), column)

    def texts(self, ours: str) -> list[str]:
        column = self.layout.columns[ours]
        if column and set(map(type, values := self.values(column))) == {str}:
            return list(map(valid_unicode, values))
        return [text or "" for text in self.field(ours, Row.text)]

    def signal(self, column: str, signal: Signal, may_be_stray: bool) -> list[float | None]:
        values, (lowest, highest) = self.values(column), _bounds(signal)
        if set(map(type, values)) == {signal.type} and all(lowest < value < highest for value in values):
            return values
        found = self.read(partial(_signal, column, signal, may_be_stray), column)
        if 0 < found.count(None) < len(found):
            for row, given, value in zip(self.rows, values, found, strict=True):
                if value is None and str(given).strip().lower() not in MISSING:
                    doubt(_NO_NUMBER, f"{row.place}: '{column}' is {shown(given)}")
        return found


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
        self.settings = settings
        known = import_names() | {"question": QUESTION_NAMES, "gold": GOLD_NAMES}
        known |= {
            name: (name,)
            for name in (QUESTION_DIGEST, *filter(is_score, settings.columns))
            if name not in known
        }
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
        self.asked, self._id_pattern = AskedQuestions(), _id_pattern(settings.id_pattern)
        self._answer_is_chosen = "answer" in chosen and "text" not in chosen
        self._id_of = lru_cache(maxsize=4096)(lambda asked: self.asked.listed[asked].id)
        self._layouts: dict[tuple, _Layout] = {}
        self._layout = lru_cache(maxsize=64)(self._find_layout)
        try:
            self._arm = None if settings.temperature is None else _arm_of(settings.temperature)
        except ValueError as error:
            raise InputError(f"--temperature: {error}") from None

    def read(self, path: Path) -> Iterator[ImportedTraces]:
        unseen, first, logs, batch = set(self._chosen), None, LogReader(path), None

        @lru_cache(maxsize=64)
        def way_to_read(names: tuple[str, ...]) -> tuple[_Layout, Translator | None]:
            layout = self._layout(names)
            return layout, logs.translator(names, bool(layout.columns["text"]))

        for given in read_rows(path, self._expected, self.settings.encoding_of(path)):
            first = first or given
            given.values.pop("", None)  # that name stands for no column here
            layout, translate = way_to_read(tuple(given.values))
            row, asked, is_request = given, None, False
            if logged := translate and translate(given):
                row, question = self._translated(given, logged), self._logged_question(given, logged)
                layout, is_request = self._layout_of(row), logged.is_request
                asked = self._asked(question, logged.dataset, True, self._names(row, layout))
            elif layout.columns["question"]:
                asked = self._asked(row, None, bool(layout.columns["text"]), self._names(row, layout))
            main = layout.samples
            items = row.structured(main) if main in _LISTS else row.values.get(main)
            for single in self._samples(row, layout, items) if isinstance(items, list) else (row,):
                own = layout if single is row else self._layout_of(single)
                if (
                    not batch
                    or batch.layout is not own
                    or len(batch.rows) == _BATCH_ROWS
                    or batch.characters > _BATCH_CHARACTERS
                ):
                    yield from [self._traces(batch)] if batch else ()
                    batch, unseen = _Batch(own), {ours for ours in unseen if not own.columns[ours]}
                batch.rows.append(single)
                batch.asked.append(asked)
                batch.are_requests.append(is_request)
                if type(text := single.values.get(own.samples)) is str:
                    batch.characters += len(text)
        if batch:
            yield self._traces(batch)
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
        for ours in (*_OF_THE_RUN, *self._chosen, *(name for name in columns if name.startswith("score_"))):
            if (name := columns[ours]) and row.values[name] is not None:
                values.pop(ours, None)
                values[name] = row.values[name]
        return Row(values, row.source, row.position)

    def _logged_question(self, row: Row, logged: Logged) -> Row:
        chosen = {name: row.get(name) for ours, name in self._chosen.items() if ours in ("question", "gold")}
        values = {name: value for name, value in (logged.question | chosen).items() if value is not None}
        return Row(values, row.source, row.position)

    def _names(self, row: Row, layout: _Layout) -> tuple:
        return self._question_id(row, layout.columns["question_id"]), row.values.get(
            layout.columns["dataset"]
        )

    def _asked(self, row: Row, dataset: str | None, has_text: bool, names: tuple) -> int | None:
        """Note the question that a row gives. `answer` is its gold only beside a trace or another answer."""
        layout = self._layout_of(row)
        columns, gold = layout.columns, layout.columns["gold"]
        if gold == columns["answer"] and (columns["verdict"] or not has_text):
            gold = ""
        elif gold == "gt" and "gold" not in self._chosen and row.get("answer") not in (None, row.get("gt")):
            if columns["answer"] != "answer":  # the model's answer is in another column
                gold = "answer"
            elif not columns["verdict"]:
                doubt(_STRIPPED, f"{row.source.name}, {row.source.unit} {row.position}")
        if not columns["question"]:
            return None
        return self.asked.add(
            row, columns["question"], gold or None, dataset, layout.of_trace - {gold}, names
        )

    def _layout_of(self, row: Row) -> _Layout:
        return self._layout(tuple(row.values))

    def _find_layout(self, present: tuple[str, ...]) -> _Layout:
        """Choose one column for each field, so that an empty `pred` never falls back on `answer`."""
        columns = {ours: next((n for n in names if n in present), "") for ours, names in self.names.items()}
        scores = (name for name in present if is_score(name) and name not in self._chosen.values())
        columns = {name: name for name in scores} | columns
        samples = columns["answer"] if self._answer_is_chosen else columns["text"] or columns["answer"]
        signals = [
            (column, signal, not signal.is_attribute and ours not in self._chosen)
            for ours, column in columns.items()
            if column and (is_score(ours) or ours in all_signals())
            for signal in [signal_named(ours)]
        ]
        of_trace = {column for ours, column in columns.items() if ours not in _OF_THE_QUESTION}
        # Rows that differ only in columns which we do not read share a layout, and so a batch.
        key = tuple(columns.items()), frozenset(_ONLY_EXPORTED.intersection(present))
        return self._layouts.setdefault(key, _Layout(columns, samples, signals, of_trace | _ONLY_EXPORTED))

    def _samples(self, row: Row, layout: _Layout, items: list[Any]) -> Iterator[Row]:
        """Yield a row for each of the `items` in a row's list of samples."""
        columns, main = layout.columns, layout.samples
        if len(items) == 1 and isinstance(items[0], list):  # lm-evaluation-harness
            items = items[0]
        shared, beside = dict(row.values), {}
        del shared[main]
        may_be_stray = {columns[ours]: False for ours in _FOR_EACH_SAMPLE}
        may_be_stray |= {column: may_be for column, _, may_be in layout.signals}
        scores = [column for column, signal, _ in layout.signals if "score" in signal.name]
        for name in filter(shared.get, may_be_stray):
            if isinstance(values := row.structured(name), list):
                if len(values) == len(items):
                    beside[name] = values
                elif name != columns["answer"] and not may_be_stray[name]:
                    raise row.error(
                        f"'{main}' lists {len(items)} samples, but '{name}' {len(values)}. Give one for each."
                    )
                del shared[name]
            elif name in (columns["answer"], columns["sample"], columns["tokens"]) or name in scores:
                del shared[name]  # one value for the whole list: the gold answer, a count, a total, a mean
        own_id = set(self.names["question_id"]) if columns["question_id"] else set()
        for number, item in enumerate(items):
            values = shared | {name: column[number] for name, column in beside.items()}
            if isinstance(item, dict):
                values |= {n: value for key, value in item.items() if (n := column_name(key)) not in own_id}
            else:
                values[main] = item
            yield Row(values, row.source, row.position)

    def _traces(self, batch: _Batch) -> ImportedTraces:
        columns, first, count = batch.layout.columns, batch.rows[0], len(batch.rows)
        ids = batch.field("question_id", self._question_id)
        for place in [place for place, each in enumerate(ids) if each is None]:
            if (asked := batch.asked[place]) is None:
                raise self._missing(batch.rows[place], "question_id")
            ids[place] = self._id_of(asked)
        if not (columns["text"] or columns["answer"]):
            raise first.missing("text", "answer", fix="Name yours with --column text=NAME.")
        signals = {each[1].name: batch.signal(*each) for each in batch.layout.signals}
        texts, answers = batch.texts("text"), [GivenAnswer(None, False, False)] * count
        if columns["answer"] or self._answer_is_chosen:
            answers = list(map(self._answer, batch.rows, repeat(columns), texts))
        deciding = (columns[ours] for ours in ("model", "dataset", "temperature", "verdict"))
        groups = batch.read(partial(self._group, columns), *deciding, *DRAWING_COLUMNS)
        datasets, digests = (group.dataset for group in groups), batch.field(QUESTION_DIGEST, Row.id)
        return ImportedTraces(
            first.source,
            [row.position for row in batch.rows],
            groups,
            list(zip(datasets, ids, batch.asked, batch.are_requests, digests, strict=True)),  # type: ignore[arg-type]
            [None] * count if self.settings.renumber else batch.field("sample", _count),
            texts,
            batch.texts("prefill"),
            answers,
            batch.field("finish_reason", _finish_reason),
            signals,
            list(
                map(
                    _entropy_kind, signals.get("entropy", [None] * count), batch.field("entropy_kind", Row.id)
                )
            ),
            batch.read(partial(_token_arrays, columns), columns["token_ids"], columns["token_entropy"]),
            "graded_by" in first.values and "model" in batch.values("graded_by"),
        )

    def _question_id(self, row: Row, column: str) -> str | None:
        if (question_id := row.id(column)) is None or self._id_pattern is None:
            return question_id
        if not ((found := self._id_pattern.fullmatch(question_id)) and found[1]):
            raise row.error(
                f"the id {shown(question_id)} does not fit --id-pattern. It must match the whole id."
            )
        return found[1]

    def _group(self, columns: dict[str, str], row: Row) -> Group:
        is_export = _says_how_drawn(row) or _verdict(row, columns) in _VERDICTS
        arm = self._arm_in(row, columns["temperature"], is_export)
        drawing = drawing_in(row) if _says_how_drawn(row) else UNKNOWN
        return Group(row.id(columns["model"]), row.id(columns["dataset"]), arm, drawing)

    def _answer(self, row: Row, columns: dict[str, str], text: str) -> GivenAnswer:
        verdict = _verdict(row, columns)
        is_export = verdict in _VERDICTS
        if not columns["text"] or self._answer_is_chosen or (is_export and not text):
            return GivenAnswer(row.answer(columns["answer"]) or "", True, is_export)
        if not is_export:
            given = row.values.get(columns["answer"])
            return GivenAnswer(
                None if isinstance(given, list | dict) else row.text(columns["answer"]), False, False
            )
        answer = row.text("answer")
        if self.settings.extract_again or (answer or "").startswith("(extraction failed:"):
            return GivenAnswer(None, True, True)
        return GivenAnswer("" if verdict == "no_answer" else answer, True, True)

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


def _verdict(row: Row, columns: dict[str, str]) -> str | None:
    """Return a row's verdict, or None if that is empty. A row without an export's columns gives no word."""
    if not columns["verdict"] or columns["answer"] != "answer":
        return ""
    return (row.id(columns["verdict"]) or "").lower() or None


def _finish_reason(row: Row, column: str) -> str:
    reason = row.id(column) or ""
    return "length" if reason.lower() in _TRUNCATED else reason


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


def _signal(column: str, signal: Signal, may_be_stray: bool, row: Row) -> float | None:
    """Read one signal from a row. A count may also be given as the list of what it counts."""
    if may_be_stray and _is_no_number(row, column):
        return None
    given, (lowest, highest) = row.values[column], _bounds(signal)
    if _is_truth(given) and signal.name != "tokens":
        return signal.type(_TRUTH[str(given).lower()])
    value = _count(row, column, or_list=True) if signal.type is int else row.number(column)
    if value is not None and not lowest < value < highest:
        raise row.error(f"the {signal.name} is {value:g}. {signal.advice}")
    return value


def _bounds(signal: Signal) -> tuple[float, float]:
    return (-1, np.iinfo(signal.on_disk).max) if signal.type is int else signal.bounds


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


def _token_arrays(columns: dict[str, str], row: Row) -> tuple[bytes, bytes]:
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
