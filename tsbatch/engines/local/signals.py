"""Compute each token's signals from the raw logits, on the device that holds them.

Nothing here changes the logits or waits for the device.
"""

import logging
import os
from collections.abc import Callable
from functools import cache, partial

import torch

FLOOR = -80.0
"""Logits further below the largest count as this far: -inf would give NaN, and subnormal numbers are slow."""
MASKED = -1e4
"""A logit below this stands for a token that the model has ruled out. Certainty leaves such tokens out."""


def token_signals(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Return the entropy, log-probability and certainty of each row's token, as float32 of shape [row, 3]."""
    summary = best_summarizer(logits.device, logits.dtype, logits.shape[-1])(logits)
    # A sampler can return any number for a row of NaN, which must not become an address.
    drawn = logits.gather(1, tokens.long().clamp(0, logits.shape[-1] - 1)[:, None])[:, 0]
    summary[:, 1] = drawn - summary[:, 1]
    return summary


def rows_a_pass(logits: torch.Tensor) -> int:
    """Return how many rows to work on at once.

    On a CPU the temporaries should stay in its cache; on a GPU they should be few and of bounded size.
    """
    return max(1, (1 << 18 if logits.device.type == "cpu" else 1 << 24) // logits.shape[-1])


def summarize(logits: torch.Tensor) -> torch.Tensor:
    """Return each row's entropy, logsumexp and certainty, as float32 of shape [row, 3].

    With x = logits - max(logits) and Z = sum(exp(x)), the entropy is log Z - sum(x exp(x)) / Z, which is
    never negative. Over V tokens, the certainty is log Z - mean(x) - log V.
    """
    parts = []
    for rows in (part.float() for part in logits.split(rows_a_pass(logits))):
        top = rows.amax(-1, keepdim=True)
        x, count = rows - top, torch.full_like(top[:, 0], rows.shape[-1])
        if rows.is_cpu and rows.amin() > MASKED:  # the usual case, which a GPU could not see without waiting
            mean = x.mean(-1)
        else:
            count = (rows > MASKED).sum(-1)
            mean = torch.where(rows > MASKED, x, 0.0).sum(-1) / count
        weights = x.clamp_min_(FLOOR).exp()
        total = weights.sum(-1)
        log_total = total.log()
        entropy = log_total - weights.mul_(x).sum(-1) / total
        parts.append(torch.stack([entropy, top[:, 0] + log_total, log_total - mean - count.log()], 1))
    return torch.cat(parts)


@cache
def best_summarizer(
    device: torch.device, dtype: torch.dtype, size: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Choose the fused kernel if it compiles and agrees with `summarize` on such logits, else `summarize`."""

    def load() -> Callable[[torch.Tensor], torch.Tensor]:
        from tsbatch.engines.local.kernels import fused_summarize

        return partial(fused_summarize, floor=FLOOR, masked=MASKED)

    return fused_or_plain(load, summarize, device, dtype, size)


def fused_or_plain(
    load: Callable[[], Callable],
    plain: Callable,
    device: torch.device,
    dtype: torch.dtype,
    size: int,
    *arguments: torch.Tensor,
) -> Callable:
    """Return the kernel that `load` gives, if it agrees with `plain` on four rows of logits; else `plain`."""
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return plain
    noise = torch.randn(4, size, generator=torch.Generator().manual_seed(0))
    logits = (noise * torch.tensor([[0.1], [3], [10], [3]])).to(device, dtype)
    logits[-1, : size // 2] = -torch.inf
    try:
        fused = load()
        torch.testing.assert_close(fused(logits, *arguments), plain(logits, *arguments), atol=1e-4, rtol=1e-5)
    except Exception as error:  # no Triton, no C compiler, an old driver, or wrong values
        logging.getLogger(__name__).warning("Sampling is exact, but a fused kernel cannot be used: %r", error)
        return plain
    return fused


def is_fused(device: torch.device, dtype: torch.dtype, size: int) -> bool:
    """Say whether logits of this kind go through the fused kernel."""
    return best_summarizer(device, dtype, size) is not summarize
