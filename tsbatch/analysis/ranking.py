"""Ranks the models of one data set, all on the same questions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tsbatch.analysis.failures import lost_shares
from tsbatch.analysis.figure import Contest, Figure
from tsbatch.analysis.footing import is_sparse
from tsbatch.analysis.passk.cells import Cells, Indices, cells_of
from tsbatch.analysis.passk.curves import Curve, curves_together
from tsbatch.analysis.passk.means import rates_by_rules
from tsbatch.analysis.selection import base_arm
from tsbatch.analysis.tally import ratio
from tsbatch.grouping import grouped
from tsbatch.pool import Pool


@dataclass(frozen=True, eq=False)
class Entrant:
    """An entrant is what is kept of a model's pool to rank it or to follow a training: its base cells."""

    model: str
    dataset: str
    step: int | None
    series: str | None
    arm: str
    """The label of its base temperature, or of its first arm if it has no temperature."""
    question_ids: Sequence[str]
    cells: Cells
    entropy: np.ndarray
    """[question]: the mean over the traces, or NaN."""
    by_rules: np.ndarray
    """[question]: Pass@1 by the rules alone. It is NaN unless a model has graded after them."""
    marks: Sequence[str]
    """The names of its pair's marks."""
    in_doubt: Sequence[str]
    cut_off: float
    """These two are as in `Figure`."""

    @classmethod
    def of(
        cls,
        pool: Pool,
        base_temperature: float | None,
        step: int | None = None,
        series: str | None = None,
        marks: Sequence[str] = (),
    ) -> "Entrant | None":
        """Keep a pool's base temperature, or else its first arm. It is None if early exit has biased it."""
        if (fair := pool.fair_part()) is None or not pool.n.any():
            return None
        arm = base_arm(pool, base_temperature) or 0
        values = fair.entropy[:, arm]
        entropy = ratio(np.nansum(values, axis=1, dtype=float), np.isfinite(values).sum(axis=1))
        names = pool.model, pool.dataset, step, series, pool.arms[arm], pool.question_ids
        cut_off = float(np.nan_to_num(lost_shares(fair, "truncated")[arm]))
        arrays = cells_of(pool).at([arm]), entropy, rates_by_rules(pool)[:, arm]
        return cls(*names, *arrays, marks, pool.in_doubt, cut_off)

    @property
    def mean_entropy(self) -> float | None:
        """Return the mean over the questions that have an entropy, if any has."""
        known = self.entropy[~np.isnan(self.entropy)]
        return float(known.mean()) if len(known) else None

    def on(self, questions: Indices) -> "Entrant":
        """Keep these questions, given by index, in this order."""
        return replace(
            self,
            question_ids=[self.question_ids[question] for question in questions],
            cells=self.cells.of(questions),
            entropy=self.entropy[questions],
            by_rules=self.by_rules[questions],
        )

    def at(self, k: int) -> Figure:
        """Return its Pass@K, for a K that all of its questions reach."""
        return Figure(self.model, k, self.cells.pass_at_k([k])[:, 0], self.in_doubt, self.cut_off)


@dataclass(frozen=True, eq=False)
class Ranking:
    """A ranking orders models by Pass@1, each at its base temperature."""

    dataset: str
    entrants: list[Entrant]
    """The best first, all on the same questions. There is at least one."""
    curves: dict[str, Curve]
    """By model."""

    @property
    def questions(self) -> int:
        return len(self.entrants[0].question_ids)

    @property
    def k(self) -> int:
        """Return the largest K that every model reaches."""
        return min(curve.k for curve in self.curves.values())

    @cached_property
    def contest(self) -> Contest:
        """Return the contest by Pass@1."""
        return Contest(entrant.at(1) for entrant in self.entrants)


def rank(entrants: Sequence[Entrant]) -> Ranking | None:
    """Rank models that list the same questions. It is None if they share none that they have traces of.

    One that lacks more than a tenth of the questions is left out, as it would shrink everyone's, unless fewer
    than two would remain.
    """
    cells = Cells.side_by_side([entrant.cells for entrant in entrants])
    usable, is_whole = cells.size.any(axis=0), ~is_sparse(cells.size)
    if np.count_nonzero(usable & is_whole) > 1:
        usable &= is_whole
    columns = np.flatnonzero(usable).tolist()
    if not (curves := curves_together(cells, {entrants[i].model: np.array([i]) for i in columns})):
        return None
    kept = [entrants[i].on(curves[entrants[i].model].questions) for i in columns]
    return Ranking(kept[0].dataset, sorted(kept, key=lambda entrant: -entrant.at(1).value), curves)


def rankings_of(entrants: Iterable[Entrant | None]) -> list[Ranking]:
    """Rank the models of each data set that gives a ranking."""
    return list(filter(None, map(rank, by_dataset(entrants))))


def by_dataset(entrants: Iterable[Entrant | None]) -> list[list[Entrant]]:
    return list(grouped(filter(None, entrants), lambda entrant: entrant.dataset).values())
