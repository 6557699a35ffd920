"""Writes a run's traces as a file of rows, with one row for each trace."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

from tsbatch.arms import temperature_of
from tsbatch.errors import InputError, did_you_mean
from tsbatch.exchange.chats import ChatMaker
from tsbatch.exchange.drawings import DRAWING_COLUMNS
from tsbatch.exchange.pass_rates import RateRange, export_questions
from tsbatch.exchange.thinning import LeftOut, Thinning, thinned
from tsbatch.fields import FIELDS
from tsbatch.formats.parquet import Messages
from tsbatch.formats.write import plain, write_batches
from tsbatch.state.pair import PairState
from tsbatch.state.run import describe_absence
from tsbatch.store.files import NO_ROOM, DiskFull
from tsbatch.store.manifest import SURPLUS
from tsbatch.store.run import Run
from tsbatch.text import counted
from tsbatch.traces.reading import Selection, Trace, pair_traces, selected_pairs

_SPELLED_OUT: dict[str, Callable[[Trace], Any]] = {
    "temperature": attrgetter("arm"),
    "verdict": lambda trace: None if trace.verdict is None else trace.verdict.label,
}
"""These columns hold a label, where the trace's attribute of the same name holds a number."""
FORMATS = ("rows", "chat", "questions")
_BESIDE_A_CHAT = (
    "model",
    "dataset",
    "question_id",
    "temperature",
    "sample",
    "correct",
    "finish_reason",
    "score",
    "grader_score",
)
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


def export_traces(
    run: Run, out: Path, selection: Selection | None = None, options: ExportOptions | None = None
) -> Exported:
    """Write the selected traces in the format that `out` names."""
    selection, options = selection or Selection(), options or ExportOptions()
    with_text, as_chat = options.with_text, options.format == "chat"
    pairs = selected_pairs(run, selection)
    _check_destination(run, out)
    if options.format == "questions":
        if selection.verdicts or options.thinning != Thinning():
            raise InputError(
                "A pass rate counts every trace. Leave out the options that choose among traces."
            )
        wanted = None if options.pass_rate is None else RateRange.of(options.pass_rate)
        return Exported(*export_questions(pairs, out, selection, wanted))
    with_tokens = with_text and not as_chat and any(each.source.stores_tokens for each in pairs)
    fields = [
        field
        for field in FIELDS
        if field.exported and (with_tokens or not field.by_token) and (with_text or field.name != "text")
        if not as_chat or field.name in _BESIDE_A_CHAT
    ]
    columns = {field.name: field.type for field in fields}
    arms = selection.arms or {arm for pair_state in pairs for arm in pair_state.arms}
    if any(temperature_of(arm) is None for arm in arms):
        columns["temperature"] = str
    getters = [(field.name, _SPELLED_OUT.get(field.name, field.getter)) for field in fields]

    def selected() -> Iterator[Trace]:
        return (trace for pair_state in pairs for trace in pair_traces(pair_state, selection, with_tokens))

    chats = ChatMaker(pairs)
    if as_chat:
        columns, getters = {"messages": Messages} | columns, [("messages", chats.messages), *getters]
    traces, left_out = thinned(selected, dataclasses.replace(options.thinning, empty=not as_chat))
    drawings = {
        (each.pair.model.label, each.pair.dataset.label, arm): _drawing(each, arm, selection, left_out)
        for each in pairs
        for arm in each.arms
    }
    rows = (
        {name: get(trace) for name, get in getters} | drawings[trace.model, trace.dataset, trace.arm]
        for trace in traces
    )

    def batches() -> Iterator[list[list[Any]]]:
        while some := list(islice(rows, 256)):
            yield [
                [row[name] for row in some] if kind is Messages else plain((row[name] for row in some), kind)
                for name, kind in (columns | DRAWING_COLUMNS).items()
            ]

    try:
        written = write_batches(out, batches(), columns | DRAWING_COLUMNS)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise DiskFull(
            f"{out}: the disk or its quota is full. Free some space, or choose another place."
        ) from error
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
    if any(drawing.early_exit for each in pairs for drawing in each.source.drawings.values()):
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
        if pair_state.absent_traces:
            yield f"{describe_absence(pair_state)}. Their rows have answers, and no text."
        if pair_state.totals.traces and not pair_state.is_verified:
            effect = "are left out" if selection.verdicts else "have no verdict"
            yield f"{pair_state.pair} is not verified: traces {effect}. Run `tsbatch verify {run.path}`."
