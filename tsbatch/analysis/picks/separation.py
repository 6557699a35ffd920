"""Measures how well a score ranks a question's correct traces above its wrong ones."""

import numpy as np

from tsbatch.analysis.picks.candidates import ascending_keys, doubled_ranks


def auc_by_question(scores: np.ndarray, is_correct: np.ndarray, is_wrong: np.ndarray) -> np.ndarray:
    """Return the chance that a correct trace outscores a wrong one, from arrays over [question, trace].

    A tie counts half, and a trace without a score not at all. A question that lacks either kind is left out.
    """
    is_correct, is_wrong = is_correct & ~np.isnan(scores), is_wrong & ~np.isnan(scores)
    correct, wrong = is_correct.sum(axis=1), is_wrong.sum(axis=1)
    if not len(rows := np.flatnonzero(correct * wrong)):
        return np.zeros(0)
    ranks = doubled_ranks(ascending_keys(scores[rows]) * (is_correct | is_wrong)[rows])
    ahead = (ranks * is_correct[rows]).sum(axis=1) - correct[rows] * (correct[rows] + 1)
    return ahead / (2 * correct[rows] * wrong[rows])
