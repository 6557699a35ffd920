"""Builds one pool's rows of the result tables."""

from typing import Any

import numpy as np

from tsbatch.analysis.passk.budget import mixes_against_base
from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.passk.curves import MIXED, Curve, chances, curves, shared_questions, shared_ways
from tsbatch.analysis.passk.means import full_run_entropy, mean_tokens
from tsbatch.analysis.tables.columns import Row, rows
from tsbatch.analysis.tables.equal_budget import equal_budget_rows
from tsbatch.analysis.tables.judging import JudgedCounts, judged_counts, upheld
from tsbatch.analysis.tables.summary import (
    base_and_pass_all,
    headline_values,
    settled_savings,
    summary_values,
)
from tsbatch.analysis.tally import count, failure_counts, token_totals
from tsbatch.analysis.voting.answers import has_votes, vote_credit
from tsbatch.analysis.voting.rule import (
    Rounds,
    VotingRule,
    verifier_exits,
    verifier_rounds,
    voting_exits,
    voting_rounds,
)
from tsbatch.analysis.voting.savings import (
    Baseline,
    among_drawn,
    answer_is_right,
    really_saved,
    voting_questions,
)
from tsbatch.pool import BLANK, Pool
from tsbatch.stopping import Settled
from tsbatch.verdicts import Judgement


def aggregate_tables(
    pool: Pool, base_temperature: float | None, seed: int, rule: Settled | None = None
) -> dict[str, list[Row]]:
    """Build the rows of `pass_at_k`, `equal_budget`, `questions` and `summary`.

    `seed` drives the permutation test. `rule`, or else the default one, is replayed on a full run to say what
    it would have saved.
    """
    failures, judged = failure_counts(pool), judged_counts(pool)
    c_final = None if pool.final_correct is None else count(pool.final_correct)
    summary = summary_values(pool, base_temperature, seed, failures, c_final, judged)
    comparisons, lengths = mixes_against_base(pool, base_temperature), mean_tokens(pool)
    summary |= headline_values(pool, comparisons.get(MIXED, []), judged)
    summary |= settled_savings(pool, rule or Settled(), lengths)
    return {
        "pass_at_k": _pass_at_k_rows(pool, c_final, judged),
        "equal_budget": equal_budget_rows(pool, comparisons),
        "questions": _question_rows(pool, failures, c_final, judged, lengths),
        "summary": rows("summary", pool, 1, summary),
    }


def _pass_at_k_rows(pool: Pool, c_final: np.ndarray | None, judged: JudgedCounts | None) -> list[Row]:
    table, shared, sharing = [], shared_questions(pool), shared_ways(pool)
    for curve in curves(pool).values():
        values = {
            "temperature": curve.label,
            "k": curve.ks,
            "pass_at_k": curve.mean,
            "ci_low": curve.low,
            "ci_high": curve.high,
            "questions": len(curve.questions),
        }
        if len(shared) and curve.label in sharing:
            values |= _on_shared_questions(pool, curve, shared)
        on = curve.questions, curve.arms, curve.ks
        if c_final is not None:
            values["pass_at_k_final"] = chances(pool, *on, c_final).mean(axis=0)
        if judged and judged.is_final(curve.questions, curve.arms):
            values["pass_at_k_judged"] = chances(judged.in_place_of(pool), *on).mean(axis=0)
        table += rows("pass_at_k", pool, len(curve.ks), values)
    return table


def _on_shared_questions(pool: Pool, curve: Curve, questions: np.ndarray) -> dict[str, Any]:
    is_same = np.array_equal(questions, curve.questions)
    means = curve.mean if is_same else chances(pool, questions, curve.arms, curve.ks).mean(axis=0)
    return {"pass_at_k_shared": means, "shared_questions": len(questions)}


def _question_rows(
    pool: Pool,
    failures: dict[str, np.ndarray],
    c_final: np.ndarray | None,
    judged: JudgedCounts | None,
    lengths: np.ndarray,
) -> list[Row]:
    entropy = full_run_entropy(pool).means
    cells = {
        "n": pool.n,
        "c": pool.c,
        "entropy": entropy[0],
        "entropy_correct": entropy[1],
        "entropy_incorrect": entropy[2],
        "planned": pool.full_sizes,
        **failures,
        "mean_tokens": lengths,
        "pass_at_1": None if pool.stopping.is_biased else cells_of(pool).rates,
        "c_final": c_final,
        "c_judged": np.where(judged.waiting > 0, np.nan, judged.c) if judged else None,
    }
    questions, arms = np.nonzero(pool.full_sizes)
    values: dict[str, Any] = {name: cell[questions, arms] for name, cell in cells.items() if cell is not None}
    values["question_id"] = [pool.question_ids[question] for question in questions.tolist()]
    values["temperature"] = [pool.arms[arm] for arm in arms.tolist()]
    values["entropy_kind"] = pool.entropy_kind
    return rows("questions", pool, len(questions), values)


def voting_tables(pool: Pool, rule: VotingRule, base_temperature: float | None) -> dict[str, list[Row]]:
    """Build the rows of `voting` and `exits`.

    If a verifier stopped the questions, they describe that rule.
    """
    if not pool.stopping.is_in_order:  # no round is known to be whole, so every question is undecided
        pool = pool.first(np.zeros_like(pool.n))
    by_verifier = pool.stopping.exits_when_solved
    rounds = verifier_rounds(pool) if by_verifier else voting_rounds(pool, rule)
    exits = verifier_exits(pool) if by_verifier else voting_exits(pool, rule)
    drawn = rounds.drawn(exits.round)
    solved = among_drawn(pool.correct, drawn)
    right = (
        np.where(exits.round > 0, 1.0, np.nan) if by_verifier else answer_is_right(pool, exits.answer, drawn)
    )
    undecided = (exits.round == 0) & (rounds.held < rounds.last)

    questions = voting_questions(pool, rounds, base_temperature)
    values = base_and_pass_all(pool, base_temperature, questions, judged_counts(pool))
    values["undecided"] = undecided[questions].sum()
    values["samples_really_saved"], values["tokens_really_saved"] = really_saved(pool)
    if not by_verifier:
        values |= _rule_values(pool, rule, rounds, questions)
    # Early exit under another rule may have left out the very rounds that this one needs.
    is_known = pool.stopping.is_in_full or not values["undecided"]
    if len(questions) and is_known and (by_verifier or has_votes(pool)):
        baseline = Baseline(pool, questions)
        # A verifier draws from every arm; the arms outside the denominator stay out of its numerator too.
        spent = np.where(baseline.above_zero, drawn, 0) if by_verifier else drawn
        saving = baseline.saving(
            samples=spent[questions],
            tokens=token_totals(pool, spent)[questions],
            solved=solved[questions].sum(),
            exited=int(np.count_nonzero(exits.round[questions])),
            exited_wrong=int(np.count_nonzero(right[questions] == 0)),
        )
        values |= {
            "ours": saving.ours,
            "ours_judged": None if by_verifier else _ours_judged(pool, drawn, questions),
            "samples_saved": saving.samples_saved,
            "tokens_saved": saving.tokens_saved,
            "exited": saving.exited,
            "exited_wrong": saving.exited_wrong,
            "vote_accuracy": None
            if by_verifier
            else vote_credit(pool, rounds, exits, right)[questions].mean(),
        }

    by_question = {
        "question_id": list(pool.question_ids),
        "exit_round": np.where(exits.round > 0, exits.round, np.nan),
        "answer": [
            None if answer == BLANK else texts[answer]
            for texts, answer in zip(pool.answer_texts, exits.answer.tolist(), strict=True)
        ],
        "correct": right,
        "last_round": rounds.last,
        "drawn": np.where(undecided, np.nan, drawn.sum(axis=1)),
        "solved": np.where(undecided | (rounds.last == 0), np.nan, solved),
        "undecided": undecided,
    }
    return {
        "voting": rows("voting", pool, 1, values),
        "exits": rows("exits", pool, len(pool.question_ids), by_question),
    }


def _rule_values(pool: Pool, rule: VotingRule, rounds: Rounds, questions: np.ndarray) -> dict[str, Any]:
    first_checks = set(rule.first_check(rounds.last[questions]).tolist())
    return {
        "tau_intra": rule.tau_intra,
        "tau_cross": rule.tau_cross,
        "min_rounds": first_checks.pop() if len(first_checks) == 1 else None,
        "voting_temperatures": " ".join(pool.arms[arm] for arm in rounds.arms) or None,
    }


def _ours_judged(pool: Pool, drawn: np.ndarray, questions: np.ndarray) -> float | None:
    if (
        pool.judgement is None
        or among_drawn(pool.judgement == Judgement.UNJUDGED.value, drawn)[questions].any()
    ):
        return None
    return float(among_drawn(upheld(pool), drawn)[questions].mean())
