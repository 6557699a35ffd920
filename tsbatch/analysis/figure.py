"""Holds a figure with all that it stands on, and decides which of several figures is clearly the best.

A table's cell and the sentence about it are both spelt from one `Figure`, so they cannot disagree.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tsbatch.analysis.intervals import LEVEL, Difference, holm, mean_interval, paired_difference


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure is the Pass@K of one arm, mix or model, with its questions, its K and its doubts."""

    name: str
    k: int
    by_question: np.ndarray
    in_doubt: Sequence[str] = ()
    """The kinds of its pool's severe suspects."""
    cut_off: float = 0.0
    """The share of a model's traces that are truncated and not correct."""

    @property
    def questions(self) -> int:
        return len(self.by_question)

    @property
    def value(self) -> float:
        return float(self.by_question.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Return the ends of its 95 % interval."""
        _, low, high = mean_interval(self.by_question)
        return float(low), float(high)

    def minus(self, other: "Figure") -> Difference:
        """Subtract a figure that stands on the same questions."""
        return paired_difference(self.by_question - other.by_question)


class Contest:
    """A contest orders figures of the same questions and K, and says which are clearly behind the leader.

    One is clearly behind only if all of these hold:

    - Its gap survives Holm's correction for every two figures, as the leader was picked from them all.
    - Neither it nor the leader is in doubt.
    - The gap is larger than the share of traces that it lost to `max_tokens` beyond what the leader lost.
    """

    def __init__(self, figures: Iterable[Figure]) -> None:
        self.leader, *self.others = self.figures = sorted(figures, key=lambda figure: -figure.value)
        # The leader's pairs come first.
        gaps = [second.minus(first) for first, second in combinations(self.figures, 2)]
        is_sure = holm(np.array([gap.p for gap in gaps])) < LEVEL
        self.gaps = dict(zip(self.others, gaps, strict=False))
        """Each of the others minus the leader."""
        self.near = [figure for figure, sure in zip(self.others, is_sure, strict=False) if not sure]
        """Those whose gap could be chance."""
        self.handicapped = [
            figure
            for figure, gap in self.gaps.items()
            if figure not in self.near and figure.cut_off - self.leader.cut_off >= -gap.delta
        ]
        """Those whose gap is beyond chance, but which truncation could explain."""
        self.rivals = [
            figure
            for figure in self.others
            if figure in self.near or figure in self.handicapped or figure.in_doubt or self.leader.in_doubt
        ]
        """Those that are not clearly behind. Without any, the leader is the winner."""
