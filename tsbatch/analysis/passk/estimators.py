"""Holds the unbiased estimators of the chance that K traces of one cell are all wrong."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike


def k_grid(k_max: int) -> np.ndarray:
    """List 1, 2, 4, ... below `k_max`, and `k_max` itself. The list is empty if that is 0."""
    if k_max < 1:
        return np.zeros(0, dtype=np.int64)
    return np.array([1 << power for power in range((int(k_max) - 1).bit_length())] + [k_max], dtype=np.int64)


@lru_cache(maxsize=4)
def _log_factorials(size: int) -> np.ndarray:
    # Extended precision, as four entries near 1e5 cancel to a number near 0.
    return np.cumsum(np.log(np.maximum(np.arange(size), 1).astype(np.longdouble)))


def _log_factorials_to(n: np.ndarray) -> np.ndarray:
    return _log_factorials(1 << int(n.max(initial=1)).bit_length())


def miss(n: ArrayLike, c: ArrayLike, k: ArrayLike) -> np.ndarray:
    """Compute the chance that k draws without replacement from n traces, c of them correct, are all wrong.

    The integer arguments broadcast. The result is C(n-c, k) / C(n, k), and NaN where k exceeds n.
    """
    n, c, k = np.asarray(n), np.asarray(c), np.asarray(k)
    top = int(n.max(initial=0))
    if np.broadcast(n, c, k).size > 8 * (top + 2) ** 3:  # many small cells: compute each distinct one once
        every = np.arange(top + 2)
        return miss(every[:, None, None], every[:, None], every)[n, c, np.minimum(k, top + 1)]
    table = _log_factorials_to(n)
    wrong = n - c
    log_miss = (table[wrong] - table[n]) + (table[np.maximum(n - k, 0)] - table[np.maximum(wrong - k, 0)])
    chance = np.where(k == 1, wrong / np.maximum(n, 1), np.exp(log_miss.astype(float)))
    return np.where(k > n, np.nan, np.where(k > wrong, 0.0, chance))


def stopped_miss(
    n: np.ndarray, c: np.ndarray, before: np.ndarray, enough: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """Estimate the chance that k traces are all wrong, for cells that stopped on their correct traces.

    All arguments but `k` have shape [cell]. A cell holds `n` traces, `c` of them correct. It held `before`
    traces before its last wave, and fewer than `enough` of those were correct. `k`, like the result, has
    shape [cell, K], and may exceed n.

    The estimate is the share of the orderings that open with k wrong traces, among those that would not have
    stopped sooner. These differ in how many correct traces come before the last wave, and within either part
    every order is equally likely.
    """
    last = n - before
    k_early = np.minimum(k, before[:, None])
    k_late = np.minimum(k - k_early, last[:, None])
    early = np.arange(enough.max(initial=1))[:, None]
    log_ways = np.where(early < enough, _log_choose(before, early) + _log_choose(last, c - early), -np.inf)
    ways = np.exp(log_ways - log_ways.max(axis=0))
    missed = np.zeros(k.shape)
    for correct, share in enumerate(ways / ways.sum(axis=0)):
        at = np.flatnonzero(share)
        missed_early = miss(before[at, None], correct, k_early[at])
        missed[at] += share[at, None] * missed_early * miss(last[at, None], c[at, None] - correct, k_late[at])
    return missed


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Compute log C(n, k), which is minus infinity unless 0 <= k <= n. The arguments broadcast."""
    table, possible = _log_factorials_to(n), (k >= 0) & (k <= n)
    k = k * possible
    return np.where(possible, (table[n] - table[k] - table[n - k]).astype(float), -np.inf)
