"""Holds the traces from which an answer is picked, and deals them in random orders."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.tally import count, shuffled

TRIALS = 4096
"""The random sets of K traces behind a figure, over all questions together, where the deals hold so many."""
FEWEST_TRIALS = 4
"""The fewest for each question."""
LEAST_REWARD = 1e-300
"""A trace with a score of 0, or with none, weighs this. If all of a set do, their majority wins."""
DEALS, DEALT_TRACES = 128, 1 << 17
"""Over all questions together, there are at least this many deals, with at least this many traces."""


@dataclass(frozen=True)
class Effort:
    """An effort says how much chance is averaged out for each question. Few questions get more each."""

    questions: int
    """In the whole data set, of which a block may be only a part."""
    thrift: int = 1
    """Every budget is divided by this."""

    @property
    def trials(self) -> int:
        return max(FEWEST_TRIALS, ceil(TRIALS / (self.questions * self.thrift)))

    def deals(self, length: int) -> int:
        """Return how often to shuffle a question that has `length` traces."""
        return min(self.trials, ceil(max(DEALS, DEALT_TRACES / length) / (self.questions * self.thrift)))

    def sets_within(self, traces: int, k: int) -> int:
        """Return how many sets of `k` a question gets if all together may take `traces`. It is at least 1."""
        return max(1, traces // (self.questions * self.thrift * k))


@dataclass(frozen=True, eq=False)
class Candidates:
    """Candidates are the traces of some questions, as arrays over [question, arm, trace].

    K of them are drawn without replacement, and split evenly over the arms.
    """

    n: np.ndarray
    """[question, arm]: the traces of each cell, at least 1. The rest is padding."""
    ballots: np.ndarray
    """Twice the class of the answer, plus 1 if it is correct. It is negative for a trace without a vote."""
    tokens: np.ndarray | None
    """None unless every trace has a count."""
    merits: Mapping[str, np.ndarray]
    """By the signal's name, its values, signed so that higher is better. NaN is unknown."""
    has_reply: np.ndarray
    """The trace can be picked. A reply that is graded whole may have no short answer to vote with."""
    rewards: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For those of the signals that are scorers, what each trace weighs in a vote. It is above 0."""
    scorer_tokens: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For the scorers that ran here, the tokens that they read."""

    def of(self, questions: slice) -> "Candidates":
        def cut(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: values[questions] for name, values in value.items()}
            return None if value is None else value[questions]

        return Candidates(*(cut(getattr(self, member.name)) for member in fields(self)))

    @cached_property
    def is_right(self) -> np.ndarray:
        return self.has_reply & (self.ballots & 1 == 1)

    @cached_property
    def is_solvable(self) -> np.ndarray:
        """Flag the questions that have a correct trace. Every method fails on the others."""
        return np.asarray(self.is_right.any(axis=(1, 2)))

    @cached_property
    def ranks(self) -> dict[str, np.ndarray]:
        """Give the `doubled_ranks` of each solvable question's traces, by each signal.

        An unknown value is the worst. A trace without a reply gets 0, as do those of other questions.
        """
        found = {name: np.zeros(self.ballots.shape, np.int32) for name in self.merits}
        has_reply = self.has_reply[self.is_solvable]
        for name, merit in self.merits.items() if has_reply.size else ():
            keys = ascending_keys(merit[self.is_solvable]) * has_reply
            found[name][self.is_solvable] = doubled_ranks(keys.reshape(len(keys), -1)).reshape(keys.shape)
        return found

    def pass_at_k(self, ks: np.ndarray) -> np.ndarray:
        """Return Pass@K as a mean over the questions. No way to pick an answer does better."""
        return Cells.full(self.n, count(self.is_right)).pass_at_k(ks).mean(axis=0)

    def deal(self, effort: Effort, rng: np.random.Generator) -> np.ndarray:
        """Put each question's traces in random orders, as flat indices with shape [question, deal, place].

        The arms take turns until the smallest cell is used up, so any K places in a row are an even split.
        """
        questions, arms = self.n.shape
        depth = int(self.n.min())
        deals = effort.deals(arms * depth)
        indices = np.arange(self.ballots.size).reshape(self.ballots.shape).repeat(deals, axis=0)
        indices = shuffled(indices, self.n.repeat(deals, axis=0), rng)
        turns = rng.permuted(np.tile(np.arange(arms), (len(indices), 1)), axis=1)
        dealt = indices[np.arange(len(indices))[:, None], turns, :depth]
        return dealt.swapaxes(1, 2).reshape(questions, deals, -1)


def ascending_keys(values: np.ndarray) -> np.ndarray:
    """Map values to integers above 0 that have the same order. NaN counts as minus infinity.

    Integers can be packed with their places and sorted, which is much faster than `argsort`.
    """
    if values.dtype != np.float32:
        return np.unique(np.fmax(values, -np.inf), return_inverse=True)[1].reshape(values.shape) + 1
    bits = (np.fmax(values, np.float32(-np.inf)) + np.float32(0)).view(np.int32)  # adding 0 turns -0 into 0
    return (bits ^ (bits >> 31 & 0x7FFF_FFFF)).astype(np.int64) + (1 << 31)


def doubled_ranks(keys: np.ndarray) -> np.ndarray:
    """Give twice the rank of each of the integers `keys[set, trace]` within its set.

    A key of 0 is not ranked, and stays 0. The least of the others has rank 1. Equals share their mean rank.
    """
    size = keys.shape[1]
    bits = size.bit_length()
    dtype = np.int32 if bits + int(keys.max()).bit_length() < 31 else np.int64
    packed = keys.astype(dtype, copy=False) << bits | np.arange(size, dtype=dtype)
    packed.sort(axis=1)
    ascending, first_places = packed >> bits, np.arange(0, keys.size, size)[:, None]
    doubled = np.tile(np.arange(2, 2 * size + 1, 2, dtype=np.int32), (len(keys), 1))
    if (is_tied := ascending[:, 1:] == ascending[:, :-1]).any():
        # A tie adds the equals that follow a trace, and takes away those that precede it.
        places = np.arange(1, size, dtype=np.int32)
        doubled[:, 1:] += np.maximum.accumulate(places * ~is_tied, axis=1) - places
        doubled[:, -2::-1] -= np.maximum.accumulate(places * ~is_tied[:, ::-1], axis=1) - places
    if not ascending[:, 0].all():
        doubled -= 2 * np.count_nonzero(ascending == 0, axis=1, keepdims=True).astype(np.int32)
        doubled *= ascending > 0
    ranks = np.empty(keys.size, np.int64)
    ranks[(packed & (1 << bits) - 1) + first_places] = doubled
    return ranks.reshape(keys.shape)


def numbered_repeats(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each index `counts[index]` times. Return the repeats, and the number of each among its like."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)


def runs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the runs of equal values in each row. Return their starts in the flat array, and their lengths."""
    flat = rows.ravel()
    opens = np.empty(len(flat), dtype=bool)
    np.not_equal(flat[1:], flat[:-1], out=opens[1:])
    opens[:: rows.shape[-1]] = True
    starts = np.flatnonzero(opens)
    return starts, np.diff(starts, append=len(flat))
