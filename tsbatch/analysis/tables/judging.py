"""Picks the correct traces that go to the judge, and counts what remains once it has replied."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tsbatch.analysis.selection import counts_only, plain_arms
from tsbatch.analysis.tally import count
from tsbatch.pool import Pool
from tsbatch.verdicts import Judgement

FILLING_MARGIN = 2
"""A settled cell has only a few correct traces, so its rate is known only to within about this factor."""


def rare_cells(pool: Pool, max_rate: float, scope: str) -> np.ndarray:
    """Flag the cells whose correct traces are rare enough to be lucky guesses, as bool [question, arm].

    Scope `pool` takes each cell with c / n at most `max_rate`. Scope `question` takes every arm of a question
    whose rate, taken over the temperatures, is at most `max_rate`. Named arms enter that rate only if there
    is no temperature, so adding one changes no other figure.
    """
    n, c = pool.n, pool.c
    if pool.stopping.is_corrected:  # or the cells that stop late, which are the hard ones, would weigh more
        n, c = pool.planned, pool.planned * c / np.maximum(n, 1)
    if scope == "question":
        arms = plain_arms(pool) if len(plain_arms(pool)) else np.arange(len(pool.arms))
        n, c = (counts[:, arms].sum(axis=1, keepdims=True) for counts in (n, c))
    elif scope != "pool":
        raise ValueError(f"scope is {scope!r}, but must be 'question' or 'pool'")
    return np.broadcast_to(c <= max_rate * n + 1e-9, pool.n.shape)


def traces_to_judge(pool: Pool, max_rate: float, scope: str) -> np.ndarray:
    """Flag the correct traces of the rare cells, as bool [question, arm, sample]. Short cells stay out."""
    is_chosen = rare_cells(pool, max_rate, scope) & ~short_cells(pool, max_rate, scope)
    return pool.correct & is_chosen[..., None]


def cells_to_fill(stopped: Pool, max_rate: float, scope: str) -> np.ndarray:
    """Flag the cells of a settled pool that the judge needs whole, as bool [question, arm].

    Their rate is within a margin of `max_rate`, so the judge gets nearly the traces that a full run gives it.
    """
    has_stopped = stopped.stopping.has_stopped(stopped.n, stopped.c, stopped.planned)
    is_known = has_stopped if scope == "pool" else has_stopped.all(axis=1, keepdims=True)
    return is_known & rare_cells(stopped, FILLING_MARGIN * max_rate, scope)


def short_cells(pool: Pool, max_rate: float, scope: str) -> np.ndarray:
    """Flag the cells that the judge needs whole, and that have stopped early, as bool [question, arm].

    They cannot be judged, as they might not have stopped without the traces that the judge would reject.
    """
    if not pool.stopping.is_corrected:
        return np.zeros(pool.n.shape, bool)
    may_be_rare = rare_cells(pool.stopped_by(pool.stopping), FILLING_MARGIN * max_rate, scope)
    return (may_be_rare | rare_cells(pool, max_rate, scope)) & (pool.n > 0) & (pool.n < pool.planned)


def cut_at_stops(pool: Pool) -> Pool:
    """Cut a settled pool's cells at their stops. Without the rejected traces, a cell may stop later.

    The pool is partial if a cell ends before its stop, as in an import that is graded unlike its original.
    """
    if not (rule := pool.stopping).is_corrected:
        return pool
    stopped = pool.stopped_by(rule)
    if ((stopped.n > 0) & ~rule.has_stopped(stopped.n, stopped.c, stopped.planned)).any():
        stopped = replace(stopped, partial=True)
    if pool.judgement is None:
        return stopped
    stands = upheld(pool)
    counts = np.empty(pool.n.shape, [(member.name, np.int64) for member in fields(JudgedCounts)])
    counts["n"] = rule.stops(stands, pool.n, pool.planned)
    counts["c"] = count(stands & (np.arange(stands.shape[2]) < counts["n"][..., None]))
    counts["waiting"] = count(pool.judgement == Judgement.UNJUDGED.value)
    return replace(stopped, judged_stops=counts)


@dataclass(frozen=True)
class JudgedCounts:
    """Judged counts say how far the judge has got with each cell, as [question, arm] arrays."""

    n: np.ndarray
    """The traces that `c` is out of."""
    c: np.ndarray
    """Correct traces that the judge did not reject."""
    waiting: np.ndarray
    """Traces without their judgement. `c` is not final where there are any."""

    def is_final(self, questions: np.ndarray, arms: np.ndarray | list[int]) -> bool:
        """Say whether every trace of these questions at these arms has its judgement."""
        return not self.waiting[questions][:, arms].any()

    def in_place_of(self, pool: Pool) -> Pool:
        """Return a pool of counts alone, with these in place of its own."""
        return replace(counts_only(pool), n=self.n, counts=self.c)


def judged_counts(pool: Pool) -> JudgedCounts | None:
    """Count the upheld and the waiting traces of each cell. It is None if the data set is not judged."""
    if pool.judgement is None:
        return None
    if pool.judged_stops is not None:
        return JudgedCounts(*(pool.judged_stops[member.name] for member in fields(JudgedCounts)))
    return JudgedCounts(pool.n, count(upheld(pool)), count(pool.judgement == Judgement.UNJUDGED.value))


def upheld(pool: Pool) -> np.ndarray:
    """Flag the traces that are correct and not rejected by the judge, as bool [question, arm, sample]."""
    if pool.judgement is None:
        return pool.correct
    return pool.correct & (pool.judgement != Judgement.REJECTED.value)


def after_judging(pool: Pool) -> Pool | None:
    """Return the pool's counts with rejected traces taken as wrong, or None until every judgement is in."""
    judged = judged_counts(pool)
    return None if judged is None or judged.waiting.any() else judged.in_place_of(pool)
