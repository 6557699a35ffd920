"""Finds what a lower `max_tokens` would have given, from the lengths of the stored traces.

A trace that is longer than a limit counts as truncated and without an answer. A real trace that is cut off
may have boxed its answer before, so the accuracy here is a lower bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from tsbatch.analysis.tally import question_blocks
from tsbatch.pool import BLANK, Pool
from tsbatch.verdicts import Verdict

MOST_LIMITS = 16


def cut_off(pool: Pool, max_tokens: int | None) -> Pool:
    """Return the pool as if `max_tokens` had been its limit. Signals stay those of the whole traces."""
    if max_tokens is None or not (is_long := pool.tokens > max_tokens).any():
        return pool
    return replace(
        pool,
        verdict=np.where(is_long, np.int8(Verdict.NO_ANSWER), pool.verdict),
        answer=np.where(is_long, np.int32(BLANK), pool.answer),
        tokens=np.minimum(pool.tokens, max_tokens),
        truncated=pool.truncated | is_long,
        final_correct=None if pool.final_correct is None else pool.final_correct & ~is_long,
        doubt=None if pool.doubt is None else pool.doubt * ~is_long,
    )


def limits_of(pool: Pool, max_tokens: int | None) -> np.ndarray:
    """List the limits worth showing: ... 512, 768, 1,024, 1,536 ... over the pool's lengths, then its own.

    The list is empty if no length is known. `max_tokens` is the pool's own limit, if that is known.
    """
    if (longest := int(pool.tokens.max(initial=0))) <= 0:
        return np.zeros(0, np.int64)
    shortest = pool.tokens.min(where=pool.tokens >= 0, initial=longest)
    grid = np.unique(np.outer([2, 3], 1 << np.arange(32)) // 2)
    first, last = max(np.searchsorted(grid, shortest, "right") - 1, 0), np.searchsorted(grid, longest)
    # Where traces were truncated, nothing is known of a limit beyond the longest.
    top = longest if pool.truncated.any() else grid[last]
    limits = np.unique([*grid[first:last], min(top, max(max_tokens or top, longest)), max_tokens or top])
    return limits[-MOST_LIMITS:]


@dataclass(frozen=True)
class WithinLimits:
    """This holds what each cell would have had under each limit, as [question, arm, limit] arrays."""

    correct: np.ndarray
    truncated: np.ndarray
    tokens: np.ndarray
    """The sum over the cell."""
    is_known: np.ndarray
    """[question, arm]: every trace has a count of tokens. The other cells mean nothing."""


def within_limits(pool: Pool, limits: np.ndarray) -> WithinLimits:
    """Count each cell's traces under each of `limits`, which ascend."""
    # Bin 0 takes the padding and unknown lengths, and the last bin what is longer than every limit.
    bins = len(limits) + 2
    bin_of = np.append(np.searchsorted(limits, np.arange(pool.tokens.max(initial=0) + 1)) + 1, 0)
    shape = (*pool.n.shape, len(limits))
    within = WithinLimits(
        np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape), np.zeros(pool.n.shape, bool)
    )
    for block in question_blocks(pool):
        tokens, cells = pool.tokens[block], pool.n[block]
        keys = (bin_of.take(tokens) + bins * np.arange(cells.size).reshape(*cells.shape, 1)).ravel()
        counted = keys[pool.correct[block].ravel()], keys[pool.truncated[block].ravel()], keys
        found = [np.bincount(some, minlength=cells.size * bins) for some in counted]
        found.append(np.bincount(keys, tokens.ravel(), cells.size * bins))
        correct, truncated, traces, spent = np.reshape(found, (4, *cells.shape, bins))[..., 1:].cumsum(
            axis=-1
        )
        longer = (traces[..., -1:] - traces)[..., :-1]
        within.correct[block], within.truncated[block] = correct[..., :-1], truncated[..., :-1] + longer
        within.tokens[block], within.is_known[block] = (
            spent[..., :-1] + longer * limits,
            traces[..., -1] == cells,
        )
    return within
