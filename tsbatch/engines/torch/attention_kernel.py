"""Compute attention from pages of keys and values with Triton kernels, as `plain_attention` does in torch.

FlashAttention 3 spends as long on a trace of five tokens as on one of 128, which is most of a step where
traces are short. The cost of these kernels follows the tokens that they read.
"""
# mypy: disable-error-code="no-untyped-def"

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tsbatch.engines.torch.attention import PAGE, Attend, Spans


@triton.jit(do_not_specialize=["pages_a_span", "all_heads"])
def _attend_kernel(
    query, cache, parts, totals, tiles, tile_count, pages, pages_a_span, all_heads, scale,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, CHANNELS: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, WIDTH: tl.constexpr, IS_CAUSAL: tl.constexpr,
):  # fmt: skip
    """Attend for some tiles, one key head and one share of the keys.

    A tile's row is a token and one of the key head's query heads. `parts` gets its result, and `totals` the
    log2 of the sum of its weights.
    """
    key_head, share = tl.program_id(0) % KEY_HEADS, tl.program_id(0) // KEY_HEADS
    rows, channels = tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    nth = rows // GROUP
    for number in range(tl.program_id(1), tl.load(tile_count), tl.num_programs(1)):
        tile = tiles + 4 * number
        span, first, count, seen = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
        heads = ((first + nth) * KEY_HEADS + key_head) * GROUP + rows % GROUP
        exists = (nth < count)[:, None] & (channels < CHANNELS)
        q = tl.load(query + heads[:, None] * CHANNELS + channels, mask=exists, other=0.0)
        visible = seen - tl.maximum(count - 1 - nth, 0) * IS_CAUSAL
        top = tl.full([ROWS], -1e30, tl.float32)
        total = tl.full([ROWS], 1.0, tl.float32)  # in units of exp2(top), and so as good as 0
        mixed = tl.zeros([ROWS, WIDTH], tl.float32)
        size = tl.cdiv(seen, KEYS * tl.num_programs(0) // KEY_HEADS) * KEYS
        for start in range(share * size, tl.minimum((share + 1) * size, seen), KEYS):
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
        heads += share * all_heads
        tl.store(parts + heads[:, None] * CHANNELS + channels, mixed / total[:, None], mask=exists)
        tl.store(totals + heads, top + tl.log2(total), mask=nth < count)


@triton.jit(do_not_specialize=["all_heads"])
def _merge_kernel(
    parts, totals, result, all_heads,
    PARTS: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Average the parts, each weighted by its total."""
    heads, channels = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    exists = (heads < all_heads) & (channels < CHANNELS)
    top, total = tl.full([ROWS, 1], -1e30, tl.float32), tl.zeros([ROWS, 1], tl.float32)
    mixed = tl.zeros([ROWS, WIDTH], tl.float32)
    for number in tl.static_range(PARTS):
        own = tl.load(totals + number * all_heads + heads, mask=heads < all_heads, other=0.0)
        part = tl.load(parts + (number * all_heads + heads) * CHANNELS + channels, mask=exists, other=0.0)
        new_top = tl.maximum(top, own)
        weight, shrink = tl.exp2(own - new_top), tl.exp2(top - new_top)
        mixed, total, top = mixed * shrink + part * weight, total * shrink + weight, new_top
    tl.store(result + heads * CHANNELS + channels, mixed / total, mask=exists)


class _Tuning(NamedTuple):
    """A tuning sizes a program: the keys that it reads at once, its warps, and how far it reads ahead."""

    keys: int
    warps: int
    stages: int


# These were chosen on an H100, for 16-bit heads of 128 channels.
_FOR_FEW_TILES, _FOR_MANY_TILES, _MANY_TILES = _Tuning(64, 4, 5), _Tuning(16, 2, 5), 256
_SHARES, _SHARED_UP_TO = 4, 96
"""So few traces would leave cores idle, so each one's keys are shared among several programs."""
_MERGED_ROWS = 16
_H100_SHARED_MEMORY = 227 << 10


class _Call:
    """A call of the attention kernel for some spans, which is the same in every layer."""

    def __init__(self, spans: Spans, query: torch.Tensor, key_heads: int) -> None:
        tokens, heads, channels = query.shape
        group, self.width = heads // key_heads, max(16, triton.next_power_of_2(channels))
        rows = max(group, 64 if query.itemsize == 2 else 16)  # float32 must do without tensor cores
        tuning, self.shares = _FOR_FEW_TILES, 1
        if spans.is_causal and spans.most_queries * group <= rows:
            rows, count = spans.most_queries * group, len(spans.lengths)
            tuning = _FOR_MANY_TILES if count >= _MANY_TILES else _FOR_FEW_TILES
            self.shares = _SHARES if count <= _SHARED_UP_TO else 1
        rows = max(16, triton.next_power_of_2(rows))
        shrinking = max(1, self.width * query.itemsize // 256) * (
            2 if _has_little_memory(query.device) else 1
        )
        keys = max(16, tuning.keys // shrinking)
        self._tiles, self._count = _tiles(spans, tokens, rows // group)
        # Even a program without work takes time. So we start about one for each likely tile.
        programs = min(len(self._tiles), 2 * tokens // min(rows // group, spans.most_queries) + 32)
        self._grid, self._pages, self._tuning = (key_heads * self.shares, programs), spans.pages, tuning
        self._constants = key_heads, group, channels, PAGE, rows, keys, self.width, int(spans.is_causal)

    def __call__(
        self,
        query: torch.Tensor,
        cache: torch.Tensor,
        scale: float,
        parts: torch.Tensor,
        totals: torch.Tensor,
    ) -> None:
        _attend_kernel[self._grid](
            query, cache, parts, totals, self._tiles, self._count, self._pages, self._pages.stride(0),
            totals.stride(0), scale, *self._constants,
            num_warps=self._tuning.warps, num_stages=self._tuning.stages,
        )  # fmt: skip


def fused_attention(prompts: Spans, own: Spans) -> Attend:
    """Attend to both kinds of span, and merge. Nothing here reads a value, so a CUDA graph can hold it."""
    calls: list[_Call] = []

    def attend(query: torch.Tensor, cache: torch.Tensor, scale: float) -> torch.Tensor:
        if not calls:
            calls.extend(_Call(spans, query, cache.shape[2]) for spans in (prompts, own))
        to_prompts, to_own = calls
        parts, result = query.new_empty(1 + to_own.shares, *query.shape), torch.empty_like(query)
        totals = query.new_empty(len(parts), query.shape[0] * query.shape[1], dtype=torch.float32)
        _side_by_side(
            query.device,
            lambda: to_prompts(query, cache, scale, parts[-1:], totals[-1:]),
            lambda: to_own(query, cache, scale, parts, totals),
        )
        _merge_kernel[(triton.cdiv(totals.shape[1], _MERGED_ROWS),)](
            parts, totals, result, totals.shape[1], len(parts), query.shape[2], _MERGED_ROWS, to_own.width
        )
        return result

    return attend


def _side_by_side(device: torch.device, first: Callable[[], None], second: Callable[[], None]) -> None:
    """Start two kernels at once. That for prompts is limited by arithmetic, and the other by memory."""
    if device.type != "cuda":
        first()
        second()
        return
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        first()
    second()
    main.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


def _has_little_memory(device: torch.device) -> bool:
    """Say whether a program gets less shared memory than on an H100."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_properties(device).shared_memory_per_block_optin < _H100_SHARED_MEMORY
    )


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
