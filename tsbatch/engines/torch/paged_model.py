"""Run one of transformers' models on our own cache, through the library's interface for attention."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from transformers import AttentionInterface

from tsbatch.engines.torch.attention import PAGE, Attention, Spans
from tsbatch.engines.torch.compiling import Swap, swaps_for

_NAME = "tsbatch"
_HARMLESS = {"dropout", "position_ids", "use_cache", "sliding_window", "cache_position", "is_causal"}

_next_layer: ContextVar[Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]] = ContextVar(_NAME)
"""What attends for the next layer. A compiled layer cannot take it as an argument."""


class Unsupported(Exception):
    """The model's attention is not the plain causal kind."""


@torch.library.custom_op("tsbatch::attend", mutates_args=())
def _attend(query: torch.Tensor, entries: torch.Tensor, scale: float) -> torch.Tensor:
    """Store the new keys and values, which are [token, key or value, head, channel], and attend.

    As an operator it is opaque to the compiler, so all layers share one compiled function.
    """
    return _next_layer.get()(query, entries, scale)


_attend.register_fake(lambda query, entries, scale: torch.empty_like(query))


def _attention(module: Any, query: Any, key: Any, value: Any, mask: Any = None, **options: Any) -> Any:
    """Take [1, head, token, channel] and return [1, token, head, channel], as transformers expects."""
    scale = options.pop("scaling", None) or query.shape[-1] ** -0.5
    special = [name for name, setting in options.items() if setting is not None and setting is not False]
    if mask is not None or value.shape != key.shape or any(name not in _HARMLESS for name in special):
        raise Unsupported
    entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
    return _attend(query[0].transpose(0, 1).contiguous(), entries, scale)[None], None


def may_be_paged(config: Any, longest: int) -> bool:
    """Say whether every layer of a model sees all earlier tokens, in the same way at any length."""
    config = config.get_text_config()
    window, rope = getattr(config, "sliding_window", None), str(getattr(config, "rope_parameters", ""))
    return (
        set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        and not (window and window < longest)
        and not any(name in rope for name in ("dynamic", "longrope"))  # these follow the batch's longest row
    )


def last_logits_only(model: Any) -> dict[str, int]:
    return {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}


class PagedModel:
    """This runs a model over a flat list of tokens, whose keys and values it keeps in pages."""

    def __init__(self, model: Any) -> None:
        """Take over the model's attention. Raises Unsupported, or whatever the model raises on a trial."""
        self._model, self._own_attention = model, model.config._attn_implementation
        self._last_only = last_logits_only(model)
        self.device, self.dtype = model.device, model.dtype
        self._swaps: list[Swap] = []
        AttentionInterface.register(_NAME, _attention)
        shapes = []

        def record(query: torch.Tensor, entries: torch.Tensor, scale: float) -> torch.Tensor:
            shapes.append(entries.shape[1:])
            return torch.zeros_like(query)

        self.take_over()
        try:
            tokens = torch.arange(2, device=self.device)
            self.vocabulary_size = self._run(record, tokens, tokens).shape[-1]
        finally:
            self.hand_back()
        if len(set(shapes)) != 1 or len(shapes) != model.config.get_text_config().num_hidden_layers:
            raise Unsupported
        self._layers, self._entry = len(shapes), shapes[0]
        # A CPU computes attention in float32, and would else convert the cache at every step.
        self._cache_dtype = torch.float32 if self.device.type == "cpu" else self.dtype
        self.bytes_a_page = PAGE * self._layers * self._entry.numel() * self._cache_dtype.itemsize

    def prepare(self, attention: Attention, compiler: str | None) -> None:
        """Choose the attention, and the backend of torch.compile for the layers, if any. Drop any cache."""
        self._attention, self._cache = attention, torch.empty(0)
        self._swaps = swaps_for(self._model, compiler) if compiler else []

    def allocate(self, pages: int) -> None:
        shape = self._layers, pages * PAGE, *self._entry
        self._cache = torch.empty(shape, dtype=self._cache_dtype, device=self.device)

    def take_over(self) -> None:
        """Give the model our attention and the compiled layers."""
        self._model.set_attn_implementation(_NAME)
        for swap in self._swaps:
            setattr(swap.module, swap.name, swap.faster)

    def hand_back(self) -> None:
        """Make the model transformers' own again."""
        self._model.set_attn_implementation(self._own_attention)
        for swap in self._swaps:
            setattr(swap.module, swap.name, swap.own)

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        slots: torch.Tensor,
        prompts: Spans,
        own: Spans,
        needs_logits: bool = True,
    ) -> torch.Tensor:
        """Store each token's keys and values in its slot, and return its logits."""
        layers, attention = iter(self._cache), self._attention(prompts, own)

        def attend(query: torch.Tensor, entries: torch.Tensor, scale: float) -> torch.Tensor:
            cache = next(layers)
            _as_words(cache).index_copy_(0, slots, _as_words(entries.to(cache.dtype).contiguous()))
            return attention(query, cache, scale)

        return self._run(attend, tokens, positions, **({} if needs_logits else self._last_only))

    def copy(self, sources: torch.Tensor, targets: torch.Tensor) -> None:
        """Copy keys and values from some slots to others."""
        self._cache[:, targets] = self._cache[:, sources]

    def _run(
        self, attend: Any, tokens: torch.Tensor, positions: torch.Tensor, **options: int
    ) -> torch.Tensor:
        before = _next_layer.set(attend)
        try:
            output = self._model(
                input_ids=tokens[None], position_ids=positions[None], use_cache=False, **options
            )
        finally:
            _next_layer.reset(before)
        return output.logits[0]


def _as_words(entries: torch.Tensor) -> torch.Tensor:
    """View keys and values as 8-byte words, as torch copies by index one element at a time."""
    return entries.flatten(1).view(torch.int64)
