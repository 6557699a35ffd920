"""Measures how varied the answers of one arm are. Traces without an answer count for none."""

import numpy as np

from tsbatch.analysis.passk.estimators import miss
from tsbatch.analysis.picks.candidates import runs


def _answer_counts(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List each distinct answer of `answers[question, trace]` as (its question, how many traces give it)."""
    ascending = np.sort(answers, axis=1)
    starts, lengths = runs(ascending)
    is_answer = ascending.take(starts) >= 0
    return starts[is_answer] // answers.shape[1], lengths[is_answer]


def distinct_answers(answers: np.ndarray, n: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Compute the expected number of distinct answers among K traces, with shape [question, K].

    `answers[question, trace]` holds `n[question]` classes, and is negative for none and in the padding. The
    result is the sum over the answers of 1 - C(n - count, K) / C(n, K). No K may exceed an n.
    """
    questions, counts = _answer_counts(answers)
    # Most answers are rare, so many have the same two numbers.
    size = answers.shape[1] + 1
    kinds, kind_of = np.unique(n[questions] * size + counts, return_inverse=True)
    seen = 1 - miss(kinds[:, None] // size, kinds[:, None] % size, ks)
    return np.stack([np.bincount(questions, chance[kind_of], len(n)) for chance in seen.T], axis=1)


def answer_entropy(answers: np.ndarray) -> np.ndarray:
    """Compute the entropy of each question's answers, in nats, from their shares among all of its answers.

    It is NaN for a question without any. Few traces understate it, so compare only cells of one size.
    """
    questions, counts = _answer_counts(answers)
    totals = np.bincount(questions, counts, len(answers))
    shares = counts / totals[questions]
    return np.where(totals > 0, np.bincount(questions, shares * np.log(1 / shares), len(answers)), np.nan)
