"""Reduces arrays over [question, arm, sample] to [question, arm], in little memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tsbatch.pool import Pool
from tsbatch.verdicts import Verdict

BLOCK = 1 << 17
"""Traces handled at a time, so that temporary arrays stay in the processor's cache."""


def blocks(rows: int, row_size: int) -> Iterator[slice]:
    """Cut `rows` rows of `row_size` traces into slices of about `BLOCK` traces, and of at least one row."""
    step = max(1, BLOCK // max(row_size, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def question_blocks(pool: Pool) -> Iterator[slice]:
    """Cut a pool's questions into slices of about `BLOCK` traces."""
    questions, arms, samples = pool.verdict.shape
    return blocks(questions, arms * samples)


def count(flags: np.ndarray) -> np.ndarray:
    """Count the true values along the last axis.

    It is several times as fast as `np.count_nonzero` with an axis.
    """
    return np.bitwise_count(np.packbits(flags, axis=-1)).sum(axis=-1, dtype=np.int64)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide `top` by `bottom`, giving NaN where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def first_round(flags: np.ndarray) -> np.ndarray:
    """Find the first true value along the last axis, counted from 1. It is 0 where there is none."""
    if flags.shape[-1] == 0:
        return np.zeros(flags.shape[:-1], dtype=np.int64)
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1) + 1, 0)


def first_round_at_any_arm(flags: np.ndarray) -> np.ndarray:
    """Find each question's first round with a true `flags[question, arm, sample]` at any arm, or 0."""
    return first_round(np.logical_or.reduce(flags, axis=1))


def is_incorrect(verdict: np.ndarray) -> np.ndarray:
    """Flag the verdicts `wrong` and `no_answer`.

    A trace that the grader failed on is neither correct nor incorrect.
    """
    return (verdict == Verdict.WRONG.value) | (verdict == Verdict.NO_ANSWER.value)


def failure_counts(pool: Pool) -> dict[str, np.ndarray]:
    """Count each cell's `truncated`, `no_answer`, `timeout`, `grader_error` and `doubtful` traces."""
    failures = (Verdict.NO_ANSWER, Verdict.TIMEOUT, Verdict.GRADER_ERROR)
    by_verdict = {verdict.label: count(pool.verdict == verdict.value) for verdict in failures}
    doubtful = np.zeros_like(pool.n) if pool.doubt is None else count(pool.doubt > 0)
    return {"truncated": count(pool.truncated), **by_verdict, "doubtful": doubtful}


def doubt_counts(pool: Pool) -> tuple[int, int]:
    """Count the doubtful traces that are not correct, and the questions that only doubtful traces solve."""
    if pool.doubt is None:
        return 0, 0
    is_doubtful = pool.doubt > 0
    is_in_doubt = pool.c.any(axis=1) & ~(pool.correct & ~is_doubtful).any(axis=(1, 2))
    return int(np.count_nonzero(is_doubtful & ~pool.correct)), int(np.count_nonzero(is_in_doubt))


def token_totals(pool: Pool, first: np.ndarray | None = None) -> np.ndarray:
    """Sum the tokens of each cell, or of its `first[question, arm]` traces. The shape is [question, arm].

    NaN where one of those traces is missing or has no count.
    """
    first = pool.n if first is None else first
    totals, depth = np.zeros(pool.n.shape), pool.tokens.shape[2]
    for block in question_blocks(pool) if depth else ():
        tokens, wanted = pool.tokens[block].ravel(), np.clip(first[block].ravel(), 1, depth)
        starts = np.arange(len(wanted)) * depth
        # Each cell gives two stretches of the flat array: the traces to add up, and the rest.
        edges = np.column_stack([starts, starts + wanted]).ravel()
        edges = edges[edges < len(tokens)]
        # Adding in 32 bits is five times as fast, where it cannot overflow.
        bits = np.int32 if int(tokens.max()) * depth < 2**31 else np.int64
        sums, least = np.add.reduceat(tokens, edges, dtype=bits)[::2], np.minimum.reduceat(tokens, edges)[::2]
        totals[block] = np.where(least >= 0, sums, np.nan).reshape(totals[block].shape)
    return np.where(first > depth, np.nan, np.where(first > 0, totals, 0.0))


@dataclass(frozen=True)
class EntropySums:
    """Entropy sums add up the traces that have an entropy, as [group, question, arm] arrays.

    The groups are all, correct and incorrect traces.
    """

    nats: np.ndarray
    traces: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """Return the mean entropy of each group in each cell, or NaN where it has no trace."""
        return ratio(self.nats, self.traces)


def entropy_sums(pool: Pool) -> EntropySums:
    """Add up the entropies of each cell, by group."""
    nats, traces = np.zeros((3, *pool.n.shape)), np.zeros((3, *pool.n.shape), dtype=np.int64)
    for block in question_blocks(pool):
        known = np.isfinite(pool.entropy[block])
        if not known.any():
            continue
        entropy = np.where(known, pool.entropy[block], 0)
        groups = (known, known & pool.correct[block], known & is_incorrect(pool.verdict[block]))
        for group, members in enumerate(groups):
            nats[group, block] = (entropy * members if group else entropy).sum(axis=2, dtype=float)
            traces[group, block] = count(members)
    return EntropySums(nats, traces)


def shuffled(values: np.ndarray, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Copy `values[..., sample]`, with the first `n[...]` of each cell in random order."""
    if (n == values.shape[-1]).all():
        return rng.permuted(values, axis=-1)
    values = values.copy()
    for size in np.unique(n):
        values[n == size, :size] = rng.permuted(values[n == size, :size], axis=1)
    return values
