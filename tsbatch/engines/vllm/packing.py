"""Pack a token's three signals into one integer, in which form they travel through vLLM.

Each becomes a fixed-point number. Rounding moves an entropy by at most 5e-7 nats, a log-probability by 7e-5
and a certainty by 1.3e-4. A log-probability below -128 or a certainty above 128 counts as that limit.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

# For entropy, log-probability and certainty:
_BITS = np.array([24, 20, 19])
_LIMITS = np.array([16.0, -128.0, 128.0])
_UNITS = _LIMITS / 2.0**_BITS
_SHIFTS = np.cumsum(_BITS) - _BITS
_MASKS = 2**_BITS - 1

NOT_RECORDED = 0
"""What vLLM sends of itself. No token packs to it, as entropy and certainty cannot both be 0."""
NOT_FINITE = -1


@cache
def _constants(device: torch.device) -> list[torch.Tensor]:
    scales = (1 / _UNITS).astype(np.float32)
    return [torch.tensor(values, device=device) for values in (scales, _MASKS, 2**_SHIFTS)]


def pack(signals: torch.Tensor) -> torch.Tensor:
    """Turn signals of shape [token, 3] into one int64 a token, without waiting for the device."""
    scales, masks, places = _constants(signals.device)
    counts = (signals * scales).round_().clamp_(0, 2**24).long().minimum(masks)
    return (counts * places).sum(1).masked_fill_(signals.isnan().any(1), NOT_FINITE)


def unpack(codes: Sequence[int]) -> np.ndarray:
    """Turn integers back into signals of shape [token, 3]. Raise RuntimeError if any holds none."""
    packed = np.array(codes, np.int64)
    if (lowest := packed.min()) <= NOT_RECORDED:
        raise RuntimeError(
            "vLLM returned no valid entropy: its sampler went round tsbatch's hook. "
            "Remove unusual engine_args, or use a version of vLLM that tsbatch is tested with."
            if lowest == NOT_RECORDED
            else "The model's logits are not finite. Check its weights, or try dtype: bfloat16."
        )
    return (packed[:, None] >> _SHIFTS & _MASKS) * _UNITS
