"""Finds the leading answers after every round of a vote.

No threshold enters that, so a whole grid of rules computes it once.
"""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.tally import blocks
from tsbatch.pool import BLANK


def running_leader(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (votes, class) of the commonest answer after each draw. All three arrays are [row, draw].

    Of answers with equal votes, the one drawn first leads: class numbers change as cells grow, and must
    decide nothing. BLANK never leads; until there is an answer, the result is (0, BLANK).
    """
    rows, draws = answers.shape
    bits = draws.bit_length()
    mask = (1 << bits) - 1
    small = bits + max(bits, int(answers.max(initial=0)).bit_length()) < 31
    position = np.arange(draws, dtype=np.int32 if small else np.int64)
    row_start = np.arange(rows)[:, None] * draws

    # Sorting (class, position) packed in one integer lines up the draws of each class in order.
    packed = np.sort(answers.astype(position.dtype) << bits | position, axis=1)
    classes, drawn_at = packed >> bits, packed & mask
    opens = np.ones((rows, draws), dtype=bool)
    opens[:, 1:] = classes[:, 1:] != classes[:, :-1]
    opening = np.maximum.accumulate((position << bits | drawn_at) * opens, axis=1)
    votes, first_drawn = position - (opening >> bits) + 1, opening & mask

    # Back in the order of drawing, the running maximum of (votes, earliness) is the leader.
    strength = np.empty(rows * draws, dtype=position.dtype)
    strength[drawn_at + row_start] = (votes << bits | mask - first_drawn) * (classes != BLANK)
    best = np.maximum.accumulate(strength.reshape(rows, draws), axis=1)
    leader_drawn = np.where(best > 0, mask - (best & mask), 0)
    return best >> bits, answers.ravel()[leader_drawn + row_start]


@dataclass(frozen=True)
class Agreement:
    """An agreement says how far the answers concur after each round, as [question, round] arrays."""

    weakest: np.ndarray
    """The votes of the commonest answer, at the temperature where it has fewest."""
    agreeing: np.ndarray
    """The most temperatures that have the same commonest answer."""
    winner: np.ndarray
    """That answer's class; in a tie, the one that the first of the temperatures holds."""


def agreement_by_round(answers: np.ndarray, voters: np.ndarray) -> Agreement:
    """Measure the agreement of [question, arm, round] answer classes after each round.

    Arms outside `voters[question, arm]` must hold only BLANK.
    """
    questions, arms, rounds = answers.shape
    weakest, agreeing = np.zeros((2, questions, rounds), dtype=np.int32)
    winner = np.full((questions, rounds), BLANK, dtype=np.int32)
    for block in blocks(questions if arms * rounds else 0, arms * rounds):
        held = answers[block]
        votes, leaders = (array.reshape(held.shape) for array in running_leader(held.reshape(-1, rounds)))
        votes[~voters[block]] = rounds
        weakest[block] = votes.min(axis=1)
        for arm in range(arms):
            leader = leaders[:, arm]
            support = (leaders[:, arm:] == leader[:, None]).sum(axis=1, dtype=np.int16) * (leader != BLANK)
            np.copyto(winner[block], leader, where=support > agreeing[block])
            np.maximum(agreeing[block], support, out=agreeing[block])
    return Agreement(weakest, agreeing, winner)
