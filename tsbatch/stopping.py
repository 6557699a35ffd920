"""The ways in which the cells of a pool can have stopped, and what each way leaves to be estimated.

Counts are arrays over [question, arm]: `n` traces, `c` of them correct, and `planned` if nothing stops.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tsbatch.marks import Mark


@dataclass(frozen=True)
class Stopping:
    """A stopping says why each cell has the size that it has. By default, it allows no estimate."""

    name: ClassVar[str | None]
    """Its value in the column `early_exit`."""
    mark: ClassVar[Mark | None] = Mark(
        "early exit", "Sampling stopped early, which biases Pass@K and Avg@N, so those figures are withheld."
    )
    cause: ClassVar[str] = "sampling stopped early"
    """Why Pass@K is withheld, if it is."""
    remedy: ClassVar[str] = "For Pass@K, turn `early_exit` off and launch again, which draws only the rest."
    fair_part: ClassVar[str] = ""
    """The words for the traces that `fair_sizes` keeps, if they are only some."""
    is_in_full: ClassVar[bool] = False
    """No cell's size depends on its traces."""
    is_corrected: ClassVar[bool] = False
    """Correct traces are too many in the counts, by an amount that the estimates make up for."""
    is_in_order: ClassVar[bool] = True
    """Each cell holds its first traces, so a vote can be replayed on them."""
    shows_solved: ClassVar[bool] = True
    """A question stops early only once it is solved."""
    exits_when_solved: ClassVar[bool] = False
    """All cells of a question stop at its first correct trace."""

    @property
    def is_biased(self) -> bool:
        """Say whether Pass@K cannot be estimated."""
        return not (self.is_in_full or self.is_corrected)

    def stops(self, correct: np.ndarray, n: np.ndarray, planned: np.ndarray) -> np.ndarray:
        """Count each cell's traces up to its stop, from its bool [question, arm, sample] verdicts."""
        return n

    def has_stopped(self, n: ArrayLike, c: ArrayLike, samples: ArrayLike) -> np.ndarray:
        """Flag the cells that need no more traces, as far as their own counts show."""
        return np.greater_equal(n, samples) | self.is_biased

    def reach(self, n: np.ndarray, c: np.ndarray, planned: np.ndarray) -> np.ndarray:
        """Return the largest K for which each cell gives Pass@K."""
        return np.zeros_like(n)

    def last_waves(self, n: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `before` and `enough` of `Cells`, by which Pass@K is corrected."""
        return np.zeros_like(n), np.zeros_like(n)

    def fair_sizes(self, planned: np.ndarray) -> np.ndarray | None:
        """Count the first traces of cells that stop early which are drawn in any case, if there are any."""
        return None


@dataclass(frozen=True)
class InFull(Stopping):
    """Every cell is drawn to a size that was fixed beforehand."""

    name = mark = None
    is_in_full = True

    def reach(self, n: np.ndarray, c: np.ndarray, planned: np.ndarray) -> np.ndarray:
        return n


@dataclass(frozen=True)
class ByVote(Stopping):
    """A question stops once its temperatures agree on an answer, right or wrong."""

    name = "vote"
    shows_solved = False


@dataclass(frozen=True)
class ByVerifier(Stopping):
    """A question stops at its first correct trace."""

    name = "verifier"
    exits_when_solved = True


@dataclass(frozen=True)
class Selected(Stopping):
    """Traces were kept or left out by their length, their text or their verdict."""

    name = "selected"
    mark = Mark(
        "selected",
        "Which traces there are depends on their lengths, texts or verdicts. That biases Pass@K, Avg@N and "
        "votes, so those figures are withheld.",
    )
    cause = "some of its traces were left out"
    remedy = "For Pass@K, finish the run, or import an export of it that leaves no trace out."
    is_in_order = shows_solved = False


@dataclass(frozen=True)
class Settled(Stopping):
    """A cell is drawn in waves that double, and stops after the wave that settles it.

    The rule is a pure function of a cell's verdicts in sample order. So the job that samples, the search for
    missing work, the estimator of Pass@K and a simulation on a full run all replay it, and agree.
    """

    name = "settled"
    mark = Mark(
        "settled",
        "Cells stopped once they held enough correct traces. Pass@K, entropy and lengths are corrected for "
        "that. Votes and the shares of lost traces come from the first wave, and counts are of what was "
        "drawn. The test of preferences has fewer traces, and finds less. Each question's preferred "
        "temperature is withheld.",
    )
    fair_part = "the first wave of each cell"
    is_corrected = True

    first_wave: int = 16
    """The config's `wave_rounds`."""
    after: int = 4
    """The config's `settled_after`: a cell is settled once it holds so many correct traces."""

    def wave_ends(self, samples: int) -> list[int]:
        """List the sizes of a cell after each wave: the first wave, twice that, ... and at last `samples`."""
        ends = [min(self.first_wave, samples)]
        while ends[-1] < samples:
            ends.append(min(2 * ends[-1], samples))
        return ends

    def before_last_wave(self, n: ArrayLike) -> np.ndarray:
        """Count the traces that cells of `n` traces had before their last wave, or 0 if they had only one."""
        starts = np.array([0, *self.wave_ends(int(np.max(n, initial=0)))])
        return starts[np.maximum(np.searchsorted(starts, n) - 1, 0)]

    def needed(self, correct: np.ndarray, n: ArrayLike, samples: ArrayLike) -> np.ndarray:
        """Return each cell's stop, or the end of its next wave if its first `n` traces do not show the stop.

        `correct` is bool [..., sample], or counts for cells that stop together. `n` counts the traces that
        are graded, and `samples` those of a cell that never settles; both broadcast to [...]. A cell has
        stopped where the result is at most `n`.
        """
        needed = np.broadcast_to(samples, correct.shape[:-1]).copy()
        found, start = np.zeros(needed.shape, int), 0
        for end in self.wave_ends(int(needed.max(initial=0))):
            found += correct[..., start:end].sum(axis=-1)
            needed[(end < needed) & ((found >= self.after) | np.greater(end, n))] = end
            start = end
        return needed

    def has_stopped(self, n: ArrayLike, c: ArrayLike, samples: ArrayLike) -> np.ndarray:
        """Flag the cells that need no more traces, given their counts when cut at their stop.

        Such a cell gives Pass@K for every K up to `samples`. Any other is of a partial run, and reaches `n`.
        """
        ends_a_wave = np.isin(n, self.wave_ends(2 * int(np.max(n, initial=1))))
        return np.greater_equal(n, samples) | (ends_a_wave & np.greater_equal(c, self.after))

    def stops(self, correct: np.ndarray, n: np.ndarray, planned: np.ndarray) -> np.ndarray:
        return np.minimum(n, self.needed(correct, n, planned))

    def reach(self, n: np.ndarray, c: np.ndarray, planned: np.ndarray) -> np.ndarray:
        # Hard cells finish last. So while a run is partial, all cells of an arm stop at the least that an
        # unfinished one holds: choosing cells by their own size would choose the easy ones.
        most = planned.max(initial=0)
        unfinished = (n > 0) & ~self.has_stopped(n, c, planned)
        return np.minimum(planned, np.where(unfinished, n, most).min(axis=0, initial=most)) * (n > 0)

    def last_waves(self, n: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(c >= self.after, self.before_last_wave(n), 0), np.full_like(n, self.after)

    def fair_sizes(self, planned: np.ndarray) -> np.ndarray:
        return np.minimum(planned, self.first_wave)


STOPPINGS: dict[str | None, type[Stopping]] = {
    kind.name: kind for kind in (InFull, Settled, ByVote, ByVerifier, Selected)
}
"""Each kind by its name."""


def common_stopping(stoppings: Iterable[Stopping]) -> Stopping:
    """Return the rule to replay on cells of which each was drawn by one of `stoppings`.

    It stops no later than any of them, so it never reads a trace that one of them left out.
    """
    early = {stopping for stopping in stoppings if not stopping.is_in_full}
    if len(early) < 2:
        return early.pop() if early else InFull()
    settled = [stopping for stopping in early if isinstance(stopping, Settled)]
    if len(settled) == len(early) and len({rule.first_wave for rule in settled}) == 1:
        return min(settled, key=lambda rule: rule.after)
    return Selected()
