"""Compute attention from pages of keys and values with a Triton kernel, as `plain_attention` does in torch.

FlashAttention 3 spends as long on a trace of five tokens as on one of 128, which is most of a step where
traces are short. This kernel's cost follows the tokens that it reads.
"""
# mypy: disable-error-code="no-untyped-def"

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tsbatch.engines.torch.attention import PAGE, Attend, Spans


@triton.jit(do_not_specialize=["pages_a_span"])
def _kernel(
    query, cache, result, totals, tiles, pages, pages_a_span, scale,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, CHANNELS: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, WIDTH: tl.constexpr, IS_OWN: tl.constexpr,
):  # fmt: skip
    """Attend for one tile's tokens and one key head. A row is a token and one of that head's query heads.

    For a prompt, it stores the result and the log2 of the scores' total. For a trace's own tokens, it goes on
    from those, and leaves the result of both.
    """
    key_head, tile = tl.program_id(0) % KEY_HEADS, tiles + tl.program_id(0) // KEY_HEADS * 4
    span, first, count, seen = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    if count > 0:
        rows, channels = tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
        nth = rows // GROUP
        heads = ((first + nth) * KEY_HEADS + key_head) * GROUP + rows % GROUP
        places, exists = heads[:, None] * CHANNELS + channels, (nth < count)[:, None] & (channels < CHANNELS)
        q = tl.load(query + places, mask=exists, other=0.0)
        if IS_OWN:
            top = tl.load(totals + heads, mask=nth < count, other=0.0)
            mixed = tl.load(result + places, mask=exists, other=0.0).to(tl.float32)
            visible = seen - tl.maximum(count - 1 - nth, 0)
        else:
            top = tl.full([ROWS], -1e30, tl.float32)
            mixed = tl.zeros([ROWS, WIDTH], tl.float32)
            visible = seen + 0 * nth
        total = tl.full([ROWS], 1.0, tl.float32)  # relative to `top`, so nothing once a score exceeds -1e30
        for start in range(0, seen, KEYS):
            at = start + tl.arange(0, KEYS)
            page = tl.load(pages + span * pages_a_span + at // PAGE, mask=at < seen, other=0).to(tl.int64)
            keys = (
                cache
                + (((page * PAGE + at % PAGE) * 2 * KEY_HEADS + key_head) * CHANNELS)[:, None]
                + channels
            )
            is_held = (at < seen)[:, None] & (channels < CHANNELS)
            k = tl.load(keys, mask=is_held, other=0.0)
            v = tl.load(keys + KEY_HEADS * CHANNELS, mask=is_held, other=0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * 1.4426950408889634)
            scores = tl.where(at[None, :] < visible[:, None], scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, shrink = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
            mixed = tl.dot(weights.to(v.dtype), v, mixed * shrink[:, None], input_precision="ieee")
            total, top = total * shrink + tl.sum(weights, 1), new_top
        tl.store(result + places, mixed / total[:, None], mask=exists)
        if not IS_OWN:
            tl.store(totals + heads, top + tl.log2(total), mask=nth < count)


class _Tuning(NamedTuple):
    """A tuning gives a program's size, for 16-bit heads of 128 channels."""

    keys: int
    warps: int
    stages: int


TUNINGS = {"wide": _Tuning(64, 4, 3), "many": _Tuning(32, 2, 3), "few": _Tuning(64, 4, 4)}
"""For spans with many queries, and for many and few spans with a few queries each."""
MANY = 256
WIDE_ROWS = 64


def _tiles(spans: Spans, tokens: int, size: int) -> torch.Tensor:
    """Cut spans into tiles of `size` queries. Return each one's span, first query, queries and keys."""
    starts, counts = spans.starts[:-1], spans.starts.diff()
    if spans.most_queries <= size:
        # The longest go first, so that none is left to run alone at the end.
        seen, span = spans.lengths.sort(descending=True)
        return torch.stack([span, starts[span], counts[span], seen], 1).int()
    pieces = (counts + (size - 1)) // size
    ends, numbers = pieces.cumsum(0), torch.arange(tokens // size + len(counts), device=counts.device)
    span = torch.searchsorted(ends, numbers, right=True).clamp_max(len(counts) - 1)
    skipped = (numbers - (ends - pieces)[span]) * size
    left = counts[span] - skipped
    seen = spans.lengths[span] - (left - size).clamp_min(0) * spans.is_causal
    return torch.stack([span, starts[span] + skipped, left.clamp_max(size), seen], 1).int()


def fused_attention(prompts: Spans, own: Spans) -> Attend:
    """Attend with two calls of the kernel. Nothing here reads a tensor's value, so a CUDA graph can hold it."""
    tiles: dict[bool, torch.Tensor] = {}

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> torch.Tensor:
        (tokens, heads, channels), key_heads = query.shape, cache.shape[2]
        result, totals = torch.empty_like(query), query.new_empty(tokens, heads, dtype=torch.float32)
        group, width = heads // key_heads, max(16, triton.next_power_of_2(channels))
        most_rows = max(group, WIDE_ROWS if query.itemsize == 2 else 16)  # float32 has no tensor cores
        for spans in (prompts, own):
            is_wide = not spans.is_causal or spans.most_queries * group > most_rows
            rows = max(16, triton.next_power_of_2(most_rows if is_wide else spans.most_queries * group))
            tuning = TUNINGS["wide" if is_wide else "many" if len(spans.lengths) >= MANY else "few"]
            keys = max(16, tuning.keys * 256 // max(256, width * query.itemsize))
            if spans.is_causal not in tiles:
                tiles[spans.is_causal] = _tiles(spans, tokens, rows // group)
            _kernel[(len(tiles[spans.is_causal]) * key_heads,)](
                query, cache, result, totals, tiles[spans.is_causal], spans.pages, spans.pages.stride(0), scale,
                key_heads, group, channels, PAGE, rows, keys, width, spans.is_causal,
                num_warps=tuning.warps, num_stages=tuning.stages,
            )  # fmt: skip
        return result

    return attend
