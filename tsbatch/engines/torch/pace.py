"""Choose the next steps: how many there are before the host looks in, and how many guesses each holds."""

from typing import Literal

import numpy as np

from tsbatch.engines.torch.runner import StepRunner
from tsbatch.engines.torch.step import Shape

FEWEST_STEPS, MOST_STEPS, _MOST_SECONDS = 4, 32, 0.25
"""These bound the steps between two looks, on a device that works on its own."""
_LOOK_SECONDS = 0.002
"""A look stops a GPU for about so long."""
_STEPS_BETWEEN_TRIALS = 16
"""While guessing does not pay, one step in so many ranks its guesses all the same, to see when it would."""
_CAUTION = 1.2
"""Guesses must pay even if they take this many times as long as foreseen."""


class Pace:
    """A pace weighs the tokens that guesses are likely to add against the time that they take.

    A step takes the time that its shape took at the start, with an empty cache, and some more for reading
    the cache. Guesses add to the first part only. So they pay with long traces or few, and not where
    arithmetic is the limit.
    """

    def __init__(self, runner: StepRunner, guesses: int | Literal["auto"]) -> None:
        """Given a number, each row has so many guesses while they fit into a step."""
        self._runner, self._largest = runner, runner.stepper.largest
        self._is_auto = guesses == "auto"
        self._guesses = self._largest.guesses if guesses == "auto" else guesses
        self._sizes = np.array(runner.timed_sizes())
        self._seconds, self._cache_seconds = _MOST_SECONDS, 0.0
        self._halts = 0.0
        """The share of rows that halt in a step."""
        self._gains = np.zeros(1)
        """The tokens that the likeliest 0, 1, 2, ... guesses of a step add."""
        self._rows, self._steps_since_trial = 1, _STEPS_BETWEEN_TRIALS
        self._empty_seconds: dict[int, list[float]] = {}
        if self._is_auto:
            guessing = plain = [self._time(size, self._guesses) for size in self._sizes]
            if runner.runs_ahead:  # on a CPU, making the guesses takes no time worth measuring
                plain = [self._time(size, 0) for size in self._sizes if size <= self._largest.rows]
            self._empty_seconds = {0: plain, self._guesses: guessing}

    def _time(self, tokens: int, guesses: int) -> float:
        self._runner.stepper.clear()
        shape = self._runner.shape(tokens, 1 if guesses else tokens, guesses)
        return min(self._runner.start([shape])() for _ in range(2))

    def _without_cache(self, tokens: np.ndarray | int, guesses: int) -> np.ndarray:
        """Return the seconds of steps with so many tokens. Past those timed, they grow with the tokens."""
        seconds = np.maximum.accumulate(self._empty_seconds[guesses])
        sizes = self._sizes[: len(seconds)]
        return np.interp(tokens, sizes, seconds) * np.maximum(1, tokens / sizes[-1])

    def _count_steps(self) -> int:
        """Weigh the time that a look takes against that which halted rows spend waiting for it.

        With n steps between looks, each loses look / n to the one and halts * n / 2 of itself to the other.
        """
        if not self._runner.runs_ahead:
            return 1
        seconds = max(self._seconds, 1e-6)
        best = min((2 * _LOOK_SECONDS / (seconds * self._halts + 1e-9)) ** 0.5, _MOST_SECONDS / seconds)
        return int(np.clip(best, FEWEST_STEPS, MOST_STEPS))

    def plan(self, rows: int) -> list[Shape]:
        """Return the steps to take before the next look."""
        runner, guesses, count = self._runner, self._guesses, self._count_steps()
        plain, most = runner.shape(rows, rows), min(rows * (1 + guesses), self._largest.tokens)
        if not self._is_auto:
            return [runner.shape(most, rows, guesses)] * count
        sizes = np.array(
            sorted(
                {runner.padded(size) for size in np.geomspace(rows, most, 24).round().astype(int).tolist()}
            )
        )
        gains = np.interp((sizes - rows) * self._rows / rows, np.arange(len(self._gains)), self._gains)
        empty = self._without_cache(plain.tokens, 0)
        extra = np.maximum(self._without_cache(sizes, guesses) - empty, 0.01 * empty)
        speeds = (1 + gains / self._rows) / (1 + _CAUTION * extra / (empty + self._cache_seconds))
        if speeds.max() > 1:
            return [runner.shape(int(sizes[speeds.argmax()]), rows, guesses)] * count
        if self._steps_since_trial < _STEPS_BETWEEN_TRIALS:
            return [plain] * count
        return [plain] * (count - 1) + [runner.shape(rows, rows, guesses)]

    def observe(self, shapes: list[Shape], seconds: float, steps: np.ndarray, halted: int) -> None:
        """Hear how long the planned steps took, in how many each row took part, and how many rows halted."""
        last, self._seconds, rows = shapes[-1], seconds / len(shapes), int((steps == len(shapes)).sum())
        self._halts = 0.75 * self._halts + 0.25 * halted / max(1, steps.sum())
        if not self._is_auto:
            return
        empty = float(self._without_cache(shapes[0].tokens, shapes[0].guesses))
        # It rises slowly, as one step that something else held up says nothing of the next.
        found = max(0.0, self._seconds - empty)
        self._cache_seconds = min(found, 0.75 * self._cache_seconds + 0.25 * found)
        self._steps_since_trial += len(shapes)
        if last.guesses and rows:
            chances = self._runner.stepper.chances[: rows * last.guesses].cpu().numpy()
            self._gains, self._rows, self._steps_since_trial = np.append(0, chances.cumsum()), rows, 0
