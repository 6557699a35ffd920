"""Which arms of a pool a figure stands on. Arms are given as indices into `pool.arms`."""

import numpy as np

from tsbatch.pool import Pool

DEFAULT_BASE = 0.6


def plain_arms(pool: Pool) -> np.ndarray:
    """The temperatures that hold any trace, 0 included, ascending: those of Pass@All."""
    return np.flatnonzero(~np.isnan(pool.temperatures) & pool.n.any(axis=0))


def mixed_arms(pool: Pool) -> np.ndarray:
    """The temperatures above 0 that hold any trace, ascending: those of the mix."""
    return np.flatnonzero((pool.temperatures > 0) & pool.n.any(axis=0))


def base_arm(pool: Pool, base_temperature: float | None) -> int | None:
    """The sampled temperature nearest to `base_temperature` (0.6 if None), or None if there is none.

    Of two that are equally near it is the lower, unless that is 0.
    """
    wanted = DEFAULT_BASE if base_temperature is None else base_temperature
    temperatures = pool.temperatures
    return min(
        plain_arms(pool).tolist(),
        key=lambda arm: (round(abs(temperatures[arm] - wanted), 9), temperatures[arm] == 0),
        default=None,
    )


def questions_with(pool: Pool, arms: np.ndarray | list[int]) -> np.ndarray:
    """Indices of the questions that hold a trace at every one of `arms`; none if there are no arms."""
    return np.flatnonzero((pool.n[:, arms] > 0).all(axis=1) & (len(arms) > 0))


def planned(pool: Pool) -> np.ndarray:
    """[question, arm]: the size of each pool in the finished run without early exit."""
    return np.maximum(pool.planned, pool.n)
