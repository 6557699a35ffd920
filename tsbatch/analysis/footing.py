"""Fixes the questions and the budget of a curve or a comparison. Nothing else does."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Footing:
    """A footing is the questions that a figure stands on, and the largest budget that all of them reach."""

    questions: np.ndarray
    """Indices, ascending. There is at least one."""
    k: int


def footing(*reaches: np.ndarray) -> Footing | None:
    """Find the footing on which some sides can be compared, from the largest K of each question on each side.

    Of the questions that every side has, it takes the largest K that nine in ten reach, and those that reach
    it. So one short cell costs one question, and not everyone's budget. It is None if there is no question.
    """
    reach = np.min(reaches, axis=0)
    if not reach.any():
        return None
    k = reached_by_most(reach)
    return Footing(np.flatnonzero(reach >= k), int(k))


def shared_footings(*reaches: np.ndarray) -> list[Footing]:
    """Find one set of questions for curves that are shown together, and how far each curve goes on it.

    Each side has its own largest K, as by `footing`. On each side a question reaches some share of that K.
    The nine in ten questions whose smallest share is largest are kept. The list is empty if none is shared.
    """
    if not reaches or not np.min(reaches, axis=0).any():
        return []
    fullness = np.min([np.minimum(reach / reached_by_most(reach), 1) for reach in reaches], axis=0)
    questions = np.flatnonzero(fullness >= reached_by_most(fullness))
    return [Footing(questions, int(min(reach[questions].min(), reached_by_most(reach)))) for reach in reaches]


def reached_by_most(values: np.ndarray) -> float:
    """Return the largest value that nine in ten of the values above 0 reach. There must be one."""
    ascending = np.sort(values[values > 0])
    return ascending[len(ascending) // 10].item()


def is_sparse(n: np.ndarray) -> np.ndarray:
    """Flag the arms that lack more than a tenth of the questions, from counts of shape [question, arm].

    A question without any trace is lacked by no arm.
    """
    questions = np.count_nonzero(n.any(axis=1))
    return 10 * (questions - np.count_nonzero(n, axis=0)) > questions
