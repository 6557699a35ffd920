"""Scores a grid of voting rules, on the stored order of the samples and on reshuffled ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tsbatch.analysis.tally import first_round_at_any_arm, is_incorrect, shuffled
from tsbatch.analysis.voting.leaders import agreement_by_round
from tsbatch.analysis.voting.rule import VotingRule, exits_from
from tsbatch.analysis.voting.savings import Saving
from tsbatch.analysis.voting.simulated import FullRun
from tsbatch.pool import BLANK, Pool

TAU_INTRAS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
TAU_CROSSES = (0.5, 0.75, 1.0)
TRACES_A_BLOCK = 1 << 20
FEWEST_SHUFFLES, MOST_SHUFFLES, SHUFFLED_TRACES = 2, 10, 1_500_000
"""A pool is reshuffled as often as this many traces allow. A large one has questions to average over."""


@dataclass(frozen=True)
class ScoredRule:
    """A scored rule is one voting rule with what it saves on each order of the samples."""

    rule: VotingRule
    stored: Saving
    """The saving on the order in which the samples are stored."""
    shuffles: list[Saving]
    """The saving on each reshuffled order. Every rule sees the same orders."""

    @property
    def shuffled(self) -> Saving:
        """Return the mean of `shuffles`."""
        figures = [vars(saving) for saving in self.shuffles]
        means = {
            name: float(np.mean([figure[name] for figure in figures]))
            for name, value in vars(self.stored).items()
            if value is not None and name != "questions"
        }
        return replace(self.stored, **means)  # type: ignore[arg-type]


def score_rule_grid(
    pool: Pool,
    rule: VotingRule,
    base_temperature: float | None,
    seed: int,
    shuffles: int | None = None,
    tau_intras: Sequence[float] = TAU_INTRAS,
    tau_crosses: Sequence[float] = TAU_CROSSES,
    min_rounds: Sequence[int] | None = None,
) -> list[ScoredRule]:
    """Score `rule` itself, and then every other combination of the thresholds and `min_rounds` on its arms.

    `min_rounds` defaults to 1 and the median R over 128, 32, 8 and 2. `shuffles` is at least 1, and by
    default depends on the pool's size. An exit's answer is wrong unless most of the question's graded traces
    with that answer are correct.
    """
    full_run = FullRun(pool, rule, base_temperature)
    if not full_run.usable:
        return []
    pool, last = full_run.pool, full_run.rounds.last
    if len(checks := np.unique(rule.first_check(last))) == 1:
        rule = replace(rule, min_rounds=int(checks[0]))
    if min_rounds is None:
        min_rounds = sorted({1} | {max(1, int(np.median(last)) // divisor) for divisor in (128, 32, 8, 2)})
    grid = (
        VotingRule(*values, rule.arms, rule.rounds_floor)
        for values in product(tau_intras, tau_crosses, min_rounds)
    )
    rules = list(dict.fromkeys([rule, *grid]))

    if shuffles is None:
        affordable = round(SHUFFLED_TRACES / int(full_run.rounds.limit.sum()))
        shuffles = min(max(affordable, FEWEST_SHUFFLES), MOST_SHUFFLES)
    rng = np.random.default_rng(seed)
    totals = np.zeros((len(rules), 1 + shuffles, 5))
    step = max(1, TRACES_A_BLOCK // pool.answer[0].size)
    for start in range(0, len(last), step):
        totals += _score_block(full_run, slice(start, start + step), rules, shuffles, rng)
    savings = [[full_run.saving(*order) for order in orders] for orders in totals]
    return [ScoredRule(rule, orders[0], orders[1:]) for rule, orders in zip(rules, savings, strict=True)]


def _score_block(
    full_run: FullRun, block: slice, rules: list[VotingRule], shuffles: int, rng: np.random.Generator
) -> np.ndarray:
    """Sum the arguments of `Baseline.saving` over a block of questions, as [rule, order, argument]."""
    pool, arms = full_run.pool, full_run.rounds.arms
    voters, last, n = full_run.rounds.voters[block], full_run.rounds.last[block], pool.n[block, arms]
    answer, correct = pool.answer[block, arms], pool.correct[block, arms]
    tokens = np.where(pool.tokens[block, arms] >= 0, pool.tokens[block, arms], np.nan)
    tokens[~voters] = 0
    wrong_class = _wrong_classes(pool, block)
    questions, voting = np.arange(len(last)), voters.sum(axis=1)
    # Rules that differ only in their first check are played together.
    by_thresholds = defaultdict(list)
    for number, rule in enumerate(rules):
        by_thresholds[replace(rule, min_rounds=None)].append(number)
    first_checks = np.array([rule.first_check(last) for rule in rules])
    stored = np.arange(answer.size).reshape(answer.shape)
    totals = np.zeros((len(rules), 1 + shuffles, 5))
    for order in range(1 + shuffles):
        drawn = (shuffled(stored, n, rng) if order else stored)[..., : last.max()]
        agreement = agreement_by_round(answer.take(drawn), voters)
        solved_in = first_round_at_any_arm(correct.take(drawn))
        spent = tokens.take(drawn).sum(axis=1).cumsum(axis=1)
        for rule, numbers in by_thresholds.items():
            exits = exits_from(agreement, rule, voters, first_checks[numbers], last)
            end = np.where(exits.round > 0, exits.round, last)
            by_question = (
                end * voting,
                spent[questions, end - 1],
                (solved_in > 0) & (solved_in <= end),
                exits.round > 0,
                wrong_class[questions, exits.answer],
            )
            totals[numbers, order] = np.sum(by_question, axis=2).T
    return totals


def _wrong_classes(pool: Pool, block: slice) -> np.ndarray:
    """Flag the wrong answers, as bool [question, class]. BLANK indexes one more column, all false."""
    answer = pool.answer[block]
    width = int(answer.max(initial=BLANK)) + 2
    cell = answer + width * np.arange(len(answer))[:, None, None]
    right, wrong = (
        np.bincount(cell[members & (answer != BLANK)], minlength=width * len(answer)).reshape(-1, width)
        for members in (pool.correct[block], is_incorrect(pool.verdict[block]))
    )
    return (wrong > 0) & (wrong >= right)
