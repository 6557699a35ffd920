"""Gives 95 % intervals over questions, and holds a difference with both of its intervals.

They hold with as few as 30 questions, where one question can carry a result.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Literal, NamedTuple

import numpy as np

LEVEL = 0.05
TAIL = LEVEL / 2
NORMAL_QUANTILE = 1.959964
"""The standard errors that a normal 95 % interval reaches each way."""
POWER_QUANTILE = 0.841621
"""With so many standard errors more between a difference and 0, four runs in five find it."""
MOST_NEEDED = 1_000_000
"""We do not say how many questions or samples would decide a difference if it takes more than this."""
CARRIED_SHARE = 0.9
NOTICEABLE = 0.01
"""A smaller difference is not worth a word."""

Outcome = Literal["better", "worse", "inconclusive", "identical"]


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (mean, low, high) over axis 0.

    `values` lie in [0, 1], have shape [question, ...], and are not empty.

    For values that are all 0 or 1 this is the Clopper-Pearson interval. Otherwise each bound is a quantile of
    the Bayesian bootstrap of the values and one more question at the far end, as a beta distribution with the
    same two moments. It always contains the mean.
    """
    mean = values.mean(axis=0)
    return mean, np.minimum(_lower_bound(values), mean), np.maximum(1 - _lower_bound(1 - values), mean)


def _lower_bound(values: np.ndarray) -> np.ndarray:
    from scipy.special import betaincinv

    points = np.concatenate([values, np.zeros_like(values[:1])])
    mean, variance = points.mean(axis=0), points.var(axis=0) / (len(points) + 1)
    spread = variance > 1e-20
    size = np.where(spread, mean * (1 - mean) / np.where(spread, variance, 1) - 1, 1)
    return np.where(spread, betaincinv(mean * size, (1 - mean) * size, TAIL), 0.0)


class Moments(NamedTuple):
    """Moments are all that the intervals of a paired difference depend on."""

    questions: int
    delta: float
    spread: float
    """The standard deviation of the questions' differences, dividing by their number."""
    rerun_error: float | None = None
    """The standard error of `delta` over other seeds, for these very questions, if it is known."""
    samples: int | None = None
    """The size of the cells behind `rerun_error`. It is None if they settle, as more would not reach them."""

    def with_pseudo_questions(self) -> tuple[float, float]:
        """Return the mean and its standard error, after adding two differences of +1 and -1."""
        points = self.questions + 2
        centre = self.questions * self.delta / points
        squares = self.questions * (self.spread**2 + self.delta**2) + 2 - points * centre**2
        return centre, sqrt(squares / (points - 1) / points)


@dataclass(frozen=True)
class Difference:
    """A difference is one method's chance of solving a question minus another's, over the same questions.

    `low` to `high` holds for other questions of the same kind. `rerun_low` to `rerun_high` holds these very
    questions fixed, and asks what endless samples of them would give.
    """

    delta: float
    low: float
    high: float
    p: float
    """Two-sided; below 0.05 exactly when the interval excludes 0."""
    outcome: Outcome
    """`identical` only where a method is compared with itself, as the mix of one temperature is."""
    questions: int
    carrying_questions: int = 0
    """The fewest questions that hold 90 % of the absolute differences, or 0 if only moments are known."""
    spread: float = 0.0
    rerun_error: float | None = None
    samples: int | None = None
    """These three are as in `Moments`."""

    @classmethod
    def identical(cls, questions: int) -> "Difference":
        """Return the difference of a method from itself, which is exactly 0."""
        return cls(0.0, 0.0, 0.0, 1.0, "identical", questions)

    @classmethod
    def from_moments(cls, moments: Moments) -> "Difference":
        """Give Student's interval, after adding two pseudo-questions at +1 and -1.

        They stand for the rare question that only one method solves, which a small set may not contain.
        """
        from scipy.special import stdtr, stdtrit

        questions, delta = moments.questions, moments.delta
        centre, error = moments.with_pseudo_questions()
        reach = float(stdtrit(questions + 1, 1 - TAIL)) * error
        low, high = min(max(centre - reach, -1.0), delta), max(min(centre + reach, 1.0), delta)
        p = float(2 * stdtr(questions + 1, -abs(centre) / error))
        return cls(low=low, high=high, p=p, outcome=outcome_of(low, high), **moments._asdict())

    @property
    def moments(self) -> Moments:
        return Moments(self.questions, self.delta, self.spread, self.rerun_error, self.samples)

    @property
    def rerun_low(self) -> float | None:
        return (
            None if self.rerun_error is None else max(self.delta - NORMAL_QUANTILE * self.rerun_error, -1.0)
        )

    @property
    def rerun_high(self) -> float | None:
        return None if self.rerun_error is None else min(self.delta + NORMAL_QUANTILE * self.rerun_error, 1.0)

    @property
    def rerun_outcome(self) -> Outcome | None:
        low, high = self.rerun_low, self.rerun_high
        return None if low is None or high is None else outcome_of(low, high)

    @property
    def questions_needed(self) -> int | None:
        """Count the questions, in all, with which four runs in five would decide an inconclusive difference.

        It supposes that the true difference and its spread are those seen. It is None if the difference is
        not inconclusive, or too near 0.
        """

        def decides(questions: int) -> bool:
            centre, error = Moments(questions, self.delta, self.spread).with_pseudo_questions()
            chance = self.spread * sqrt(questions) / (questions + 2)
            # Student's quantile exceeds the normal one by about 2.4 over the degrees of freedom.
            return abs(centre) >= (NORMAL_QUANTILE + 2.4 / (questions + 1)) * error + POWER_QUANTILE * chance

        if self.outcome != "inconclusive" or not decides(MOST_NEEDED):
            return None
        return bisect_left(range(MOST_NEEDED), True, lo=self.questions + 1, key=decides)

    @property
    def samples_needed(self) -> int | None:
        """Count the samples a cell with which four runs in five would decide an inconclusive rerun interval.

        It supposes that the true difference is the one seen, and that K stays.
        """
        if not (self.rerun_error and self.samples) or self.rerun_outcome != "inconclusive":
            return None
        needed = self.samples * ((NORMAL_QUANTILE + POWER_QUANTILE) * self.rerun_error) ** 2
        return ceil(needed / self.delta**2) if needed <= MOST_NEEDED * self.delta**2 else None


def outcome_of(low: float, high: float) -> Outcome:
    """Say what the interval of a difference shows."""
    return "better" if low > 0 else "worse" if high < 0 else "inconclusive"


def paired_difference(
    differences: np.ndarray, rerun_error: float | None = None, samples: int | None = None
) -> Difference:
    """Summarise [question] differences in [-1, 1], at least one. A `rerun_error` of NaN counts as None."""
    error = None if rerun_error is None or np.isnan(rerun_error) else float(rerun_error)
    moments = Moments(len(differences), float(differences.mean()), float(differences.std()), error, samples)
    held = np.cumsum(np.sort(np.abs(differences))[::-1])
    carrying = int(np.searchsorted(held, CARRIED_SHARE * held[-1] - 1e-12)) + 1 if held[-1] > 1e-9 else 0
    return replace(Difference.from_moments(moments), carrying_questions=carrying)


def pooled_difference(parts: Sequence[Moments]) -> Difference:
    """Join the differences on several data sets into one, in which every question counts once."""
    questions = sum(part.questions for part in parts)
    delta = sum(part.questions * part.delta for part in parts) / questions
    squares = sum(part.questions * (part.spread**2 + (part.delta - delta) ** 2) for part in parts)
    moments = Moments(questions, delta, sqrt(squares / questions))
    variances = [(part.questions * part.rerun_error) ** 2 for part in parts if part.rerun_error is not None]
    if len(variances) == len(parts):
        moments = moments._replace(rerun_error=sqrt(sum(variances)) / questions)
        # Where the data sets differ in their samples, this one size would give the same error.
        if any(variances) and all(sizes := [part.samples or 0 for part in parts]):
            moments = moments._replace(samples=round(np.average(sizes, weights=variances)))
    return Difference.from_moments(moments)


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's method: rejecting those below 0.05 errs in at most 5 % of families."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return adjusted
