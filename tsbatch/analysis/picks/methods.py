"""Scores every method of picking an answer at each K, and sets it against the majority."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsbatch.analysis.intervals import Difference, Moments
from tsbatch.analysis.passk.curves import Curve, shared_curves
from tsbatch.analysis.picks.adaptive import FEWEST_DRAWS, adaptive_outcomes
from tsbatch.analysis.picks.best import best_credits
from tsbatch.analysis.picks.candidates import Candidates, Effort
from tsbatch.analysis.picks.votes import vote_credits
from tsbatch.fields import all_signals, signal_named
from tsbatch.pool import Pool

MAJORITY, ADAPTIVE, VOTING = "majority", "adaptive", "voting"
LOWER_IS_BETTER = ("entropy", "tokens")
TRACES_A_BLOCK = 1 << 19


@dataclass(frozen=True, eq=False)
class Pick:
    """A pick is what one method achieves and spends, as [question, K] means over random orders."""

    ks: np.ndarray
    accuracy: np.ndarray
    samples: np.ndarray
    tokens: np.ndarray
    """NaN unless every trace has a count."""

    def against(self, majority: "Pick") -> list[Difference]:
        """Compare with the majority at the same mean cost, at each K: in tokens if known, or else samples.

        Between two of its K, the majority takes the one or the other by lot, so as to cost the same.
        """
        unit = "tokens" if (majority.tokens.mean(axis=0) > 0).all() else "samples"
        costs, grid = (getattr(pick, unit).mean(axis=0) for pick in (self, majority))
        shares = np.array([np.interp(costs, grid, only) for only in np.eye(len(grid))])
        gains = self.accuracy - majority.accuracy @ shares
        by_k = zip(gains.mean(axis=0).tolist(), gains.std(axis=0).tolist(), strict=True)
        return [Difference.from_moments(Moments(len(gains), delta, spread)) for delta, spread in by_k]


def merit(name: str, values: np.ndarray) -> np.ndarray:
    """Sign a signal's values so that higher is better."""
    return -values if name in LOWER_IS_BETTER else values


def candidates_of(pool: Pool, curve: Curve, with_signals: bool = True) -> Candidates:
    """Gather the traces at a curve's questions and arms, with every signal that one of them has."""
    cells = np.ix_(curve.questions, curve.arms)
    n = pool.n[cells]

    def cut(values: np.ndarray) -> np.ndarray:
        return values[:, :, : n.max()][cells]

    merits = {}
    for signal in map(signal_named, dict.fromkeys([*all_signals(), *pool.scores]) if with_signals else ()):
        values = signal.getter(pool) if signal.can_pick else None
        if values is not None and (known := signal.is_known(held := cut(values))).any():
            merits[signal.name] = merit(signal.name, np.where(known, held.astype(np.float32), np.nan))
    tokens = cut(pool.tokens)
    has_tokens = np.count_nonzero(tokens >= 0) == n.sum()
    return Candidates(n, cut(pool.answer) * 2 + cut(pool.correct), tokens if has_tokens else None, merits)


def thrift_for(pool: Pool, curve: Curve) -> int:
    """Return the `thrift` of a curve's effort. The arms of a large sweep get up to three times less each."""
    traces_a_question = pool.n.sum(axis=1).max()
    return int(np.clip(traces_a_question // 4096, 1, 3)) if len(curve.arms) == 1 < len(pool.arms) else 1


def score_picks(candidates: Candidates, ks: np.ndarray, seed: int, thrift: int = 1) -> dict[str, Pick]:
    """Score each method, by name. `ks` ascend, and none exceeds the arms times the smallest cell.

    K = 1 is exact, and so is a K that takes every trace, except for `adaptive`.
    """
    effort, votes, bests, adaptive = Effort(len(candidates.n), thrift), [], [], []
    rng = np.random.default_rng([seed, 1])
    for block, dealt in _dealt_blocks(candidates, effort, seed):
        votes.append(vote_credits(block, dealt, ks, effort))
        bests.append(best_credits(block, ks, effort, rng))
        adaptive.append(adaptive_outcomes(block, dealt, ks, effort, rng))
    names = [f"{kind}_{signal}" for kind in ("weighted", "best") for signal in candidates.merits]
    credits = np.concatenate([np.concatenate(votes, axis=1), np.concatenate(bests, axis=1)])
    credits[:, :, ks == 1] = _mean_of_a_trace(candidates, candidates.is_right)[:, None]
    tokens = (
        np.nan * candidates.n[..., None] if candidates.tokens is None else np.maximum(candidates.tokens, 0)
    )
    samples = np.tile(ks.astype(float), (len(candidates.n), 1))
    majority = Pick(ks, credits[0], samples, samples * _mean_of_a_trace(candidates, tokens)[:, None])
    # With so few traces that it cannot stop sooner, the adaptive vote is the majority.
    outcomes = np.where(
        ks <= FEWEST_DRAWS,
        [majority.accuracy, majority.samples, majority.tokens],
        np.concatenate(adaptive, axis=1),
    )
    by_signal = {name: replace(majority, accuracy=row) for name, row in zip(names, credits[1:], strict=True)}
    return {MAJORITY: majority, ADAPTIVE: Pick(ks, *outcomes), **dict(sorted(by_signal.items()))}


def majority_curves(pool: Pool, seed: int) -> dict[str, Curve]:
    """Compute maj@K of each arm and mix, all on the same questions. It is the `majority` of `score_picks`.

    Of a settled run it uses the first wave, and under `vote` and `verifier` there is none.
    """
    found: dict[str, Curve] = {}
    if (fair := pool.fair_part()) is None:
        return found
    for label, curve in shared_curves(fair).items():
        candidates, effort = (
            candidates_of(fair, curve, with_signals=False),
            Effort(len(curve.questions), thrift_for(fair, curve)),
        )
        blocks = _dealt_blocks(candidates, effort, seed)
        credit = np.concatenate([vote_credits(block, dealt, curve.ks, effort)[0] for block, dealt in blocks])
        credit[:, 0] = _mean_of_a_trace(candidates, candidates.is_right)
        found[label] = replace(curve, by_question=credit)
    return found


def _mean_of_a_trace(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """Average values that are 0 in the padding, by question. Each arm has the same weight."""
    return (values.sum(axis=2) / candidates.n).mean(axis=1)


def _dealt_blocks(
    candidates: Candidates, effort: Effort, seed: int
) -> Iterator[tuple[Candidates, np.ndarray]]:
    """Yield the questions in blocks that take little memory, each with its deals."""
    rng = np.random.default_rng([seed, 0])
    questions, arms, depth = candidates.ballots.shape
    step = max(1, TRACES_A_BLOCK // (arms * depth * effort.deals(arms * int(candidates.n.min()))))
    for start in range(0, questions, step):
        rows = slice(start, start + step)
        block = Candidates(
            candidates.n[rows],
            candidates.ballots[rows],
            None if candidates.tokens is None else candidates.tokens[rows],
            {name: values[rows] for name, values in candidates.merits.items()},
        )
        yield block, block.deal(effort, rng)
