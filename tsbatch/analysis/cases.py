"""Picks what a case study shows: a question's answers, and the traces most worth reading."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tsbatch.analysis.passk.chance import HARD_RATE
from tsbatch.analysis.tally import first_round, ratio
from tsbatch.pool import BLANK, Pool
from tsbatch.verdicts import Verdict

MOST_EXAMPLES = 3
"""A cell gives at most this many correct traces as examples, and as many others."""


class AnswerCount(NamedTuple):
    """An answer count says how many traces of a cell gave one answer and got one verdict."""

    answer: int
    """Its class, or BLANK."""
    verdict: int
    traces: int


def commonest_answers(pool: Pool, question: int, arm: int, most: int) -> list[AnswerCount]:
    """Count a cell's `most` commonest answers, and after them its commonest correct one if that is rarer.

    Programs of one class may differ in their verdicts, and are then counted apart.
    """
    held = question, arm, slice(pool.n[question, arm])
    # One integer for each (answer, verdict) lets np.unique count both at once.
    codes = (pool.answer[held] - BLANK) * len(Verdict) + pool.verdict[held]
    codes, traces = np.unique(codes, return_counts=True)
    answers, verdicts = np.divmod(codes, len(Verdict))
    commonest_first = np.argsort(-traces, kind="stable")
    shown = commonest_first[:most].tolist()
    correct = commonest_first[verdicts[commonest_first] == Verdict.CORRECT]
    if len(correct) and correct[0] not in shown:
        shown.append(correct[0])
    return [AnswerCount(int(answers[i]) + BLANK, int(verdicts[i]), int(traces[i])) for i in shown]


class Example(NamedTuple):
    """An example points to one trace of a pool that is worth reading."""

    question: int
    arm: int
    position: int
    rare: bool
    """A correct trace of a cell in which at most one in 32 is."""
    rank: int
    """0 for its cell's first correct trace and for its first other one, 1 for the second ones, and so on."""


def example_traces(pool: Pool, base: int | None) -> list[Example]:
    """List the first three correct and the first three other traces of every cell, the most telling first.

    They are ordered by rank, and then by their cell's tier (see `_tiers`). Within a tier the questions take
    turns, so that a short list covers many of them. `base` is the index of the base temperature's arm.
    """
    rate = ratio(pool.c, pool.n)
    rare = (rate > 0) & (rate <= HARD_RATE)
    tiers = _tiers(rate, rare, base)
    turns = _turns(tiers)
    others = ~pool.correct & (pool.verdict != BLANK)
    keyed = []
    for is_correct, traces in ((True, pool.correct), (False, others)):
        for rank, question, arm, position in _first_traces(traces):
            cell = question, arm
            order = rank, int(tiers[cell]), int(turns[cell]), question, not is_correct
            keyed.append((order, Example(question, arm, position, is_correct and bool(rare[cell]), rank)))
    return [example for _, example in sorted(keyed)]


def _tiers(rate: np.ndarray, rare: np.ndarray, base: int | None) -> np.ndarray:
    """Grade how telling each cell is, from its share of correct traces. All shapes are [question, arm].

    Tier 0 is a question's rarest success and its base temperature, 1 its other rare successes, 2 its cells
    with both kinds of trace, 3 those with no correct trace, and 4 the rest.
    """
    arms = np.arange(rate.shape[1])
    rarest_arm = np.where(rare, rate, np.inf).argmin(axis=1)
    leading = (rare & (arms == rarest_arm[:, None])) | (arms == base)
    has_both_kinds = (rate > 0) & (rate < 1)
    return np.select([leading, rare, has_both_kinds, rate == 0], [0, 1, 2, 3], default=4)


def _turns(tiers: np.ndarray) -> np.ndarray:
    """Count, for each cell, the earlier arms of its question in the same tier. Shape [question, arm]."""
    turns = np.zeros_like(tiers)
    for arm in range(tiers.shape[1]):
        turns[:, arm] = (tiers[:, :arm] == tiers[:, [arm]]).sum(axis=1)
    return turns


def _first_traces(flags: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Yield (rank, question, arm, position) of the first few set `flags[question, arm, sample]` of a cell."""
    remaining = flags.copy()
    for rank in range(MOST_EXAMPLES):
        first = first_round(remaining)
        questions, arms = np.nonzero(first)
        positions = first[questions, arms] - 1
        remaining[questions, arms, positions] = False
        for question, arm, position in np.column_stack([questions, arms, positions]).tolist():
            yield rank, question, arm, position
