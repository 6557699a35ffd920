"""Gathers the reasons to doubt a pair's results, and spells them worst first."""

from collections.abc import Iterable, Iterator, Sequence

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.suspects import Severity, Suspect, worst_first
from tsbatch.analysis.tables.columns import stopping_of
from tsbatch.marks import MISSING, PARTIAL, UNJUDGED
from tsbatch.report import evidence
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import arm_name, arm_names, joined, on_data, percent
from tsbatch.text import counted

_LOST = {
    "truncated": ("Traces cut off at the token limit", "Raise max_tokens."),
    "no_answer": ("Traces without an answer", "Read some of them, to see whether their answers were missed."),
    "ungraded": ("Traces that the grader failed on", "`tsbatch verify --force` grades them again."),
}

_Found = tuple[str, Severity, str, str]
"""A suspect's kind, severity, cause and fix."""


def warnings_of(pair: ReportedPair, analyses: PairAnalyses | None) -> list[Suspect]:
    """List a pair's stored suspects and those that the report finds, worst first."""
    found = [*_of_marks(pair), *(_of_lost_traces(analyses) if analyses else ())]
    found += _of_uneven_cells(analyses) if analyses else ()
    return worst_first([*pair.suspects, *(Suspect(pair.model, pair.dataset, *one) for one in found)])


def unequal_limits(pairs: Sequence[ReportedPair]) -> Iterator[Suspect]:
    """Warn of each model that lost traces to a lower limit on tokens than another has on its data set."""
    known = [(pair, limit) for pair in pairs if pair.summary and (limit := pair.pair_state.token_limit)]
    for pair, limit in known:
        highest = max(own for other, own in known if other.dataset == pair.dataset)
        if limit < highest and pair.summary["truncated"]:
            cause = f"Its traces were cut off at {limit:,} tokens, while another model had {highest:,}."
            fix = f"For a fair comparison, raise its max_tokens, or set `analysis.max_tokens: {limit}`."
            yield Suspect(pair.model, pair.dataset, "unequal_limits", "warning", cause, fix)


def is_in_doubt(warnings: Iterable[Suspect]) -> bool:
    """Say whether the figures are probably wrong."""
    return any(warning.severity == "severe" for warning in warnings)


def by_subject(warnings: Iterable[Suspect]) -> list[tuple[str, str]]:
    """List warnings worst first, as (the pairs that have it, its text)."""
    groups: dict[str, list[Suspect]] = {}
    for warning in worst_first(warnings):
        groups.setdefault(f"{warning.cause} {warning.fix}".strip(), []).append(warning)
    return [(_subjects(group), text) for text, group in groups.items()]


def spelt(warnings: Iterable[Suspect]) -> list[str]:
    """Spell warnings worst first. Each names its pair, and pairs that have the same one share a line."""
    return [f"{subject}: {text}" for subject, text in by_subject(warnings)]


def _subjects(group: Sequence[Suspect]) -> str:
    if len({one.dataset for one in group}) == 1:
        return joined([one.model for one in group], 4) + on_data(group[0].dataset)
    if len({one.model for one in group}) == 1:
        return f"{group[0].model} on {joined([one.dataset for one in group], 4)}"
    return joined([f"{one.model} on {one.dataset}" for one in group], 4)


def _of_marks(pair: ReportedPair) -> Iterator[_Found]:
    gap = f"It{pair.gap.removeprefix(pair.name)}. " if pair.gap else ""
    if MISSING in pair.marks or not pair.summary["samples"]:
        yield "missing", "warning", gap + MISSING.meaning, ""
    elif PARTIAL in pair.marks or gap:
        fix = pair.pair_state.source.remedy
        yield "partial", "warning", f"{gap}Its figures may change." if gap else PARTIAL.meaning, fix
    if absent := pair.pair_state.absent_traces:
        text = f"{absent:,} traces are absent from samples/. Only their text is gone, not their verdicts."
        yield "absent", "note", text, ""
    if (stopping := stopping_of(pair.summary)).is_biased and stopping.mark:
        yield "early_exit", "note", stopping.mark.meaning, ""
    if UNJUDGED in pair.marks:
        yield "unjudged", "note", UNJUDGED.meaning, "Run `tsbatch judge`."


def _of_lost_traces(analyses: PairAnalyses) -> Iterator[_Found]:
    pair, row = analyses.pair, analyses.pair.summary
    for cause, (traces, fix) in _LOST.items():
        checks = [check for check in analyses.failure_checks if check.could_explain and check.cause == cause]
        if checks and analyses.base is not None:
            labels = ["the mix" if check.label == MIXED else check.label for check in checks]
            others = ("each of " if len(labels) > 1 else "") + arm_names(labels)
            base = arm_name(analyses.pool.arms[analyses.base])
            text = f"{traces} could explain at least half of the difference between {base} and {others}."
            yield cause, "warning", text, fix
    for text in evidence.cost_of_the_limit(pair.slow) if pair.slow else ():
        yield "token_limit", "warning", text, ""
    if failed := row["timeout"] + row["grader_error"]:
        text = f"The grader failed on {counted(failed, 'trace')}, which count as not correct."
        matters = row["pass_all_upper"] not in (row["pass_all"], None)
        if matters:
            text += f" If all were right, Pass@All would be {percent(row['pass_all_upper'])}%."
        yield "ungraded", "warning" if matters else "note", text, ""
    if restarted := pair.pair_state.totals.restarted:
        text = (
            f"Killed jobs or failed requests had {counted(restarted, 'trace')} drawn again from the start, "
            "which favours short traces."
        )
        yield "restarted", "note", text, ""


def _of_uneven_cells(analyses: PairAnalyses) -> Iterator[_Found]:
    row = analyses.pair.summary
    for text in evidence.left_out(row):
        yield "left_out", "note", text, ""
    if analyses.headline and analyses.headline.difference.questions < row["questions_total"]:
        text = "The comparison with the mix leaves out the questions that lack traces at some temperature."
        yield "uneven", "note", text, ""
