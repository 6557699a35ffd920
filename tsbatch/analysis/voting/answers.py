"""Scores the answer that a vote ends on, which is what a user without a verifier gets."""

import numpy as np

from tsbatch.analysis.voting.rule import Exits, Rounds
from tsbatch.pool import BLANK, Pool
from tsbatch.verdicts import Verdict

NO_VOTE = "There is no vote, as most replies have no short answer to vote with."


def has_votes(pool: Pool) -> bool:
    """Say whether a vote means anything: half of the correct traces, or else of the wrong ones, can vote.

    A function or a model can grade a reply from which no answer was extracted.
    """
    graded = pool.correct if pool.c.any() else pool.verdict == Verdict.WRONG.value
    return bool(2 * np.count_nonzero(graded & (pool.answer != BLANK)) >= np.count_nonzero(graded))


def vote_credit(pool: Pool, rounds: Rounds, exits: Exits, is_right: np.ndarray) -> np.ndarray:
    """Score each question's answer from 0 to 1. `is_right` is `answer_is_right` of the exits' answers.

    A question that never exits takes the commonest answer of all its rounds, and tied ones share the credit.
    """
    credit = np.nan_to_num(is_right)
    for question in np.flatnonzero((exits.round == 0) & pool.c[:, rounds.arms].any(axis=1)).tolist():
        drawn = question, rounds.arms, slice(rounds.limit[question].max())
        answers = pool.answer[drawn].ravel() + 1
        votes = np.bincount(answers, minlength=2)
        votes[0] = 0  # no answer
        if most := votes.max():
            wins = votes == most
            credit[question] = wins[answers[pool.correct[drawn].ravel()]].sum() / (most * wins.sum())
    return credit
