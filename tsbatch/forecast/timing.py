"""Forecasts the time that shards take, one by one and side by side."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import sqrt

from tsbatch.forecast.estimate import Estimate

NOISE = Estimate(1, 0.85, 1.15)
"""Nodes differ, and so does one node from hour to hour."""


@dataclass(frozen=True)
class PilotPace:
    """A pace scales the time of a model's pilot to other numbers of tokens.

    The pilot ended with a batch that ran empty, and it may never have filled one.
    """

    tokens: float
    seconds: float
    longest: int
    """Tokens of the longest trace."""
    batch: int
    """Traces that the engine has in flight when it is full."""

    def _steps(self, tokens: float) -> float:
        """Count decoding steps: full batches, then the last long traces, which have about half to go."""
        return max(self.longest, tokens / self.batch + self.longest / 2)

    def seconds_for(self, tokens: float) -> Estimate:
        """Estimate the seconds that drawing `tokens` takes.

        If arithmetic limits the device, the time grows with the tokens. If memory does, it grows with the
        decoding steps, however empty the batch is. The truth lies between the two.
        """
        by_token = self.seconds * tokens / self.tokens
        by_step = self.seconds * self._steps(tokens) / self._steps(self.tokens)
        return Estimate(sqrt(by_token * by_step), min(by_token, by_step), max(by_token, by_step)) * NOISE

    def tokens_in(self, seconds: float) -> float:
        """Return the tokens that can be drawn in `seconds`, by inverting `seconds_for`."""
        low, high = 0.0, self.tokens
        while self.seconds_for(high).value < seconds:
            high *= 2
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if self.seconds_for(middle).value < seconds else (low, middle)
        return low


def makespan(tasks: Sequence[Estimate], parallel: int) -> Estimate:
    """Estimate when the last array task ends, if each in turn takes the first free of `parallel` places."""

    def end(durations: Iterable[float]) -> float:
        free_at = [0.0] * parallel
        for duration in durations:
            heapq.heapreplace(free_at, free_at[0] + duration)
        return max(free_at)

    return Estimate(*map(end, zip(*tasks, strict=True))) if tasks else Estimate.exactly(0)
