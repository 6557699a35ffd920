"""Plays the adaptive vote, which draws up to K traces and stops once one answer leads clearly."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsbatch.analysis.picks.candidates import Candidates, Effort, numbered_repeats
from tsbatch.analysis.picks.votes import majority_credit
from tsbatch.analysis.tally import first_round

CONFIDENCE = 0.95
FEWEST_DRAWS = 4
"""No vote reaches that confidence sooner."""
PAIRED_UP_TO = 64
"""Up to this K every order is followed to its end, and the majority is played on it too."""
TRACES_FOR_OPEN_ORDERS = 1 << 16


@lru_cache(maxsize=64)
def votes_to_stop(k: int) -> np.ndarray:
    """For each count b of the second answer, find the least a with betainc(b + 1, a + 1, 0.5) >= 0.95.

    The table goes as far as `k` traces can take b. It begins 4, 6, 8.
    """
    from scipy.special import betainc

    second = np.arange(k // 2 + 1)
    leading = second + (1.6 * np.sqrt(2 * second)).astype(int)  # a little short of 1.645 standard deviations
    while (is_short := betainc(second + 1, leading + 1, 0.5) < CONFIDENCE).any():
        leading += is_short
    return leading


def stops(answers: np.ndarray) -> np.ndarray:
    """Find after how many draws each order of `answers[order, draw]` stops, or 0 if it does not.

    A negative answer is none: it costs a draw, and has no vote.
    """
    size = answers.shape[1]
    bits = size.bit_length()
    draws = np.arange(size, dtype=np.int32 if bits + int(answers.max()).bit_length() < 31 else np.int64)
    # Sorting (answer, draw) packed in one integer lines up the draws of each answer in order.
    packed = answers.astype(draws.dtype, copy=False) << bits | draws
    packed.sort(axis=1)
    ascending, opening = packed >> bits, np.zeros_like(packed)
    opening[:, 1:] = draws[1:] * (ascending[:, 1:] != ascending[:, :-1])
    so_far = (draws + 1 - np.maximum.accumulate(opening, axis=1)) * (ascending >= 0)
    # Each draw gets the number of votes that its answer has with it.
    votes = np.empty_like(packed)
    votes.ravel()[(packed & (1 << bits) - 1) + np.arange(0, answers.size, size)[:, None]] = so_far
    leading = np.maximum.accumulate(votes, axis=1)
    # A count that is no new record has been reached by two answers.
    matched = np.zeros_like(votes)
    matched[:, 1:] = votes[:, 1:] * (votes[:, 1:] <= leading[:, :-1])
    return first_round(leading >= votes_to_stop(size).take(np.maximum.accumulate(matched, axis=1)))


def adaptive_outcomes(
    candidates: Candidates,
    dealt: np.ndarray,
    ks: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
    majority: np.ndarray,
) -> np.ndarray:
    """Estimate the credit, the samples and the tokens of the adaptive vote, as [one of these, question, K].

    `majority` has the same three of the majority. The orders tell only how far the two votes differ, so the
    luck of the orders is not taken for a gain. Up to `FEWEST_DRAWS` they cannot differ.

    An order starts at a random place of a deal, and goes round it. Most stop early. At a large K those that
    go on would take most of the time, so only some are followed, and these take on the weight of the others.
    """
    questions, deals, length = dealt.shape
    owners, numbers = numbered_repeats(np.full(questions, effort.trials))
    offsets, weights = rng.integers(length, size=len(owners)), np.full(questions, 1 / effort.trials)
    orders = every_order = np.stack([owners, numbers % deals, offsets])
    twice_round = np.concatenate([dealt, dealt], axis=2)
    outcomes, of_stopped = majority.copy(), np.zeros((3, questions))
    for column, k in enumerate(ks.tolist()):
        if k <= FEWEST_DRAWS:
            continue
        if k > PAIRED_UP_TO:
            open_orders = np.bincount(orders[0], minlength=questions)
            most = effort.sets_within(TRACES_FOR_OPEN_ORDERS, k)
            orders = orders[:, numbered_repeats(open_orders)[1] < most]
            weights *= np.maximum(open_orders / most, 1)
        found, windows = outcomes[:, :, column], sliding_window_view(twice_round, k, axis=2)
        found[:] = of_stopped
        if orders.size:
            has_stopped, by_order = _play(candidates, windows[tuple(orders)])
            for row, values in enumerate(by_order):
                found[row] += weights * np.bincount(orders[0], values, questions)
                of_stopped[row] += weights * np.bincount(orders[0], values * has_stopped, questions)
            orders = orders[:, ~has_stopped]
        if k <= PAIRED_UP_TO:
            sets = windows[tuple(every_order)]
            played = majority_credit(candidates.ballots.take(sets)).reshape(questions, -1).mean(axis=1)
            found[0] += majority[0, :, column] - played
            if candidates.tokens is not None:
                spent = candidates.tokens.take(sets).reshape(questions, -1).sum(axis=1) / effort.trials
                found[2] *= majority[2, :, column] / np.where(spent > 0, spent, 1)
    return outcomes


def _play(candidates: Candidates, traces: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Play orders of flat indices, as [order, draw]. Return which of them stop, and their three outcomes."""
    ballots, size = candidates.ballots.take(traces), traces.shape[1]
    stop = stops(ballots >> 1)
    samples = np.where(stop > 0, stop, size)
    is_drawn = np.arange(size) < samples[:, None]
    tokens = np.full(len(stop), np.nan)
    if candidates.tokens is not None:
        tokens = (candidates.tokens.take(traces) * is_drawn).sum(axis=1)
    return stop > 0, [majority_credit(np.where(is_drawn, ballots, -2)), samples, tokens]
