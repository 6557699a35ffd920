"""Reads a run's traces, each with its verdict. It opens only the files that a selection needs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tsbatch.arms import in_order, label_of, temperature_of
from tsbatch.config.pairs import task_name
from tsbatch.engines import Prompt
from tsbatch.errors import InputError, did_you_mean
from tsbatch.fields import signal_named
from tsbatch.region import mask_of
from tsbatch.state.pair import PairState, Slice
from tsbatch.store.questions import read_prompts
from tsbatch.store.run import Run
from tsbatch.store.samples import Sample
from tsbatch.store.samples.writing import in_batches
from tsbatch.store.scores import identities, look_up
from tsbatch.store.verdicts import NO_ANSWER, PADDING, Answers, read_verdicts
from tsbatch.tasks import BUILT_IN
from tsbatch.traces.stored import entropy_kind_of, samples_of_cell, stored_samples
from tsbatch.verdicts import Doubt, Verdict

_VERDICTS = np.array([Verdict(number) for number in range(len(Verdict))], object)
_REASONS = np.array([Doubt(number).reason if number else None for number in range(len(Doubt))], object)


@dataclass(slots=True)
class Trace:
    """A trace is one output of a model for one question, with its verdict.

    It is what a run gives back. An engine returns a `Completion` instead.
    """

    model: str
    dataset: str
    question_id: str
    arm: str
    """A temperature such as `0.6`, or the name of a schedule."""
    sample: int
    text: str | None
    """None where only an answer was imported, or the trace is absent."""
    answer: str | None
    verdict: Verdict | None
    """None until the trace is verified."""
    answer_class: int | None
    """Equal for those answers to one question that vote together."""
    entropy: float | None
    entropy_kind: str
    """`exact`, `lower_bound`, `imported` (method unknown) or `none`."""
    tokens: int | None
    finish_reason: str | None
    prompt_token_ids: Sequence[int] | None = None
    token_ids: Sequence[int] | None = None
    token_entropy: Sequence[float] | None = None
    detail: str = ""
    """The grader's few words on its verdict, such as the test that failed."""
    doubt: str | None = None
    """Why the rules may have misread the trace, such as `several answers`. It changes no verdict."""
    graded_by: str | None = None
    """`rules`, `function` or `model`; None until the trace is verified."""
    signals: Mapping[str, float] = field(default_factory=dict)
    """The further signals that are known, by name. `signal` gives any signal's value."""
    prefill: str | None = None
    """The start of the reply that was part of the prompt, and so is not in `text`."""

    @property
    def reply(self) -> str | None:
        """Return the text after its prefill, which is all that the model is taken to have said."""
        return None if self.text is None else (self.prefill or "") + self.text

    def signal(self, name: str) -> float | None:
        """Return a signal's value, or None if it is unknown."""
        return signal_named(name).getter(self)

    @property
    def temperature(self) -> float | None:
        """Return the arm's temperature, or None for a schedule."""
        return temperature_of(self.arm)

    @property
    def correct(self) -> bool | None:
        return None if self.verdict is None else self.verdict is Verdict.CORRECT


class TraceColumns(NamedTuple):
    """These are some traces of one arm, as a list for each attribute of `Trace` and for each known signal."""

    model: str
    dataset: str
    arm: str
    questions: list[int]
    """The number of each trace's question."""
    attributes: dict[str, list[Any]]
    signals: dict[str, list[Any]]

    def column(self, name: str) -> list[Any]:
        return self.attributes.get(name) or self.signals.get(name) or [None] * len(self.questions)

    def only(self, flags: Sequence[bool]) -> "TraceColumns":
        if all(flags):
            return self
        attributes, signals = (
            {name: list(compress(values, flags)) for name, values in columns.items()}
            for columns in (self.attributes, self.signals)
        )
        return TraceColumns(*self[:3], list(compress(self.questions, flags)), attributes, signals)

    def traces(self) -> Iterator[Trace]:
        signals = [
            {name: values[row] for name, values in self.signals.items() if values[row] is not None}
            for row in range(len(self.questions))
        ]
        return map(Trace, *(signals if f.name == "signals" else self.column(f.name) for f in fields(Trace)))


@dataclass(frozen=True)
class Selection:
    """A selection says which traces to read. An empty field selects everything."""

    models: Collection[str] = ()
    datasets: Collection[str] = ()
    temperatures: Collection[float | str] = ()
    """Numbers, or names of schedules."""
    questions: Collection[str] = ()
    """Ids."""
    verdicts: Collection[Verdict] = ()
    """A trace that is not verified has none of them."""

    @property
    def arms(self) -> set[str]:
        return set(map(label_of, self.temperatures))


def read_traces(run: Run, selection: Selection | None = None, with_tokens: bool = False) -> Iterator[Trace]:
    """Stream the selected traces, pair by pair. The samples of one cell ascend.

    Raises InputError at once if the selection names something that the run does not have.
    """
    selection = selection or Selection()
    pairs = selected_pairs(run, selection)
    return (trace for pair_state in pairs for trace in pair_traces(pair_state, selection, with_tokens))


def selected_pairs(run: Run, selection: Selection) -> list[PairState]:
    """Return the selected pairs. Raises InputError if the selection names what the run does not have."""
    _check_among(run, "model", selection.models, (pair.model.label for pair in run.pairs))
    pairs = [pair for pair in run.pairs if _selects(selection.models, pair.model.label)]
    _check_among(run, "data set", selection.datasets, (pair.dataset.label for pair in pairs))
    chosen = [PairState(run, pair) for pair in pairs if _selects(selection.datasets, pair.dataset.label)]
    _check_among(run, "temperature", selection.arms, in_order(arm for p in chosen for arm in p.arms))
    if selection.questions:
        origins = {pair_state.pair.dataset.label: pair_state.origin for pair_state in chosen}
        ids = chain.from_iterable(origin.question_ids for origin in origins.values())
        _check_among(run, "question", selection.questions, ids)
    return chosen


def _selects(wanted: Collection, value: object) -> bool:
    return not wanted or value in wanted


def _check_among(run: Run, what: str, wanted: Iterable[str], held: Iterable[str]) -> None:
    known = dict.fromkeys(held)
    for name in wanted:
        if name not in known:
            raise InputError(f"{run.path} has no {what} '{name}'. {did_you_mean(name, known)}")


def pair_traces(pair_state: PairState, selection: Selection, with_tokens: bool = False) -> Iterator[Trace]:
    """Yield the selected traces of one pair that its config asks for."""
    return chain.from_iterable(some.traces() for some in pair_columns(pair_state, selection, with_tokens))


def pair_columns(
    pair_state: PairState, selection: Selection, with_tokens: bool = False
) -> Iterator[TraceColumns]:
    """Yield what `pair_traces` does, some traces at a time."""
    arms, selected = [arm for arm in pair_state.arms if _selects(selection.arms, arm)], pair_state.questions
    if wanted := set(selection.questions):
        selected &= mask_of(
            number for number, name in enumerate(pair_state.origin.question_ids) if name in wanted
        )
    for slice_ in pair_state.slices if arms else ():
        if not (asked := slice_.window.questions & selected):
            continue
        verdicts = _SliceVerdicts(slice_) if pair_state.has(slice_.path) else None
        prompts = read_prompts(pair_state.run, pair_state.pair, asked if with_tokens else 0)
        for arm in arms:
            questions = asked
            if selection.verdicts:
                questions &= verdicts.questions_with(arm, selection.verdicts) if verdicts else 0
            if not questions:
                continue
            window = slice_.window._replace(questions=questions)
            rows = stored_samples(pair_state, arm, window, with_tokens)
            kind, limit = entropy_kind_of(pair_state, [arm], window), pair_state.source.sample_limit(arm)
            for batch in in_batches(rows):
                some = _joined(pair_state, arm, batch, kind, verdicts, prompts)
                some = some.only([sample < limit for sample in some.column("sample")])
                if selection.verdicts:
                    some = some.only([verdict in selection.verdicts for verdict in some.column("verdict")])
                if some.questions:
                    yield some


def verified_traces(pair_state: PairState, slice_: Slice, question: int) -> Iterator[Trace]:
    """Yield one question's traces, arm by arm, from its slice's verdict file alone. They have no text."""
    verdicts = _SliceVerdicts(slice_)
    for arm in pair_state.arms:
        rows = samples_of_cell(verdicts.file, question - slice_.start, question, arm)
        if batch := [row for row in rows if row.sample < pair_state.source.sample_limit(arm)]:
            yield from _joined(pair_state, arm, batch, verdicts.file.entropy_kind, verdicts, {}).traces()


class _SliceVerdicts:
    """This reads one verdict file, and finds what it says of each trace."""

    def __init__(self, slice_: Slice) -> None:
        self.file, self._start = read_verdicts(slice_.path), slice_.start

    def questions_with(self, arm: str, verdicts: Collection[Verdict]) -> int:
        """Return the mask of the questions that have a trace with one of these verdicts."""
        rows = np.flatnonzero(np.isin(self.file.answers.verdict, list(verdicts))).tolist()
        if Verdict.NO_ANSWER in verdicts:
            rows.append(NO_ANSWER)
        has_any = np.isin(self.file.traces["answer"][:, self.file.arms.index(arm)], rows).any(axis=1)
        return mask_of(np.flatnonzero(has_any).tolist()) << self._start

    def of_traces(self, arm: str, questions: np.ndarray, samples: np.ndarray) -> dict[str, np.ndarray]:
        """Look up some traces of an arm. `answer` is a row of the answers, or PADDING for one not here."""
        cells, number = np.unique(questions) - self._start, self.file.arms.index(arm)
        held = self.file.traces["sample"][cells, number]
        rows, places = np.nonzero(held >= 0)
        known = np.zeros(len(rows), [("identity", np.int64), ("answer", np.int32), ("doubt", np.int8)])
        known["identity"] = identities(cells[rows] + self._start, held[rows, places])
        found = {"answer": np.full(len(samples), PADDING), "doubt": np.zeros(len(samples), int)}
        names = found.keys() & self.file.traces.keys()
        for name in names:
            known[name] = self.file.traces[name][cells[rows], number, places]
        is_there, known = look_up(known, identities(questions, samples))
        for name in names:
            found[name][is_there] = known[name]
        return found


def _joined(
    pair_state: PairState,
    arm: str,
    rows: list[Sample],
    entropy_kind: str,
    verdicts: _SliceVerdicts | None,
    prompts: Mapping[int, Prompt],
) -> TraceColumns:
    """Join some samples of one arm to their verdicts and their scores."""
    pair, ids, count = pair_state.pair, pair_state.origin.question_ids, len(rows)
    names = {"model": pair.model.label, "dataset": pair.dataset.label, "arm": arm}
    columns: dict[str, list[Any]] = {name: [value] * count for name, value in names.items()}
    columns |= {name: list(map(attrgetter(name), rows)) for name in ("sample", "entropy", "tokens")}
    numbers = [row.question for row in rows]
    columns |= {
        "question_id": [ids[number] for number in numbers],
        "text": [row.text if row.text or row.answer is None else None for row in rows],
        "answer": [row.answer or None for row in rows],
        "finish_reason": [row.finish_reason or None for row in rows],
        "prefill": [row.prefill or None for row in rows],
        "entropy_kind": [entropy_kind] * count,
        "detail": [""] * count,
    }
    if any(have_tokens := [len(row.token_ids) > 0 for row in rows]):
        prefill, record = pair.settings_of(arm).prefill, pair_state.source.model_record
        for name in ("token_ids", "token_entropy"):
            columns[name] = [
                getattr(row, name) if has else None for row, has in zip(rows, have_tokens, strict=True)
            ]
        columns["prompt_token_ids"] = [
            record.prefilled(prompts[number], prefill).token_ids if has and prompts else None
            for number, has in zip(numbers, have_tokens, strict=True)
        ]
    known = dict.fromkeys(chain.from_iterable(row.signals for row in rows))
    signals = {name: [row.signals.get(name) for row in rows] for name in known}
    questions, samples = np.array(numbers), np.array(columns["sample"])
    if verdicts:
        own_grader = "rules" if task_name(pair.dataset) in BUILT_IN else "function"
        _add_grades(
            columns, signals, verdicts.file.answers, own_grader, **verdicts.of_traces(arm, questions, samples)
        )
    for name, column in pair_state.scores.items():
        is_there, found = look_up(column.rows(arm), identities(questions, samples))
        _lay_signal(signals, name, is_there, found["score"])
    return TraceColumns(names["model"], names["dataset"], arm, numbers, columns, signals)


def _add_grades(
    columns: dict[str, list[Any]],
    signals: dict[str, list[Any]],
    answers: Answers,
    own_grader: str,
    answer: np.ndarray,
    doubt: np.ndarray,
) -> None:
    """Fill in what verifying has found, from each trace's row of the `answers` and its doubt."""
    has_answer, has_none, rows = answer >= 0, answer == NO_ANSWER, answer[answer >= 0]
    graded: dict[str, tuple[Any, Any]] = {
        "answer": (answers.text.at(rows), None),
        "verdict": (_VERDICTS[answers.verdict[rows]], Verdict.NO_ANSWER),
        "answer_class": (np.where(answers.vote[rows] < 0, np.array(None), answers.vote[rows]), None),
        "detail": (answers.detail.at(rows), ""),
        "graded_by": (
            np.array([own_grader, "model"], object)[answers.by_model[rows].astype(int)],
            own_grader,
        ),
    }
    for name, (with_answer, without) in graded.items():
        values = np.fromiter(columns.get(name) or repeat(None), object, len(answer))
        values[has_answer] = np.fromiter(with_answer, object, len(rows))
        values[has_none] = np.array([without], object)
        columns[name] = values.tolist()
    columns["doubt"] = _REASONS[doubt].tolist()
    for name, values in answers.signals.items():
        _lay_signal(signals, name, has_answer, values[rows])


def _lay_signal(signals: dict[str, list[Any]], name: str, flags: np.ndarray, values: np.ndarray) -> None:
    """Give the flagged traces those of some values that are known, in place of any that they had."""
    laid = np.fromiter(signals.get(name) or repeat(None), object, len(flags))
    is_known = signal_named(name).is_known(values)
    laid[np.flatnonzero(flags)[is_known]] = values[is_known]
    signals[name] = laid.tolist()
