"""Exact sampling in which a trace's draw depends only on its logits, its seed and its position."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from tsbatch.engines.entropy import FLOOR, rows_a_pass

BLOCK = 128


class Rule(NamedTuple):
    """Applied in this order, as in vLLM: temperature, min-p, top-k, top-p."""

    temperature: float
    min_p: float = 0.0
    top_k: int = 0
    top_p: float = 1.0


def _mix(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 step: a bijection of 64-bit words that looks random."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniforms(seeds: Sequence[int], positions: Sequence[int]) -> np.ndarray:
    """Two independent numbers in (0, 1] for each (seed, position); shape [n, 2]."""
    counters = 2 * np.array(positions, np.uint64)[:, None] + np.arange(2, dtype=np.uint64)
    words = _mix(_mix(_mix(np.array(seeds, np.uint64))[:, None]) ^ _mix(counters))
    return ((words >> np.uint64(11)) + 1) / 2.0**53


def draw(
    logits: torch.Tensor, rows: Sequence[int], rules: Sequence[Rule], chances: np.ndarray
) -> torch.Tensor:
    """Token i comes from logits[rows[i]] under rules[i], picked by the two uniform numbers chances[i]."""
    device = logits.device
    tokens = torch.empty(len(rows), dtype=torch.long, device=device)
    groups: dict[Rule, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (row, rule) in enumerate(zip(rows, rules, strict=True)):
        groups[rule][row].append(index)
    size = rows_a_pass(logits) * 4
    for rule, group in groups.items():
        distinct = list(group)
        for start in range(0, len(distinct), size):
            part = distinct[start : start + size]
            takers = [index for row in part for index in group[row]]
            which = torch.tensor([i for i, row in enumerate(part) for _ in group[row]], device=device)
            x = logits.index_select(0, torch.tensor(part, device=device)).float()
            if rule.temperature == 0:
                tokens[takers] = x.argmax(-1)[which]
            else:
                tokens[takers] = _pick(_weights(x, rule), which, torch.from_numpy(chances[takers]).to(device))
    return tokens


def _weights(x: torch.Tensor, rule: Rule) -> torch.Tensor:
    """Probabilities times a constant, such that the largest is 1. Overwrites `x`."""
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


def _pick(weights: torch.Tensor, which: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """Invert the distribution function in two steps, a block and then a token in it: no long running sum."""
    if spare := -weights.shape[-1] % BLOCK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    blocks = weights.view(len(weights), -1, BLOCK)
    block = _invert(blocks.sum(-1)[which], chances[:, :1])
    return block * BLOCK + _invert(blocks[which, block], chances[:, 1:])


def _invert(weights: torch.Tensor, chance: torch.Tensor) -> torch.Tensor:
    running = weights.cumsum(-1, dtype=torch.float64)
    return (running < chance * running[:, -1:]).sum(-1)
