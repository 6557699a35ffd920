"""Holds sets of (question, sample index) as rectangles.

Subtracting them finds all missing work.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import and_, or_
from typing import NamedTuple

import numpy as np

ANY_SAMPLE = 2**31 - 1
"""A block that stops here holds every sample index from its start."""


def mask_of(questions: Iterable[int]) -> int:
    """Return a set of question numbers as the bits of one integer."""
    numbers = np.fromiter(questions, np.int64)
    flags = np.zeros(numbers.max(initial=-1) + 1, bool)
    flags[numbers] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def flags_of(mask: int, count: int) -> np.ndarray:
    """Say of each of the first `count` questions whether it is in the mask."""
    packed = mask.to_bytes(max(mask.bit_length(), count) // 8 + 1, "little")
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little").view(bool)


def span_mask(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def members(mask: int) -> list[int]:
    return np.flatnonzero(flags_of(mask, mask.bit_length())).tolist()


def span_of(mask: int) -> tuple[int, int]:
    """Return the first question of a mask that has any, and one past the last."""
    return (mask & -mask).bit_length() - 1, mask.bit_length()


class Block(NamedTuple):
    """A block holds samples `start` to `stop - 1` of each question in the mask."""

    start: int
    stop: int
    questions: int

    @property
    def traces(self) -> int:
        return (self.stop - self.start) * self.questions.bit_count()

    def holds(self, question: int, sample: int) -> bool:
        """Say whether it holds a trace. The time grows with the questions, so ask `holding` of many."""
        return self.start <= sample < self.stop and bool(self.questions >> question & 1)

    def holding(self, questions: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Flag those of some traces that it holds."""
        has_question = flags_of(self.questions, int(questions.max(initial=0)) + 1)[questions]
        return has_question & (self.start <= samples) & (samples < self.stop)

    def overlaps(self, other: "Block") -> bool:
        return self.start < other.stop and other.start < self.stop and bool(self.questions & other.questions)


@dataclass(frozen=True, slots=True)
class Region:
    """A region holds blocks in one canonical form: ascending, disjoint in their samples, equal neighbours
    merged.
    """

    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "Region":
        """Return the union of any blocks."""
        listed = list(blocks)
        edges = sorted({edge for block in listed for edge in block[:2]})
        masks = [0] * len(edges)
        for start, stop, questions in listed:
            for band in range(bisect_left(edges, start), bisect_left(edges, stop)):
                masks[band] |= questions
        return _from_bands(edges, masks)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __and__(self, other: "Region") -> "Region":
        return self.within(other.blocks[0]) if len(other.blocks) == 1 else self._combine(other, and_)

    def __or__(self, other: "Region") -> "Region":
        return self._combine(other, or_)

    def __sub__(self, other: "Region") -> "Region":
        return self._combine(other, lambda mine, theirs: mine & ~theirs)

    @property
    def traces(self) -> int:
        return sum(block.traces for block in self.blocks)

    @property
    def questions(self) -> int:
        """Return the mask of the questions that have any trace here."""
        return reduce(or_, (block.questions for block in self.blocks), 0)

    def gap_free_counts(self, start: int, stop: int) -> list[int]:
        """Count the samples before the first gap, for each of the questions `start` to `stop - 1`."""
        counts = np.zeros(stop - start, int)
        for block in self.blocks:
            counts[flags_of(block.questions >> start, stop - start) & (counts == block.start)] = block.stop
        return counts.tolist()

    def within(self, window: Block) -> "Region":
        """Return the part that lies in one block. It equals `&` with that block, but is quicker."""
        inside: list[Block] = []
        first, end, asked = window
        for start, stop, questions in self.blocks:
            if start < end and first < stop and questions & asked:
                _extend(inside, max(start, first), min(stop, end), questions & asked)
        return Region(tuple(inside))

    def _combine(self, other: "Region", operation: Callable[[int, int], int]) -> "Region":
        edges = sorted({edge for block in self.blocks + other.blocks for edge in block[:2]})
        return _from_bands(edges, map(operation, self._masks_at(edges), other._masks_at(edges)))

    def _masks_at(self, samples: list[int]) -> Iterator[int]:
        blocks = iter(self.blocks)
        block = next(blocks, None)
        for sample in samples:
            while block and block.stop <= sample:
                block = next(blocks, None)
            yield block.questions if block and block.start <= sample else 0


def _from_bands(edges: list[int], masks: Iterable[int]) -> Region:
    blocks: list[Block] = []
    for (start, stop), questions in zip(pairwise(edges), masks, strict=False):
        if questions:
            _extend(blocks, start, stop, questions)
    return Region(tuple(blocks))


def _extend(blocks: list[Block], start: int, stop: int, questions: int) -> None:
    if blocks and blocks[-1].stop == start and blocks[-1].questions == questions:
        start = blocks.pop().start
    blocks.append(Block(start, stop, questions))
