"""Compute attention from pages of keys and values: with vLLM's FlashAttention, or in plain torch."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

PAGE = 16
"""The tokens of one page of the cache."""


class Spans(NamedTuple):
    """Queries starts[i] to starts[i + 1] attend to the first lengths[i] tokens of pages[i]. All are int32."""

    starts: torch.Tensor
    lengths: torch.Tensor
    pages: torch.Tensor
    most_queries: int
    is_causal: bool
    """Whether a span's queries are its own last tokens, so that none may see those after it."""


Attend = Callable[[torch.Tensor, torch.Tensor, float], tuple[torch.Tensor, torch.Tensor]]
"""Takes queries [token, head, channel], a layer's cache [slot, key or value, head, channel] and the scale.

Returns the result, shaped like the queries, and the logsumexp of the scores, [head, token]. That is infinite
for a span of length 0. For a query outside all spans, both may hold anything.
"""
Attention = Callable[[Spans], Attend]
"""Prepares what all layers need for these spans."""


def find_flash_attention(device: torch.device, dtype: torch.dtype) -> Attention | None:
    """Return vLLM's FlashAttention, if that is installed and runs on this device."""
    if device.type != "cuda" or dtype == torch.float32 or not find_spec("vllm"):
        return None
    try:
        from vllm.vllm_flash_attn import flash_attn_varlen_func, is_fa_version_supported
    except ImportError:
        return None
    version = next(filter(is_fa_version_supported, (3, 2)), None)
    return version and partial(flash_attention, flash_attn_varlen_func, version)


def flash_attention(kernel: Callable, version: int, spans: Spans) -> Attend:
    """Attend with one call of `kernel`. Nothing here reads a tensor's value, so a CUDA graph can hold it."""

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = cache.unflatten(0, (-1, PAGE)).unbind(2)
        # Few long traces fill the GPU only if each is split among its cores.
        is_split = version == 3 and spans.is_causal and len(query) <= SPLIT_UP_TO
        return kernel(
            query,
            keys,
            values,
            max_seqlen_q=min(spans.most_queries, len(query)),
            cu_seqlens_q=spans.starts,
            max_seqlen_k=spans.pages.shape[1] * PAGE,
            seqused_k=spans.lengths,
            block_table=spans.pages,
            softmax_scale=scale,
            causal=spans.is_causal,
            return_softmax_lse=True,
            num_splits=SPLITS if is_split else 1,
            fa_version=version,
        )

    return attend


SPLIT_UP_TO, SPLITS = 64, 8


class _Bundle(NamedTuple):
    """A bundle holds spans of like size, padded to the same number of queries and of keys."""

    queries: torch.Tensor
    """[span, query]: each one's index. Padding repeats the span's last query."""
    slots: torch.Tensor
    """[span, key]: each one's slot in the cache. Padding repeats the span's last key."""
    mask: torch.Tensor
    """[span, 1, query, 1, key]: 0, or -inf for a key that the query must not see."""


_QUERIES_A_SPAN = 128


def plain_attention(spans: Spans) -> Attend:
    """Attend with matrix products over copies of the pages, on any device and in any dtype."""
    bundles = _bundles(spans)

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
        key_heads, channels = cache.shape[2:]
        # Heads that share their keys become further queries of one head, so that the keys are read once.
        scaled = (query.float() * scale).unflatten(1, (key_heads, -1))
        result, totals = torch.zeros_like(scaled), scaled.new_full(scaled.shape[:-1], -torch.inf)
        in_slot = torch.arange(2 * key_heads, device=query.device).view(2, 1, key_heads, 1)
        for queries, slots, mask in bundles:
            places = slots[:, None] * (2 * key_heads) + in_slot
            copied = cache.view(-1, channels).index_select(0, places.flatten())
            keys, values = copied.float().view(*places.shape, channels)
            shape = len(queries), key_heads, queries.shape[1], -1
            scores = scaled[queries].transpose(1, 2).flatten(2, 3) @ keys.mT
            scores = scores.view(*shape, slots.shape[1]).add_(mask)
            chances = scores.softmax(-1)
            result[queries] = (chances.flatten(2, 3) @ values).view(*shape, channels).transpose(1, 2)
            totals[queries] = (scores.amax(-1) - chances.amax(-1).log()).transpose(1, 2)
        return result.flatten(1, 2).to(query.dtype), totals.flatten(1).T

    return attend


def _bundles(spans: Spans) -> list[_Bundle]:
    device, (starts, lengths) = spans.pages.device, (part.cpu().numpy().astype(int) for part in spans[:2])
    # Long spans are cut into pieces, which bounds the size of their scores.
    pieces = np.where(lengths > 0, -(-np.diff(starts) // _QUERIES_A_SPAN), 0)
    span = np.repeat(np.arange(len(pieces)), pieces)
    first = starts[span] + _QUERIES_A_SPAN * (np.arange(len(span)) - (pieces.cumsum() - pieces)[span])
    last = np.minimum(first + _QUERIES_A_SPAN, starts[span + 1]) - 1
    seen = lengths[span] - (starts[span + 1] - 1 - last) * spans.is_causal
    sizes = np.log2(np.maximum(seen, 64)).astype(int) * 8 + np.log2(last - first + 8).astype(int)
    most_keys = 1 << 13 if device.type == "cpu" else 1 << 16  # on a CPU the copies should stay in its cache
    bundles = []
    for size in np.unique(sizes):
        (alike,) = np.nonzero(sizes == size)
        for part in np.array_split(alike, min(len(alike), 1 + seen[alike].sum() // most_keys)):
            its_span, its_first, its_last, its_seen = (
                torch.from_numpy(column[part, None]).to(device) for column in (span, first, last, seen)
            )
            queries = its_first + torch.arange((last - first)[part].max() + 1, device=device)
            queries, keys = queries.minimum(its_last), torch.arange(seen[part].max(), device=device)
            is_hidden = keys >= (its_seen - (its_last - queries) * spans.is_causal)[:, None, :, None, None]
            keys = keys.minimum(its_seen - 1)
            slots = spans.pages[its_span, keys // PAGE].long() * PAGE + keys % PAGE
            bundles.append(_Bundle(queries, slots, torch.where(is_hidden, -torch.inf, 0.0)))
    return bundles
