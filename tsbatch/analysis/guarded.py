"""Guards a pool that stopped early, so that a user's code gets no biased figure from it by accident."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tsbatch.pool import Pool
from tsbatch.stopping import Stopping

_TESTS_FOR_SOLVED = (np.greater, np.equal, np.not_equal)


@dataclass(frozen=True, eq=False)
class GuardedArray(NDArrayOperatorsMixin):
    """This array can be indexed, and given to the estimators of Pass@K. Any other use raises ValueError."""

    drawn: np.ndarray
    stopping: Stopping
    cells: tuple[np.ndarray, ...] = ()
    """For counts of correct traces: the `n` and the reach of the same cells."""

    def __getitem__(self, index: Any) -> "GuardedArray":
        return replace(self, drawn=self.drawn[index], cells=tuple(each[index] for each in self.cells))

    def __len__(self) -> int:
        return len(self.drawn)

    def __iter__(self) -> Iterator["GuardedArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.drawn, name) if name in ("shape", "ndim", "size", "dtype") else self.refuse()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> np.ndarray:
        # A settled cell is solved exactly if the full one is.
        is_with_zero = method == "__call__" and type(inputs[-1]) is int and inputs[-1] == 0
        if not (self.cells and self.stopping.is_corrected and ufunc in _TESTS_FOR_SOLVED and is_with_zero):
            self.refuse()
        return ufunc(self.drawn, 0)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        """Raise the ValueError that says how to get a figure without bias."""
        way = self.stopping.remedy
        if self.stopping.is_corrected:
            way = (
                "For Pass@K and each cell's rate, give pool.n and pool.c to tsbatch.pass_at_k, which "
                "corrects them. For votes, picks and means, take the arrays of pool.fair_part()."
            )
        raise ValueError(
            f"This pool is not drawn in full (early_exit: {self.stopping.name}), so a figure from its arrays "
            f"would be biased. {way} pool.as_drawn() has the plain arrays, which tsbatch.analysis takes."
        )

    __array__ = __bool__ = __int__ = __float__ = __index__ = refuse


class GuardedPool(Pool):
    """In this pool, `c` and every array over traces is a `GuardedArray`."""

    @cached_property
    def _drawn(self) -> Pool:
        return Pool(**{member.name: _unguarded(getattr(self, member.name)) for member in fields(Pool)})

    def as_drawn(self) -> Pool:
        return self._drawn

    def first(self, n: np.ndarray) -> Pool:
        return guarded(self._drawn.first(n))

    def fair_part(self) -> Pool | None:
        return self._drawn.fair_part()

    @property
    def correct(self) -> Any:
        return GuardedArray(self._drawn.correct, self.stopping)

    @property
    def c(self) -> Any:
        reach = self.stopping.reach(self.n, self._drawn.c, self.full_sizes)
        return GuardedArray(self._drawn.c, self.stopping, (self.n, reach))


def guarded(pool: Pool) -> Pool:
    """Return the pool itself if it was drawn in full, and else one whose arrays refuse a biased use."""

    def guard(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: guard(each) for name, each in value.items()}
        is_of_traces = isinstance(value, np.ndarray) and value.ndim == 3
        return GuardedArray(value, pool.stopping) if is_of_traces else value

    if pool.stopping.is_in_full:
        return pool
    return GuardedPool(**{member.name: guard(getattr(pool, member.name)) for member in fields(Pool)})


def _unguarded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unguarded(each) for name, each in value.items()}
    return value.drawn if isinstance(value, GuardedArray) else value
