"""Scores every method of picking an answer at each K, and sets it against the majority."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsbatch.analysis.intervals import Difference, Moments
from tsbatch.analysis.passk.curves import Curve, shared_curves
from tsbatch.analysis.picks.adaptive import adaptive_outcomes
from tsbatch.analysis.picks.best import best_credits
from tsbatch.analysis.picks.candidates import LEAST_REWARD, Candidates, Effort
from tsbatch.analysis.picks.exact import exact_ks, exact_majority
from tsbatch.analysis.picks.votes import vote_credits
from tsbatch.analysis.voting.answers import has_votes
from tsbatch.fields import all_signals, cost_column, is_score, score_column
from tsbatch.pool import BLANK, Pool
from tsbatch.verdicts import Verdict

MAJORITY, ADAPTIVE, VOTING = "majority", "adaptive", "voting"
LOWER_IS_BETTER = ("entropy", "tokens")
TRACES_A_BLOCK = 1 << 19
_ABOUT_EQUAL = 1.02
"""A cost that is estimated may exceed the majority's greatest by this factor, and still count as equal."""


@dataclass(frozen=True, eq=False)
class Pick:
    """A pick is what one method achieves and spends, as [question, K] means over random orders."""

    ks: np.ndarray
    accuracy: np.ndarray
    samples: np.ndarray
    tokens: np.ndarray
    """Those drawn, and those that its scorer read. NaN unless every trace has a count."""
    scorer_tokens: np.ndarray | None = None

    def against(self, majority: "Pick") -> list[Difference | None]:
        """Compare with the majority at the same mean cost, at each K: in tokens if known, or else samples.

        Between two of its K, the majority takes the one or the other by lot, so as to cost the same. There
        is no difference where it has too few traces to cost as much.
        """
        unit = "tokens" if (majority.tokens.mean(axis=0) > 0).all() else "samples"
        costs, grid = (getattr(pick, unit).mean(axis=0) for pick in (self, majority))
        if unit == "samples" and self.scorer_tokens is not None and self.scorer_tokens.any():
            costs = 2 * costs  # to read a trace takes at least the tokens that it took to draw it
        shares = np.array([np.interp(costs, grid, only) for only in np.eye(len(grid))])
        gains = self.accuracy - majority.accuracy @ shares
        by_k = zip(gains.mean(axis=0).tolist(), gains.std(axis=0).tolist(), strict=True)
        return [
            Difference.from_moments(Moments(len(gains), *moments)) if is_matched else None
            for moments, is_matched in zip(by_k, costs <= _ABOUT_EQUAL * grid[-1], strict=True)
        ]


def merit(name: str, values: np.ndarray) -> np.ndarray:
    """Sign a signal's values so that higher is better."""
    return -values if name in LOWER_IS_BETTER else values


def scorer_name(column: str) -> str:
    """Return what follows `best_` for a column of scores: its scorer's name, unless a signal has that."""
    name = column.removeprefix(score_column(""))
    return column if name in all_signals() or is_score(name) else name


def rewards_of(scores: np.ndarray, every_score: np.ndarray) -> np.ndarray:
    """Turn some of a scorer's scores into weights for a vote.

    A scorer that gives negative scores is taken to give logits, which the logistic function makes chances.
    Summed as they are, they would count each further vote for an answer against it.
    """
    from scipy.special import expit

    return np.fmax(expit(scores) if (every_score < 0).any() else scores, LEAST_REWARD)


def candidates_of(pool: Pool, curve: Curve, with_signals: bool = True) -> Candidates:
    """Gather the traces at a curve's questions and arms, with every signal that one of them has."""
    cells = np.ix_(curve.questions, curve.arms)
    n = pool.n[cells]

    def cut(values: np.ndarray) -> np.ndarray:
        return values[:, :, : n.max()][cells]

    merits, rewards, read = {}, {}, {}
    for name, signal in all_signals().items() if with_signals else ():
        values = signal.getter(pool) if signal.can_pick else None
        if values is not None and (known := signal.is_known(held := cut(values))).any():
            merits[name] = merit(name, np.where(known, held.astype(np.float32), np.nan))
    for column in pool.scores if with_signals else ():
        scores, name = cut(pool.signals[column]), scorer_name(column)
        if name not in merits and (known := ~np.isnan(scores)).any():
            merits[name], rewards[name] = scores, rewards_of(scores, pool.signals[column])
            if cost_column(column) in pool.signals:
                read[name] = np.where(known, cut(pool.signals[cost_column(column)]), 0)
    tokens, verdict = cut(pool.tokens), cut(pool.verdict)
    ballots = cut(pool.answer) * 2 + (verdict == Verdict.CORRECT.value)
    # Where whole replies are graded, one without a short answer can be right, and so is worth picking.
    is_graded_whole = (pool.answer[pool.correct] == BLANK).any() if with_signals else False
    return Candidates(
        n,
        ballots,
        tokens if np.count_nonzero(tokens >= 0) == n.sum() else None,
        merits,
        (verdict >= 0) & (verdict != Verdict.NO_ANSWER.value) if is_graded_whole else ballots >= 0,
        rewards,
        read,
    )


def thrift_for(pool: Pool, curve: Curve) -> int:
    """Return the `thrift` of a curve's effort. The arms of a large sweep get up to three times less each."""
    traces_a_question = pool.n.sum(axis=1).max()
    return int(np.clip(traces_a_question // 4096, 1, 3)) if len(curve.arms) == 1 < len(pool.arms) else 1


def score_picks(
    candidates: Candidates, ks: np.ndarray, seed: int, thrift: int = 1, with_votes: bool = True
) -> dict[str, Pick]:
    """Score each method, by name. `ks` ascend, and none exceeds the arms times the smallest cell.

    K = 1 is exact, and so is a K that takes every trace, except for `adaptive`. With one arm, so is the best
    by any signal, and the majority where that is cheap.
    """
    effort, rng = Effort(len(candidates.n), thrift), np.random.default_rng([seed, 1])
    exact = ks[exact_ks(candidates, ks, effort)]
    shape, start = (len(candidates.n), len(ks)), 0
    accuracies: dict[str, np.ndarray] = defaultdict(lambda: np.empty(shape))
    costs = np.empty((2, 2, *shape))  # samples and tokens, of all other methods and of `adaptive`
    for block, dealt in _dealt_blocks(candidates, effort, seed):
        rows = slice(start, start := start + len(block.n))
        for method, scored in _score_block(
            block, dealt, ks, exact if with_votes else None, effort, rng
        ).items():
            accuracies[method][rows], costs[int(method == ADAPTIVE), :, rows] = scored[0], scored[1:]
    picks, ceiling = {}, candidates.pass_at_k(ks)
    for method, accuracy in accuracies.items():
        samples, tokens = costs[int(method == ADAPTIVE)]
        accuracy -= np.maximum(accuracy.mean(axis=0) - ceiling, 0)  # only lucky sets can get past Pass@K
        picks[method] = Pick(ks, accuracy, samples, tokens)
        if (read := candidates.scorer_tokens.get(method.partition("_")[2])) is not None:
            read = samples * _mean_of_a_trace(candidates, read)
            picks[method] = Pick(ks, accuracy, samples, tokens + read, read)
    return picks


def _score_block(
    block: Candidates,
    dealt: np.ndarray,
    ks: np.ndarray,
    exact: np.ndarray | None,
    effort: Effort,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return each method's accuracy, samples and tokens, as [one of these, question, K].

    `exact` lists the K at which the majority is counted. If it is None, no vote is played.
    """
    samples = np.tile(ks.astype(float), (len(block.n), 1))
    tokens = np.nan if block.tokens is None else _mean_of_a_trace(block, np.maximum(block.tokens, 0))

    def outcomes(credit: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        return np.stack(
            [np.where(ks == 1, _mean_of_a_trace(block, is_right), credit), samples, samples * tokens]
        )

    bests = zip(block.merits, best_credits(block, ks, effort, rng), strict=True)
    by_signal = {f"best_{name}": outcomes(credit, block.is_right) for name, credit in bests}
    if exact is None:
        return dict(sorted(by_signal.items()))
    credits = vote_credits(block, dealt, ks, effort, exact_majority(block, exact))
    majority, *weighted = (outcomes(credit, block.is_right & (block.ballots >= 0)) for credit in credits)
    by_signal |= {f"weighted_{name}": each for name, each in zip(block.merits, weighted, strict=True)}
    adaptive = adaptive_outcomes(block, dealt, ks, effort, rng, majority)
    return {MAJORITY: majority, ADAPTIVE: adaptive, **dict(sorted(by_signal.items()))}


def majority_curves(pool: Pool, seed: int) -> dict[str, Curve]:
    """Compute maj@K of each arm and mix, all on the same questions. It is the `majority` of picks.csv.

    Of a settled run it uses the first wave. There is none under `vote` and `verifier`, or without answers.
    """
    if (fair := pool.fair_part()) is None or not has_votes(pool):
        return {}
    found = {}
    for label, curve in shared_curves(fair).items():
        picks = score_picks(candidates_of(fair, curve, False), curve.ks, seed, thrift_for(fair, curve))
        found[label] = replace(curve, by_question=picks[MAJORITY].accuracy)
    return found


def _mean_of_a_trace(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """Average values that are 0 in the padding, to [question, 1]. Each arm has the same weight."""
    return (values.sum(axis=2) / candidates.n).mean(axis=1, keepdims=True)


def _dealt_blocks(
    candidates: Candidates, effort: Effort, seed: int
) -> Iterator[tuple[Candidates, np.ndarray]]:
    """Yield the questions in blocks that take little memory, each with its deals."""
    rng = np.random.default_rng([seed, 0])
    questions, arms, depth = candidates.ballots.shape
    step = max(1, TRACES_A_BLOCK // (arms * depth * effort.deals(arms * int(candidates.n.min()))))
    for start in range(0, questions, step):
        block = candidates.of(slice(start, start + step))
        yield block, block.deal(effort, rng)
