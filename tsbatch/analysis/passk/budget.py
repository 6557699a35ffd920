"""Sets a mix, or a named arm, against one temperature at an equal budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tsbatch.analysis.footing import footing, shared_footings
from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import mixes
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.passk.heldout import best_of, held_out_mean, random_halves
from tsbatch.analysis.passk.means import mean_tokens
from tsbatch.analysis.passk.rerun import differences_by_k
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.pool import Pool

SPLITS = 100

Equal = Literal["samples", "tokens"]


@dataclass(frozen=True)
class BudgetComparison:
    """A budget comparison sets a mix against a single temperature at one budget."""

    temperature: str
    """The base; or the temperature that is best on all questions."""
    k: float
    """Samples for each question at that temperature. Whole, unless tokens are equal."""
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

    K counts the samples of the base. The last comparison is the headline. All stand on one footing.

    `arms` replace those of the mix. The list is empty if early exit has biased the pool, if no question
    has all the cells, or if tokens are to be equal and are not known.
    """
    base, arms = base_arm(pool, base_temperature), mixed_arms(pool) if arms is None else arms
    cells = cells_of(pool)
    if base is None or not (found := footing(cells.at(arms).reach, cells.at([base]).reach)):
        return []
    cost = _costs(pool, found.questions, np.append(arms, base), equal)
    if cost is None:
        return []
    cells = cells.of(found.questions)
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


def mix_against_best(pool: Pool, seed: int, equal: Equal = "samples") -> list[BudgetComparison]:
    """Compare the mix with the best single temperature, at K = 1, 2, 4, ... samples of the mix.

    The last K is the most that every temperature above 0 reaches alone.

    At each budget a question is scored at the temperature that is best on a random half of the questions
    without it, averaged over 100 such halves. The list is empty where that of `mix_against_base` is, and with
    one question or one temperature.
    """
    arms, cells = mixed_arms(pool), cells_of(pool)
    footings = shared_footings(*(cells.at([arm]).reach for arm in arms))
    if len(footings) < 2 or len(questions := footings[0].questions) < 2:
        return []
    cost = _costs(pool, questions, arms, equal)
    if cost is None:
        return []
    cells = cells.at(arms).of(questions)
    exchange = cost[arms].mean() / cost[arms]
    ks = k_grid(int((np.array([found.k for found in footings]) / exchange).min() + 1e-9))
    mixed = cells.pass_at_k(ks)
    alone = np.stack([_between(cells.at([t]), ks * exchange[t]) for t in range(len(arms))], axis=-1)
    halves = random_halves(len(questions), SPLITS, seed)
    comparisons = []
    for i, k in enumerate(ks.tolist()):
        scores = alone[:, i]
        held_out = held_out_mean(halves, best_of(halves @ scores) @ scores.T)
        best = int(scores.sum(axis=0).argmax())
        comparisons.append(
            BudgetComparison(
                temperature=pool.arms[arms[best]],
                k=float(k * exchange[best]),
                mixed_k=k,
                tokens=float(k * cost[arms].mean()) if equal == "tokens" else None,
                mixed=float(mixed[:, i].mean()),
                single=float(held_out.mean()),
                difference=paired_difference(mixed[:, i] - held_out),
            )
        )
    return comparisons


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
