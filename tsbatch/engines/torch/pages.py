"""This module holds the cache for a CPU, whose pages of keys and values are shared by rows with equal tokens.

Attention for one new token a row is thousands of tiny matrix products, which a CPU does slowly. But both of
its halves are weighted sums of rows of a table, and `embedding_bag` does those straight from the pages.
"""

import math
import mmap
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import torch
from torch.nn.functional import embedding_bag

from tsbatch.engines.torch.attention import AttendingRows, grouped_attention

PAGE = 32


class Bags(NamedTuple):
    """Bags hold the index lists for one step. An entry is a (row, query head, page of that row)."""

    queries: torch.Tensor
    """Each entry's place in [row, head]."""
    places: torch.Tensor
    """Each entry's place in [row, head, as many pages as the longest row has]."""
    key_rows: torch.Tensor
    key_offsets: torch.Tensor
    value_rows: torch.Tensor
    value_offsets: torch.Tensor


def _zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Allocate memory that costs nothing until it is written."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class PagedRows(AttendingRows):
    """These rows keep their cache in pages.

    Keys are [layer, page, head, channel, position], and values [layer, page, head, position, channel].

    Keys are float32, as scores come out in their dtype. Only full pages are shared.
    """

    def __init__(self, model: Any, capacity: int, longest: int, spare: int = 1) -> None:
        super().__init__(model, capacity, longest, spare)
        self._tables: list[list[int]] = []

    def _allocate(self, key: torch.Tensor) -> None:
        heads, channels = key.shape[1::2]
        pages = (self._capacity + self._spare) * math.ceil(self._longest / PAGE)
        self._keys = _zeros((self._layers, pages, heads, channels, PAGE), torch.float32)
        self._values = _zeros((self._layers, pages, heads, PAGE, channels), key.dtype)
        self.bytes_a_token = self._layers * heads * channels * (4 + key.element_size())

    def _open(self, row: int, copy: Any, length: int) -> None:
        del self._tables[row:]
        self._find_free_pages()
        self._tables.append(self._fork(copy, length) if length else [])

    def _copy_of(self, row: int, length: int) -> list[int]:
        return self._fork(self._tables[row], length)

    def _inherit(self, parents: Sequence[int]) -> None:
        self._tables = [self._tables[parent] for parent in parents]
        self._find_free_pages()
        heirs: dict[int, int] = {}
        for row, parent in enumerate(parents):
            if heirs.setdefault(parent, row) != row:
                self._tables[row] = self._fork(self._tables[row], self._lengths[parent])

    def _find_free_pages(self) -> None:
        """Find the pages that no row uses. The lowest go first, so that the others are never touched."""
        used = set(chain(*(kept.cache for kept in self._prompts.values()), *self._tables))
        self._free = (page for page in count() if page not in used)

    def _fork(self, table: list[int], length: int) -> list[int]:
        if length % PAGE == 0:
            return list(table)
        page = next(self._free)
        self._keys[:, page], self._values[:, page] = self._keys[:, table[-1]], self._values[:, table[-1]]
        return [*table[:-1], page]

    def _prepare(self, first: int, lengths: list[int]) -> None:
        tables = self._tables[first : first + len(lengths)]
        for table, length in zip(tables, lengths, strict=True):
            while len(table) * PAGE < length:
                table.append(next(self._free))
        most = max(map(len, tables))
        self._table = torch.tensor([table + [-1] * (most - len(table)) for table in tables])
        self._pages, self._offsets = self._table.gather(1, self._positions // PAGE), self._positions % PAGE
        self._mask = self._causal_mask(most * PAGE, torch.float32)
        self._bags: Bags | None = None

    def _attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> Any:
        keys, values = self._keys[layer], self._values[layer]
        keys[self._pages, :, :, self._offsets] = key.float()
        values[self._pages, :, self._offsets] = value
        rows, heads, new, channels = query.shape
        if new > 1:  # a prompt, and so one row
            keys = keys[self._table].permute(0, 2, 1, 4, 3).flatten(2, 3).to(query.dtype).contiguous()
            values = values[self._table].transpose(1, 2).flatten(2, 3)
            return grouped_attention(query, keys, values, self._mask.to(query.dtype), scale)

        if self._bags is None or len(self._bags.value_offsets) != rows * heads:
            self._bags = self._list_bags(heads)
        bags = self._bags
        weights = (query.float().reshape(-1, channels) * scale).index_select(0, bags.queries)
        scores = _weighted_sums(keys, bags.key_rows, bags.key_offsets, weights)
        chances = scores.view(rows, heads, 1, -1).add_(self._mask).softmax(-1)
        weights = chances.view(-1, PAGE).index_select(0, bags.places).to(values.dtype)
        return _weighted_sums(values, bags.value_rows, bags.value_offsets, weights).view(
            rows, 1, heads, channels
        )

    def _list_bags(self, heads: int) -> Bags:
        key_heads, channels = self._keys.shape[2:4]
        key_head = torch.arange(heads)[:, None] // (heads // key_heads)
        blocks = (self._table[:, None, :] * key_heads + key_head).flatten()
        present = blocks >= 0
        places = present.nonzero()[:, 0]
        before = (present.cumsum(0) - present.long()).int()
        blocks, most = blocks[places, None].int(), self._table.shape[1]
        return Bags(
            queries=places // most,
            places=places,
            key_rows=(blocks * channels + torch.arange(channels, dtype=torch.int32)).flatten(),
            key_offsets=before * channels,
            value_rows=(blocks * PAGE + torch.arange(PAGE, dtype=torch.int32)).flatten(),
            value_offsets=before[::most] * PAGE,
        )


def _weighted_sums(
    table: torch.Tensor, rows: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor
) -> Any:
    return embedding_bag(
        rows, table.flatten(0, -2), offsets, mode="sum", per_sample_weights=weights.flatten()
    )
