"""Plays the votes among K traces: the plain majority, and votes weighted by a reward or a signal's rank."""

import numpy as np

from tsbatch.analysis.picks.candidates import (
    LEAST_REWARD,
    Candidates,
    Effort,
    doubled_ranks,
    numbered_repeats,
    runs,
)

CLEAR = 8
"""A vote is not played if its chance of an upset is below about exp(-CLEAR), which is 0.03 %."""


class Poll:
    """A poll holds sets of ballots, grouped by answer, and scores any weighting of them.

    Without `weights`, each trace has one vote. With them, a trace without an answer must weigh 0.
    """

    def __init__(self, ballots: np.ndarray) -> None:
        """`ballots[set, trace]` ascend along each set. `Candidates.ballots` says what they mean."""
        self._sets, size = ballots.shape
        self._starts, votes = runs(ballots >> 1)
        self._votes = votes * (ballots.take(self._starts) >= 0)
        self._owners = self._starts // size
        self._first_answers = np.flatnonzero(self._starts == self._owners * size)
        self._is_right = (ballots & 1).ravel()

    def _by_answer(self, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Add up the weight behind each answer of each set, and the part of it that is correct."""
        if weights is None:
            return self._votes, np.add.reduceat(self._is_right, self._starts)
        flat = weights.ravel()
        return np.add.reduceat(flat, self._starts), np.add.reduceat(flat * self._is_right, self._starts)

    def _most(self, totals: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(totals, self._first_answers)

    def credit(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Score each set by the correct share of the weight behind its winning answers, with shape [set].

        So tied answers share the credit. It is 0 where no trace gives an answer.
        """
        totals, right = self._by_answer(weights)
        # Sums of the same rewards can differ in their last digits.
        winners = np.flatnonzero(totals > self._most(totals)[self._owners] * (1 - 1e-12))
        owners = self._owners[winners]
        won, behind = (np.bincount(owners, values[winners], self._sets) for values in (right, totals))
        return won / np.where(behind > 0, behind, 1)

    def lead(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Say how far each set's best right answer leads its best wrong one, with shape [set].

        It is the difference of the square roots of their weights. An answer whose traces are partly correct,
        as programs can be, stands on both sides.
        """
        totals, right = self._by_answer(weights)
        return np.sqrt(self._most(totals * (right > 0))) - np.sqrt(self._most(totals * (right < totals)))


def majority_credit(ballots: np.ndarray) -> np.ndarray:
    """Score each set of `ballots[set, trace]` by its commonest answers, as `Poll.credit` does."""
    return Poll(np.sort(ballots, axis=1)).credit()


def vote_credits(
    candidates: Candidates, dealt: np.ndarray, ks: np.ndarray, effort: Effort, exact: np.ndarray
) -> np.ndarray:
    """Estimate how often each vote is right, as [vote, question, K], from sets that are cut from the deals.

    The first vote is the majority, and then comes the weighted one of each signal. `exact[question, K]` has
    the majority at the first few K. There the sets tell only how far each other vote differs from it, so
    one that always agrees with it gets the very same figure. K = 1 is left at 0, as it needs no sets.
    """
    questions, deals, length = dealt.shape
    credits = np.zeros((1 + len(candidates.merits), questions, len(ks)))
    leads, traces = _leads(candidates), candidates.n.sum(axis=1)
    for column, k in enumerate(ks.tolist()):
        if k == 1:
            continue
        # Without replacement, k traces say as much as so many would with it.
        draws = -traces * np.log(np.maximum(1 - k / traces, 1e-300))
        is_clear = draws * leads**2 > CLEAR
        wanted = np.where(traces == k, 1, min(effort.trials, deals * (length // k)))
        wanted *= candidates.is_solvable & ~is_clear.all(axis=0)
        found = credits[:, :, column]
        if wanted.any():
            owners, numbers = numbered_repeats(wanted)
            cut = dealt[:, :, : length // k * k].reshape(questions, deals, -1, k)
            poll, weights = _poll(candidates, cut[owners, numbers % deals, numbers // deals])
            for vote, name in enumerate([None, *weights]):
                own = None if name is None else weights[name]
                own = own if own is None or name in candidates.rewards else doubled_ranks(own)
                found[vote] = np.bincount(owners, poll.credit(own), questions) / np.maximum(wanted, 1)
        if column < exact.shape[1]:
            found += exact[:, column] - found[0]
            is_clear[0] = False
        found[is_clear] = leads[is_clear] > 0
    return credits


def _poll(candidates: Candidates, sets: np.ndarray) -> tuple[Poll, dict[str, np.ndarray]]:
    """Poll sets of flat indices, as [set, trace]. Also give each signal's rewards or ranks, in that order."""
    ballots = candidates.ballots.take(sets)
    if not candidates.merits:
        return Poll(np.sort(ballots, axis=1)), {}
    packed = np.sort(ballots.astype(np.int64) << 32 | sets, axis=1)
    sets, can_vote = packed & 0xFFFF_FFFF, packed >= 0
    weights = candidates.ranks | dict(candidates.rewards)
    return Poll(packed >> 32), {name: values.take(sets) * can_vote for name, values in weights.items()}


def _leads(candidates: Candidates) -> np.ndarray:
    """Return each vote's lead over all of a question's traces, scaled to one trace, as [vote, question].

    If two answers hold the shares p and q of the greatest possible weight, then by Chernoff's bound the
    lesser wins among k draws with a chance of at most exp(-k (sqrt(p) - sqrt(q))^2). The lead is 0 where a
    question's cells differ in size, as all its traces are then no even split.
    """
    n = candidates.n
    leads = np.zeros((1 + len(candidates.merits), len(n)))
    if len(rows := np.flatnonzero(candidates.is_solvable & (n == n[:, :1]).all(axis=1))):
        size, traces = candidates.ballots[0].size, n[rows].sum(axis=1)
        poll, weights = _poll(candidates, size * rows[:, None] + np.arange(size))
        leads[0, rows] = poll.lead() / np.sqrt(traces)
        for vote, (name, own) in enumerate(weights.items(), 1):
            greatest = np.maximum(own.max(axis=1), LEAST_REWARD) if name in candidates.rewards else 2 * traces
            leads[vote, rows] = poll.lead(own) / np.sqrt(traces * greatest)
    return leads
