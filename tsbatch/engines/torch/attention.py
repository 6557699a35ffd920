"""This module takes over a model's attention, so that its keys and values live in a cache of our own."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

from tsbatch.engines.local.tokens import import_transformers
from tsbatch.engines.torch.rows import Rows, last_logits_only

ATTENTION = "tsbatch"
PREFILL_CHUNK = 512
PROMPT_OVERHEAD = 32
"""A kept prompt counts as this many more tokens, for its logits and the unused end of its last page."""
HARMLESS = {"dropout", "position_ids", "use_cache", "sliding_window", "cache_position", "is_causal"}


class Unsupported(Exception):
    """The model's attention is not the plain causal kind."""


class KeptPrompt(NamedTuple):
    """This holds what reading a prompt gave, so that a later row can start from it."""

    cache: Any
    logits: torch.Tensor


def _attention(module: Any, query: Any, key: Any, value: Any, mask: Any = None, **options: Any) -> Any:
    rows, scale = options.pop("tsbatch_rows", None), options.pop("scaling", None)
    special = [name for name, setting in options.items() if setting is not None and setting is not False]
    if rows is None or mask is not None or not HARMLESS.issuperset(special):
        raise Unsupported
    return rows.attend(query, key, value, scale or query.shape[-1] ** -0.5), None


class AttendingRows(Rows):
    """These rows start, fork and leave one by one. A subclass lays out their keys and values."""

    mixes_lengths = True
    bytes_a_token: int

    def __init__(self, model: Any, capacity: int, longest: int, spare: int = 1) -> None:
        """Make room for `capacity` rows of `longest` tokens, and `spare` rows' worth of kept prompts."""
        import_transformers().AttentionInterface.register(ATTENTION, _attention)
        model.set_attn_implementation(ATTENTION)
        self._model, self._options = model, last_logits_only(model)
        self._layers = model.config.get_text_config().num_hidden_layers
        self._capacity, self._longest, self._spare = capacity, longest, spare
        self._heads_and_channels: tuple[int, ...] | None = None
        self._lengths: list[int] = []
        self._prompts: dict[tuple[int, ...], KeptPrompt] = {}
        """The prompts that were used last, oldest first. With early exit, each comes again in every wave."""

    def clear(self) -> None:
        self._lengths = []

    def forget_prompts(self) -> None:
        self._prompts = {}

    def start(self, prompt: Sequence[int], prefix: Sequence[int]) -> torch.Tensor:
        row, tokens = len(self._lengths), tuple(prompt)
        if kept := self._prompts.get(tokens):
            self._open(row, kept.cache, len(prompt))
            del self._prompts[tokens]
        else:
            self._make_room_for(len(prompt))
            self._open(row, None, 0)
            logits = self._prefill(row, 0, prompt).clone()
            kept = KeptPrompt(self._copy_of(row, len(prompt)), logits)
        self._prompts[tokens] = kept
        self._lengths.append(len(prompt) + len(prefix))
        return self._prefill(row, len(prompt), prefix) if prefix else kept.logits

    def _make_room_for(self, length: int) -> None:
        """Forget the oldest prompts, until one of `length` tokens fits beside the others."""
        used = sum(size + PROMPT_OVERHEAD for size in (length, *map(len, self._prompts)))
        while self._prompts and used > self._spare * self._longest:
            oldest = next(iter(self._prompts))
            del self._prompts[oldest]
            used -= len(oldest) + PROMPT_OVERHEAD

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        self._inherit(parents)
        self._lengths = [self._lengths[parent] + 1 for parent in parents]
        return self._forward(0, [[token] for token in tokens], [[length - 1] for length in self._lengths])

    def _prefill(self, row: int, position: int, tokens: Sequence[int]) -> torch.Tensor:
        positions = range(position, position + len(tokens))
        for start in range(0, len(tokens), PREFILL_CHUNK):
            chunk = slice(start, start + PREFILL_CHUNK)
            logits = self._forward(row, [list(tokens[chunk])], [list(positions[chunk])])
        return logits

    def _forward(self, first: int, tokens: list[list[int]], positions: list[list[int]]) -> torch.Tensor:
        """Run consecutive rows, from `first` on, over as many new tokens each."""
        device = self._model.device
        self._positions = torch.tensor(positions, device=device)
        self._layer = 0
        self._prepare(first, [row[-1] + 1 for row in positions])
        output = self._model(
            input_ids=torch.tensor(tokens, device=device),
            position_ids=self._positions,
            use_cache=False,
            tsbatch_rows=self,
            **self._options,
        )
        if self._layer != self._layers:
            raise Unsupported
        return output.logits[:, -1]

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        """Compute the next layer's attention.

        In: [row, head, token, channel]. Out: [row, token, head, channel].
        """
        if self._heads_and_channels is None:
            self._heads_and_channels = key.shape[1::2]
            self._allocate(key)
        if (
            self._layer >= self._layers
            or value.shape != key.shape
            or key.shape[1::2] != self._heads_and_channels
        ):
            raise Unsupported
        self._layer += 1
        return self._attend(self._layer - 1, query, key.transpose(1, 2), value.transpose(1, 2), scale)

    def _causal_mask(self, width: int, dtype: torch.dtype) -> torch.Tensor:
        """Return the mask to add to the scores, of shape [row, 1, token, width]."""
        hidden = torch.arange(width, device=self._positions.device) > self._positions[:, None, :, None]
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)

    @abstractmethod
    def _allocate(self, key: torch.Tensor) -> None:
        """Make the cache, and set `bytes_a_token`."""

    @abstractmethod
    def _open(self, row: int, copy: Any, length: int) -> None:
        """Begin the last row with the `length` tokens of a copy, or empty if `length` is 0."""

    @abstractmethod
    def _copy_of(self, row: int, length: int) -> Any:
        """Return a copy of a row of `length` tokens, which outlives the row."""

    @abstractmethod
    def _inherit(self, parents: Sequence[int]) -> None: ...

    @abstractmethod
    def _prepare(self, first: int, lengths: list[int]) -> None:
        """Work out what all layers need for rows that will have these lengths."""

    @abstractmethod
    def _attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> Any:
        """Store `key` and `value`, which are [row, token, head, channel], and attend."""


def grouped_attention(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """Compute attention for a model whose heads share keys.

    Heads that share their keys become further queries of one head, so that the keys are read once.
    """
    rows, heads, new, channels = query.shape
    group = heads // keys.shape[1]
    mask = mask if new == 1 else mask.repeat(1, 1, group, 1)
    folded = query.reshape(rows, -1, group * new, channels)
    output = scaled_dot_product_attention(folded, keys, values, attn_mask=mask, scale=scale)
    return output.reshape(query.shape).transpose(1, 2).contiguous()
