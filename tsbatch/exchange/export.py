"""Writes a run's traces as a file with one row for each trace, or for each question."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tsbatch.arms import temperature_of
from tsbatch.errors import InputError, did_you_mean
from tsbatch.exchange.chats import ChatMaker
from tsbatch.exchange.drawings import DRAWING_COLUMNS, QUESTION_DIGEST, text_digest
from tsbatch.exchange.thinning import LeftOut, Thinning, thinned
from tsbatch.fields import FIELDS
from tsbatch.formats.parquet import Messages
from tsbatch.formats.write import plain, write_batches
from tsbatch.state.pair import PairState
from tsbatch.state.run import describe_absence
from tsbatch.store.files import NO_ROOM, DiskFull
from tsbatch.store.manifest import SURPLUS
from tsbatch.store.questions import stream_questions
from tsbatch.store.run import Run
from tsbatch.text import counted
from tsbatch.traces.reading import Selection, TraceColumns, pair_columns, selected_pairs
from tsbatch.verdicts import Verdict

_LABELS = {None: None} | {verdict: verdict.label for verdict in Verdict}
_IS_CORRECT = {None: None} | {verdict: verdict is Verdict.CORRECT for verdict in Verdict}
FORMATS = ("rows", "chat", "questions")
_BESIDE_A_CHAT = ("model", "dataset", "question_id", "temperature", "sample", "correct", "finish_reason")
_TEXTS = ("prefill", "text")
_REASONS = {
    "empty": "they have no text, and make no chat",
    "truncated": "truncated",
    "duplicates": "duplicates",
}
_OWN_FOLDERS = ("samples", "questions", "verdicts", "judgements", "pools", "scores", "imports", "jobs")


@dataclass(frozen=True)
class ExportOptions:
    """These options say in which form the selected traces are written, and which of them are passed over."""

    format: str = "rows"
    with_text: bool = True
    """Without text, tokens are left out too."""
    thinning: Thinning = dataclasses.field(default_factory=Thinning)
    pass_rate: str | Sequence[Any] | None = None
    """The range of the questions to keep, as `LOW:HIGH` or a pair."""

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"There is no format '{self.format}'. {did_you_mean(self.format, FORMATS)}")
        if self.format == "chat" and not self.with_text:
            raise InputError("A chat holds the trace's text. Leave out --no-text, or --format chat.")
        if self.format != "questions" and self.pass_rate is not None:
            raise InputError("--pass-rate chooses among questions. Add --format questions.")


@dataclass(frozen=True)
class Exported:
    """This says how many rows an export wrote, and what the user should know about them."""

    rows: int
    notices: list[str]
    outside: tuple[int, int] = (0, 0)
    """The questions below the range of pass rates, and those above it."""


def export_traces(
    run: Run, out: Path, selection: Selection | None = None, options: ExportOptions | None = None
) -> Exported:
    """Write the selected traces in the format that `out` names."""
    selection, options = selection or Selection(), options or ExportOptions()
    pairs = selected_pairs(run, selection)
    _check_destination(run, out)
    try:
        if options.format != "questions":
            return _export_traces(run, pairs, out, selection, options)
        if selection.verdicts or options.thinning != Thinning():
            raise InputError(
                "A pass rate counts every trace. Leave out the options that choose among traces."
            )
        from tsbatch.exchange.pass_rates import RateRange, export_questions  # pyarrow is slow to import

        wanted = None if options.pass_rate is None else RateRange.of(options.pass_rate)
        return Exported(*export_questions(pairs, out, selection, wanted))
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise DiskFull(
            f"{out}: the disk or its quota is full. Free some space, or choose another place."
        ) from error


def _columns(pairs: list[PairState], selection: Selection, options: ExportOptions) -> dict[str, Any]:
    """Return the type of each column of an export of traces."""
    as_chat = options.format == "chat"
    with_tokens = options.with_text and not as_chat and any(each.source.stores_tokens for each in pairs)
    columns = {
        field.name: field.type
        for field in FIELDS
        if field.exported
        and (with_tokens or not field.by_token)
        and (options.with_text or field.name not in _TEXTS)
        if not as_chat or field.name in (*_BESIDE_A_CHAT, "score", "grader_score")
    }
    columns |= dict.fromkeys(sorted({name for each in pairs for name in each.scores}), float)
    arms = selection.arms or {arm for pair_state in pairs for arm in pair_state.arms}
    if any(temperature_of(arm) is None for arm in arms):
        columns["temperature"] = str
    return ({"messages": Messages} if as_chat else {}) | columns | {QUESTION_DIGEST: str} | DRAWING_COLUMNS


def _export_traces(
    run: Run, pairs: list[PairState], out: Path, selection: Selection, options: ExportOptions
) -> Exported:
    columns, chats, as_chat = _columns(pairs, selection, options), ChatMaker(pairs), options.format == "chat"

    def selected() -> Iterator[TraceColumns]:
        return (some for each in pairs for some in pair_columns(each, selection, "token_ids" in columns))

    @cache
    def digests(dataset: str) -> list[str]:
        return [text_digest(question.text) for question in stream_questions(run, dataset)]

    traces, left_out = thinned(selected, dataclasses.replace(options.thinning, empty=not as_chat))
    drawings = {
        (each.pair.model.label, each.pair.dataset.label, arm): _drawing(each, arm, selection, left_out)
        for each in pairs
        for arm in each.arms
    }

    def batch(some: TraceColumns) -> list[list[Any]]:
        alike = drawings[some[:3]] | {"temperature": columns["temperature"](some.arm)}
        made: dict[str, Any] = {name: [value] * len(some.questions) for name, value in alike.items()} | {
            "messages": chats.chats(some) if as_chat else [],
            "verdict": [_LABELS[verdict] for verdict in some.column("verdict")],
            "correct": [_IS_CORRECT[verdict] for verdict in some.column("verdict")],
            QUESTION_DIGEST: list(map(digests(some.dataset).__getitem__, some.questions)),
        }
        lists = (name for name, kind in columns.items() if kind in (list[int], list[float]))
        made |= {name: plain(some.column(name), columns[name]) for name in lists}
        return [made[name] if name in made else some.column(name) for name in columns]

    written = write_batches(out, map(batch, traces), columns)
    notices = [*_notices(run, pairs, selection), *(chats.notices() if as_chat else ())]
    words = _REASONS | {SURPLUS: f"more than {options.thinning.max_per_question} of one question"}
    for reason, why in words.items():
        if count := sum(count for key, count in left_out.items() if key[-1] == reason):
            notices.append(f"Left out {counted(count, 'trace')}: {why}.")
    return Exported(written, notices)


def _drawing(pair_state: PairState, arm: str, selection: Selection, left_out: LeftOut) -> dict[str, Any]:
    """Return the columns that say how an arm's rows were drawn, and what is left out of them."""
    source, names = pair_state.source, (pair_state.pair.model.label, pair_state.pair.dataset.label)
    reasons = [reason for reason in (*_REASONS, SURPLUS) if left_out[(*names, arm, reason)]]
    if selection.verdicts:
        reasons.append("verdicts")
    if source.stopping.is_biased and selection.arms and set(source.arms) - selection.arms:
        reasons.append("arms")  # they took part in stopping the questions
    drawing = source.recorded_drawing(arm).without(reasons)
    return drawing.model_dump() | {"partial": source.drawings[arm].partial}


def _check_destination(run: Run, out: Path) -> None:
    target, home = out.resolve(), run.path.resolve()
    if any(target.is_relative_to(home / name) for name in _OWN_FOLDERS) or (
        target.exists() and target.parent == home / "results"
    ):
        raise InputError(f"{out} is among the run's own files. Choose another place.")
    if str(target) in (dataset.path for dataset in run.config.datasets):
        raise InputError(f"{out} holds the run's questions. Choose another name.")


def _notices(run: Run, pairs: list[PairState], selection: Selection) -> Iterator[str]:
    if not all(drawing.rule.is_in_full for each in pairs for drawing in each.source.drawings.values()):
        yield (
            "This run stopped sampling early, so Pass@K by the usual formula on these rows would be biased. "
            "`tsbatch import` takes that into account."
        )
    for pair_state in pairs:
        if not pair_state.is_sampled:
            yield f"{pair_state.source.gap}. The export has what there is."
            if pair_state.raises and not pair_state.source.stopping.is_in_order:
                yield (
                    f"max_tokens of {pair_state.pair} was raised, and the traces that still go on are the "
                    "long ones. So any figure from this export favours short traces. Finish the run first."
                )
        for name, column in pair_state.scorers.items():
            if not column.is_whole:
                yield (
                    f"The scorer {name} has not read all of {pair_state.pair}, so some rows lack its score. "
                    f"Run `tsbatch score {run.path}`."
                )
        if pair_state.absent_traces:
            yield f"{describe_absence(pair_state)}. Their rows have answers, and no text."
        if pair_state.totals.traces and not pair_state.is_verified:
            effect = "are left out" if selection.verdicts else "have no verdict"
            yield f"{pair_state.pair} is not verified: traces {effect}. Run `tsbatch verify {run.path}`."
