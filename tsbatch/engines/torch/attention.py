"""Compute attention from pages of keys and values, in plain torch.

Attention has two parts. All traces of a prompt attend to its pages together, so these are read once. Then
each trace attends to its own pages.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

PAGE = 16
"""The tokens of one page of the cache."""


class Spans(NamedTuple):
    """Queries starts[i] to starts[i + 1] attend to the first lengths[i] tokens of pages[i]."""

    starts: torch.Tensor
    lengths: torch.Tensor
    pages: torch.Tensor
    most_queries: int
    is_causal: bool
    """Whether a span's queries are its own last tokens, so that none may see those after it."""


Attend = Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]
"""Takes queries [token, head, channel], a layer's cache [slot, key or value, head, channel] and the scale.

The result is shaped like the queries. For one outside all spans, it may hold anything.
"""
Attention = Callable[[Spans, Spans], Attend]
"""Prepares what all layers need, given the spans of the prompts and of the traces' own tokens."""


class _Bundle(NamedTuple):
    """A bundle holds spans of like size, padded to the same number of queries and of keys."""

    queries: torch.Tensor
    """[span, query]: each one's index. Padding repeats the span's last query."""
    slots: torch.Tensor
    """[span, key]: each one's slot in the cache. Padding repeats the span's last key."""
    mask: torch.Tensor
    """[span, 1, query, 1, key]: 0, or -inf for a key that the query must not see."""


_Part = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""Takes scaled queries [token, key head, head, channel] and a cache. Returns the result and the logsumexp."""
_QUERIES_A_SPAN, _FEW_QUERIES = 128, 17


def plain_attention(prompts: Spans, own: Spans) -> Attend:
    """Attend without kernels of our own, on any device and in any dtype."""
    parts: list[_Part] = []

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> torch.Tensor:
        # Heads that share their keys become further queries of one head, so that the keys are read once.
        scaled = (query.float() * scale).unflatten(1, (cache.shape[2], -1))
        if not parts:
            is_sparse = cache.is_cpu and cache.dtype == torch.float32 and own.most_queries <= _FEW_QUERIES
            parts.append(partial(_attend, bundles=_bundles(prompts)))
            parts.append(
                _in_place(own, scaled, cache) if is_sparse else partial(_attend, bundles=_bundles(own))
            )
        (first, first_total), (second, second_total) = (part(scaled, cache) for part in parts)
        share = torch.sigmoid(first_total - second_total)[..., None]
        return torch.lerp(second, first, share).flatten(1, 2).to(query.dtype)

    return attend


def _in_place(spans: Spans, query: torch.Tensor, cache: torch.Tensor) -> _Part:
    """Attend straight from the pages, as sparse products. For few queries that is quicker than copying."""
    tokens, key_heads, group, channels = query.shape
    numbers = torch.arange(tokens)
    span = torch.searchsorted(spans.starts[1:], numbers, right=True).clamp_max(len(spans.lengths) - 1)
    later = (
        spans.starts[span + 1] - 1 - numbers
    )  # the span's queries after this one; below 0 outside all spans
    counts = ((spans.lengths[span] - later) * (later >= 0)).clamp_min(0).repeat_interleave(key_heads * group)
    # An entry is a token, one of its heads and a key that it sees. Its row is that token and head.
    bounds, rows = torch.nn.functional.pad(counts.cumsum(0), (1, 0)), torch.repeat_interleave(counts)
    at = torch.arange(len(rows)) - bounds[rows]
    slots = spans.pages[span[rows // (key_heads * group)], at // PAGE].long() * PAGE + at % PAGE
    keys = slots * 2 * key_heads + rows // group % key_heads
    values, size = keys + key_heads, (len(counts), cache.numel() // channels)
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        seen = torch.sparse_csr_tensor(bounds, keys, torch.zeros(len(keys)), size, check_invariants=False)

    def attend(query: torch.Tensor, cache: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        table = cache.view(-1, channels)
        scores = torch.sparse.sampled_addmm(seen, query.reshape(-1, channels), table.T).values()
        top = torch.segment_reduce(scores, "max", offsets=bounds, initial=-1e30)
        weights = scores.sub_(top[rows]).exp_()
        total = torch.segment_reduce(weights, "sum", offsets=bounds).clamp_min_(1)
        mixed = torch.nn.functional.embedding_bag(
            values, table, bounds[:-1], mode="sum", per_sample_weights=weights
        )
        return (mixed / total[:, None]).view_as(query), (top + total.log()).view(query.shape[:-1])

    return attend


def _attend(
    query: torch.Tensor, cache: torch.Tensor, bundles: list[_Bundle]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attend with matrix products over copies of the pages."""
    key_heads, channels = cache.shape[2:]
    result, totals = torch.zeros_like(query), query.new_full(query.shape[:-1], -1e30)
    in_slot = torch.arange(2 * key_heads, device=query.device).view(2, 1, key_heads, 1)
    for queries, slots, mask in bundles:
        places = slots[:, None] * (2 * key_heads) + in_slot
        copied = cache.view(-1, channels).index_select(0, places.flatten())
        keys, values = copied.float().view(*places.shape, channels)
        shape = len(queries), key_heads, queries.shape[1], -1
        scores = query[queries].transpose(1, 2).flatten(2, 3) @ keys.mT
        scores = scores.view(*shape, slots.shape[1]).add_(mask)
        chances = scores.softmax(-1)
        result[queries] = (chances.flatten(2, 3) @ values).view(*shape, channels).transpose(1, 2)
        totals[queries] = (scores.amax(-1) - chances.amax(-1).log()).transpose(1, 2)
    return result, totals


def _bundles(spans: Spans) -> list[_Bundle]:
    device, (starts, lengths) = spans.pages.device, (part.cpu().numpy().astype(int) for part in spans[:2])
    # Long spans are cut into pieces, which bounds the size of their scores.
    pieces = np.where(lengths > 0, -(-np.diff(starts) // _QUERIES_A_SPAN), 0)
    span = np.repeat(np.arange(len(pieces)), pieces)
    first = starts[span] + _QUERIES_A_SPAN * (np.arange(len(span)) - (pieces.cumsum() - pieces)[span])
    last = np.minimum(first + _QUERIES_A_SPAN, starts[span + 1]) - 1
    seen = lengths[span] - (starts[span + 1] - 1 - last) * spans.is_causal
    sizes = np.log2(np.maximum(seen, 64)).astype(int) * 8 + np.log2(last - first + 16).astype(int)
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
