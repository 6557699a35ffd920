"""Ranks the models of one data set, all on the same questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tsbatch.analysis.compare import LEVEL
from tsbatch.analysis.footing import is_sparse
from tsbatch.analysis.intervals import Difference, holm, paired_difference
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import Curve, curves_together
from tsbatch.analysis.selection import base_arm
from tsbatch.pool import Pool


@dataclass(frozen=True, eq=False)
class RankedModel:
    """A ranked model is one model's place in a ranking, with its results."""

    model: str
    arm: str
    """The label of its base temperature, or of its first arm if it has no temperature."""
    curve: Curve
    cells: Cells
    """Its cells on the ranking's questions, which give Pass@K at any K of the curve's range."""
    gap: Difference | None
    """Its Pass@1 minus the leader's. The leader has none."""
    is_behind: bool
    """The gap holds after Holm's correction for every two models, as the leader was picked from them all."""


@dataclass(frozen=True)
class Ranking:
    """A ranking orders models by Pass@1, each at its base temperature."""

    dataset: str
    places: list[RankedModel]
    """The best first. There is at least one."""

    @property
    def questions(self) -> int:
        return len(self.places[0].curve.questions)

    @property
    def k(self) -> int:
        """Return the largest K that every model reaches."""
        return min(int(place.curve.ks[-1]) for place in self.places)

    def at_k(self, place: RankedModel) -> np.ndarray:
        """Estimate a model's Pass@K at the largest shared K, with shape [question]."""
        return place.cells.pass_at_k([self.k])[:, 0]


def rank(pools: Sequence[Pool], base_temperatures: Sequence[float | None]) -> Ranking | None:
    """Rank pools that list the same questions. It is None if they share none that they have traces of.

    A pool that early exit has biased is left out. So is one that lacks more than a tenth of the questions,
    which would else shrink everyone's, unless fewer than two would remain.
    """
    arms = [base_arm(pool, base) or 0 for pool, base in zip(pools, base_temperatures, strict=True)]
    cells = Cells.side_by_side([cells_of(pool).at([arm]) for pool, arm in zip(pools, arms, strict=True)])
    usable, is_whole = cells.size.any(axis=0), ~is_sparse(cells.size)
    if np.count_nonzero(usable & is_whole) > 1:
        usable &= is_whole
    columns = {pools[column].model: column for column in np.flatnonzero(usable).tolist()}
    curves = curves_together(cells, {model: np.array([column]) for model, column in columns.items()})
    if not curves:
        return None
    order = sorted(curves, key=lambda model: -curves[model].mean[0])
    gaps = {
        (first, second): paired_difference(curves[second].by_question[:, 0] - curves[first].by_question[:, 0])
        for first, second in combinations(order, 2)
    }
    is_sure = dict(
        zip(gaps, (holm(np.array([gap.p for gap in gaps.values()])) < LEVEL).tolist(), strict=True)
    )
    places = [
        RankedModel(
            model,
            pools[columns[model]].arms[arms[columns[model]]],
            curves[model],
            cells.at([columns[model]]).of(curves[model].questions),
            gaps.get((order[0], model)),
            is_sure.get((order[0], model), False),
        )
        for model in order
    ]
    return Ranking(pools[0].dataset, places)
