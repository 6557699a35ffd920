"""Triton kernels that take a row's signals and draw its token in one pass over the logits.

`signals.summarize` and `drawing.plain_draw` say in plain torch what they compute.
"""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl

_BLOCKS_A_TURN, _WARPS = 32, 8


@triton.jit
def _exp(x):
    return tl.exp2(x * 1.4426950408889634)  # one instruction, where tl.exp takes four


@triton.jit
def _shifted(total, moment, shift, LOW: tl.constexpr):
    """Return the sums of exp(x) and of x exp(x), after `shift` has been added to each x."""
    shift = tl.maximum(shift, LOW)[:, None]
    return _exp(shift) * total, _exp(shift) * (moment + shift * total)


@triton.jit
def _summarize(
    logits, masses, inverse, cutoff, SIZE: tl.constexpr, BLOCK: tl.constexpr, BLOCKS: tl.constexpr,
    PLACES: tl.constexpr, LOW: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Return a row's largest logit, entropy, logsumexp and certainty.

    Unless `masses` is None, it gets each block's weight at the temperature 1 / `inverse`, and PLACES further
    on the logit whose weight counted as 1.
    """
    # A thread reads 8 logits at once. Adding those up first keeps the running sums in few registers.
    blocks, threads = tl.arange(0, BLOCKS), tl.arange(0, BLOCK // 8)
    lanes = blocks[:, None, None] * BLOCK + threads[None, :, None] * 8 + tl.arange(0, 8)[None, None, :]
    # With x = logits - tops, where tops are the largest so far: sums of exp(x) and of x exp(x).
    tops = tl.full([BLOCKS], -1e30, tl.float32)
    total = tl.zeros([BLOCKS, BLOCK // 8], tl.float32)
    moment = tl.zeros([BLOCKS, BLOCK // 8], tl.float32)
    # The sum and the number of the logits that are not masked.
    plain_sum = tl.zeros([BLOCKS, BLOCK // 8], tl.float32)
    possible = tl.zeros([BLOCKS, BLOCK // 8], tl.float32)
    for start in range(0, SIZE, BLOCKS * BLOCK):
        raw = tl.load(logits + start + lanes, mask=start + lanes < SIZE, other=float("-inf")).to(tl.float32)
        plain_sum += tl.sum(tl.where(raw > MASKED, raw, 0.0), 2)
        possible += tl.sum(tl.where(raw > MASKED, 1.0, 0.0), 2)
        new_tops = tl.maximum(tops, tl.max(tl.max(raw, 2), 1))
        total, moment = _shifted(total, moment, tops - new_tops, LOW)
        tops = new_tops
        x = raw - tops[:, None, None]
        if masses is not None:
            tempered = tl.where(raw >= cutoff, _exp(x * inverse), 0.0)
            tl.store(masses + start // BLOCK + blocks, tl.sum(tl.sum(tempered, 2), 1))
            tl.store(masses + start // BLOCK + blocks + PLACES, tops)
        x = tl.where(x < LOW, LOW, x)  # unlike tl.maximum, this keeps a NaN
        total += tl.sum(_exp(x), 2)
        moment += tl.sum(_exp(x) * x, 2)
    top = tl.max(tops)
    total, moment = _shifted(total, moment, tops - top, LOW)
    mass, count = tl.sum(total), tl.sum(possible)
    entropy = tl.log(mass) - tl.sum(moment) / mass
    logsumexp = top + tl.log(mass)
    certainty = logsumexp - tl.sum(plain_sum) / count - tl.log(count)
    return top, tl.where(entropy < 0, 0.0, entropy), logsumexp, certainty


@triton.jit
def _summary_kernel(logits, stride, result, SIZE: tl.constexpr, LOW: tl.constexpr, MASKED: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    _, entropy, logsumexp, certainty = _summarize(
        logits + row * stride, None, 1.0, 0.0, SIZE, 128, 32, 0, LOW, MASKED
    )
    tl.store(result + 3 * row, entropy)
    tl.store(result + 3 * row + 1, logsumexp)
    tl.store(result + 3 * row + 2, certainty)


@triton.jit
def _mix(x):
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit
def _race(weights, stream, numbers, is_greedy):
    """Return the place of the largest weight / noise, or if greedy that of the first weight above 0."""
    words = _mix(stream + (numbers + 1).to(tl.uint64) * 0x9E3779B97F4A7C15)
    noise = -tl.log(((words & 0xFFFFFFFFFFFFF).to(tl.float64) + 0.5) * 2.220446049250313e-16)
    scores = tl.where(is_greedy, tl.where(weights > 0, 1.0, 0.0), weights / noise.to(tl.float32))
    return tl.argmax(scores, 0)


@triton.jit
def _inverse(temperature):
    """At temperature 0 the result is so large that only the largest logits keep any weight."""
    return 1.0 / tl.maximum(temperature, 1e-30)


@triton.jit
def _draw_kernel(
    logits, stride, rules, cutoffs, seeds, positions, masses, tokens, signals, SIZE: tl.constexpr,
    BLOCK: tl.constexpr, BLOCKS: tl.constexpr, PLACES: tl.constexpr, LOW: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    logits, masses = logits + row * stride, masses + row * 2 * PLACES
    temperature, cutoff = tl.load(rules + 4 * row), tl.load(cutoffs + row)
    inverse = _inverse(temperature)
    top, entropy, logsumexp, certainty = _summarize(
        logits, masses, inverse, cutoff, SIZE, BLOCK, BLOCKS, PLACES, LOW, MASKED
    )
    tl.debug_barrier()  # threads now read the masses that others wrote

    stream = _mix(tl.load(seeds + row).to(tl.uint64) + 0x9E3779B97F4A7C15)
    stream = _mix(stream + tl.load(positions + row).to(tl.uint64) * 0x9E3779B97F4A7C15)
    blocks, lanes = tl.arange(0, PLACES), tl.arange(0, BLOCK)
    exists = blocks * BLOCK < SIZE
    scale = tl.exp((tl.load(masses + PLACES + blocks, mask=exists, other=-1e30) - top) * inverse)
    weights = tl.load(masses + blocks, mask=exists, other=0.0) * scale
    first = BLOCK * _race(weights, stream, BLOCK + blocks, temperature == 0)
    raw = tl.load(logits + first + lanes, mask=first + lanes < SIZE, other=float("-inf")).to(tl.float32)
    weights = tl.where(raw >= cutoff, tl.exp((raw - top) * inverse), 0.0)
    # A row of NaN can give any number, which must not become an address.
    token = tl.minimum(first + _race(weights, stream, lanes, temperature == 0), SIZE - 1)
    tl.store(tokens + row, token)
    tl.store(signals + 3 * row, entropy)
    tl.store(signals + 3 * row + 1, tl.load(logits + token).to(tl.float32) - logsumexp)
    tl.store(signals + 3 * row + 2, certainty)


@triton.jit
def _split(logits, at, top, inverse, SIZE: tl.constexpr, LANES: tl.constexpr):
    """Return the weight of the logits from `at` up, the least of them, and the largest of the others."""
    lanes = tl.arange(0, LANES)
    mass = tl.zeros([LANES], tl.float32)
    above = tl.full([LANES], float("inf"), tl.float32)
    below = tl.full([LANES], float("-inf"), tl.float32)
    for start in range(0, SIZE, LANES):
        x = tl.load(logits + start + lanes, mask=start + lanes < SIZE, other=float("-inf")).to(tl.float32)
        mass += tl.where(x >= at, _exp((x - top) * inverse), 0.0)
        above = tl.minimum(above, tl.where(x >= at, x, float("inf")))
        below = tl.maximum(below, tl.where(x < at, x, float("-inf")))
    return tl.sum(mass), tl.min(above), tl.max(below)


@triton.jit
def _search(logits, low, top, inverse, wanted, SIZE: tl.constexpr, LANES: tl.constexpr):
    """Return the largest logit, not below `low`, such that those from it up have the `wanted` weight.

    It is a bisection whose bounds snap to logits that occur. 16-bit logits so need about eight turns.
    """
    high, reach = top, tl.zeros_like(top) + 4.0
    while low < high:
        middle = tl.maximum(0.5 * low + 0.5 * high, high - reach)
        mass, above, below = _split(logits, tl.where(middle > low, middle, high), top, inverse, SIZE, LANES)
        low = tl.where(mass >= wanted, above, low)
        high = tl.where(mass >= wanted, high, below)
        reach *= 2
    return low


@triton.jit
def _cutoff_kernel(logits, stride, rules, cutoffs, SIZE: tl.constexpr, LANES: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits, rules = logits + row * stride, rules + 4 * row
    temperature, min_p, top_k, top_p = (
        tl.load(rules),
        tl.load(rules + 1),
        tl.load(rules + 2),
        tl.load(rules + 3),
    )
    cutoff = tl.zeros_like(temperature) - 3e38
    if (temperature > 0) & ((min_p > 0) | (top_k > 0) | (top_p < 1)):
        _, _, top = _split(logits, float("inf"), 0.0, 0.0, SIZE, LANES)
        if min_p > 0:
            cutoff = top + temperature * tl.log(min_p)
        if top_k > 0:  # at an infinite temperature each token weighs 1
            cutoff = _search(logits, cutoff, top, 0.0, top_k, SIZE, LANES)
        if top_p < 1:
            mass, _, _ = _split(logits, cutoff, top, _inverse(temperature), SIZE, LANES)
            cutoff = _search(logits, cutoff, top, _inverse(temperature), top_p * mass, SIZE, LANES)
    tl.store(cutoffs + row, cutoff)


def fused_summarize(logits: torch.Tensor, floor: float, masked: float) -> torch.Tensor:
    """Do what `signals.summarize` does, with its constants FLOOR and MASKED."""
    rows, size = logits.shape
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    result = torch.empty(rows, 3, dtype=torch.float32, device=logits.device)
    if rows:
        with torch.cuda.device_of(logits):
            _summary_kernel[(rows,)](logits, logits.stride(0), result, size, floor, masked, num_warps=_WARPS)
    return result


def fused_draw(
    logits: torch.Tensor,
    rules: torch.Tensor,
    seeds: torch.Tensor,
    positions: torch.Tensor,
    block: int,
    floor: float,
    masked: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Do what `drawing.plain_draw` does. Only rows with a filter are read more than once."""
    rows, size = logits.shape
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    rules, seeds, positions = rules.contiguous(), seeds.contiguous(), positions.contiguous()
    places = max(_BLOCKS_A_TURN, triton.next_power_of_2(triton.cdiv(size, block)))
    cutoffs, masses = rules.new_empty(rows), rules.new_empty(rows, 2, places)
    tokens, signals = seeds.new_empty(rows), rules.new_empty(rows, 3)
    given = logits, logits.stride(0), rules, cutoffs
    with torch.cuda.device_of(logits):
        _cutoff_kernel[(rows,)](*given, size, _BLOCKS_A_TURN * block, num_warps=_WARPS)
        _draw_kernel[(rows,)](
            *given, seeds, positions, masses, tokens, signals,
            size, block, _BLOCKS_A_TURN, places, floor, masked, num_warps=_WARPS,
        )  # fmt: skip
    return tokens, signals
