"""Draw tokens exactly, so that a draw depends only on its logits, seed and position.

A draw first picks a block of tokens and then a token in it, which takes some hundred random numbers and not
one for every token. Each pick is a race: the largest weight / noise wins, with a chance in proportion to its
weight. Unlike a search of running sums, a race seldom ends otherwise when another batch rounds the logits
differently.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch

from tsbatch.engines.local.signals import FLOOR, MASKED, fused_or_plain, rows_a_pass, token_signals

BLOCK = 128
GOLDEN = 0x9E3779B97F4A7C15 - 2**64

Drawer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


class Rule(NamedTuple):
    """A rule says how to draw a token. As in vLLM, the order is temperature, min-p, top-k, top-p."""

    temperature: float
    min_p: float = 0.0
    top_k: int = 0
    top_p: float = 1.0


def draw(
    logits: torch.Tensor, rules: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw a token from each row of logits, and return the tokens and their signals, of shape [row, 3].

    `rules` holds a Rule for each row, as float32. The noise is that of the row's seed and position.
    """
    return best_drawer(logits.device, logits.dtype, logits.shape[-1])(logits, rules, seeds, positions)


@cache
def best_drawer(device: torch.device, dtype: torch.dtype, size: int) -> Drawer:
    """Choose the fused kernel if it compiles and agrees with `plain_draw` on such logits."""

    def load() -> Drawer:
        from tsbatch.engines.local.kernels import fused_draw

        return partial(fused_draw, block=BLOCK, floor=FLOOR, masked=MASKED)

    rules = torch.tensor([Rule(0), Rule(1.3), Rule(2, min_p=0.01), Rule(0.9, 0, 40, 0.9)], device=device)
    numbers = torch.arange(len(rules), device=device)
    return fused_or_plain(load, plain_draw, device, dtype, size, rules, numbers + 2**62, numbers)


def plain_draw(
    logits: torch.Tensor, rules: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Do what `draw` does, in plain torch."""
    noise = exponentials(seeds, positions, BLOCK + math.ceil(logits.shape[-1] / BLOCK))
    tokens = torch.empty_like(seeds)
    distinct, which = rules.unique(dim=0, return_inverse=True)
    for number, (temperature, min_p, top_k, top_p) in enumerate(distinct.tolist()):
        for rows in (which == number).nonzero()[:, 0].split(4 * rows_a_pass(logits)):
            x = logits.index_select(0, rows).float()
            if temperature == 0:
                tokens[rows] = x.argmax(-1)
            else:
                tokens[rows] = _race(_weights(x, Rule(temperature, min_p, int(top_k), top_p)), noise[rows])
    return tokens.clamp_max_(logits.shape[-1] - 1), token_signals(logits, tokens)


def _mix(x: torch.Tensor) -> torch.Tensor:
    """Scramble 64-bit words as SplitMix64 does. torch's words are signed, so its shifts need a mask."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)):
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * factor
    return x


def exponentials(seeds: torch.Tensor, positions: torch.Tensor, count: int) -> torch.Tensor:
    """Return independent standard exponential numbers, never 0: `count` for each (seed, position)."""
    streams = _mix(_mix(seeds + GOLDEN) + positions * GOLDEN)
    words = _mix(streams[:, None] + torch.arange(1, count + 1, device=seeds.device) * GOLDEN)
    return -(((words & (2**52 - 1)).double() + 0.5) / 2**52).log()


def _weights(x: torch.Tensor, rule: Rule) -> torch.Tensor:
    """Return probabilities times a constant, such that the largest is 1. Overwrites `x`."""
    weights = x.sub_(x.amax(-1, keepdim=True)).div_(rule.temperature).clamp_min_(FLOOR).exp_()
    size = weights.shape[-1]
    if rule.min_p > 0:
        weights.masked_fill_(weights < rule.min_p, 0)
    if 0 < rule.top_k < size:
        weights.masked_fill_(weights < weights.topk(rule.top_k).values[:, -1:], 0)
    if rule.top_p < 1:
        wanted = rule.top_p * weights.sum(-1, keepdim=True).double()
        for count in (min(256, size), size):  # a few tokens usually hold the mass, which saves the sort
            largest = weights.topk(count).values
            short = (largest.cumsum(-1, dtype=torch.float64) < wanted).sum(-1, keepdim=True)
            if short.max() < count:
                break
        weights.masked_fill_(weights < largest.gather(-1, short.clamp_max(count - 1)), 0)
    return weights


def _race(weights: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    if spare := -weights.shape[-1] % BLOCK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    blocks = weights.view(len(weights), -1, BLOCK)
    block = (blocks.sum(-1) / noise[:, BLOCK:]).argmax(-1)
    inside = blocks[torch.arange(len(block), device=block.device), block]
    return block * BLOCK + (inside / noise[:, :BLOCK]).argmax(-1)
