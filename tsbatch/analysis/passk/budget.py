"""Sets a mix, or a named arm, against one temperature at an equal budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import mixes, shared_footing
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.passk.means import mean_tokens
from tsbatch.analysis.passk.rerun import differences_by_k
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.pool import Pool

Equal = Literal["samples", "tokens"]


@dataclass(frozen=True)
class BudgetComparison:
    """A budget comparison sets a mix or a named arm against the base temperature at one budget."""

    temperature: str
    """The base."""
    k: int
    """Samples for each question at the base."""
    mixed_k: float
    tokens: float | None
    """Generated tokens for each question, on either side; None at equal samples."""
    mixed: float
    single: float
    difference: Difference
    """Mixed minus single. The interval holds for this budget alone, not for a whole list at once."""


def sharpest(comparisons: Sequence[BudgetComparison]) -> BudgetComparison | None:
    """Return the comparison at the largest K that has a rerun interval, if any has."""
    return next((one for one in reversed(comparisons) if one.difference.rerun_error is not None), None)


def mix_against_base(
    pool: Pool, base_temperature: float | None, equal: Equal = "samples", arms: np.ndarray | None = None
) -> list[BudgetComparison]:
    """Compare the mix with the base temperature at K = 1, 2, 4, ... and at the most that both sides reach.

    K counts the samples of the base. The last comparison is the headline. All stand on the shared questions.

    `arms` replace those of the mix. The list is empty if early exit has biased the pool, if no question
    has all the cells, or if tokens are to be equal and are not known.
    """
    base, arms = base_arm(pool, base_temperature), mixed_arms(pool) if arms is None else arms
    if base is None or not (found := shared_footing(pool, arms, np.array([base]))):
        return []
    cost = _costs(pool, found.questions, np.append(arms, base), equal)
    if cost is None:
        return []
    cells = cells_of(pool).of(found.questions)
    mix, single = cells.at(arms), cells.at([base])
    exchange = cost[base] / cost[arms].mean()
    most = found.k if equal == "samples" else min(single.reach.min(), mix.reach.min() / exchange + 1e-9)
    ks = k_grid(int(most))
    mixed, alone = _between(mix, ks * exchange), single.pass_at_k(ks)
    if arms.tolist() == [base]:
        differences = [Difference.identical(len(mixed))] * len(ks)
    elif equal == "samples":
        differences = differences_by_k(cells, arms, [base], ks, mixed - alone)
    else:
        differences = [paired_difference(gains) for gains in (mixed - alone).T]
    return [
        BudgetComparison(
            temperature=pool.arms[base],
            k=int(ks[i]),
            mixed_k=float(ks[i] * exchange),
            tokens=float(ks[i] * cost[base]) if equal == "tokens" else None,
            mixed=float(mixed[:, i].mean()),
            single=float(alone[:, i].mean()),
            difference=difference,
        )
        for i, difference in enumerate(differences)
    ]


def mixes_against_base(pool: Pool, base_temperature: float | None) -> dict[str, list[BudgetComparison]]:
    """Compare the mix and each named mix with the base temperature at equal samples, by label."""
    found = {
        label: mix_against_base(pool, base_temperature, arms=arms) for label, arms in mixes(pool).items()
    }
    return {label: comparisons for label, comparisons in found.items() if comparisons}


def _costs(pool: Pool, questions: np.ndarray, arms: np.ndarray, equal: Equal) -> np.ndarray | None:
    """Return the mean cost of one sample at each arm of the pool, or None if one of `arms` has none."""
    cost = np.ones(len(pool.arms))
    if equal == "tokens":
        cost[arms] = mean_tokens(pool)[np.ix_(questions, arms)].mean(axis=0)
    return cost if (cost > 0).all() else None


def _between(cells: Cells, ks: np.ndarray) -> np.ndarray:
    """Estimate Pass@K at a K that need not be whole: its fraction is the chance of one more sample."""
    ks = np.minimum(ks, cells.reach.min())
    lower = cells.pass_at_k(np.floor(ks).astype(int))
    if not (ks % 1).any():
        return lower
    return lower + ks % 1 * (cells.pass_at_k(np.ceil(ks).astype(int)) - lower)


def schedules_against_base(pool: Pool, base_temperature: float | None) -> dict[str, list[BudgetComparison]]:
    """Compare each named arm with the base temperature, at K = 1 and at the largest K that both reach.

    The arm takes the place of the mix in each comparison. One that cannot be compared is left out.
    """
    found = {}
    for arm in np.flatnonzero(np.isnan(pool.temperatures)).tolist():
        if by_k := mix_against_base(pool, base_temperature, arms=np.array([arm])):
            found[pool.arms[arm]] = by_k[:1] + by_k[1:][-1:]
    return found
