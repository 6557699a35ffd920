"""Plays best-of-K: of K traces, the one with the best signal gives the answer.

It needs no whole set of traces. With a cell sorted from best to worst, the place of the best of k draws is
beta-binomial. For one arm that gives the exact figure. For a mix, a trial takes one random number for each
arm, however large K is.
"""

import numpy as np

from tsbatch.analysis.picks.candidates import Candidates, Effort, runs


def best_credits(
    candidates: Candidates, ks: np.ndarray, effort: Effort, rng: np.random.Generator
) -> np.ndarray:
    """Find how often the best trace by each signal is right, as [signal, question, K]."""
    questions, arms, depth = candidates.ballots.shape
    credits = np.zeros((len(candidates.merits), questions, len(ks)))
    solvable = np.flatnonzero(candidates.is_solvable)
    if not (candidates.merits and len(solvable)):
        return credits
    is_right = candidates.is_right[solvable]
    sorted_cells = [_SortedCells(ranks[solvable], is_right) for ranks in candidates.ranks.values()]
    n = candidates.n[solvable, None, :]  # here and below, [question, trial, arm]
    if arms == 1:
        for column, k in enumerate(ks.tolist()):
            chances = _chances_to_be_best(n[:, 0], depth, k)
            credits[:, solvable, column] = [(cells.shares * chances).sum(axis=1) for cells in sorted_cells]
        return credits
    cell_starts = depth * np.arange(n.size).reshape(n.shape)
    turns = rng.permuted(np.tile(np.arange(arms), (len(solvable), effort.trials, 1)), axis=2)
    for column, k in enumerate(ks.tolist()):
        draws = k // arms + (turns < k % arms)
        chance = 1 - rng.random(draws.shape) ** (1 / np.maximum(draws, 1))  # Beta(1, draws)
        places = cell_starts + rng.binomial(n - np.maximum(draws, 1), chance)
        for row, cells in enumerate(sorted_cells):
            credits[row, solvable, column] = cells.credit(places, cell_starts + n, draws, rng).mean(axis=1)
    return credits


def _chances_to_be_best(n: np.ndarray, depth: int, k: int) -> np.ndarray:
    """Return the chance that each place is the first of k that are drawn from `n[question, 1]` places."""
    left = np.maximum(n - np.arange(depth), 1)
    all_later = np.cumprod(np.maximum(1 - k / left, 0), axis=1)
    return -np.diff(all_later, axis=1, prepend=1)


class _SortedCells:
    """This holds cells sorted from best to worst by one signal."""

    def __init__(self, ranks: np.ndarray, is_right: np.ndarray) -> None:
        packed = np.sort(ranks << 1 | is_right, axis=2)[:, :, ::-1].copy()
        self._ranks = packed >> 1
        starts, lengths = runs(self._ranks)
        self._tie_ends = np.repeat(starts + lengths, lengths)
        shares = np.add.reduceat((packed & 1).ravel(), starts) / lengths
        self.shares = np.repeat(shares, lengths).reshape(len(ranks), -1)
        """The share of correct traces among those of the cell that have the same signal."""

    def credit(
        self, places: np.ndarray, cell_ends: np.ndarray, draws: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Score each trial, from the place of the best of `draws` traces in each arm."""
        ranks = self._ranks.take(places) * (draws > 0)
        winners = ((ranks == ranks.max(axis=2, keepdims=True)) & (ranks > 0)).astype(np.int64)
        # Where arms tie, each has a say for every trace of that signal that it has drawn.
        tied = (winners > 0) & (winners.sum(axis=2, keepdims=True) > 1)
        tie_ends = self._tie_ends.take(places[tied])
        worse = np.broadcast_to(cell_ends, tied.shape)[tied] - tie_ends
        winners[tied] += rng.hypergeometric(tie_ends - places[tied] - 1, worse, draws[tied] - 1)
        return (winners * self.shares.take(places)).sum(axis=2) / np.maximum(winners.sum(axis=2), 1)
