"""The mix against one temperature at an equal budget of samples or of tokens."""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.curves import chances, largest_k
from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk import k_grid
from tsbatch.analysis.selection import base_arm, mixed_arms, questions_with
from tsbatch.pool import Pool


@dataclass(frozen=True)
class Contest:
    """The mix against a single temperature at one budget."""

    k: int
    """Samples for each question, at the single temperature."""
    mixed: float
    single: float
    difference: Difference
    """Mixed minus single."""


def mix_against_base(
    pool: Pool, base_temperature: float | None, c: np.ndarray | None = None
) -> list[Contest]:
    """At K = 1, 2, 4, ... and the largest K that both reach. `c` replaces the pool's own counts.

    Empty under early exit, or if no question has traces at the base and at every temperature above 0.
    """
    base, arms = base_arm(pool, base_temperature), mixed_arms(pool)
    if base is None or pool.early_exit or len(arms) == 0:
        return []
    single = np.array([base])
    questions = questions_with(pool, np.append(arms, base))
    if len(questions) == 0:
        return []
    ks = k_grid(min(largest_k(pool, questions, arms), largest_k(pool, questions, single)))
    mixed, alone = chances(pool, questions, arms, ks, c), chances(pool, questions, single, ks, c)
    same = arms.tolist() == [base]
    return [
        Contest(
            int(k),
            float(mixed[:, i].mean()),
            float(alone[:, i].mean()),
            Difference.identical(len(questions)) if same else paired_difference(mixed[:, i] - alone[:, i]),
        )
        for i, k in enumerate(ks)
    ]
