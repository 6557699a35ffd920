"""Simulates two rules to set beside voting: stopping by a verifier, and by entropy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tsbatch.analysis.selection import plain_arms
from tsbatch.analysis.tally import count, first_round_at_any_arm, ratio, token_totals
from tsbatch.analysis.voting.rule import VotingRule
from tsbatch.analysis.voting.savings import Saving, among_drawn
from tsbatch.analysis.voting.simulated import FullRun
from tsbatch.pool import Pool

EVICTED_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def eviction_by_verifier(pool: Pool, rule: VotingRule, base_temperature: float | None) -> Saving | None:
    """Score drawing from every temperature until the round of a question's first correct trace.

    It loses nothing. The verifier's own cost is not counted. `rule` only picks the voting table's questions.
    """
    full_run = FullRun(pool, rule, base_temperature)
    if not full_run.usable:
        return None
    pool = full_run.pool
    solved_in = first_round_at_any_arm(pool.correct[:, plain_arms(pool)])[:, None]
    drawn = np.where(solved_in > 0, np.minimum(pool.n, solved_in), pool.n) * full_run.above_zero
    solved = (solved_in > 0).sum()
    return full_run.saving(drawn, token_totals(pool, drawn), solved, solved, 0)


@dataclass(frozen=True)
class EntropyEviction:
    """An entropy eviction scores stopping the questions whose entropy lies beyond one threshold."""

    side: str
    """`low`: evicted as easy. `high`: evicted as impossible."""
    share: float
    """The share of questions to evict. It sets the threshold, as no one entropy suits all data sets."""
    threshold: float
    """The entropy, in nats, beyond which a question is evicted."""
    saving: Saving


def eviction_by_entropy(
    pool: Pool, rule: VotingRule, base_temperature: float | None, shares: Sequence[float] = EVICTED_SHARES
) -> list[EntropyEviction]:
    """Draw as `rule` does until its first check, then evict by the mean entropy so far at each temperature.

    `low` takes the questions whose highest mean is lowest, so that it is low and changes little. `high`
    takes those whose mean over the temperatures is highest. Empty without entropies.
    """
    full_run = FullRun(pool, rule, base_temperature)
    if not full_run.usable:
        return []
    pool, rounds = full_run.pool, full_run.rounds
    early = rounds.drawn(rule.first_check(rounds.last))
    entropy = pool.entropy[..., : early.max()]
    known = np.isfinite(entropy) & (np.arange(early.max()) < early[..., None])
    means = ratio(entropy.sum(axis=2, where=known, dtype=float), count(known))
    measured = known.any(axis=(1, 2))
    if not measured.any():
        return []
    signals = {
        "low": np.fmax.reduce(means, axis=1),
        "high": -ratio(np.nansum(means, axis=1), count(~np.isnan(means))),
    }
    samples_if_kept, tokens_if_kept, solved_if_kept = _cost_and_success(pool, rounds.limit)
    samples_if_evicted, tokens_if_evicted, solved_if_evicted = _cost_and_success(pool, early)
    found = []
    for (side, signal), share in product(signals.items(), shares):
        threshold = np.quantile(signal[measured], share)
        evicted = signal <= threshold
        solved = np.where(evicted, solved_if_evicted, solved_if_kept)
        saving = full_run.saving(
            samples=np.where(evicted, samples_if_evicted, samples_if_kept),
            tokens=np.where(evicted, tokens_if_evicted, tokens_if_kept),
            solved=solved.sum(),
            exited=evicted.sum(),
            exited_wrong=(evicted & full_run.solvable & ~solved).sum(),
        )
        found.append(EntropyEviction(side, share, float(abs(threshold)), saving))
    return found


def _cost_and_success(pool: Pool, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each question's samples, tokens and success in its first `drawn[question, arm]` traces."""
    return drawn.sum(axis=1), token_totals(pool, drawn).sum(axis=1), among_drawn(pool.correct, drawn)
