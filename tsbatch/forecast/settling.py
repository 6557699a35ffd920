"""Forecasts what share of a run `early_exit: settled` draws, from the verdicts of its pilot.

A cell's size follows from its rate of correct traces, and a pilot's few traces say little about a low rate.
So the rates of a pair's questions are taken to come from one beta distribution, which is fitted to them all.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betainc, betaln, expit

from tsbatch.forecast.estimate import Estimate, Z
from tsbatch.stopping import Settled

_EDGES = np.concatenate([[0], expit(np.linspace(-12, 6, 90)), [1]])
_RATES = (_EDGES[:-1] + _EDGES[1:]) / 2
_SHAPES = np.geomspace(0.02, 20, 25)
"""The values tried for each parameter of the beta distribution."""
_UNSEEN = 0.1
"""An arm without any correct trace counts as having so many."""
_MARGIN = 3
"""At the high end of the range, a cell without a correct trace is so many times its expected size."""


class PilotCells(NamedTuple):
    """These arrays run over the cells that a pilot has at one arm."""

    question: np.ndarray
    n: np.ndarray
    c: np.ndarray
    length: np.ndarray
    """The mean tokens of a trace."""
    samples: int
    """The size of a cell that never settles."""


class DrawnShare(NamedTuple):
    """This is the share of one arm's traces, and of its tokens, that is drawn."""

    traces: Estimate
    tokens: Estimate


def expected_size(rule: Settled, rate: np.ndarray, samples: int) -> np.ndarray:
    """Return the mean size of a cell with this rate: a wave is drawn if those before it did not settle it."""
    waves = pairwise([0, *rule.wave_ends(samples)])
    return np.sum(
        [(end - start) * bdtr(min(rule.after - 1, start), start, rate) for start, end in waves], axis=0
    )


def drawn_shares(rule: Settled, arms: Sequence[PilotCells], filled_below: float = 0) -> list[DrawnShare]:
    """Forecast the shares of each arm of one pair. Cells with a rate up to `filled_below` are drawn whole.

    The range's low end takes every rate to be equally likely beforehand, which flatters unsolved questions.
    Its high end takes those to be never solved, and other cells without a correct trace to be larger.
    """
    questions, place = np.unique(np.concatenate([arm.question for arm in arms]), return_inverse=True)
    n = np.bincount(place, np.concatenate([arm.n for arm in arms]))
    c = np.bincount(place, np.concatenate([arm.c for arm in arms]))
    fitted, hopeful = _chances_of_rates(n, c, *_fit_beta(n, c)), _chances_of_rates(n, c, 1, 1)
    overall = max(c.sum(), 1) / n.sum()
    shares = []
    for arm in arms:
        rows = np.searchsorted(questions, arm.question)
        # A question's rate is taken over all arms, and then scaled by how this arm does among them.
        scale = (arm.c.sum() + _UNSEEN) / (overall * arm.n.sum() + _UNSEEN)
        rates = np.minimum(1, scale * _RATES)
        by_rate = np.where(rates <= filled_below, 1, expected_size(rule, rates, arm.samples) / arm.samples)
        expected, low = fitted[rows] @ by_rate, hopeful[rows] @ by_rate
        high = np.where(arm.c == 0, np.minimum(1, _MARGIN * expected), expected)
        high[c[rows] == 0] = 1
        # No share between the first wave and the whole cell, with that mean, has a larger variance.
        variance = np.maximum((expected - min(1, rule.first_wave / arm.samples)) * (1 - expected), 0)
        means = (
            _mean([expected, low, high], variance, weights) for weights in (np.ones(len(rows)), arm.length)
        )
        shares.append(DrawnShare(*means))
    return shares


def _mean(expected_low_high: list[np.ndarray], variance: np.ndarray, weights: np.ndarray) -> Estimate:
    """Average the cells' shares. The range is at least as wide as their luck can make it."""
    weights = weights / weights.sum()
    value, *ends = (float(shares @ weights) for shares in expected_low_high)
    luck = Z * float(np.sqrt(variance @ weights**2))
    return Estimate(value, max(0, min(*ends, value - luck)), min(1, max(*ends, value + luck)))


def _fit_beta(n: np.ndarray, c: np.ndarray) -> tuple[float, float]:
    """Find the parameters of the beta distribution of rates that makes these counts likeliest."""
    (n, c), questions = np.unique([n, c], axis=1, return_counts=True)
    a, b = _SHAPES[:, None, None], _SHAPES[None, :, None]
    likelihood = (betaln(a + c, b + n - c) - betaln(a, b)) @ questions
    best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return float(_SHAPES[best[0]]), float(_SHAPES[best[1]])


def _chances_of_rates(n: np.ndarray, c: np.ndarray, a: float, b: float) -> np.ndarray:
    """Return [question, rate]: the chance of each of `_RATES`, given the counts and a beta prior."""
    return np.diff(betainc((a + c)[:, None], (b + n - c)[:, None], _EDGES))
