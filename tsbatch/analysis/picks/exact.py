"""Computes the majority of K traces of one arm exactly, by counting the sets that each answer wins.

Give each rival answer with c traces the polynomial sum of C(c, j) x^j, over the j votes that it may get.
The coefficients of their product count the sets in which none gets more. A rival that ties gets a factor y
as well, and integrating y from 0 to 1 then divides each set by the number of its winners.
"""

from collections import Counter
from functools import lru_cache
from math import comb

import numpy as np

from tsbatch.analysis.picks.candidates import Candidates, Effort

LARGEST_K = 64
WORK = 1 << 26
"""What the questions of one arm may take together, in about a nanosecond each."""
_WORK_OF_A_CALL, _CALLS_A_QUESTION = 1000, 30


def exact_ks(candidates: Candidates, ks: np.ndarray, effort: Effort) -> np.ndarray:
    """Flag those K at which `exact_majority` is cheap."""
    if candidates.n.shape[1] > 1:
        return np.zeros(len(ks), bool)
    is_rival = (candidates.ballots >= 0) & (candidates.ballots & 1 == 0)
    calls = (is_rival.sum(axis=(1, 2)) + _CALLS_A_QUESTION)[candidates.is_solvable].sum()
    return (ks <= LARGEST_K) & (calls * (ks**2 + _WORK_OF_A_CALL) * effort.thrift <= WORK)


def exact_majority(candidates: Candidates, ks: np.ndarray) -> np.ndarray:
    """Return the majority's credit as [question, K], for candidates of one arm. `ks` ascend."""
    credit = np.zeros((len(candidates.n), len(ks)))
    for question in np.flatnonzero(candidates.is_solvable).tolist() if len(ks) else ():
        ballots, n = candidates.ballots[question, 0], int(candidates.n[question, 0])
        ballots = ballots[ballots >= 0]
        counts, right = np.bincount(ballots >> 1), np.bincount(ballots >> 1, ballots & 1)
        right_by_count = np.bincount(counts, right)
        answers = Counter(counts[counts > 0].tolist())
        for count in np.flatnonzero(right_by_count).tolist():
            rivals = tuple(sorted((answers - Counter([count])).items()))
            credit[question] += right_by_count[count] / count * _chances(count, rivals, n, int(ks[-1]))[ks]
    return credit


@lru_cache(maxsize=4096)
def _chances(count: int, rivals: tuple[tuple[int, int], ...], n: int, most: int) -> np.ndarray:
    """Return the share of the votes among K = 0 to `most` of n traces that an answer with `count` wins.

    `rivals` says for each count how many other answers have it. The remaining traces have no answer.
    """
    votes, y, weights = (values[_nodes(most)[0] <= count, None] for values in _nodes(most))
    degrees = np.arange(most + 1)
    # The answers that were given once are taken together, and so are the traces without an answer.
    singles = _binomials(dict(rivals).get(1, 0), most) * np.where(votes == 1, y**degrees, 1)
    blanks = _binomials(n - count - sum(size * answers for size, answers in rivals), most)
    sets = _times(singles, blanks[None, : np.count_nonzero(blanks)])
    for size, answers in rivals:
        allowed = _binomials(size, most) * np.where(degrees == votes, y, degrees < votes)
        for _ in range(answers if size > 1 else 0):
            sets = _times(sets, allowed[:, : min(size, count, most // 2) + 1])
    won = weights * _binomials(count, most)[votes] * sets
    return np.bincount((votes + degrees).ravel(), won.ravel())[: most + 1] / _binomials(n, most)


def _times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Multiply polynomials row by row, up to the degree of the first."""
    product = first * second[:, :1]
    for degree in range(1, second.shape[1]):
        product[:, degree:] += first[:, :-degree] * second[:, degree, None]
    return product


@lru_cache(maxsize=4096)
def _binomials(n: int, most: int) -> np.ndarray:
    """Return C(n, 0) to C(n, most)."""
    return np.array([float(comb(n, k)) for k in range(most + 1)])


@lru_cache(maxsize=64)
def _nodes(most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List each number of votes that the winner may have, with Gauss's nodes for y and their weights.

    With v votes at most `most / v - 1` rivals can tie, and so many nodes integrate that degree exactly.
    """
    rules = [np.polynomial.legendre.leggauss((most // votes + 1) // 2) for votes in range(1, most + 1)]
    votes = np.repeat(np.arange(1, most + 1), [len(nodes) for nodes, _ in rules])
    nodes, weights = np.concatenate(rules, axis=1)
    return votes, (nodes + 1) / 2, weights / 2
