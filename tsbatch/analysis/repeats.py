"""Detects samples that repeat each other, as those from a cache or a fixed seed do.

Two traces are alike if they have the same answer, length and entropy, as far as these are known. Honest
traces are often alike too, on easy questions and at low temperatures. So each test here looks for a pattern
that independent draws do not give. They read only the first traces of each cell, and take almost no time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsbatch.analysis.selection import labels_of
from tsbatch.analysis.tally import ratio
from tsbatch.pool import BLANK, Pool

FIRST_TRACES = 8
LONGEST_PERIOD = 128
FEWEST_QUESTIONS = 5
"""No test gives an alarm on the evidence of fewer questions."""
FEWEST_TRACES = 80
STANDARD_ERRORS = 4
WARM = 0.5
"""From this temperature on, a model that is wrong or long-winded does not write the same every time."""
LONG_TRACE = 50


def _fingerprints(pool: Pool, arms: np.ndarray, depth: int) -> np.ndarray:
    """Give alike traces one number, as [question, one of `arms`, trace]. It is BLANK without an answer."""
    answer, tokens, entropy = (
        values[:, :, :depth][:, arms] for values in (pool.answer, pool.tokens, pool.entropy)
    )
    entropy_bits = np.nan_to_num(entropy).astype(np.float32).view(np.uint32).astype(np.int64)
    length_and_answer = (tokens.astype(np.int64) * 40_503 + answer) & 0x7FFF_FFFF
    return np.where(answer == BLANK, BLANK, length_and_answer << 32 | entropy_bits)


def _differing(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the pairs of answered traces along the last axes, one from each array: (unlike, all)."""
    first, second = first[..., :, None], second[..., None, :]
    answered = (first != BLANK) & (second != BLANK)
    return (answered & (first != second)).sum(axis=(-2, -1)), answered.sum(axis=(-2, -1))


def _unlike_within(prints: np.ndarray) -> np.ndarray:
    """Return the chance that two of a cell's answered traces differ, or NaN if it has no two."""
    unlike, pairs = _differing(prints, prints)
    return ratio(unlike, pairs - (prints != BLANK).sum(axis=-1))


@dataclass(frozen=True)
class StuckCells:
    """Stuck cells agree within themselves, and yet disagree with the cells at the next lower temperature."""

    arms: list[str]
    within: float
    """The chance that two traces of one cell differ."""
    between: float
    """The chance that one differs from a trace of the same question at the next lower temperature."""


def stuck_cells(pool: Pool) -> StuckCells | None:
    """Find temperatures whose traces differ from each other under half as often as from colder ones.

    With independent draws they differ about as often or more, as a colder trace is the more typical one.
    To rule out chance, the ratio must lie surely below 0.8, at that temperature or over all of them.
    """
    arms = np.flatnonzero(~np.isnan(pool.temperatures) & pool.n.any(axis=0))
    prints = _fingerprints(pool, arms, FIRST_TRACES)
    within, between = _unlike_within(prints[:, 1:]), ratio(*_differing(prints[:, 1:], prints[:, :-1]))
    excess = 0.8 * between - within
    known = ~np.isnan(excess)
    stuck = np.array([_is_surely_positive(column) for column in excess.T], dtype=bool)
    if _is_surely_positive(ratio(np.nansum(excess, axis=1), known.sum(axis=1))):
        stuck[:] = True
    stuck &= np.nansum(between / 2 - within, axis=0) > 0
    if not stuck.any():
        return None
    labels = [pool.arms[arm] for arm in arms[1:][stuck]]
    return StuckCells(labels, float(within[known & stuck].mean()), float(between[known & stuck].mean()))


def _is_surely_positive(by_question: np.ndarray) -> bool:
    values = by_question[~np.isnan(by_question)]
    if np.count_nonzero(values > 0) < FEWEST_QUESTIONS:
        return False
    return bool(values.mean() > STANDARD_ERRORS * values.std(ddof=1) / np.sqrt(len(values)))


def unvarying_arms(pool: Pool) -> list[str]:
    """List the warm temperatures if 99 in 100 of their cells hold one trace again and again.

    A model that is simply right does that too, so it counts only with wrong answers or long traces.
    """
    arms = np.flatnonzero((pool.temperatures >= WARM) & pool.n.any(axis=0))
    prints = _fingerprints(pool, arms, FIRST_TRACES)
    answered = (prints != BLANK).sum(axis=2)
    is_deep = answered >= 4
    is_alike = is_deep & (_unlike_within(prints) == 0)
    if is_alike.sum() < 0.99 * is_deep.sum() or answered[is_alike].sum() < FEWEST_TRACES:
        return []
    wrong_questions = int((is_alike & (pool.c[:, arms] == 0)).any(axis=1).sum())
    lengths = pool.tokens[:, arms, 0][is_alike]
    is_telling = max(wrong_questions, len(np.unique(lengths[lengths >= LONG_TRACE]))) >= FEWEST_QUESTIONS
    return labels_of(pool, arms) if is_telling else []


def period(pool: Pool) -> int | None:
    """Find after how many samples the traces come back, as they do if each batch has the same seed.

    Independent traces differ as often at every distance. Only the highest temperature is read.
    """
    arms = np.flatnonzero((pool.temperatures > 0) & pool.n.any(axis=0))[-1:]
    window = min(FIRST_TRACES, pool.answer.shape[2] // 2)
    if len(arms) == 0 or window < 2:
        return None
    prints = _fingerprints(pool, arms, LONGEST_PERIOD + window)[:, 0]
    shifted = sliding_window_view(prints, window, axis=1)  # [question, distance, trace]
    first, later = shifted[:, :1], shifted[:, 1:]
    answered = (first != BLANK) & (later != BLANK)
    unlike = (answered & (first != later)).sum(axis=2)
    # At each distance, the yardstick is how often neighbours differ in the cells that reach so far.
    expected = answered.sum(axis=2) * np.nan_to_num(ratio(unlike[:, :1], answered[:, :1].sum(axis=2)))
    is_telling = (expected.sum(axis=0) >= 30) & (np.count_nonzero(expected, axis=0) >= FEWEST_QUESTIONS)
    distances = np.flatnonzero(is_telling & (unlike.sum(axis=0) <= 0.05 * expected.sum(axis=0)))
    return int(distances[0]) + 1 if len(distances) else None
