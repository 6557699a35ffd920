"""Builds the tables on one pair's page. A function yields nothing where it has no rows."""

from collections.abc import Iterator

from tsbatch.analysis.passk.budget import sharpest
from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.selection import labels_of
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.tables.table import Table
from tsbatch.report.words import (
    NONE,
    TWO_INTERVALS,
    arm_name,
    arm_names,
    interval,
    outcome,
    percent,
    points,
)
from tsbatch.text import counted

_CANDIDATES = {
    "base": "the base temperature",
    "single": "the best single temperature",
    "even": "an even split",
    "fitted": "a fitted split",
}


def against_base(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate each mix and named arm against the base, at the largest budget.

    A named arm also gets a row for one sample, and a mix one for the largest K that has a rerun interval.
    """
    pool, rows, note = analyses.pool, [], ""
    for label, (*smaller, last) in analyses.against_base.items():
        if label not in pool.arms:
            smaller = [one for one in smaller if one is sharpest([*smaller, last])]
        if label in pool.mixes:
            note += f" {label} mixes {arm_names(labels_of(pool, analyses.curves[label].arms))}."
        for one in (last, *smaller, *(analyses.at_equal_tokens[-1:] if label == MIXED else ())):
            gap, budget = one.difference, counted(one.tokens or one.k, "token" if one.tokens else "sample")
            intervals = interval(gap.low, gap.high), interval(gap.rerun_low, gap.rerun_high)
            verdict = outcome(gap.outcome, gap.rerun_outcome, bool(pool.in_doubt))
            rows.append(
                [
                    label,
                    budget,
                    percent(one.mixed),
                    percent(one.single),
                    points(gap.delta),
                    *intervals,
                    verdict,
                ]
            )
    if rows:
        header = ["Sampled at", "Budget a question", "Solves", arm_name(last.temperature), "Difference"]
        header += ["95% interval", "Rerun interval", "It is"]
        note = f"In %, on {counted(last.difference.questions, 'question')}.{note} Each row is taken alone."
        yield Table(
            "Against the base temperature, at equal budget", header, rows, f"{note} {TWO_INTERVALS}", 2
        )


def _spending(samples: dict[str, int]) -> str:
    """Spell how a budget is divided, as in `6 at T = 0.6; 5 each at T = 0.3 and 0.9`."""
    by_count = {n: [label for label in samples if samples[label] == n] for n in samples.values()}
    return "; ".join(
        f"{n:,} {'each ' if others else ''}at {arm_names([first, *others], 20)}"
        for n, (first, *others) in by_count.items()
    )


def advice(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the ways to spend the budget, each with its score here and on held-out questions."""
    if not (found := analyses.advice):
        return
    rows = []
    for one in found.candidates:
        gain = one.difference
        verdict = outcome("yes" if one.is_clearly_better else "no", None, bool(analyses.pool.in_doubt))
        gains = (
            [NONE] * 3 if one.kind == "base" else [points(gain.delta), interval(gain.low, gain.high), verdict]
        )
        rows.append(
            [
                _CANDIDATES[one.kind],
                _spending(one.samples),
                percent(one.solved),
                percent(one.held_out),
                *gains,
            ]
        )
    note = (
        f"In %, on {counted(found.questions, 'question')}. Solves scores exactly these samples, which "
        "flatters a choice that was made on the same questions. For the held-out score, the choice is made "
        "on one half of the questions and scored on the other. An even split gives the samples that are left "
        "over to the temperatures nearest the base, so it can differ from the mix. The last column allows "
        "for trying three ways."
    )
    header = ["Way", "Samples", "Solves", "Held out", "Held-out gain", "95% interval", "Clearly better"]
    yield Table(f"How to spend {counted(found.budget, 'sample')} a question", header, rows, note, 2)
