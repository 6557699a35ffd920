"""Decide how many waiting traces can start, from how long traces have run so far.

Too few leave the GPU idle, and too many are evicted and read again. Neither changes a trace.
"""

from collections import deque

import numpy as np

from tsbatch.engines.torch.attention import PAGE
from tsbatch.engines.torch.pages import pages_for

_LEAST_HORIZON = 256
_MOMENTS = np.linspace(0, 1, 9) ** 2
"""The shares of the horizon at which the cache's use is foreseen."""


class Admission:
    """This starts traces while the cache is expected to hold all in flight for a good while.

    That while is the horizon. It is at least a usual trace's length, and the length that the next trace has
    already. So an evicted trace comes back only if it can expect to double, which bounds its rereading.
    """

    def __init__(self) -> None:
        self._ended: deque[int] = deque(maxlen=1024)

    def record(self, lengths: list[int]) -> None:
        """Hear the lengths of traces that have ended."""
        self._ended.extend(lengths)

    def count(self, lengths: np.ndarray, limits: np.ndarray, extras: np.ndarray, pages: int) -> int:
        """Return how many of the waiting traces can start, in their order.

        `lengths` and `limits` are those of the traces in flight and then of the waiting. `extras` holds, for
        each waiting one, the pages that its prompt would add. `pages` is what all of them can have together.
        """
        running = len(lengths) - len(extras)
        if pages_for(limits).sum() + extras.sum() <= pages:
            return len(extras)
        ended = np.array(self._ended, int)
        horizon = max(_LEAST_HORIZON, lengths[running], ended.mean() if len(ended) else 0)
        later = lengths[:, None] + (_MOMENTS * horizon).astype(int)
        survival = _survival(ended, lengths[:running])
        chances = (
            survival.take(later // PAGE, mode="clip") / survival.take(lengths // PAGE, mode="clip")[:, None]
        )
        # A trace that reaches its limit between two moments is counted at the later one too.
        is_there = np.pad(later[:, :-1], ((0, 0), (1, 0))) < limits[:, None]
        needs = pages_for(np.minimum(later + PAGE, limits[:, None])) * chances * is_there
        peaks = (needs[:running].sum(0) + needs[running:].cumsum(0)).max(1) + extras.cumsum()
        return max(int(np.searchsorted(peaks, pages, side="right")), 0 if running else 1)


def _survival(ended: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Estimate the share of traces that reach each page, as Kaplan and Meier do.

    The traces that end first are short ones, so those still running must count too. One more is thought to
    run for ever, so that no length is ruled out.
    """
    seen = np.bincount(np.concatenate([ended, running]) // PAGE, minlength=1)
    ends = np.bincount(ended // PAGE, minlength=len(seen))
    return np.append(1.0, np.cumprod(1 - ends / (seen[::-1].cumsum()[::-1] + 1)))
