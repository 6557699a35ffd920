"""The entropy of softmax(logits), on the device that holds the logits."""

import torch

FLOOR = -80.0
"""Logits further below the largest count as this far: -inf would give NaN, and subnormal numbers are slow."""


def rows_a_pass(logits: torch.Tensor) -> int:
    """On a CPU the temporaries should stay in its cache; on a GPU they should be few and of bounded size."""
    return max(1, (1 << 18 if logits.device.type == "cpu" else 1 << 24) // logits.shape[-1])


def entropy(logits: torch.Tensor) -> torch.Tensor:
    """Nats in float32, one value a row. Changes nothing in place and never waits for the device.

    With x = logits - max(logits) and Z = sum(exp(x)), it is log Z - sum(x exp(x)) / Z: never negative.
    """
    parts = []
    for rows in logits.split(rows_a_pass(logits)):
        x = rows.to(torch.float32, copy=True)
        x.sub_(x.amax(-1, keepdim=True)).clamp_min_(FLOOR)
        weights = x.exp()
        total = weights.sum(-1)
        parts.append(total.log() - weights.mul_(x).sum(-1) / total)
    return torch.cat(parts)
