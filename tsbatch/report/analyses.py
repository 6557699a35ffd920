"""Runs the analyses of one pool that several sentences, tables or figures use.

No stage stores them: they are computed anew for each report.
"""

from dataclasses import dataclass

from tsbatch.analysis.difficulty import Accuracy, accuracy_by_temperature
from tsbatch.analysis.failures import FailureCheck, FailureRates, failure_checks, failure_rates
from tsbatch.analysis.passk.advice import Advice, advise
from tsbatch.analysis.passk.budget import (
    BudgetComparison,
    Equal,
    mix_against_base,
    mix_against_best,
    mixes_against_base,
)
from tsbatch.analysis.passk.curves import Curve, shared_curves
from tsbatch.analysis.picks.methods import majority_curves
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.analysis.voting.eviction import EntropyEviction, eviction_by_entropy, eviction_by_verifier
from tsbatch.analysis.voting.grid import ScoredRule, score_rule_grid
from tsbatch.analysis.voting.savings import Saving
from tsbatch.pool import Pool
from tsbatch.report.pair import ReportedPair


@dataclass(frozen=True)
class PairAnalyses:
    """These are the analyses of one pair, from which its page is made."""

    pair: ReportedPair
    pool: Pool
    base: int | None
    curves: dict[str, Curve]
    """Of every mix and every arm that is not sparse, all on the same questions."""
    majorities: dict[str, Curve]
    accuracy: Accuracy | None
    comparisons: dict[tuple[str, str], list[BudgetComparison]]
    """By (`samples` or `tokens`, `base` or `best`). All are empty where there is nothing to mix."""
    mixes: dict[str, list[BudgetComparison]]
    """The mix and each named mix against the base at equal samples, by label."""
    advice: Advice | None
    failure_rates: list[FailureRates]
    failure_checks: list[FailureCheck]
    scored_rules: list[ScoredRule]
    by_verifier: Saving | None
    by_entropy: list[EntropyEviction]

    @property
    def headline(self) -> BudgetComparison | None:
        """Return the mix against the base at the largest equal number of samples, if there is one."""
        by_budget = self.comparisons["samples", "base"]
        return by_budget[-1] if by_budget else None


def analyse_pair(pair: ReportedPair, pool: Pool) -> PairAnalyses:
    """Run every analysis that the pair's page shares between its sentences, tables and figures."""
    base, seed, run = pair.base_temperature, pair.seed, pair.pair_state.run
    rule = run.voting_rule
    mixes = len(mixed_arms(pool)) > 1
    comparisons: dict[tuple[str, str], list[BudgetComparison]] = {}
    equal: Equal
    for equal in ("samples", "tokens"):
        comparisons[equal, "base"] = mix_against_base(pool, base, equal) if mixes else []
        comparisons[equal, "best"] = mix_against_best(pool, seed, equal)
    return PairAnalyses(
        pair=pair,
        pool=pool,
        base=base_arm(pool, base),
        curves=shared_curves(pool),
        majorities=majority_curves(pool, seed),
        accuracy=accuracy_by_temperature(pool),
        comparisons=comparisons,
        mixes=mixes_against_base(pool, base),
        advice=advise(pool, base, seed),
        failure_rates=failure_rates(pool),
        failure_checks=failure_checks(pool, base, seed),
        scored_rules=score_rule_grid(pool, rule, base, seed),
        by_verifier=eviction_by_verifier(pool, rule, base),
        by_entropy=eviction_by_entropy(pool, rule, base),
    )
