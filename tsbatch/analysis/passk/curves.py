"""Computes Pass@K against K, for each question and for the data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tsbatch.analysis.figure import Figure
from tsbatch.analysis.footing import Footing, footing, shared_footings
from tsbatch.analysis.intervals import mean_interval
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.selection import mixed_arms, named_mixes, sparse_arms
from tsbatch.pool import Pool

MIXED = "mixed"


@dataclass(frozen=True, eq=False)
class Curve:
    """A curve holds Pass@K or maj@K of one arm or mix. Every point stands on the same questions."""

    label: str
    """The arm's label, `mixed`, or the name of a mix."""
    arms: np.ndarray
    """Indices of the arms that K is split over."""
    questions: np.ndarray
    """Indices of the questions that reach the largest K."""
    ks: np.ndarray
    by_question: np.ndarray
    """[one of `questions`, K]."""
    cells: Cells
    """Those of `questions` at `arms`, which give Pass@K at any K up to the largest."""
    in_doubt: Sequence[str] = ()

    @classmethod
    def on(
        cls, found: Footing, label: str, arms: np.ndarray, cells: Cells, also: Sequence[int] = ()
    ) -> "Curve":
        """Compute Pass@K on a footing, with K split evenly over `arms` of `cells`.

        Its points are at K = 1, 2, 4, ..., at the footing's K, and at those of `also` that it reaches.
        """
        ks = np.union1d(k_grid(found.k), np.minimum(also, found.k)).astype(np.int64)
        cells = cells.at(arms).of(found.questions)
        return cls(label, arms, found.questions, ks, cells.pass_at_k(ks), cells)

    @property
    def k(self) -> int:
        """Return its largest K."""
        return int(self.ks[-1])

    def at(self, k: int) -> Figure:
        """Return its Pass@K, for any K up to its largest."""
        return Figure(self.label, k, self.cells.pass_at_k([k])[:, 0], self.in_doubt)

    @cached_property
    def _interval(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return mean_interval(self.by_question)

    @property
    def mean(self) -> np.ndarray:
        """Return the mean over the questions, with shape [K]."""
        return self._interval[0]

    @property
    def low(self) -> np.ndarray:
        """Return the lower end of the mean's 95 % interval, with shape [K]."""
        return self._interval[1]

    @property
    def high(self) -> np.ndarray:
        """Return the upper end of the mean's 95 % interval, with shape [K]."""
        return self._interval[2]

    @property
    def negative_log(self) -> np.ndarray:
        """Return -log Pass@K, with shape [K]. It is NaN where Pass@K is 0."""
        return 0.0 - np.log(np.where(self.mean > 0, self.mean, np.nan))


def chances(
    pool: Pool, questions: np.ndarray, arms: np.ndarray, ks: np.ndarray, c: np.ndarray | None = None
) -> np.ndarray:
    """Compute Pass@K with K split evenly over `arms`, with shape [one of `questions`, one of `ks`].

    If `c[question, arm]` is given, it replaces the pool's own counts of correct traces.
    """
    return cells_of(pool).counting(c).at(arms).of(questions).pass_at_k(ks)


def mixes(pool: Pool) -> dict[str, np.ndarray]:
    """Return the arms of the mix and of each named mix, by label. A mix without arms is left out."""
    arms = mixed_arms(pool)
    return ({MIXED: arms} if len(arms) else {}) | named_mixes(pool)


def ways(pool: Pool) -> dict[str, np.ndarray]:
    """Return the arms of every way to spend K samples, by label: each arm alone, and then the mixes."""
    return {label: np.array([arm]) for arm, label in enumerate(pool.arms)} | mixes(pool)


def curve(pool: Pool, label: str, arms: np.ndarray) -> Curve | None:
    """Compute the curve of K split evenly over `arms`, as far as nine in ten of its questions reach.

    It is None if no question has them all, or if early exit has biased the pool.
    """
    cells = cells_of(pool)
    found = footing(cells.at(arms).reach)
    return Curve.on(found, label, arms, cells) if found else None


def curves(pool: Pool) -> dict[str, Curve]:
    """Compute the curve of every arm and mix, by label. Each stands on its own questions."""
    return {label: found for label, arms in ways(pool).items() if (found := curve(pool, label, arms))}


def shared_ways(pool: Pool) -> dict[str, np.ndarray]:
    """Return those of `ways` that can be shown side by side: all but the sparse arms."""
    sparse = {pool.arms[arm] for arm in sparse_arms(pool)}
    return {label: arms for label, arms in ways(pool).items() if label not in sparse}


def shared_footing(pool: Pool, *sides: np.ndarray) -> Footing | None:
    """Find the questions on which all of a pair's arms and mixes are compared, and the K that `sides` reach.

    Each side is some arms that K is split over. With one set of questions, a name at a K has one value in
    every table. Only a sparse arm among the sides leaves fewer questions.
    """
    cells, everyone = cells_of(pool), [*sides, *shared_ways(pool).values()]
    found = shared_footings(*(cells.at(arms).reach for arms in everyone))
    return Footing(found[0].questions, min(each.k for each in found[: len(sides) or None])) if found else None


def shared_questions(pool: Pool) -> np.ndarray:
    """Return the indices of the questions of `shared_footing`. There may be none."""
    return found.questions if (found := shared_footing(pool)) else np.zeros(0, np.int64)


def shared_curves(pool: Pool) -> dict[str, Curve]:
    """Compute the curves of `shared_ways`, on `shared_questions`. These are the ones to show together."""
    found = curves_together(cells_of(pool), shared_ways(pool))
    return {label: replace(curve, in_doubt=pool.in_doubt) for label, curve in found.items()}


def curves_together(cells: Cells, wanted: Mapping[str, np.ndarray]) -> dict[str, Curve]:
    """Compute the curve of each label's arms, all on the same questions, or none if they share none.

    Each has a point wherever a shorter one ends, so that the two can be compared there.
    """
    footings = shared_footings(*(cells.at(arms).reach for arms in wanted.values()))
    return {
        label: Curve.on(found, label, arms, cells, [other.k for other in footings])
        for found, (label, arms) in zip(footings, wanted.items(), strict=False)
    }


def question_curves(pool: Pool, question: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Compute (K, Pass@K) of one question as far as its own cells reach, by label, with the mixes last."""
    cells, found = cells_of(pool).of([question]), {}
    for label, arms in ways(pool).items():
        if len(ks := k_grid(cells.at(arms).reach[0])):
            found[label] = ks, cells.at(arms).pass_at_k(ks)[0]
    return found
