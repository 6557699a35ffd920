"""Puts the three kinds of early exit into one shape: a rule that is replayed on graded traces."""

from abc import ABC, abstractmethod
from math import ceil
from typing import Any, ClassVar

import numpy as np

from tsbatch.chain import Stage
from tsbatch.config.pairs import Pair
from tsbatch.pool import BLANK, Pool
from tsbatch.stopping import ByVerifier, ByVote, Settled
from tsbatch.verdicts import Verdict

DEFAULT_WAVES = 8
"""Unless `wave_rounds` is given, `vote` and `verifier` divide the samples into this many waves."""
_MOST_AHEAD = 4
"""One guess at a settled cell draws at most so many first waves."""


class WaveRule(ABC):
    """A wave rule says how many traces each cell needs, as a pure function of the traces in sample order."""

    stops_cells_alone: ClassVar[bool] = False
    """Whether a cell stops on its own verdicts. If not, all cells of a question stop together."""
    saved_tokens: ClassVar[tuple[Stage, str, str]] = Stage.VOTE, "voting", "tokens_really_saved"
    """The stage, table and column that give the share of tokens which it saved."""
    counts: dict[str, int]
    """By arm, the samples of a cell that never stops. Arms that are not sampled are left out."""
    first_wave: int
    step: int
    """The size of the smallest wave."""

    @property
    @abstractmethod
    def settings(self) -> list[Any]:
        """List all that the rule's decisions depend on, besides the traces and `counts`."""

    def needed(self, pool: Pool) -> np.ndarray:
        """Return each cell's stop, or the end of its next wave if the pool does not show the stop yet."""
        return np.minimum(self.asked_for(pool), self._most(pool))

    @abstractmethod
    def asked_for(self, pool: Pool) -> np.ndarray:
        """Return each cell's stop or the end of its next wave, even if that lies beyond `samples`."""

    @abstractmethod
    def _most(self, pool: Pool) -> np.ndarray:
        """Return the size of a cell that never stops."""

    @abstractmethod
    def likely_needed(self, verdict: np.ndarray, asked: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """Guess how far to draw ahead in the cells of one question, past the `asked[arm]` traces under way.

        `verdict` is [arm, sample], and BLANK where a trace is not graded yet. A guess changes no result.
        """


def rule_of(pair: Pair, rounds_floor: int | None = None) -> WaveRule | None:
    """Return the pair's rule, or None if early exit is off. `rounds_floor` is the manifest's."""
    match pair.config.stopping:
        case Settled():
            return _SettledRule(pair)
        case ByVote():
            return _VoteRule(pair, rounds_floor)
        case ByVerifier():
            return _VerifierRule(pair)
    return None


def _expected_correct(verdict: np.ndarray, traces: np.ndarray) -> np.ndarray:
    """Estimate the correct ones among `traces`, from the verdicts so far along the last axis.

    The rate has Jeffreys's prior, as most real cells are nearly always right or nearly always wrong.
    """
    graded, correct = (
        np.count_nonzero(flags, axis=-1) for flags in (verdict != BLANK, verdict == Verdict.CORRECT)
    )
    return correct + np.maximum(traces - graded, 0) * (correct + 0.5) / (graded + 1)


class _SettledRule(WaveRule):
    """This rule stops a cell once it holds enough correct traces, unless the judge needs all of it."""

    stops_cells_alone = True
    saved_tokens = Stage.AGGREGATE, "summary", "settled_tokens_saved"

    def __init__(self, pair: Pair) -> None:
        self.rule, self.counts = pair.config.settled_rule, pair.counts
        self.first_wave = self.step = self.rule.first_wave
        self.judging = (pair.judge.max_rate, pair.judge.scope) if pair.judge else None

    @property
    def settings(self) -> list[Any]:
        return ["settled", self.rule.first_wave, self.rule.after, self.judging]

    def _most(self, pool: Pool) -> np.ndarray:
        return pool.planned

    def asked_for(self, pool: Pool) -> np.ndarray:
        beyond = 2 * pool.planned
        stops = self.rule.needed(pool.correct, pool.n, beyond)
        if self.judging is None:
            return stops
        from tsbatch.analysis.tables.judging import cells_to_fill

        return np.where(cells_to_fill(pool.stopped_by(self.rule), *self.judging), beyond, stops)

    def likely_needed(self, verdict: np.ndarray, asked: np.ndarray, needed: np.ndarray) -> np.ndarray:
        goes_on = _expected_correct(verdict, self.rule.before_last_wave(asked + 1)) < self.rule.after - 0.5
        # Traces that start together share the reading of their prompt, so a small wave is not cut up.
        return asked + goes_on * np.minimum(asked, _MOST_AHEAD * self.step)


class _RoundsRule(WaveRule):
    """This rule draws waves of equal size, and stops a question after the wave in which it exits."""

    def __init__(self, pair: Pair, counts: dict[str, int], rounds_floor: int | None = None) -> None:
        self.config, self.counts, self.rounds_floor = pair.config, counts, rounds_floor
        self.step = self.config.wave_rounds or max(1, max(counts.values()) // DEFAULT_WAVES)
        self.first_wave = self.step

    @property
    def settings(self) -> list[Any]:
        return [self.config.early_exit, self.config.voting.model_dump(), self.rounds_floor, self.step]

    def _most(self, pool: Pool) -> np.ndarray:
        return np.array([self.counts.get(arm, 0) for arm in pool.arms])

    def asked_for(self, pool: Pool) -> np.ndarray:
        from tsbatch.analysis.voting.rule import stop_rounds

        exits = stop_rounds(pool, self.config.voting.rule(self.rounds_floor), str(self.config.early_exit))
        counts = self._most(pool)
        complete_rounds = np.where(pool.n < counts, pool.n, counts.max()).min(axis=1)
        last_round = np.maximum(np.where(exits > 0, exits, complete_rounds + 1), self.first_wave)
        return np.broadcast_to(-(-last_round[:, None] // self.step) * self.step, pool.n.shape)


class _VerifierRule(_RoundsRule):
    """With this rule, a question exits at its first correct trace."""

    def __init__(self, pair: Pair) -> None:
        super().__init__(pair, pair.counts)

    def likely_needed(self, verdict: np.ndarray, asked: np.ndarray, needed: np.ndarray) -> np.ndarray:
        return asked + self.step * (_expected_correct(verdict.ravel(), asked.sum()) < 0.5)


class _VoteRule(_RoundsRule):
    """With this rule, a question exits once its voting arms agree. No other arm is sampled."""

    def __init__(self, pair: Pair, rounds_floor: int | None) -> None:
        voting = pair.config.voting.rule(rounds_floor)
        arms = voting.voting_arms(list(pair.counts))
        rounds = min(pair.counts[arm] for arm in arms)
        super().__init__(pair, dict.fromkeys(arms, rounds), rounds_floor)
        self.first_wave = ceil(int(voting.first_check(np.array([rounds]))[0]) / self.step) * self.step

    def likely_needed(self, verdict: np.ndarray, asked: np.ndarray, needed: np.ndarray) -> np.ndarray:
        # Most questions exit at the first check or never.
        return asked + self.step * (needed > self.first_wave)
