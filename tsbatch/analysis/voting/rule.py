"""Decides when a question stops: by two-stage voting, or at its first correct trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.selection import labels_of
from tsbatch.analysis.tally import blocks, first_round, first_round_at_any_arm
from tsbatch.analysis.voting.leaders import Agreement, agreement_by_round
from tsbatch.arms import label_of, temperature_of
from tsbatch.pool import BLANK, Pool

LOWEST_VOTING_TEMPERATURE = 0.4


@dataclass(frozen=True)
class VotingRule:
    """A voting rule stops a question once its answers agree within and across temperatures."""

    tau_intra: float = 0.8
    """The share of a temperature's draws that its commonest answer must hold."""
    tau_cross: float = 1.0
    """The share of the temperatures that must have the same commonest answer."""
    min_rounds: int | None = None
    """The first round in which a question may exit; None means an eighth of its rounds, or the floor."""
    arms: tuple[str, ...] | None = None
    """Labels of the arms that vote; None means the default."""
    rounds_floor: int = 4
    """The least default of `min_rounds`. One trace always agrees with itself, and three often do."""

    def voting_arms(self, labels: Sequence[str]) -> list[str]:
        """Return those of `labels` that vote, in their order.

        They are the ones in `arms`. Failing that, the temperatures of 0.4 and above; failing that, those
        above 0; then temperature 0; then the named arms.
        """
        named = {label_of(arm) for arm in self.arms or ()}
        plain = {label: value for label in labels if (value := temperature_of(label)) is not None}
        return (
            [label for label in labels if label in named]
            or [label for label, value in plain.items() if value >= LOWEST_VOTING_TEMPERATURE]
            or [label for label, value in plain.items() if value > 0]
            or list(plain or labels)
        )

    def first_check(self, last_round: np.ndarray) -> np.ndarray:
        """Return each question's first check: `min_rounds`, or max(floor, R // 8) of its R rounds."""
        if self.min_rounds is None:
            return np.maximum(self.rounds_floor, last_round // 8)
        return np.full_like(last_round, max(1, self.min_rounds))


@dataclass(frozen=True)
class Rounds:
    """Rounds say which arms each question draws from, and how far."""

    arms: np.ndarray
    """Indices into `pool.arms`."""
    limit: np.ndarray
    """[question, arm of the pool]: the traces that a question draws if it never exits."""
    held: np.ndarray
    """[question]: the rounds whose traces are all there."""

    @property
    def last(self) -> np.ndarray:
        """Return R, the last round, with shape [question]."""
        return self.limit.max(axis=1, initial=0)

    @property
    def voters(self) -> np.ndarray:
        """Flag the arms that each question draws from, as bool [question, one of `arms`]."""
        return self.limit[:, self.arms] > 0

    def drawn(self, exit_round: np.ndarray) -> np.ndarray:
        """Count the traces drawn, as [question, arm of the pool], given [question] exit rounds (0: never)."""
        return np.minimum(self.limit, np.where(exit_round > 0, exit_round, self.last)[:, None])


def _rounds(pool: Pool, arms: np.ndarray, limit: np.ndarray) -> Rounds:
    last = limit.max(axis=1, initial=0)
    complete = np.where(pool.n < limit, pool.n, last[:, None])
    return Rounds(arms, limit, np.minimum(last, complete.min(axis=1, initial=last.max(initial=0))))


def voting_rounds(pool: Pool, rule: VotingRule) -> Rounds:
    """Lay out the rounds of a vote.

    Each voting arm gives R traces, the size of the question's smallest voting cell when finished.

    An arm with nothing planned for a question, as in an import with gaps, has no vote on that question.
    """
    sizes = pool.full_sizes
    labels = rule.voting_arms(labels_of(pool, np.flatnonzero(sizes.any(axis=0))))
    votes = np.array([label in labels for label in pool.arms], dtype=bool)
    voters = votes & (sizes > 0)
    last = sizes.min(axis=1, where=voters, initial=sizes.max(initial=0))
    return _rounds(pool, np.flatnonzero(votes), voters * last[:, None])


def verifier_rounds(pool: Pool) -> Rounds:
    """Lay out a verifier's rounds: every arm gives one trace a round until its cell is used up."""
    return _rounds(pool, np.arange(len(pool.arms)), pool.full_sizes)


@dataclass(frozen=True)
class Exits:
    """Exits say when each question stops and on which answer, as [question] arrays."""

    round: np.ndarray
    """Counted from 1; 0 if the question does not exit within the rounds held."""
    answer: np.ndarray
    """The class that it exits on, or BLANK."""


def votes_needed(share: float, total: np.ndarray) -> np.ndarray:
    """Return the least count that is `share` of `total`, and at least 1.

    It allows for the rounding of floats.
    """
    return np.maximum(np.ceil(share * total - 1e-9), 1).astype(np.int32)


def exits_from(
    agreement: Agreement, rule: VotingRule, voters: np.ndarray, first: np.ndarray, last: np.ndarray
) -> Exits:
    """Find each question's first round from `first` to `last` at which `agreement` meets both thresholds.

    `first` has shape [..., question], and gives the exits their shape.
    """
    rounds = np.arange(1, agreement.weakest.shape[1] + 1, dtype=np.int32)
    passed = agreement.weakest >= votes_needed(rule.tau_intra, rounds)
    passed &= agreement.agreeing >= votes_needed(rule.tau_cross, voters.sum(axis=1))[:, None]
    exit_round = first_round(passed & (rounds >= first[..., None].astype(np.int32)))
    exit_round[exit_round > last] = 0
    exited = np.nonzero(exit_round)
    answer = np.full(exit_round.shape, BLANK)
    answer[exited] = agreement.winner[exited[-1], exit_round[exited] - 1]
    return Exits(exit_round, answer)


def voting_exits(pool: Pool, rule: VotingRule) -> Exits:
    """Find the exits of two-stage voting on the stored order of the samples. It never looks at a verdict."""
    rounds = voting_rounds(pool, rule)
    first, voters = rule.first_check(rounds.last), rounds.voters
    exit_round, answer = np.zeros(len(first), dtype=np.int64), np.full(len(first), BLANK)

    def run(questions: np.ndarray, arms: slice, last: np.ndarray) -> Exits:
        answers = pool.answer[questions[:, None], rounds.arms[arms], : last[questions].max(initial=0)]
        voting = voters[questions, arms]
        return exits_from(
            agreement_by_round(answers, voting), rule, voting, first[questions], last[questions]
        )

    # Most questions exit at the first check or never, and the hottest arm alone shows most of the latter.
    candidates = np.flatnonzero(first <= rounds.held)
    for block in blocks(len(candidates), pool.answer.shape[2]):
        questions = candidates[block]
        early = run(questions, slice(None), first)
        exit_round[questions], answer[questions] = early.round, early.answer
        questions = questions[early.round == 0]
        questions = questions[
            (run(questions, slice(-1, None), rounds.held).round > 0) | ~voters[questions, -1]
        ]
        late = run(questions, slice(None), rounds.held)
        exit_round[questions], answer[questions] = late.round, late.answer
    return Exits(exit_round, answer)


def verifier_exits(pool: Pool) -> Exits:
    """Find the exits of a verifier: each question's round with its first correct trace, at any arm."""
    exit_round = first_round_at_any_arm(pool.correct)
    exit_round[exit_round > verifier_rounds(pool).held] = 0
    answer = np.full(len(exit_round), BLANK)
    for question in np.flatnonzero(exit_round):
        sample = exit_round[question] - 1
        answer[question] = pool.answer[question, pool.correct[question, :, sample].argmax(), sample]
    return Exits(exit_round, answer)


def stop_rounds(pool: Pool, rule: VotingRule, mode: str) -> np.ndarray:
    """Return the round at which each question stops under `vote` or `verifier`, or 0 if it has not stopped.

    Only rounds that are held in full count, so a round given here is the one that the full run gives.
    """
    if mode not in ("vote", "verifier"):
        raise ValueError(f"mode is {mode!r}, but must be 'vote' or 'verifier'")
    return (voting_exits(pool, rule) if mode == "vote" else verifier_exits(pool)).round
