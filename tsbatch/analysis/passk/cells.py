"""Estimates Pass@K from the counts of cells, whether they were drawn in full or have settled."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from tsbatch.analysis.passk.estimators import miss, stopped_miss
from tsbatch.pool import Pool
from tsbatch.stopping import InFull, Stopping

Indices = np.ndarray | Sequence[int]


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells hold all that Pass@K is estimated from, as [question, arm] arrays.

    The arms may come from several pools.
    """

    n: np.ndarray
    c: np.ndarray
    counted: np.ndarray
    """The traces that count as correct. It is `c`, or more where the last step alone decides."""
    size: np.ndarray
    """The largest K that the cell gives: `n`, or in a settled run what the cell was planned to hold."""
    before: np.ndarray
    """The traces before the last wave of a cell that holds `enough` correct ones. It is 0 for all others."""
    enough: np.ndarray

    @classmethod
    def full(cls, n: np.ndarray, c: np.ndarray) -> "Cells":
        """Describe cells whose sizes did not depend on their traces."""
        return cls.stopped(n, c, n, InFull())

    @classmethod
    def stopped(cls, n: np.ndarray, c: np.ndarray, size: np.ndarray, stopping: Stopping) -> "Cells":
        """Describe cells that have been cut at their stops, or that reached their `size`."""
        return cls(n, c, c, size, *stopping.last_waves(n, c))

    @classmethod
    def side_by_side(cls, parts: Sequence["Cells"]) -> "Cells":
        """Join the arms of cells that have the same questions."""
        return cls(*(np.hstack([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def of(self, questions: Indices) -> "Cells":
        """Keep these questions, given by index."""
        return Cells(*(getattr(self, field.name)[questions] for field in fields(self)))

    def at(self, arms: Indices) -> "Cells":
        """Keep these arms, given by index."""
        return Cells(*(getattr(self, field.name)[:, arms] for field in fields(self)))

    def counting(self, counted: np.ndarray | None) -> "Cells":
        """Count the traces of another verdict as correct. None keeps the grader's.

        In a cell that has settled, that verdict must accept every trace that the grader does.
        """
        return self if counted is None else replace(self, counted=counted)

    @property
    def reach(self) -> np.ndarray:
        """Return each question's largest K that can be split evenly: the arms times their smallest size."""
        arms = self.size.shape[1]
        return arms * self.size.min(axis=1) if arms else np.zeros(len(self.size), dtype=np.int64)

    def miss(self, k: ArrayLike) -> np.ndarray:
        """Estimate (1 - p)^k for each cell. `k` broadcasts to the result's shape, [question, arm, K].

        It is NaN where k exceeds the cell's size.
        """
        held = self.n[..., None]
        missed = miss(held, self.counted[..., None], np.minimum(k, held))
        if (stopped := self.before > 0).any():
            n, c, before, enough = (values[stopped] for values in (self.n, self.c, self.before, self.enough))
            ks = np.broadcast_to(k, missed.shape)[stopped]
            missed[stopped] = stopped_miss(n, c, before, enough, ks)
            if (added := self.counted[stopped] - c).any():
                # The stop says nothing about the order of the wrong traces among themselves.
                wrong = (n - c)[:, None]
                missed[stopped] *= miss(wrong, np.maximum(added, 0)[:, None], np.minimum(ks, wrong))
        return np.where(np.greater(k, self.size[..., None]), np.nan, missed)

    @property
    def rates(self) -> np.ndarray:
        """Estimate each cell's Pass@1, with shape [question, arm]. It is NaN for an empty cell."""
        plain = self.counted / np.where(self.n > 0, self.n, np.nan)
        return np.where(self.before > 0, 1 - self.miss(1)[..., 0], plain) if self.before.any() else plain

    def pass_at_k(self, ks: ArrayLike) -> np.ndarray:
        """Estimate Pass@K with K split evenly over the arms, with shape [question, K].

        Where the number of arms does not divide K, this is the mean over every choice of the arms that get
        one more. It is NaN where K exceeds the question's reach.
        """
        ks, arms = np.asarray(ks), self.n.shape[1]
        if arms == 1:
            return np.where(ks == 1, self.rates, 1 - self.miss(ks)[:, 0])
        missed = self.both_miss(range(arms), (), ks)
        return np.clip(1 - missed, 0, 1) * self.counted.any(axis=1, keepdims=True)

    def both_miss(self, first: Indices, second: Indices, ks: np.ndarray) -> np.ndarray:
        """Estimate the chance that two independent sets of K traces are all wrong, as [question, K].

        Each set is split evenly over its own arms, which the two may share. `second` may be empty.
        """
        splits = _Split.of(first, ks), _Split.of(second, ks)
        arms = sorted({*first, *second})
        cells = self.at(arms)
        member = np.array([np.isin(arms, list(side)) for side in (first, second)])[..., None]
        # `missed[i, j]` is for the arms being among the odd ones of the first set (i) and of the second (j).
        missed = {
            (i, j): cells.miss(member[0] * splits[0].samples(i) + member[1] * splits[1].samples(j))
            for i, j in product(*(range(1 + split.odd.any()) for split in splits))
        }
        # `sums[a, b]` adds up over all choices of a odd arms for the first set and b for the second.
        rows, columns = (split.odd.max(initial=0) + 1 for split in splits)
        sums = np.zeros((rows, columns, len(self.n), len(ks)))
        sums[0, 0] = 1
        for arm in range(len(arms)):
            so_far, sums = sums, sums * missed[0, 0][:, arm]
            for (i, j), chance in missed.items():
                if (i or j) and i <= member[0, arm, 0] and j <= member[1, arm, 0]:
                    sums[i:, j:] += so_far[: rows - i, : columns - j] * chance[:, arm]
        chosen = sums[splits[0].odd, splits[1].odd, :, np.arange(len(ks))].T
        return chosen / (splits[0].choices * splits[1].choices)


@dataclass(frozen=True)
class _Split:
    """A split divides each of several K evenly over some arms. All arrays have shape [K]."""

    usual: np.ndarray
    """The samples of most arms."""
    odd: np.ndarray
    """How many arms get `step` more than that."""
    step: np.ndarray
    """1 or -1, whichever makes the odd arms fewer; 0 if there are none."""
    choices: np.ndarray
    """The number of ways to choose the odd arms."""

    @classmethod
    def of(cls, arms: Indices, ks: np.ndarray) -> "_Split":
        count = max(len(arms), 1)
        usual = (ks + count // 2) // count
        left = ks - usual * count
        return cls(usual, abs(left), np.sign(left), np.array([float(comb(count, odd)) for odd in abs(left)]))

    def samples(self, is_odd: int) -> np.ndarray:
        return self.usual + is_odd * self.step


def cells_of(pool: Pool) -> Cells:
    """Describe a pool's cells. If early exit has biased the pool, every size is 0, and no K is reached."""
    pool = pool.as_drawn()
    return Cells.stopped(pool.n, pool.c, pool.stopping.reach(pool.n, pool.c, pool.full_sizes), pool.stopping)
