"""Builds the tables on one pair's page. A function yields nothing where it has no rows."""

from collections.abc import Iterator

from tsbatch.analysis.passk.budget import sharpest
from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.voting.grid import ScoredRule
from tsbatch.analysis.voting.savings import Saving
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.tables.table import Table
from tsbatch.report.words import (
    NONE,
    TWO_INTERVALS,
    arm_name,
    arm_names,
    interval,
    number,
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
    pool, shown = analyses.pool, []
    for label, by_k in analyses.against_base.items():
        others = (
            by_k[:-1]
            if label in pool.arms
            else [one for one in [sharpest(by_k)] if one and one is not by_k[-1]]
        )
        others += analyses.at_equal_tokens[-1:] if label == MIXED else []
        shown += [(label, one) for one in (by_k[-1], *others)]
    rows = [
        [
            label,
            counted(one.tokens, "token") if one.tokens else counted(one.k, "sample"),
            *map(percent, (one.mixed, one.single)),
            points(difference.delta),
            interval(difference.low, difference.high),
            interval(difference.rerun_low, difference.rerun_high),
            outcome(difference.outcome, difference.rerun_outcome, bool(pool.in_doubt)),
        ]
        for label, one in shown
        for difference in [one.difference]
    ]
    if rows:
        first, mixes = shown[0][1], [label for label in analyses.against_base if label in pool.mixes]
        header = ["Sampled at", "Budget a question", "Solves", arm_name(first.temperature), "Difference"]
        note = f"Questions solved, in %, on {counted(first.difference.questions, 'question')}. "
        note += "".join(
            f"{name} mixes {arm_names([pool.arms[arm] for arm in analyses.curves[name].arms])}. "
            for name in mixes
        )
        header += ["95% interval", "Rerun interval", "It is"]
        yield Table(
            "Against the base temperature, at equal budget",
            header,
            rows,
            f"{note}Each row is taken alone. {TWO_INTERVALS}",
            2,
        )


def advice(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the ways to spend the budget, each with its score here and on held-out questions."""
    if not (found := analyses.advice):
        return
    rows = []
    for one in found.candidates:
        gain, spending = one.difference, (f"{n:,} at {arm_name(label)}" for label, n in one.samples.items())
        against = [
            points(gain.delta),
            interval(gain.low, gain.high),
            outcome("yes" if one.is_clearly_better else "no", None, bool(analyses.pool.in_doubt)),
        ]
        scores = percent(one.solved), percent(one.held_out)
        rows.append(
            [
                _CANDIDATES[one.kind],
                ", ".join(spending),
                *scores,
                *([NONE] * 3 if one.kind == "base" else against),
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


def _saving(saving: Saving) -> list[str]:
    shares = saving.samples_saved, saving.tokens_saved, saving.lost
    return [
        *map(percent, shares),
        *(number(round(count, 1), ",g") for count in (saving.exited, saving.exited_wrong)),
    ]


def voting(own: ScoredRule, by_verifier: Saving | None) -> Table:
    """Tabulate what the run's own rule would save, and what a verifier would."""
    header = [
        "Samples saved",
        "Tokens saved",
        "Solved questions lost",
        "Questions stopped",
        "On a wrong answer",
    ]
    rows = [
        ["stopping when temperatures agree", *_saving(own.stored)],
        [f"the same, as a mean over {len(own.shuffles)} orders of the samples", *_saving(own.shuffled)],
    ]
    if by_verifier:
        rows.append(["stopping at the first correct trace", *_saving(by_verifier)])
    first = f"round {own.rule.min_rounds}" if own.rule.min_rounds else "each question's default round"
    note = (
        f"In %, simulated on {counted(own.stored.questions, 'question')}. From {first} on, a question stops "
        f"once each temperature's commonest answer has {own.rule.tau_intra:.0%} of its traces (tau_intra), "
        f"and {own.rule.tau_cross:.0%} of the temperatures agree on it (tau_cross)."
    )
    return Table("Stopping early", ["Rule", *header], rows, note)
