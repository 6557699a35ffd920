"""Finds which temperatures solve which questions, and how often."""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.intervals import mean_interval
from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.passk.chance import HARD_RATE
from tsbatch.analysis.passk.curves import shared_questions
from tsbatch.analysis.passk.heldout import best_of
from tsbatch.analysis.selection import even_arms, labels_of, mixed_arms, questions_with
from tsbatch.analysis.tally import count, ratio
from tsbatch.pool import Pool

EASY_RATE = 0.5
DIFFICULTIES = ("easy", "medium", "hard", "impossible")
UNKNOWN = "unknown"
MOST_SHOWN = 6000
"""No more questions than this are shown one by one, in the page or in a figure."""
MOST_BARS = 32
"""Pass rates of more samples than this, or of uneven numbers of them, are counted in tenths."""


def rates(pool: Pool) -> np.ndarray:
    """Return each cell's Avg@N, with shape [question, arm]. It is NaN for an empty cell.

    It is c / n, corrected where the cell has settled. `vote` and `verifier` bias it, so a grid drawn from
    such a run must say so. Selected traces give none.
    """
    return cells_of(pool).rates if pool.stopping.is_in_order else np.full(pool.n.shape, np.nan)


def shown_questions(questions: int) -> np.ndarray:
    """Choose, by index, the questions to show one by one: all, or always the same random ones."""
    return np.sort(np.random.default_rng(0).permutation(questions)[:MOST_SHOWN])


def pass_rates(pool: Pool) -> np.ndarray:
    """Return each question's share of correct traces over all arms, corrected where cells have settled.

    It is NaN for a question without traces, and for all if early exit has biased the pool.
    """
    cells = cells_of(pool)
    # A settled cell stands for as many traces as it was planned to hold.
    is_exact = (cells.size == cells.n) & (cells.before == 0)
    correct = np.where(is_exact, cells.c, cells.size * np.nan_to_num(cells.rates))
    return ratio(correct.sum(axis=1), cells.size.sum(axis=1))


@dataclass(frozen=True)
class PassRates:
    """This is the histogram of the questions' pass rates. Its first bar is 0, and its last is 1."""

    names: list[str]
    counts: np.ndarray
    samples: tuple[int, int]
    """The fewest and the most traces of a question."""

    @property
    def questions(self) -> int:
        return int(self.counts.sum())

    @property
    def never(self) -> int:
        """Count the questions without a correct trace."""
        return int(self.counts[0])

    @property
    def always(self) -> int:
        """Count the questions whose every trace is correct."""
        return int(self.counts[-1])


def pass_rate_histogram(pool: Pool) -> PassRates | None:
    """Count the questions by their `pass_rates`. It is None unless some question has one from two traces."""
    rate = pass_rates(pool)
    rate, n = rate[~np.isnan(rate)], pool.n.sum(axis=1)[~np.isnan(rate)]
    if (most := int(n.max(initial=0))) < 2:
        return None
    if n.min() == most <= MOST_BARS and pool.stopping.is_in_full:
        names, bars = [f"{c} of {most}" for c in range(most + 1)], np.rint(rate * most)
    else:
        names = ["0%", *(f"{low} to {low + 10}%" for low in range(0, 100, 10)), "100%"]
        bars = np.where(rate > 1 - 1e-12, 11, np.ceil(np.round(10 * rate, 9)))
    return PassRates(names, np.bincount(bars.astype(int), minlength=len(names)), (int(n.min()), most))


def filters_prompts(pool: Pool) -> bool:
    """Say whether a pool looks like a run that filters prompts: one arm, many questions, few samples."""
    return len(pool.arms) == 1 and len(pool.question_ids) >= 100 and 2 <= pool.full_sizes.max() <= MOST_BARS


@dataclass(frozen=True)
class Accuracy:
    """An accuracy holds Avg@N as [temperature] arrays, on the pool's shared questions."""

    labels: list[str]
    questions: int
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    final: np.ndarray | None
    """By the last step alone, for a task that grades every step."""


def accuracy_by_temperature(pool: Pool) -> Accuracy | None:
    """Compute Avg@N and its interval at each temperature that is not sparse, 0 included.

    It is None if early exit has biased the pool, or if no question has every temperature.
    """
    arms, questions = even_arms(pool), shared_questions(pool)
    if len(arms) == 0 or len(questions) == 0:
        return None
    cells = np.ix_(questions, arms)
    final = None
    if pool.final_correct is not None:
        final = cells_of(pool).counting(count(pool.final_correct)).rates[cells].mean(axis=0)
    return Accuracy(labels_of(pool, arms), len(questions), *mean_interval(rates(pool)[cells]), final)


@dataclass(frozen=True)
class Preferences:
    """Preferences record, for each question, the temperature above 0 with its highest Avg@N.

    Tied temperatures share the question's one vote.
    """

    labels: list[str]
    questions: np.ndarray
    """Indices of the questions that have a preference."""
    votes: np.ndarray
    """[one of `questions`, temperature]; each row sums to 1. The histogram is the sum over axis 0."""
    unsolved: int
    indifferent: int
    """Solved equally often at every temperature."""


def preferred_temperatures(pool: Pool) -> Preferences | None:
    """Find the temperature that each question prefers.

    It is None if no question has every temperature of the mix, and unless the pool was drawn in full: the
    rates of settled cells are unbiased, but so noisy that the best of them is spread over all temperatures.
    """
    arms = mixed_arms(pool)
    questions = questions_with(pool, arms)
    if not pool.stopping.is_in_full or len(questions) == 0:
        return None
    rate = rates(pool)[np.ix_(questions, arms)]
    votes, solved = best_of(rate), rate.any(axis=1)
    prefers = ~votes.all(axis=1)
    return Preferences(
        labels_of(pool, arms),
        questions[prefers],
        votes[prefers],
        int((~solved).sum()),
        int((solved & ~prefers).sum()),
    )


def classify(rate: np.ndarray) -> np.ndarray:
    """Name each question's difficulty from its Avg@N. `rate` is [question, temperature]; NaN is passed over.

    `impossible`: no temperature solves it. `easy`: its mean Avg@N is above one half. Of the rest, `hard`:
    some temperature never solves it, or its mean is at most 1 in 32, and else `medium`. `unknown`: no traces.
    """
    mean = ratio(np.nansum(rate, axis=1), count(~np.isnan(rate)))
    return np.select(
        [np.isnan(mean), mean == 0, mean > EASY_RATE, (rate == 0).any(axis=1) | (mean <= HARD_RATE)],
        [UNKNOWN, "impossible", "easy", "hard"],
        "medium",
    )


def difficulties(pool: Pool) -> np.ndarray:
    """Name each question's difficulty, by the temperatures above 0, or by all arms if there is none.

    All are `unknown` if early exit has biased the pool.
    """
    if pool.stopping.is_biased:
        return np.full(len(pool.question_ids), UNKNOWN)
    arms = mixed_arms(pool)
    return classify(rates(pool)[:, arms] if len(arms) else rates(pool))


def examples(pool: Pool) -> dict[str, int]:
    """Pick one question of each difficulty that occurs: the index of its median question by Avg@N.

    Where it can, it takes one with both correct and other traces, as there is more to see.
    """
    names, rate = difficulties(pool), ratio(pool.c.sum(axis=1), pool.n.sum(axis=1))
    found = {}
    for name in DIFFICULTIES:
        members = np.flatnonzero(names == name)
        varied = members[rate[members] < 1]
        members = varied if len(varied) else members
        if len(members):
            found[name] = int(members[np.argsort(rate[members], kind="stable")[len(members) // 2]])
    return found


@dataclass(frozen=True)
class TwoTemperatures:
    """This holds each question's Avg@N at two temperatures, to be plotted against each other."""

    labels: list[str]
    questions: np.ndarray
    """Indices of the questions that have both."""
    rates: np.ndarray
    """[one of `questions`, 2]: Avg@N."""
    difficulty: np.ndarray
    """[one of `questions`]: `classify` on these two alone."""


def two_temperatures(pool: Pool, first: int, second: int) -> TwoTemperatures | None:
    """Compute Avg@N at two arms, given by index. It is None if biased, or if no question has both."""
    arms = np.array([first, second])
    questions = questions_with(pool, arms)
    if pool.stopping.is_biased or len(questions) == 0:
        return None
    rate = rates(pool)[np.ix_(questions, arms)]
    return TwoTemperatures(labels_of(pool, arms), questions, rate, classify(rate))
