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
    query, cache, result, totals, tiles, tile_count, pages, pages_a_span, scale,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, CHANNELS: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, WIDTH: tl.constexpr, IS_OWN: tl.constexpr,
):  # fmt: skip
    """Attend for some tiles and one key head. A tile's row is a token and one of that head's query heads.

    For a prompt, it stores the result and the log2 of the scores' total. For a trace's own tokens, it goes on
    from those, and leaves the result of both.
    """
    key_head, rows, channels = tl.program_id(0), tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    nth = rows // GROUP
    for number in range(tl.program_id(1), tl.load(tile_count), tl.num_programs(1)):
        tile = tiles + 4 * number
        span, first, count, seen = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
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
        total = tl.full([ROWS], 1.0, tl.float32)  # in units of exp2(top), so for a prompt as good as 0
        for start in range(0, seen, KEYS):
            at = start + tl.arange(0, KEYS)
            page = tl.load(pages + span * pages_a_span + at // PAGE, mask=at < seen, other=0).to(tl.int64)
            entries = ((page * PAGE + at % PAGE) * 2 * KEY_HEADS + key_head) * CHANNELS
            keys, is_held = cache + entries[:, None] + channels, (at < seen)[:, None] & (channels < CHANNELS)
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
    """A tuning sizes a program: the keys that it reads at once, its warps, and how far it reads ahead."""

    keys: int
    warps: int
    stages: int


# The fastest on an H100, for 16-bit heads of 128 channels:
_FOR_MANY_QUERIES, _FOR_MANY_TRACES, _FOR_FEW_TRACES = (
    _Tuning(64, 4, 5),
    _Tuning(16, 2, 5),
    _Tuning(128, 4, 5),
)
_MANY_TRACES = 256
_H100_SHARED_BYTES = 227 << 10


def fused_attention(prompts: Spans, own: Spans) -> Attend:
    """Attend with two calls of the kernel. Nothing here reads a value, so a CUDA graph can hold it."""
    tilings: dict[bool, tuple[torch.Tensor, torch.Tensor]] = {}

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> torch.Tensor:
        (tokens, heads, channels), key_heads = query.shape, cache.shape[2]
        result, totals = torch.empty_like(query), query.new_empty(tokens, heads, dtype=torch.float32)
        group, width = heads // key_heads, max(16, triton.next_power_of_2(channels))
        for spans in (prompts, own):
            rows, tuning = _sizes(spans, query, group, width)
            size = rows // group
            if spans.is_causal not in tilings:
                tilings[spans.is_causal] = _tiles(spans, tokens, size)
            tiles, count = tilings[spans.is_causal]
            # Even a program without work takes time. So we start about one for each likely tile.
            programs = min(len(tiles), 2 * tokens // min(size, spans.most_queries) + 32)
            _kernel[(key_heads, programs)](
                query, cache, result, totals, tiles, count, spans.pages, spans.pages.stride(0), scale,
                key_heads, group, channels, PAGE, rows, tuning.keys, width, spans.is_causal,
                num_warps=tuning.warps, num_stages=tuning.stages,
            )  # fmt: skip
        return result

    return attend


def _sizes(spans: Spans, query: torch.Tensor, group: int, width: int) -> tuple[int, _Tuning]:
    """Return the rows of a tile, and the tuning."""
    rows = max(group, 64 if query.itemsize == 2 else 16)  # float32 must do without tensor cores
    tuning = _FOR_MANY_QUERIES
    if spans.is_causal and spans.most_queries * group <= rows:
        rows = spans.most_queries * group
        tuning = _FOR_MANY_TRACES if len(spans.lengths) >= _MANY_TRACES else _FOR_FEW_TRACES
    shrinking = max(1, width * query.itemsize // 256)
    if (
        query.is_cuda
        and torch.cuda.get_device_properties(query.device).shared_memory_per_block_optin < _H100_SHARED_BYTES
    ):
        shrinking *= 2
    return max(16, triton.next_power_of_2(rows)), tuning._replace(keys=max(16, tuning.keys // shrinking))


def _tiles(spans: Spans, tokens: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Cut spans into tiles of up to `size` queries.

    Returns each tile's span, first query, number of queries and number of keys, and how many tiles are real.
    """
    starts, counts = spans.starts[:-1], spans.starts.diff()
    if spans.most_queries <= size:
        # The longest go first, so that none is left to run alone at the end.
        seen, span = torch.where(counts > 0, spans.lengths, -1).sort(descending=True)
        return torch.stack([span, starts[span], counts[span], seen], 1).int(), (counts > 0).sum().int()
    pieces = (counts + (size - 1)) // size
    ends, numbers = pieces.cumsum(0), torch.arange(tokens // size + len(counts), device=counts.device)
    span = torch.searchsorted(ends, numbers, right=True).clamp_max(len(counts) - 1)
    skipped = (numbers - (ends - pieces)[span]) * size
    left = counts[span] - skipped
    seen = spans.lengths[span] - (left - size).clamp_min(0) * spans.is_causal
    return torch.stack([span, starts[span] + skipped, left.clamp_max(size), seen], 1).int(), ends[-1].int()
