"""Sets one trace that thinks long against a vote among several that think less, at equal tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk.curves import Curve
from tsbatch.analysis.picks.methods import MAJORITY, candidates_of, majority_curves, score_picks
from tsbatch.pool import Pool


@dataclass(frozen=True)
class Thinker:
    """A thinker is one arm with its thinking budget, and what a vote among its traces gives and costs."""

    budget: int | None
    """None is no limit."""
    curve: Curve
    """maj@K. It has a point at `k`."""
    trace_tokens: float
    """The generated tokens of one trace, thinking and answer, as a mean over the curve's questions."""
    k: int = 1
    """How many of its traces fit in the tokens of one long trace, as far as it has them. It is at least 1."""
    gain: Difference | None = None
    """Their vote minus one long trace, paired by question. It is None for the long arm itself."""

    @property
    def accuracy(self) -> float:
        """Return maj@K at `k`."""
        return float(self.curve.mean[np.searchsorted(self.curve.ks, self.k)])

    @property
    def tokens(self) -> float:
        """Return the tokens of `k` traces."""
        return self.k * self.trace_tokens


def long_against_short(
    pool: Pool, budgets: Mapping[str, int | None], base: int | None, seed: int
) -> list[Thinker]:
    """List the arm with the largest thinking budget, and then each with a smaller one, the largest first.

    `budgets` are by label. Of arms that share the largest it takes `base`, or else the one with most samples.
    A settled run gives its first wave. The list is empty unless arms with known lengths differ in budget.
    """
    if len(set(budgets.values())) < 2 or (fair := pool.fair_part()) is None:
        return []
    thinkers = []
    for label, curve in majority_curves(pool, seed).items():
        cells = curve.questions, curve.arms[0]
        if label in budgets and np.count_nonzero(fair.tokens[cells] >= 0) == fair.n[cells].sum():
            tokens = np.maximum(fair.tokens[cells], 0).sum(axis=1) / fair.n[cells]
            thinkers.append(Thinker(budgets[label], curve, float(tokens.mean())))
    thinkers.sort(key=lambda one: (-_size(one), one.curve.arms[0] != base, -one.curve.ks[-1]))
    shorter = [one for one in thinkers if _size(one) < _size(thinkers[0]) and one.trace_tokens]
    return [thinkers[0], *(_against(one, thinkers[0], fair, seed) for one in shorter)] if shorter else []


def _size(thinker: Thinker) -> float:
    return inf if thinker.budget is None else thinker.budget


def _against(short: Thinker, long: Thinker, pool: Pool, seed: int) -> Thinker:
    """Give the short arm as many traces as the tokens of one long trace pay for."""
    curve = short.curve
    k = int(np.clip(long.trace_tokens / short.trace_tokens + 1e-9, 1, curve.ks[-1]))
    place = np.searchsorted(curve.ks, k)
    if curve.ks[place] != k:
        votes = score_picks(candidates_of(pool, curve, with_signals=False), np.array([1, k]), seed)[MAJORITY]
        by_question = np.insert(curve.by_question, place, votes.accuracy[:, 1], axis=1)
        curve = replace(curve, ks=np.insert(curve.ks, place, k), by_question=by_question)
    gain = paired_difference(curve.by_question[:, place] - long.curve.by_question[:, 0])
    return replace(short, curve=curve, k=k, gain=gain)
