"""Estimates figures, with ranges, from a pilot: a sample of questions, then of their traces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, variance

Z = 2.2
"""Standard errors to each side. Lengths are skewed, so 1.96 covers less than 95 %."""


@dataclass(frozen=True)
class Estimate:
    """An estimate is an expected value, with the low and the high end of its range."""

    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> "Estimate":
        return cls(value, value, value)

    @classmethod
    def total(cls, terms: Iterable["Estimate"]) -> "Estimate":
        """Add estimates. Their ends are added too, as if all of them erred the same way."""
        return sum(terms, cls.exactly(0))

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def __mul__(self, factor: "Estimate | float") -> "Estimate":
        """Multiply the values, and the ends. This is right only for figures that are not negative."""
        factors = factor if isinstance(factor, Estimate) else Estimate.exactly(factor)
        return Estimate(*(mine * theirs for mine, theirs in zip(self, factors, strict=True)))


@dataclass(frozen=True)
class Mean:
    """This is a pilot's estimate of the mean of some signal, over all questions of a pair at one arm."""

    value: float
    error_variance: float
    trace_variance: float
    """The variance between the traces of one question."""

    @classmethod
    def of(cls, by_question: Sequence[Sequence[float]], questions: int) -> "Mean":
        """Estimate the mean over all `questions`, from the values that `by_question` holds for some."""
        means = [fmean(values) for values in by_question]
        between = variance(means) if len(means) > 1 else 0.0
        repeated = [values for values in by_question if len(values) > 1]
        within = fmean(map(variance, repeated)) if repeated else between
        seen = len(means) / questions
        error = (1 - seen) * between / len(means) + seen * within / sum(map(len, by_question))
        return cls(fmean(means), error, within)


def sum_over(traces: Iterable[tuple[int, Mean]]) -> Estimate:
    """Estimate the sum of a signal over new traces, given as (number of traces, their mean)."""
    value = spread = 0.0
    for count, mean in traces:
        value += count * mean.value
        spread += count**2 * mean.error_variance + count * mean.trace_variance
    margin = Z * sqrt(spread)
    return Estimate(value, max(0, value - margin), value + margin)


def share_of(traces: Sequence[tuple[int, Mean]], observed: int) -> Estimate:
    """Estimate the mean of a signal that is 0 or 1, by Wilson's interval, as a pilot may see no 1 at all."""
    total = sum(count for count, _ in traces)
    share = sum(count * mean.value for count, mean in traces) / total
    spread = sum((count / total) ** 2 * mean.error_variance for count, mean in traces)
    effective_n = min(observed, share * (1 - share) / spread) if spread else observed
    margin = Z * sqrt(share * (1 - share) * effective_n + Z**2 / 4)
    low, high = ((share * effective_n + Z**2 / 2 + side) / (effective_n + Z**2) for side in (-margin, margin))
    return Estimate(share, max(0, min(low, share)), min(1, max(high, share)))
