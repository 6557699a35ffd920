"""This module holds the cache for a GPU.

A row's keys and values lie in one piece, as fused attention kernels want them.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tsbatch.engines.torch.attention import AttendingRows, grouped_attention


class SlotRows(AttendingRows):
    """Row i has slot i of one tensor [slot, layer, key or value, head, position, channel]."""

    def _allocate(self, key: torch.Tensor) -> None:
        heads, channels = key.shape[1::2]
        self._cache = key.new_zeros(self._capacity, self._layers, 2, heads, self._longest, channels)
        self.bytes_a_token = self._layers * 2 * heads * channels * key.element_size()

    def _open(self, row: int, copy: Any, length: int) -> None:
        if length:
            self._cache[row, ..., :length, :] = copy

    def _copy_of(self, row: int, length: int) -> torch.Tensor:
        return self._cache[row, ..., :length, :].clone()

    def _inherit(self, parents: Sequence[int]) -> None:
        for slot, parent in enumerate(parents):
            if slot != parent:
                length = self._lengths[parent]
                self._cache[slot, ..., :length, :] = self._cache[parent, ..., :length, :]

    def _prepare(self, first: int, lengths: list[int]) -> None:
        self._slots, self._width = slice(first, first + len(lengths)), max(lengths)
        self._index = torch.arange(len(lengths), device=self._positions.device)[:, None]
        self._mask = self._causal_mask(self._width, self._model.dtype)

    def _attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> Any:
        keys, values = self._cache[self._slots, layer, ..., : self._width, :].unbind(1)
        keys[self._index, :, self._positions] = key
        values[self._index, :, self._positions] = value
        return grouped_attention(query, keys, values, self._mask, scale)
