"""Cuts readings into batches: by length where they are padded, and by their openings where they are packed.

A packed batch is one row without padding, in which readings share the tokens that they begin with. So a
question is read once for all its traces. Only attention sees each reading whole.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_SHORTEST_SHARE = 0.8
"""No row of a padded batch is shorter than this share of the longest."""


def by_length(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of batches that fit `most_tokens` when they are padded, the longest first."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[batch[0]] if batch else 0
        if (len(batch) + 1) * longest > most_tokens or lengths[index] < _SHORTEST_SHARE * longest:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def by_opening(rows: Sequence[list[int]], most_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of batches that fit `most_tokens` when they are packed. Like rows are neighbours."""
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        tokens += len(rows[index]) - (_shared(rows[batch[-1]], rows[index]) if batch else 0)
        if batch and tokens > most_tokens:
            yield batch
            batch, tokens = [], len(rows[index])
        batch.append(index)
    yield batch


def _shared(first: list[int], second: list[int]) -> int:
    """Count the tokens with which both rows begin."""
    differences = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def padded(rows: Sequence[Sequence[int] | np.ndarray], padding: int) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), padding, np.int64)
    for number, row in enumerate(rows):
        array[number, : len(row)] = row
    return array


class Pack(NamedTuple):
    """A pack holds some rows of tokens, with each opening once."""

    ids: np.ndarray
    positions: np.ndarray
    rows: list[np.ndarray]
    """For each row, the place in `ids` of each of its tokens."""
    groups: list[np.ndarray]
    """Those places again, as padded batches for attention."""
    sources: np.ndarray
    """For each of `ids`, where its attention stands once those batches are flattened and joined."""


def pack(rows: Sequence[list[int]], most_tokens: int) -> Pack:
    """Pack rows, each of which shares what it can with the one before."""
    ids: list[int] = []
    places: list[np.ndarray] = []
    for number, row in enumerate(rows):
        shared = _shared(rows[number - 1], row) if number else 0
        own = np.arange(len(ids), len(ids) + len(row) - shared)
        places.append(np.concatenate([places[-1][:shared], own]) if number else own)
        ids += row[shared:]
    batches = by_length([len(row) for row in rows], most_tokens)
    groups = [padded([places[number] for number in batch], -1) for batch in batches]
    # Padding is -1, and so goes to a spare place at the end. As it follows its row, no token looks at it.
    sources, positions = np.empty((2, len(ids) + 1), np.int64)
    flat = np.concatenate([group.ravel() for group in groups])
    sources[flat] = np.arange(len(flat))
    for group in groups:
        positions[group] = np.arange(group.shape[1])
    return Pack(np.array(ids), positions[:-1], places, groups, sources[:-1])
