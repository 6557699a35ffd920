"""Builds the rows that take too long for `aggregate`, and so belong to the report's job.

They are those of `picks`, `scorers`, `diversity` and `token_budget`. A settled run gives its first wave.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tsbatch.analysis.diversity import answer_entropy, distinct_answers
from tsbatch.analysis.intervals import mean_interval
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.passk.curves import MIXED, Curve, curves, shared_curves
from tsbatch.analysis.picks.methods import (
    MAJORITY,
    VOTING,
    Pick,
    candidates_of,
    score_picks,
    scorer_name,
    thrift_for,
)
from tsbatch.analysis.picks.separation import auc_by_question
from tsbatch.analysis.tables.columns import Row, rows
from tsbatch.analysis.tally import token_totals
from tsbatch.analysis.token_budget import limits_of, within_limits
from tsbatch.analysis.voting.answers import has_votes, vote_credit
from tsbatch.analysis.voting.rule import VotingRule, voting_exits, voting_rounds
from tsbatch.analysis.voting.savings import answer_is_right
from tsbatch.pool import Pool
from tsbatch.verdicts import Verdict

SLOW_TABLES = ("picks", "scorers", "diversity", "token_budget")


def slow_tables(pool: Pool, rule: VotingRule, seed: int, max_tokens: int | None) -> dict[str, list[Row]]:
    """Build a pool's rows of each slow table, twice. `max_tokens` is the pool's limit, if that is known.

    Under a table's name, each arm and mix stands on its own questions, as in `pass_at_k`. Under `shared_`
    and that name, all stand on the same questions, and can be shown side by side. Only uneven cells make
    the two differ. There are no rows if early exit has biased the pool.
    """
    tables: dict[str, list[Row]] = {prefix + name: [] for prefix in ("", "shared_") for name in SLOW_TABLES}
    if (fair := pool.fair_part()) is None:
        return tables
    builder = _RowBuilder(fair, rule if pool.stopping.is_in_full else None, seed, max_tokens, has_votes(pool))
    # A shared curve has all K of the same arm's own curve, and maybe more. So it comes first.
    for prefix, found in (("shared_", shared_curves(fair)), ("", curves(fair))):
        for curve in found.values():
            source, ks = {"temperature": curve.label, "questions": len(curve.questions)}, curve.ks.tolist()
            for name, length, values in builder.values_of(curve):
                built = rows(name, pool, length, source | values)
                tables[prefix + name] += [row for row in built if row.get("k", ks[0]) in ks]
    return tables


_Group = tuple[str, int, dict[str, Any]]
"""Some rows of one table: its name, how many they are, and their columns."""


class _RowBuilder:
    """This computes the columns of the slow tables for one curve after another, and none of them twice."""

    def __init__(
        self, pool: Pool, rule: VotingRule | None, seed: int, max_tokens: int | None, with_votes: bool
    ) -> None:
        self.pool, self.seed, self.with_votes = pool, seed, with_votes
        self.limits = limits_of(pool, max_tokens)
        self.within = within_limits(pool, self.limits)
        self.vote = _vote(pool, rule) if rule and with_votes else None
        self._known: dict[tuple[bytes, bytes, int], tuple[Pick | None, list[_Group]]] = {}

    def values_of(self, curve: Curve) -> list[_Group]:
        key = curve.arms.tobytes(), curve.questions.tobytes(), int(curve.ks[-1])
        if key not in self._known:
            groups = [*self._scorers(curve), self._diversity(curve), *self._budget(curve)]
            candidates, thrift = candidates_of(self.pool, curve), thrift_for(self.pool, curve)
            picks = score_picks(candidates, curve.ks, self.seed, thrift, self.with_votes)
            majority = picks.get(MAJORITY)
            groups += [_picked(method, pick, majority, curve.mean) for method, pick in picks.items()]
            self._known[key] = majority, groups
        majority, groups = self._known[key]
        if curve.label == MIXED and self.vote:
            of_curve = {name: getattr(self.vote, name)[curve.questions] for name in _OUTCOMES}
            if not np.isnan(of_curve["accuracy"]).any():
                return [*groups, _picked(VOTING, replace(self.vote, ks=curve.ks[-1:], **of_curve), majority)]
        return groups

    def _scorers(self, curve: Curve) -> Iterator[_Group]:
        """Measure how well each scorer ranks. In a mix, traces of different arms are compared too."""

        def by_question(values: np.ndarray) -> np.ndarray:
            return values[np.ix_(curve.questions, curve.arms)].reshape(len(curve.questions), -1)

        for column in self.pool.scores:
            scores, verdict = by_question(self.pool.signals[column]), by_question(self.pool.verdict)
            auc = auc_by_question(scores, verdict == Verdict.CORRECT.value, verdict == Verdict.WRONG.value)
            values: dict[str, Any] = {"scorer": scorer_name(column), "questions": len(auc)}
            values["unscored"] = np.isnan(scores[verdict >= 0]).mean()
            if len(auc):
                values |= zip(("auc", "ci_low", "ci_high"), map(float, mean_interval(auc)), strict=True)
            yield "scorers", 1, values

    def _diversity(self, curve: Curve) -> _Group:
        cells = np.ix_(curve.questions, curve.arms)
        n, c = self.pool.n[cells], self.pool.c[cells]
        # All K are right unless one of the others is drawn.
        mean, low, high = mean_interval(1 - Cells.full(n, n - c).pass_at_k(curve.ks))
        values: dict[str, Any] = {"k": curve.ks, "pass_hat_k": mean}
        values |= {"pass_hat_k_ci_low": low, "pass_hat_k_ci_high": high}
        if len(curve.arms) == 1 and self.with_votes:
            answers = self.pool.answer[curve.questions, curve.arms[0]]
            entropy = answer_entropy(answers)
            values["distinct_answers"] = distinct_answers(answers, n[:, 0], curve.ks).mean(axis=0)
            values["answer_entropy"] = np.nan if np.isnan(entropy).all() else np.nanmean(entropy)
        return "diversity", len(curve.ks), values

    def _budget(self, curve: Curve) -> list[_Group]:
        cells = np.ix_(curve.questions, curve.arms)
        if not (len(self.limits) and self.within.is_known[cells].all()):
            return []
        n, correct = self.pool.n[cells], self.within.correct[cells]
        by_limit = (Cells.full(n, counts) for counts in correct.transpose(2, 0, 1))
        values = {
            "max_tokens": self.limits,
            "pass_at_1": (correct / n[..., None]).mean(axis=(0, 1)),
            "pass_at_n": [each.pass_at_k(curve.ks[-1:]).mean() for each in by_limit],
            "truncated": (self.within.truncated[cells] / n[..., None]).mean(axis=(0, 1)),
            "tokens": (self.within.tokens[cells] / n[..., None]).mean(axis=(0, 1)),
            "n": curve.ks[-1],
        }
        return [("token_budget", len(self.limits), values)]


_OUTCOMES = ("accuracy", "samples", "tokens")


def _vote(pool: Pool, rule: VotingRule) -> Pick:
    """Score the paper's voting on the stored order. A question whose rounds are not all there gets NaN."""
    rounds, exits = voting_rounds(pool, rule), voting_exits(pool, rule)
    drawn = rounds.drawn(exits.round)
    credit = vote_credit(pool, rounds, exits, answer_is_right(pool, exits.answer, drawn))
    credit[(exits.round == 0) & (rounds.held < rounds.last)] = np.nan
    spent = (values.sum(axis=1, keepdims=True) for values in (drawn, token_totals(pool, drawn)))
    return Pick(np.zeros(1, int), credit[:, None], *spent)


def _picked(method: str, pick: Pick, majority: Pick | None, ceiling: np.ndarray | None = None) -> _Group:
    return "picks", len(pick.ks), {"method": method, **pick_columns(pick, majority, ceiling)}


def pick_columns(pick: Pick, majority: Pick | None, ceiling: np.ndarray | None) -> dict[str, Any]:
    """Compute a method's columns of picks.csv, each with a value for each K. `ceiling` is Pass@K."""
    # An estimate for one question can lie outside 0 to 1, and cutting it off there would bias the mean.
    accuracy = np.clip(pick.accuracy.mean(axis=0), 0, 1)
    _, low, high = mean_interval(np.clip(pick.accuracy, 0, 1))
    values: dict[str, Any] = {
        "k": pick.ks,
        "accuracy": accuracy,
        "ci_low": np.minimum(low, accuracy),
        "ci_high": np.maximum(high, accuracy),
        "samples": pick.samples.mean(axis=0),
        "tokens": pick.tokens.mean(axis=0),
    }
    if majority and pick is not majority:
        differences = pick.against(majority)
        for column, name in (("delta", "delta"), ("delta_ci_low", "low"), ("delta_ci_high", "high")):
            values[column] = [getattr(difference, name, None) for difference in differences]
    if ceiling is not None:
        values["pass_at_k"] = ceiling
    if pick.scorer_tokens is not None:
        values["scorer_tokens"] = pick.scorer_tokens.mean(axis=0)
    return values
