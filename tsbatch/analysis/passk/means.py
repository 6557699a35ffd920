"""Gives the means over a cell's traces, such as their length, corrected for early exit.

A settled cell holds too many correct traces, as it stopped on them. But its correct traces are a fair sample
of correct ones, and its others of the others. So weighting the two groups by the unbiased Pass@1 is unbiased.
"""

import numpy as np

from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.tally import EntropySums, count, entropy_sums, ratio, token_totals
from tsbatch.pool import Pool


def trace_weights(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Say for how many traces of the full run a correct and another trace stand, as [question, arm]."""
    rates, size = np.nan_to_num(cells_of(pool).rates), pool.full_sizes
    return size * rates / np.maximum(pool.c, 1), size * (1 - rates) / np.maximum(pool.n - pool.c, 1)


def rates_by_rules(pool: Pool) -> np.ndarray:
    """Return Pass@1 by the rules alone, as [question, arm]. It is NaN unless a model graded after them."""
    if (by_rules := pool.correct_by_rules) is None:
        return np.full(pool.n.shape, np.nan)
    correct, other = trace_weights(pool)
    accepted = correct * count(by_rules & pool.correct) + other * count(by_rules & ~pool.correct)
    return ratio(accepted, pool.full_sizes * (pool.n > 0))


def mean_tokens(pool: Pool) -> np.ndarray:
    """Return the mean length of a trace, as [question, arm]. It is NaN if a trace has no count."""
    totals = token_totals(pool)
    if not pool.stopping.is_corrected:
        return ratio(totals, pool.n)
    of_correct = pool.tokens.sum(axis=2, where=pool.correct, dtype=np.int64)
    correct, other = trace_weights(pool)
    return ratio(correct * of_correct + other * (totals - of_correct), pool.full_sizes * (pool.n > 0))


def full_run_entropy(pool: Pool) -> EntropySums:
    """Add up the entropies of each cell, by group. For a settled pool, estimate the sums of the full run."""
    sums = entropy_sums(pool)
    if not pool.stopping.is_corrected:
        return sums
    correct, other = trace_weights(pool)

    def scaled(groups: np.ndarray) -> np.ndarray:
        every, right, wrong = groups
        return np.stack([correct * right + other * (every - right), correct * right, other * wrong])

    return EntropySums(scaled(sums.nats), scaled(sums.traces))
