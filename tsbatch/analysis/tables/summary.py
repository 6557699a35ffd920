"""Computes the headline figures of one model on one data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsbatch.analysis.passk.budget import BudgetComparison, mix_against_base, sharpest
from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.passk.chance import delta_null, preference_test
from tsbatch.analysis.passk.means import rates_by_rules
from tsbatch.analysis.selection import (
    base_arm,
    labels_of,
    mixed_arms,
    plain_arms,
    questions_with,
    scored_questions,
    sparse_arms,
)
from tsbatch.analysis.tables.equal_budget import sharp_values
from tsbatch.analysis.tables.judging import JudgedCounts
from tsbatch.analysis.tally import count, doubt_counts, ratio, token_totals
from tsbatch.pool import Pool
from tsbatch.stopping import Settled


def share_solved(
    pool: Pool, c: np.ndarray, questions: np.ndarray, arms: np.ndarray | list[int]
) -> float | None:
    """Return the share of `questions` that the [question, arm] counts `c` have solved at one of `arms`.

    It is None if either is empty, or if early exit hides it. A verifier stops only solved questions, so it
    hides the share only if `c` leaves one of those unsolved, as when the judge rejects its correct traces.
    """
    if len(questions) == 0 or len(arms) == 0 or not pool.stopping.shows_solved:
        return None
    solved = c[:, arms].sum(axis=1) > 0
    stopped = pool.c.any(axis=1) & (pool.n < pool.full_sizes).any(axis=1) & pool.stopping.exits_when_solved
    return None if (stopped & ~solved).any() else float(solved[questions].mean())


def pass_all(pool: Pool, c: np.ndarray, questions: np.ndarray) -> float | None:
    """Compute Pass@All from the [question, arm] counts `c`. It is None if early exit hides it."""
    return share_solved(pool, c, questions, plain_arms(pool))


def base_and_pass_all(
    pool: Pool, base_temperature: float | None, questions: np.ndarray, judged: JudgedCounts | None
) -> dict[str, Any]:
    """Compute the columns that the summary and the voting table share."""
    base = None if pool.stopping.is_biased else base_arm(pool, base_temperature)
    values = {"questions": len(questions), "pass_all": pass_all(pool, pool.c, questions)}
    if judged and judged.is_final(questions, plain_arms(pool)):
        values["pass_all_judged"] = pass_all(pool, judged.c, questions)
    if base is not None:
        values["base_temperature"] = pool.temperatures[base]
        values["base"] = share_solved(pool, pool.c, questions, [base])
        if judged and judged.is_final(questions, [base]):
            values["base_judged"] = share_solved(pool, judged.c, questions, [base])
    return values


def summary_values(
    pool: Pool,
    base_temperature: float | None,
    seed: int,
    failures: dict[str, np.ndarray],
    c_final: np.ndarray | None,
    judged: JudgedCounts | None,
) -> dict[str, Any]:
    """Compute the summary's row, by column. A figure that the pool cannot give is left out."""
    questions = scored_questions(pool, base_temperature)
    values = base_and_pass_all(pool, base_temperature, questions, judged)
    values |= {name: counts.sum() for name, counts in failures.items()}
    values |= {
        "questions_total": len(pool.question_ids),
        "samples": pool.n.sum(),
        "pass_all_upper": pass_all(pool, pool.c + failures["timeout"] + failures["grader_error"], questions),
        "pass_all_final": None if c_final is None else pass_all(pool, c_final, questions),
        "unjudged": judged.waiting.sum() if judged else None,
        "sparse_arms": " ".join(labels_of(pool, sparse_arms(pool))) or None,
        "left_out_arms": " ".join(pool.left_out) or None,
    }
    values["doubtful_not_correct"], values["solved_in_doubt"] = doubt_counts(pool)
    # A cell that stopped on the model's verdicts may have left out the trace that the rules would accept.
    if pool.correct_by_rules is not None and pool.stopping.is_in_full:
        by_rules = count(pool.correct_by_rules)
        values["pass_all_by_rules"] = pass_all(pool, by_rules, questions)
        values["solved_by_model_alone"] = np.count_nonzero(pool.c.any(axis=1) & ~by_rules.any(axis=1))
    base = base_arm(pool, base_temperature)
    if base is None or pool.stopping.is_biased:
        return values

    cells, arms = cells_of(pool), plain_arms(pool)
    at_base = cells.at([base]).of(questions)
    preference = preference_test(pool, seed)
    values |= {
        "mixed_temperatures": " ".join(labels_of(pool, mixed_arms(pool))) or None,
        "delta": np.mean(pool.c[np.ix_(questions, arms)].any(axis=1) & (pool.c[questions, base] == 0)),
        "delta_null": delta_null(cells.at(arms).of(questions), at_base.reach, seed),
        "avg": at_base.rates.mean(),
        "preference_p": preference.p,
        "preference_questions": preference.questions,
    }
    values["avg_by_rules"] = rates_by_rules(pool)[questions, base].mean()
    if c_final is not None:
        values["avg_final"] = cells.counting(c_final).rates[questions, base].mean()
        values["base_final"] = share_solved(pool, c_final, questions, [base])
    if values.get("pass_all_judged") is not None:
        values["delta_judged"] = values["pass_all_judged"] - values["base_judged"]
    return values


def headline_values(
    pool: Pool, comparisons: Sequence[BudgetComparison], judged: JudgedCounts | None
) -> dict[str, Any]:
    """Compute the summary's columns on the mix against the base, from its comparisons at equal samples."""
    if not comparisons:
        return {}
    headline = comparisons[-1]
    difference = headline.difference
    values = {
        "equal_budget_delta": difference.delta,
        "equal_budget_ci_low": difference.low,
        "equal_budget_ci_high": difference.high,
        "equal_budget_k": headline.k,
        "equal_budget_questions": difference.questions,
        "equal_budget_carriers": difference.carrying_questions,
        "equal_budget_outcome": difference.outcome,
        "questions_needed": difference.questions_needed,
    }
    if sharp := sharpest(comparisons):
        values |= sharp_values(sharp.k, sharp.difference)
    arms = np.append(mixed_arms(pool), pool.arms.index(headline.temperature))
    if judged and judged.is_final(questions_with(pool, arms), arms):
        after = mix_against_base(judged.in_place_of(pool), float(headline.temperature))[-1]
        if after.k == headline.k:
            values["equal_budget_delta_judged"] = after.difference.delta
            values["equal_budget_ci_low_judged"] = after.difference.low
            values["equal_budget_ci_high_judged"] = after.difference.high
    return values


def settled_savings(pool: Pool, rule: Settled, lengths: np.ndarray) -> dict[str, Any]:
    """Compute the shares of its samples and tokens that `rule` saves in a complete run.

    `lengths[question, arm]` is the mean length of a trace. A full run is replayed. A settled run gives what
    it did save, and its tokens are then an unbiased estimate of the full run's.
    """
    if pool.stopping.is_biased or pool.partial:
        return {}
    full = pool.full_sizes
    drawn = rule.stops(pool.correct, pool.n, pool.n) if pool.stopping.is_in_full else pool.n
    tokens = (lengths * full).sum(where=full > 0)
    return {
        "settled_samples_saved": 1 - ratio(drawn.sum(), full.sum()),
        "settled_tokens_saved": 1 - ratio(token_totals(pool, drawn).sum(), tokens),
    }
