"""Reads a run's traces, each with its verdict. It opens only the files that a selection needs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tsbatch.arms import in_order, label_of, temperature_of
from tsbatch.config.pairs import task_name
from tsbatch.errors import InputError, did_you_mean
from tsbatch.fields import signal_named, signals_by_row
from tsbatch.region import mask_of
from tsbatch.state.pair import PairState, Slice
from tsbatch.store.questions import read_prompts, read_questions
from tsbatch.store.run import Run
from tsbatch.store.samples import Sample
from tsbatch.store.verdicts import NO_ANSWER, read_verdicts
from tsbatch.tasks import BUILT_IN
from tsbatch.traces.stored import entropy_kind_of, samples_of_cell, stored_samples
from tsbatch.verdicts import Doubt, Verdict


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
        datasets = dict.fromkeys(pair_state.pair.dataset.label for pair_state in chosen)
        ids = (question.id for dataset in datasets for question in read_questions(run, dataset))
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
    reader = _PairReader(pair_state, selection, with_tokens)
    for slice_ in pair_state.slices:
        yield from reader.slice_traces(slice_)


def verified_traces(pair_state: PairState, slice_: Slice, question: int) -> Iterator[Trace]:
    """Yield one question's traces, arm by arm, from its slice's verdict file alone. They have no text."""
    reader, verdicts = _PairReader(pair_state, Selection(), with_tokens=False), _SliceVerdicts(slice_)
    for arm in pair_state.arms:
        yield from reader.joined(
            verdicts.samples_of_cell(question, arm), arm, verdicts.entropy_kind, verdicts
        )


class _Graded(NamedTuple):
    """This is what verifying adds to a trace."""

    answer: str | None
    verdict: Verdict | None = None
    answer_class: int | None = None
    detail: str = ""
    signals: Mapping[str, float] = {}
    doubt: str | None = None
    by_model: bool = False


class _SliceVerdicts:
    """This reads one verdict file, and finds what it says of each trace."""

    def __init__(self, slice_: Slice) -> None:
        self._verdicts = verdicts = read_verdicts(slice_.path)
        self._start, self._arms, self._traces = slice_.start, verdicts.arms, verdicts.traces
        self._answers, self.entropy_kind = verdicts.answers, verdicts.entropy_kind
        self._signals = list(signals_by_row(self._answers.signals, len(self._answers.verdict)))
        self._known = {NO_ANSWER: _Graded(None, Verdict.NO_ANSWER)}

    def _graded(self, row: int) -> _Graded:
        """Look up a row of the file's answers. Each is decoded once, when it is first needed."""
        if row not in self._known:
            answers, vote = self._answers, int(self._answers.vote[row])
            self._known[row] = _Graded(
                answer=answers.text[row],
                verdict=Verdict(int(answers.verdict[row])),
                answer_class=None if vote < 0 else vote,
                detail=answers.detail[row],
                signals=self._signals[row],
                by_model=bool(answers.by_model[row]),
            )
        return self._known[row]

    def questions_with(self, arm: str, verdicts: Collection[Verdict]) -> int:
        """Return the mask of the questions that have a trace with one of these verdicts."""
        rows = np.flatnonzero(np.isin(self._answers.verdict, list(verdicts))).tolist()
        if Verdict.NO_ANSWER in verdicts:
            rows.append(NO_ANSWER)
        has_any = np.isin(self._traces["answer"][:, self._arms.index(arm)], rows).any(axis=1)
        return mask_of(np.flatnonzero(has_any).tolist()) << self._start

    def of_cell(self, question: int, arm: str) -> dict[int, _Graded]:
        """Return the outcome of each trace of a cell, by sample index."""
        cell = question - self._start, self._arms.index(arm)
        samples, rows = (self._traces[name][cell].tolist() for name in ("sample", "answer"))
        graded = {sample: self._graded(row) for sample, row in zip(samples, rows, strict=True) if sample >= 0}
        if (doubts := self._traces.get("doubt")) is not None:
            for place in np.flatnonzero(doubts[cell]):
                reason = Doubt(doubts[cell][place]).reason
                graded[samples[place]] = graded[samples[place]]._replace(doubt=reason)
        return graded

    def samples_of_cell(self, question: int, arm: str) -> Iterator[Sample]:
        """Rebuild a cell's samples as far as the verdict file knows them, which is without their texts."""
        return samples_of_cell(self._verdicts, question - self._start, question, arm)


class _PairReader:
    """This reads the selected traces of one pair, and joins each to its verdict."""

    def __init__(self, pair_state: PairState, selection: Selection, with_tokens: bool) -> None:
        self.pair_state, self.selection, self.with_tokens = pair_state, selection, with_tokens
        self.ids = [question.id for question in read_questions(pair_state.run, pair_state.pair.dataset.label)]
        wanted = set(selection.questions)
        self.questions = pair_state.questions & mask_of(
            number for number, name in enumerate(self.ids) if _selects(wanted, name)
        )
        self.prompts = read_prompts(pair_state.run, pair_state.pair, self.questions if with_tokens else 0)

    def slice_traces(self, slice_: Slice) -> Iterator[Trace]:
        arms = [arm for arm in self.pair_state.arms if _selects(self.selection.arms, arm)]
        asked = slice_.window.questions & self.questions
        if not (arms and asked):
            return
        verdicts = _SliceVerdicts(slice_) if self.pair_state.has(slice_.path) else None
        for arm in arms:
            questions = asked
            if self.selection.verdicts:
                questions &= verdicts.questions_with(arm, self.selection.verdicts) if verdicts else 0
            if questions:
                yield from self._arm_traces(slice_, arm, questions, verdicts)

    def _arm_traces(
        self, slice_: Slice, arm: str, questions: int, verdicts: _SliceVerdicts | None
    ) -> Iterator[Trace]:
        window = slice_.window._replace(questions=questions)
        rows = stored_samples(self.pair_state, arm, window, self.with_tokens)
        return self.joined(rows, arm, entropy_kind_of(self.pair_state, [arm], window), verdicts)

    def _scores_of_cell(self, question: int, arm: str) -> dict[int, dict[str, float]]:
        """Return the known scores of each trace of a cell, by sample index."""
        scores: dict[int, dict[str, float]] = {}
        for name, column in self.pair_state.scores.items():
            for sample, score in column.of_cell(question, arm):
                scores.setdefault(sample, {})[name] = score
        return scores

    def joined(
        self, rows: Iterable[Sample], arm: str, entropy_kind: str, verdicts: _SliceVerdicts | None
    ) -> Iterator[Trace]:
        """Make a `Trace` of each of one arm's samples that counts and has a selected verdict."""
        model, dataset = self.pair_state.pair.model.label, self.pair_state.pair.dataset.label
        limit = self.pair_state.source.sample_limit(arm)
        own_grader = "rules" if task_name(self.pair_state.pair.dataset) in BUILT_IN else "function"
        prefill = self.pair_state.pair.settings_of(arm).prefill if self.prompts else ""
        question, cell, scores = -1, {}, {}
        for row in rows:
            if row.question != question:
                question, scores = row.question, self._scores_of_cell(row.question, arm)
                cell = verdicts.of_cell(question, arm) if verdicts else {}
            graded = cell.get(row.sample) or _Graded(row.answer or None)
            if row.sample >= limit or not _selects(self.selection.verdicts, graded.verdict):
                continue
            trace = Trace(
                model=model,
                dataset=dataset,
                question_id=self.ids[row.question],
                arm=arm,
                sample=row.sample,
                text=row.text if row.text or row.answer is None else None,
                answer=graded.answer,
                verdict=graded.verdict,
                answer_class=graded.answer_class,
                entropy=row.entropy,
                entropy_kind=entropy_kind,
                tokens=row.tokens,
                finish_reason=row.finish_reason or None,
                detail=graded.detail,
                doubt=graded.doubt,
                prefill=row.prefill or None,
                graded_by=None if graded.verdict is None else "model" if graded.by_model else own_grader,
                signals={**row.signals, **graded.signals, **scores.get(row.sample, {})},
            )
            if len(row.token_ids):
                trace.token_ids, trace.token_entropy = row.token_ids, row.token_entropy
                if self.prompts:
                    prompt = self.pair_state.source.model_record.prefilled(
                        self.prompts[row.question], prefill
                    )
                    trace.prompt_token_ids = prompt.token_ids
            yield trace
