"""Helps to make a choice on some questions and to score it on the others."""

import numpy as np


def random_halves(questions: int, splits: int, seed: int) -> np.ndarray:
    """Draw the questions to fit on, as bool [2 * splits, question]. Each split is used both ways round.

    Halves, because leaving out one question at a time is erratic among near ties: taking a question away
    hands the lead to the very temperature that fails it.
    """
    half = np.tile(np.arange(questions) < questions // 2, (splits, 1))
    half = np.random.default_rng(seed).permuted(half, axis=1)
    return np.concatenate([half, ~half])


def held_out_mean(fitted_on: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Average `scores[fit, question]` over the fits that did not see the question, to shape [question]."""
    return scores.mean(axis=0, where=~fitted_on)


def best_of(scores: np.ndarray) -> np.ndarray:
    """Return weights that pick the largest score along the last axis, and are shared equally in a tie."""
    best = scores >= scores.max(axis=-1, keepdims=True) - 1e-12
    return best / best.sum(axis=-1, keepdims=True)
