"""Runs the analyses of one pool that several sentences, tables or figures use.

No stage stores them: they are computed anew for each report. Those that compare arms all stand on the pool's
shared questions.
"""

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

    @property
    def named_arms(self) -> list[str]:
        return [label for label in self.pool.arms if temperature_of(label) is None and label in self.curves]

    @cached_property
    def k(self) -> int:
        """Return the first table's K: the most that every arm reaches, of those that draw several samples."""
        labels = [*labels_of(self.pool, mixed_arms(self.pool)), *self.named_arms]
        return min((k for label in labels if (k := self.curves[label].k) > 1), default=self.base_curve.k)

    @cached_property
    def contests(self) -> list[Contest]:
        """Set the arms and mixes against each other at `k`, and then at K = 1. A contest takes two."""
        found = (
            [curve.at(k) for curve in self.curves.values() if curve.k >= k]
            for k in dict.fromkeys([self.k, 1])
        )
        return [Contest(figures) for figures in found if len(figures) > 1]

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
        budgets = self.pair.pair_state.source.thinking_budgets
        budgets = {label: budgets[label] for label in self.pool.arms if label in budgets}
        return long_against_short(self.pool, budgets, self.base, self.pair.seed) if self.has_votes else []

    @cached_property
    def has_votes(self) -> bool:
        return has_votes(self.pool)
