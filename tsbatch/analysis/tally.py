"""Passes over every trace that reduce [question, arm, sample] to [question, arm], in little memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tsbatch.pool import Pool
from tsbatch.verdicts import Verdict

BLOCK = 1 << 17
"""Traces handled at a time, so that temporary arrays stay in the processor's cache."""


def blocks(rows: int, row_size: int) -> Iterator[slice]:
    step = max(1, BLOCK // max(row_size, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def question_blocks(pool: Pool) -> Iterator[slice]:
    questions, arms, samples = pool.verdict.shape
    return blocks(questions, arms * samples)


def count(flags: np.ndarray) -> np.ndarray:
    """True values along the last axis. Several times as fast as `np.count_nonzero` with an axis."""
    return np.bitwise_count(np.packbits(flags, axis=-1)).sum(axis=-1, dtype=np.int64)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top / bottom, NaN where bottom is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def first_round(flags: np.ndarray) -> np.ndarray:
    """Position of the first true value along the last axis, counted from 1; 0 where there is none."""
    if flags.shape[-1] == 0:
        return np.zeros(flags.shape[:-1], dtype=np.int64)
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1) + 1, 0)


def first_round_at_any_arm(flags: np.ndarray) -> np.ndarray:
    """[question]: `first_round` of `flags[question, arm, sample]`, whichever the arm."""
    return first_round(np.logical_or.reduce(flags, axis=1))


def is_incorrect(verdict: np.ndarray) -> np.ndarray:
    """Wrong, or without an answer. A trace that the grader failed on is neither correct nor incorrect."""
    return (verdict == Verdict.WRONG.value) | (verdict == Verdict.NO_ANSWER.value)


def failure_counts(pool: Pool) -> dict[str, np.ndarray]:
    """[question, arm] counts of `truncated`, `no_answer`, `timeout` and `grader_error` traces."""
    failures = (Verdict.NO_ANSWER, Verdict.TIMEOUT, Verdict.GRADER_ERROR)
    by_verdict = {verdict.label: count(pool.verdict == verdict.value) for verdict in failures}
    return {"truncated": count(pool.truncated), **by_verdict}


def token_totals(pool: Pool, first: np.ndarray | None = None) -> np.ndarray:
    """[question, arm]: tokens of each pool, or of its `first[question, arm]` traces.

    NaN where one of those traces is missing or has no count.
    """
    first = pool.n if first is None else first
    totals = np.empty(pool.n.shape)
    position = np.arange(pool.tokens.shape[2], dtype=np.int32)
    for block in question_blocks(pool):
        tokens = pool.tokens[block]
        known = (tokens >= 0) & (position < first[block, :, None].astype(np.int32))
        sums = (tokens * known).sum(axis=2, dtype=np.int64)
        totals[block] = np.where(count(known) == first[block], sums, np.nan)
    return totals


@dataclass(frozen=True)
class EntropySums:
    """[group, question, arm], for the groups all, correct and incorrect, over traces with an entropy."""

    nats: np.ndarray
    traces: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return ratio(self.nats, self.traces)


def entropy_sums(pool: Pool) -> EntropySums:
    nats, traces = np.zeros((3, *pool.n.shape)), np.zeros((3, *pool.n.shape), dtype=np.int64)
    for block in question_blocks(pool):
        known = np.isfinite(pool.entropy[block])
        if not known.any():
            continue
        entropy = np.where(known, pool.entropy[block], 0).astype(float)
        groups = (known, known & pool.correct[block], known & is_incorrect(pool.verdict[block]))
        for group, members in enumerate(groups):
            nats[group, block] = np.einsum("qas,qas->qa", entropy, members.astype(float))
            traces[group, block] = count(members)
    return EntropySums(nats, traces)


def shuffled(values: np.ndarray, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A copy of `values[..., sample]` with the first `n[...]` of each pool in random order."""
    values = values.copy()
    for size in np.unique(n):
        values[n == size, :size] = rng.permuted(values[n == size, :size], axis=1)
    return values
