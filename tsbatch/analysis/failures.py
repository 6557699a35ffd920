"""Counts lost traces, and checks whether they could explain a difference.

A trace is lost if it was truncated, gave no answer, or the grader failed on it.
"""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.footing import footing
from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.passk.curves import MIXED, chances
from tsbatch.analysis.selection import base_arm, mixed_arms, questions_with
from tsbatch.analysis.tally import count, failure_counts, ratio
from tsbatch.pool import Pool
from tsbatch.verdicts import Verdict

NOTICEABLE = 0.01
EXPLAINED_SHARE = 0.5
IMPUTATIONS = 64


@dataclass(frozen=True)
class FailureRates:
    """Failure rates say how many traces of one arm were lost, and to what."""

    label: str
    questions: int
    traces: int
    counts: dict[str, int]
    """`truncated`, `no_answer`, `timeout`, `grader_error` and `doubtful`. A trace may be in several."""

    @property
    def rates(self) -> dict[str, float]:
        """Return each count as a share of the arm's traces."""
        return {kind: failed / self.traces for kind, failed in self.counts.items()}


def failure_rates(pool: Pool) -> list[FailureRates]:
    """Count the lost traces of each arm that holds any trace, over all of its questions.

    A settled run draws more traces of hard questions, which lose more. So only its first wave is counted.
    """
    pool = pool.fair_part() or pool
    failures = failure_counts(pool)
    return [
        FailureRates(
            label,
            int(np.count_nonzero(pool.n[:, arm])),
            int(pool.n[:, arm].sum()),
            {kind: int(counts[:, arm].sum()) for kind, counts in failures.items()},
        )
        for arm, label in enumerate(pool.arms)
        if pool.n[:, arm].any()
    ]


def lost_counts(pool: Pool) -> dict[str, np.ndarray]:
    """Count the traces that are not correct and had no fair chance, as [question, arm] arrays by cause.

    Each trace counts under one cause only.
    """
    ungraded = (pool.verdict == Verdict.TIMEOUT.value) | (pool.verdict == Verdict.GRADER_ERROR.value)
    return {
        "truncated": count(pool.truncated & ~pool.correct),
        "no_answer": count((pool.verdict == Verdict.NO_ANSWER.value) & ~pool.truncated),
        "ungraded": count(ungraded & ~pool.truncated),
    }


@dataclass(frozen=True)
class FailureCheck:
    """A failure check compares an arm or the mix with the base, before and after repairing lost traces."""

    label: str
    k: int
    questions: int
    delta: float
    """Its Pass@K minus the base's."""
    repaired: float
    """The same, had the lost traces of both sides had their chance."""
    cause: str | None
    """`truncated`, `no_answer` or `ungraded`: the one that most adds to the trailing side's losses."""

    @property
    def could_explain(self) -> bool:
        """Say whether the difference is a point or more, and repairing lost traces takes away half of it."""
        return abs(self.delta) >= NOTICEABLE and self.repaired / self.delta <= 1 - EXPLAINED_SHARE


def failure_checks(pool: Pool, base_temperature: float | None, seed: int) -> list[FailureCheck]:
    """Check each other arm against the base at K = 1, then the mix at the largest equal budget.

    A lost trace is repaired by making it correct as often as the question's other traces are, at all arms
    together. Counting all as correct would have one lost trace solve any question.

    Only the unbiased part of the pool is checked. The list is empty if there is none.
    """
    base, part = base_arm(pool, base_temperature), pool.fair_part()
    if base is None or part is None:
        return []
    pool = part
    causes = lost_counts(pool)
    lost = np.sum(list(causes.values()), axis=0)
    rate = np.nan_to_num(ratio(pool.c.sum(axis=1), (pool.n - lost).sum(axis=1)))[:, None]
    repairs = pool.c + np.random.default_rng(seed).binomial(lost, rate, (IMPUTATIONS, *lost.shape))
    lost_rates = {cause: ratio(counts, pool.n) for cause, counts in causes.items()}
    expected = ratio(pool.c + lost * rate, pool.n)

    def check(label: str, arms: np.ndarray, k: int, questions: np.ndarray) -> FailureCheck:
        def gap(values: np.ndarray) -> float:
            return float(values[np.ix_(questions, arms)].mean() - values[questions, base].mean())

        def lead(c: np.ndarray) -> float:
            sides = (chances(pool, questions, side, np.array([k]), c) for side in (arms, np.array([base])))
            return float(np.subtract(*sides).mean())

        delta = lead(pool.c)
        repaired = gap(expected) if k == 1 else float(np.mean([lead(c) for c in repairs]))
        excess = {cause: -np.sign(delta) * gap(shares) for cause, shares in lost_rates.items()}
        cause = max(excess, key=lambda name: (excess[name], causes[name].sum())) if lost.any() else None
        return FailureCheck(label, k, len(questions), delta, repaired, cause)

    checks = [
        check(label, np.array([arm]), 1, questions)
        for arm, label in enumerate(pool.arms)
        if arm != base and len(questions := questions_with(pool, [arm, base]))
    ]
    cells, arms = cells_of(pool), mixed_arms(pool)
    if len(arms) > 1 and (found := footing(cells.at(arms).reach, cells.at([base]).reach)):
        checks.append(check(MIXED, arms, found.k, found.questions))
    return checks
