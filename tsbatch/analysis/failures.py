"""Counts lost traces, and checks whether they could explain a difference between arms.

A trace is lost if it is not correct, and was truncated or gave no answer.
"""

from typing import Literal

import numpy as np

from tsbatch.analysis.intervals import NOTICEABLE, paired_difference
from tsbatch.analysis.passk.curves import shared_questions
from tsbatch.analysis.selection import base_arm, sparse_arms
from tsbatch.analysis.tally import count, ratio
from tsbatch.pool import Pool
from tsbatch.verdicts import Verdict

EXPLAINED_SHARE = 0.5

Loss = Literal["truncated", "unanswered"]


def lost_counts(pool: Pool, cause: Loss) -> np.ndarray:
    """Count the traces that were lost to one cause, with shape [question, arm]. None is lost to both."""
    if cause == "truncated":
        return count(pool.truncated & ~pool.correct)
    return count((pool.verdict == Verdict.NO_ANSWER.value) & ~pool.truncated)


def lost_shares(pool: Pool, cause: Loss) -> np.ndarray:
    """Return the share of each arm's traces that were lost to one cause, or NaN for an arm without traces.

    Every cell counts alike, as early exit gives more traces to the cells that are not solved.
    """
    return ratio(np.nansum(ratio(lost_counts(pool, cause), pool.n), axis=0), np.count_nonzero(pool.n, axis=0))


def explained_arms(pool: Pool, cause: Loss, base_temperature: float | None) -> list[str]:
    """List the arms whose Pass@1 clearly differs from the base's, but by half or less without one cause.

    A lost trace is repaired by making it correct as often as the question's other traces are, at all arms
    together. Counting all as correct would have one lost trace solve any question.
    """
    base, lost = base_arm(pool, base_temperature), lost_counts(pool, cause)
    arms = np.setdiff1d(range(len(pool.arms)), sparse_arms(pool)).tolist()
    if base not in arms or not lost.any() or not len(questions := shared_questions(pool)):
        return []
    rate = np.nan_to_num(ratio(pool.c.sum(axis=1), (pool.n - lost).sum(axis=1)))[:, None]
    seen, repaired = (ratio(c, pool.n)[questions] for c in (pool.c, pool.c + lost * rate))
    explained = []
    for arm in arms:
        gap, left = paired_difference(seen[:, arm] - seen[:, base]), repaired[:, arm] - repaired[:, base]
        is_clear = gap.outcome != "inconclusive" and abs(gap.delta) >= NOTICEABLE
        if is_clear and left.mean() / gap.delta <= 1 - EXPLAINED_SHARE:
            explained.append(pool.arms[arm])
    return explained
