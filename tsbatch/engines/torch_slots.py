"""Rows in a cache of our own: they start, fork and leave one by one, and no step copies the whole cache."""

import mmap
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from tsbatch.engines.tokens import import_transformers
from tsbatch.engines.torch_rows import Rows, last_logits_only

ATTENTION = "tsbatch_slots"
PREFILL_CHUNK = 512
HARMLESS = {"dropout", "position_ids", "use_cache", "sliding_window", "cache_position", "is_causal"}


class Unsupported(Exception):
    """The model's attention is not the plain causal kind."""


def _attention(module: Any, query: Any, key: Any, value: Any, mask: Any = None, **options: Any) -> Any:
    rows, scale = options.pop("slot_rows", None), options.pop("scaling", None)
    special = [name for name, value in options.items() if value is not None and value is not False]
    if rows is None or mask is not None or not HARMLESS.issuperset(special):
        raise Unsupported
    return rows.attend(query, key, value, scale), None


def _zeros(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """On a CPU, memory that costs nothing until it is written."""
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, torch.Size(shape).numel() * like.element_size(), flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class SlotRows(Rows):
    """Row i has slot i of one tensor [slot, layer, key or value, head, position, channel]."""

    mixes_lengths = True

    def __init__(self, model: Any, slots: int, longest: int) -> None:
        import_transformers().AttentionInterface.register(ATTENTION, _attention)
        model.set_attn_implementation(ATTENTION)
        self._model, self._options = model, last_logits_only(model)
        self._layers = model.config.get_text_config().num_hidden_layers
        self._shape = slots, longest
        self._cache = torch.empty(0)
        self._lengths: list[int] = []
        self._prompt: tuple[list[int], torch.Tensor, torch.Tensor] | None = None

    @property
    def bytes_a_token(self) -> int:
        return self._cache[0, :, :, :, 0].numel() * self._cache.element_size()

    def clear(self) -> None:
        self.count, self._lengths = 0, []

    def start(self, prompt: Sequence[int], prefix: Sequence[int]) -> torch.Tensor:
        slot = self.count
        if self._prompt and self._prompt[0] == list(prompt):
            self._cache[slot, ..., : len(prompt), :] = self._prompt[1]
        else:
            logits = self._prefill(slot, 0, prompt)
            self._prompt = list(prompt), self._cache[slot, ..., : len(prompt), :].clone(), logits
        self._lengths.append(len(prompt) + len(prefix))
        self.count += 1
        return self._prefill(slot, len(prompt), prefix) if prefix else self._prompt[2]

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        """A row that lives on keeps its slot, or else loses it to no other row before it is copied."""
        for slot, parent in enumerate(parents):
            if slot != parent:
                length = self._lengths[parent]
                self._cache[slot, ..., :length, :] = self._cache[parent, ..., :length, :]
        positions = [self._lengths[parent] for parent in parents]
        self._lengths, self.count = [position + 1 for position in positions], len(parents)
        return self._forward(0, [[token] for token in tokens], [[position] for position in positions])

    def _prefill(self, slot: int, position: int, tokens: Sequence[int]) -> torch.Tensor:
        for start in range(0, len(tokens), PREFILL_CHUNK):
            chunk = list(tokens[start : start + PREFILL_CHUNK])
            logits = self._forward(
                slot, [chunk], [list(range(position + start, position + start + len(chunk)))]
            )
        return logits

    def _forward(self, first: int, tokens: list[list[int]], positions: list[list[int]]) -> torch.Tensor:
        """Run consecutive slots, from `first` on, over as many new tokens each."""
        device = self._model.device
        self._slots = slice(first, first + len(tokens))
        self._index = torch.arange(first, first + len(tokens), device=device)[:, None]
        self._positions = torch.tensor(positions, device=device)
        self._width = max(row[-1] for row in positions) + 1
        hidden = torch.arange(self._width, device=device) > self._positions[:, None, :, None]
        self._mask = torch.zeros_like(hidden, dtype=self._model.dtype).masked_fill_(hidden, -torch.inf)
        self._layer = 0
        output = self._model(
            input_ids=torch.tensor(tokens, device=device),
            position_ids=self._positions,
            use_cache=False,
            slot_rows=self,
            **self._options,
        )
        if self._layer != self._layers:
            raise Unsupported
        return output.logits[:, -1]

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> Any:
        """One layer's attention. All three have the shape [row, head, new token, channel]."""
        rows, heads, new, channels = key.shape
        if not self._cache.numel():
            slots, longest = self._shape
            self._cache = _zeros((slots, self._layers, 2, heads, longest, channels), key)
        if (
            self._layer >= self._layers
            or value.shape != key.shape
            or self._cache.shape[3::2] != (heads, channels)
        ):
            raise Unsupported
        keys, values = self._cache[:, self._layer].unbind(1)
        self._layer += 1
        keys[self._index, :, self._positions] = key.transpose(1, 2)
        values[self._index, :, self._positions] = value.transpose(1, 2)
        keys, values = keys[self._slots, :, : self._width], values[self._slots, :, : self._width]
        # Heads that share their keys become further queries of one head, so that the keys are read once.
        group = query.shape[1] // heads
        mask = self._mask if new == 1 else self._mask.repeat(1, 1, group, 1)
        query = query.reshape(rows, heads, group * new, channels)
        output = scaled_dot_product_attention(query, keys, values, attn_mask=mask, scale=scale)
        return output.reshape(rows, heads * group, new, channels).transpose(1, 2)
