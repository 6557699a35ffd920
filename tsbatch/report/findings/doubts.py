"""Gathers the reasons to doubt a pair's results, and turns them into warnings and into the first advice."""

from collections.abc import Iterable, Iterator, Sequence

from tsbatch.analysis.suspects import Severity, Suspect, worst_first
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.grouping import grouped
from tsbatch.marks import MISSING, PARTIAL, UNJUDGED
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import arm_names, joined, on_data, percent
from tsbatch.text import counted

_Found = tuple[str, Severity, str, str]
"""A suspect's kind, severity, cause and fix."""


def warnings_of(pair: ReportedPair) -> list[Suspect]:
    """List a pair's stored suspects and those that its state shows, worst first."""
    found = [*_of_state(pair), *(of_summary(pair.summary) if pair.summary else ())]
    return worst_first([*pair.suspects, *(Suspect(pair.model, pair.dataset, *one) for one in found)])


def is_spoilt(warnings: Iterable[Suspect]) -> bool:
    """Say whether the figures are in doubt or unfinished, so that no choice should rest on them."""
    return any(one.severity == "severe" or one.kind in ("missing", "partial") for one in warnings)


def by_subject(warnings: Iterable[Suspect], advice: Sequence[str] = ()) -> list[tuple[str, str]]:
    """List warnings worst first, as (the pairs that have it, its text). A fix in `advice` is not repeated."""
    groups: dict[str, list[Suspect]] = {}
    for one in worst_first(warnings):
        fix = "" if any(one.fix in text for text in advice) else one.fix
        groups.setdefault(f"{one.cause} {fix}".strip(), []).append(one)
    return [(_subjects(group), text) for text, group in groups.items()]


def spelt(warnings: Iterable[Suspect], advice: Sequence[str] = ()) -> list[str]:
    """Spell warnings worst first. Each names its pair, and pairs that have the same one share a line."""
    return [f"{subject}: {text}" for subject, text in by_subject(warnings, advice)]


def _by_kind(warnings: Iterable[Suspect]) -> list[list[Suspect]]:
    """Group the warnings that may change the figures by their kind, worst first."""
    grave = (one for one in worst_first(warnings) if one.severity != "note")
    return list(grouped(grave, lambda one: one.kind).values())


def chief_warnings(warnings: Iterable[Suspect], names_pairs: bool) -> Iterator[str]:
    """For each kind of warning, yield the causes in the worst pair, and name the other pairs with one."""
    for group in _by_kind(warnings):
        own = [one for one in group if (one.model, one.dataset) == (group[0].model, group[0].dataset)]
        subject, causes = f"{_subjects(own)}: " if names_pairs else "", " ".join(one.cause for one in own)
        others = [one for one in group if one not in own]
        yield subject + causes + (f" Likewise {_subjects(others)}." if others else "")


def fixes(warnings: Sequence[Suspect], names_pairs: bool) -> Iterator[str]:
    """Yield the fix of the worst warning of each kind, with all the pairs that it is for."""
    for fix in filter(None, dict.fromkeys(group[0].fix for group in _by_kind(warnings))):
        yield f"{_subjects([one for one in warnings if one.fix == fix])}: {fix}" if names_pairs else fix


def _subjects(group: Sequence[Suspect]) -> str:
    pairs = dict.fromkeys((one.model, one.dataset) for one in group)
    models, datasets = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    if len(pairs) < len(models) * len(datasets):
        return joined([f"{model} on {dataset}" for model, dataset in pairs], 4)
    return joined(models, 4) + (on_data(*datasets) if len(datasets) == 1 else f" on {joined(datasets, 4)}")


def _of_state(pair: ReportedPair) -> Iterator[_Found]:
    state = pair.pair_state
    gap = "" if state.is_sampled else f"It{state.source.gap.removeprefix(pair.name)}. "
    if not pair.summary.get("samples"):
        yield "missing", "warning", gap + MISSING.meaning, state.source.remedy if gap else ""
    elif gap or pair.summary["partial"]:
        text = f"{gap}Its figures may change." if gap else PARTIAL.meaning
        yield "partial", "warning", text, state.source.remedy
    if absent := state.absent_traces:
        text = f"{absent:,} traces are absent from samples/. Only their text is gone, not their verdicts."
        yield "absent", "note", text, ""
    if restarted := state.totals.restarted:
        text = f"Killed jobs or failed requests had {counted(restarted, 'trace')} drawn again from the start"
        yield "restarted", "note", f"{text}, which favours short traces.", ""


def of_summary(row: Row) -> Iterator[_Found]:
    """Yield what a row of `summary` shows to bear on its figures."""
    if (stopping := stopping_of(row)).is_biased and stopping.mark:
        yield "early_exit", "note", stopping.mark.meaning, ""
    if row["unjudged"]:
        yield "unjudged", "note", UNJUDGED.meaning, "Run `tsbatch judge RUN`."
    if row["timeout"]:
        text = (
            f"The grader ran out of time on {counted(row['timeout'], 'trace')}, which count as not correct."
        )
        matters = row["pass_all_upper"] not in (row["pass_all"], None)
        if matters:
            text += (
                f" If every ungraded trace were right, Pass@All would be {percent(row['pass_all_upper'])}%."
            )
        yield (
            "ungraded",
            "warning" if matters else "note",
            text,
            "`tsbatch verify RUN --force` grades them again.",
        )
    if sparse := row["sparse_arms"]:
        text = f"The mix and the curves leave out {arm_names(sparse.split(), 20)}"
        yield "left_out", "note", f"{text}, where more than a tenth of the questions have no traces.", ""
    if excluded := row["left_out_arms"]:
        text = f"Every figure leaves out {arm_names(excluded.split(), 20)}, as `analysis.temperatures` asks."
        yield "left_out", "note", text, ""
