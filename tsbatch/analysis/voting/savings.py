"""Measures what stopping questions early saves, and what it costs in solved questions."""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.selection import plain_arms, scored_questions
from tsbatch.analysis.tally import count, first_round, is_incorrect, question_blocks, ratio, token_totals
from tsbatch.analysis.voting.rule import Rounds
from tsbatch.pool import BLANK, Pool


@dataclass(frozen=True)
class Saving:
    """A saving holds the voting table's figures for one way to stop. Over several orders, each is a mean."""

    questions: int
    samples_saved: float | None
    tokens_saved: float | None
    ours: float
    """The share of the questions that have a correct trace among those drawn."""
    lost: float
    """Pass@All minus `ours`."""
    exited: float
    """The number of questions that exit."""
    exited_wrong: float
    """How many exit on a wrong answer or, where eviction names no answer, lose their correct traces."""


def voting_questions(pool: Pool, rounds: Rounds, base_temperature: float | None) -> np.ndarray:
    """Return the indices of the voting table's questions: the summary's that have at least one round."""
    questions = scored_questions(pool, base_temperature)
    return questions[rounds.last[questions] > 0]


class Baseline:
    """A baseline is what some questions cost and solve if nothing stops. Every saving is measured from one.

    The cost is that of all planned traces at the temperatures above 0, whether they vote or not.
    """

    def __init__(self, pool: Pool, questions: np.ndarray) -> None:
        self.above_zero = pool.temperatures > 0
        cells = np.ix_(questions, np.flatnonzero(self.above_zero))
        self.samples = pool.full_sizes[cells].sum()
        self.tokens = token_totals(pool, pool.full_sizes)[cells].sum()
        self.solvable = pool.c[np.ix_(questions, plain_arms(pool))].sum(axis=1) > 0

    def saving(
        self, samples: np.ndarray, tokens: np.ndarray, solved: float, exited: float, exited_wrong: float
    ) -> Saving:
        """Score a way to stop that spent `samples` and `tokens`, which are summed whatever their shape.

        The other three arguments count questions.
        """
        questions = len(self.solvable)
        return Saving(
            questions=questions,
            samples_saved=share_saved(samples, self.samples),
            tokens_saved=share_saved(tokens, self.tokens),
            ours=float(solved / questions),
            lost=float((self.solvable.sum() - solved) / questions),
            exited=float(exited),
            exited_wrong=float(exited_wrong),
        )


def among_drawn(flags: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Flag the questions that have a set `flags[question, arm, sample]` in their first `drawn[question,
    arm]`.
    """
    first = first_round(flags)
    return count((first > 0) & (first <= drawn)) > 0


def share_saved(spent: np.ndarray, full: np.ndarray) -> float | None:
    """Compute 1 - sum(spent) / sum(full). It is None if either is unknown or there is nothing to save."""
    share = float(1 - ratio(spent.sum(), full.sum()))
    return None if np.isnan(share) else share


def answer_is_right(pool: Pool, answer: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Say whether most graded, drawn traces of class `answer[question]` are correct: 1, 0, or NaN if none.

    The traces of one class have one verdict, except for programs that agree on the public tests only.
    """
    right, wrong = np.zeros((2, len(answer)), dtype=np.int64)
    for block in question_blocks(pool):
        depth = min(drawn[block][answer[block] != BLANK].max(initial=0), pool.answer.shape[2])
        members = pool.answer[block, :, :depth] == answer[block, None, None]
        members &= np.arange(depth) < drawn[block, :, None]
        right[block] = count(members & pool.correct[block, :, :depth]).sum(axis=1)
        wrong[block] = count(members & is_incorrect(pool.verdict[block, :, :depth])).sum(axis=1)
    return np.where((answer == BLANK) | (right + wrong == 0), np.nan, right > wrong)


def planned_tokens(pool: Pool) -> np.ndarray:
    """Estimate the tokens of the run without early exit, as [question, arm].

    It is NaN where nothing is known.

    A trace that was not drawn counts as the mean of its cell. If the cell is empty, it counts as the mean of
    the question's nearest temperature that is not, and for a schedule as the mean of the question.
    """
    totals = token_totals(pool)
    means = ratio(totals, pool.n)
    distance = np.nan_to_num(np.abs(pool.temperatures[:, None] - pool.temperatures), nan=1e6)
    overall = ratio(totals.sum(axis=1), pool.n.sum(axis=1))
    filled = means.copy()
    for arm in range(len(pool.arms)):
        empty = np.flatnonzero(pool.n[:, arm] == 0)
        nearest = np.where(pool.n[empty] > 0, distance[arm], np.inf).argmin(axis=1)
        filled[empty, arm] = overall[empty] if np.isnan(pool.temperatures[arm]) else means[empty, nearest]
    sizes = pool.full_sizes
    return np.where(sizes > 0, filled * sizes, 0.0)


def really_saved(pool: Pool) -> tuple[float | None, float | None]:
    """Return the shares of the planned (samples, tokens) that early exit left undrawn.

    The second is an estimate.

    Both are None without early exit, and while traces are missing that would pass for savings.
    """
    if pool.stopping.is_in_full or pool.partial or not pool.stopping.is_in_order:
        return None, None
    return share_saved(pool.n, pool.full_sizes), share_saved(token_totals(pool), planned_tokens(pool))
