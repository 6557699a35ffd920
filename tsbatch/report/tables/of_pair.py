"""Builds the tables on one pair's page. A function yields nothing where it has no rows."""

from collections.abc import Iterator

from tsbatch.analysis.passk.budget import BudgetComparison, schedules_against_base, sharpest
from tsbatch.analysis.selection import labels_of
from tsbatch.analysis.selection import named_mixes as arms_of_mixes
from tsbatch.analysis.voting.savings import Saving
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.evidence import TWO_INTERVALS, outcome
from tsbatch.report.findings.of_pair import advice_sentence, spending
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, interval, number, percent, points
from tsbatch.text import counted

_CANDIDATES = {
    "base": "the base temperature",
    "single": "the best single temperature",
    "even": "the even mix",
    "fitted": "a fitted mix",
}
_DIFFERENCE = ["Questions", "Mix", "Single", "Difference", "95% interval", "Rerun interval", "Mix is"]


def _difference(comparison: BudgetComparison) -> list[str]:
    difference = comparison.difference
    return [
        number(difference.questions),
        percent(comparison.mixed),
        percent(comparison.single),
        points(difference.delta),
        interval(difference.low, difference.high),
        interval(difference.rerun_low, difference.rerun_high),
        outcome(difference.outcome, difference.rerun_outcome),
    ]


def _telling(found: list[BudgetComparison]) -> list[BudgetComparison]:
    """Pick the comparison at the largest budget, and the last that has a rerun interval."""
    sharp = sharpest(found)
    return found[-1:] + ([sharp] if sharp and sharp is not found[-1] else [])


def comparisons(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the mix against the base and the best temperature, at the largest equal budgets."""
    rows = [
        [
            f"the {against} ({arm_name(comparison.temperature)})",
            counted(comparison.tokens or comparison.k, equal.removesuffix("s")),
            *_difference(comparison),
        ]
        for (equal, against), found in analyses.comparisons.items()
        for comparison in _telling(found)
    ]
    if rows:
        note = (
            f"Questions solved, in %. {TWO_INTERVALS} The best temperature named is the best on all "
            "questions; its score comes from choosing on one half of the questions and scoring on the other."
        )
        yield Table(
            "At the largest equal budget", ["Mix against", "Budget a question", *_DIFFERENCE], rows, note, 2
        )


def named_mixes(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate each of the config's further mixes against the base temperature, at equal samples."""
    rows = [
        [
            name,
            ", ".join(labels_of(analyses.pool, arms)),
            arm_name(one.temperature),
            number(one.k),
            *_difference(one),
        ]
        for name, arms in arms_of_mixes(analyses.pool).items()
        for one in _telling(analyses.mixes.get(name, []))
    ]
    if rows:
        note = "Questions solved, in %, with K samples on either side. Each interval holds alone."
        yield Table(
            "Named mixes against the base temperature",
            ["Name", "Of", "Against", "K", *_DIFFERENCE],
            rows,
            note,
            3,
        )


def advice(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the ways to spend the budget, and say which one to take."""
    if not (found := analyses.advice):
        return
    rows = [
        [
            _CANDIDATES[one.kind] + (" (recommended)" if one is found.recommended else ""),
            spending(one),
            percent(one.solved),
            *((NONE, NONE) if one.kind == "base" else (points(one.gain), points(one.gain_low))),
        ]
        for one in found.candidates
    ]
    note = (
        f"{advice_sentence(found)} Solved is the score of exactly these samples, which flatters a choice "
        "that was made on the same questions. For the held-out gain over the base, the choice is made on one "
        "half of the questions and scored on the other. The base stays unless another way is clearly a point "
        "better there."
    )
    header = ["Way", "Samples", "Solved (%)", "Held-out gain", "At least (95%)"]
    yield Table(f"How to spend {counted(found.budget, 'sample')} a question", header, rows, note, 2)


def schedules(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate each named arm against the base temperature."""
    rows = [
        [
            name,
            f"Pass@{c.k:,}",
            arm_name(c.temperature),
            number(c.difference.questions),
            percent(c.mixed),
            percent(c.single),
            points(c.difference.delta),
            interval(c.difference.low, c.difference.high),
            c.difference.outcome,
        ]
        for name, comparisons in schedules_against_base(analyses.pool, analyses.pair.base_temperature).items()
        for c in comparisons
    ]
    if rows:
        header = [
            "Name",
            "Metric",
            "Against",
            "Questions",
            "Arm",
            "Base",
            "Difference",
            "95% interval",
            "Arm is",
        ]
        yield Table(
            "Named arms against the base temperature",
            header,
            rows,
            "In %. Each paired interval holds alone.",
            2,
        )


def _saving(saving: Saving) -> list[str]:
    shares = saving.samples_saved, saving.tokens_saved, saving.lost
    return [
        *map(percent, shares),
        *(number(round(count, 1), ",g") for count in (saving.exited, saving.exited_wrong)),
    ]


def voting(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate what the run's own rule would save, and then every rule of the grid."""
    if not analyses.scored_rules:
        return
    header = [
        "Samples saved",
        "Tokens saved",
        "Solved questions lost",
        "Questions stopped",
        "On a wrong answer",
    ]
    own = analyses.scored_rules[0]
    rows = [
        ["stopping when temperatures agree", *_saving(own.stored)],
        [f"the same, as a mean over {len(own.shuffles)} orders of the samples", *_saving(own.shuffled)],
    ]
    if analyses.by_verifier:
        rows.append(["stopping at the first correct trace", *_saving(analyses.by_verifier)])
    first = f"round {own.rule.min_rounds}" if own.rule.min_rounds else "each question's default round"
    note = (
        f"In %, simulated on {counted(own.stored.questions, 'question')}. From {first} on, a question stops "
        f"once each temperature's commonest answer has {own.rule.tau_intra:.0%} of its traces (tau_intra), "
        f"and {own.rule.tau_cross:.0%} of the temperatures agree on it (tau_cross)."
    )
    yield Table("Stopping early", ["Rule", *header], rows, note)
    rows = [
        [
            f"{point.rule.tau_intra:g}",
            f"{point.rule.tau_cross:g}",
            number(point.rule.min_rounds),
            *_saving(point.shuffled),
        ]
        for point in analyses.scored_rules
    ]
    note = "Means over the reshuffled orders. The figure's CSV file has the stored order too."
    yield Table(
        "Other thresholds for stopping",
        ["tau_intra", "tau_cross", "min_rounds", *header],
        rows,
        note,
        0,
        folded=True,
    )
