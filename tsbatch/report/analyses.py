"""Runs the analyses of one pool that several sentences, tables or figures use.

No stage stores them: they are computed anew for each report. Those that compare arms all stand on the pool's
shared questions.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tsbatch.analysis.difficulty import Accuracy, PassRates, accuracy_by_temperature, pass_rate_histogram
from tsbatch.analysis.figure import Contest
from tsbatch.analysis.passk.advice import Advice, advise
from tsbatch.analysis.passk.budget import (
    BudgetComparison,
    mix_against_base,
    mixes_against_base,
    schedules_against_base,
)
from tsbatch.analysis.passk.curves import MIXED, Curve, shared_curves
from tsbatch.analysis.selection import base_arm, labels_of, mixed_arms
from tsbatch.analysis.thinking import Thinker, long_against_short
from tsbatch.analysis.voting.answers import has_votes
from tsbatch.analysis.voting.grid import ScoredRule, score_rule_grid
from tsbatch.arms import temperature_of
from tsbatch.pool import Pool
from tsbatch.report.pair import ReportedPair


@dataclass(frozen=True)
class PairAnalyses:
    """These are the analyses of one pair, from which its page is made. Each runs when it is first needed."""

    pair: ReportedPair
    pool: Pool

    @cached_property
    def base(self) -> int | None:
        return base_arm(self.pool, self.pair.base_temperature)

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """Compute the curve of every arm that is not sparse, and of every mix of several arms."""
        found = shared_curves(self.pool)
        return {label: curve for label, curve in found.items() if label != MIXED or len(curve.arms) > 1}

    @cached_property
    def base_curve(self) -> Curve:
        """Return the base temperature's curve, or else the first. There must be one."""
        label = "" if self.base is None else self.pool.arms[self.base]
        return self.curves.get(label) or next(iter(self.curves.values()))

    @cached_property
    def k(self) -> int:
        """Return the K of the first table and its sentences: the most that every temperature above 0 reaches.

        Named arms count too, unless they have only one sample.
        """
        named = [label for label in self.pool.arms if temperature_of(label) is None]
        labels = [*labels_of(self.pool, mixed_arms(self.pool)), *named]
        ks = [self.curves[label].k for label in labels if label in self.curves]
        return min((k for k in ks if k > 1), default=self.base_curve.k)

    def contest(self, k: int) -> Contest:
        """Set the arms and mixes that reach K against each other."""
        return Contest(curve.at(k) for curve in self.curves.values() if curve.k >= k)

    @cached_property
    def against_base(self) -> dict[str, list[BudgetComparison]]:
        """Compare the mix, each named mix and each named arm with the base at equal samples, by label."""
        on = self.pool, self.pair.base_temperature
        found = mixes_against_base(*on) | schedules_against_base(*on)
        return {label: by_k for label, by_k in found.items() if label in self.curves}

    @cached_property
    def at_equal_tokens(self) -> list[BudgetComparison]:
        """Compare the mix with the base at equal tokens, if there is a mix."""
        return mix_against_base(self.pool, self.pair.base_temperature, "tokens") if self.headline else []

    @property
    def headline(self) -> BudgetComparison | None:
        """Return the mix against the base at the largest equal number of samples, if there is one."""
        return self.against_base[MIXED][-1] if MIXED in self.against_base else None

    @cached_property
    def advice(self) -> Advice | None:
        return advise(self.pool, self.pair.base_temperature, self.pair.seed)

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return accuracy_by_temperature(self.pool)

    @cached_property
    def pass_rates(self) -> PassRates | None:
        return pass_rate_histogram(self.pool)

    @cached_property
    def thinkers(self) -> list[Thinker]:
        """Set one long trace against several short ones, if the arms differ in their thinking budget."""
        budgets = {}
        for label in self.pool.arms:
            # An import has its settings only in its drawings, where they may be any text.
            with suppress(ValueError, TypeError, AttributeError):
                settings = json.loads(self.pair.pair_state.source.recorded_drawing(label).settings or "{}")
                budget = (settings | (settings.get("arm") or {})).get("thinking_budget")
                budgets[label] = None if budget is None else int(budget)
        return long_against_short(self.pool, budgets, self.base, self.pair.seed) if self.has_votes else []

    @cached_property
    def has_votes(self) -> bool:
        return has_votes(self.pool)

    @cached_property
    def scored_rules(self) -> list[ScoredRule]:
        rule, pair = self.pair.pair_state.run.voting_rule, self.pair
        return score_rule_grid(self.pool, rule, pair.base_temperature, pair.seed) if self.has_votes else []
