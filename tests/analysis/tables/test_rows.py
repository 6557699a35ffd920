from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from tests.pools import from_answers, from_counts, paper_like
from tsbatch.analysis.tables.columns import COLUMNS
from tsbatch.analysis.tables.judging import after_judging, traces_to_judge
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.voting.rule import VotingRule
from tsbatch.verdicts import Judgement, Verdict


def summary(pool, base=None):
    return aggregate_tables(pool, base, 0)["summary"][0]


def pass_at_k(pool, column="pass_at_k"):
    return {
        (row["temperature"], row["k"]): row[column] for row in aggregate_tables(pool, None, 0)["pass_at_k"]
    }


def test_the_promised_columns_come_first():
    promised = {
        "pass_at_k": "temperature k pass_at_k ci_low ci_high",
        "questions": "question_id temperature n c entropy entropy_correct entropy_incorrect",
        "summary": "base pass_all delta delta_null equal_budget_delta equal_budget_ci_low "
        "equal_budget_ci_high preference_p",
        "voting": "base pass_all ours samples_saved tokens_saved exited exited_wrong",
        "exits": "question_id exit_round answer correct",
    }
    for table, names in promised.items():
        assert " ".join(COLUMNS[table]).startswith(f"model dataset {names} ")
        assert "partial" in COLUMNS[table]


def test_the_manual_defines_every_column():
    docs = Path(__file__).parents[3] / "docs"
    manual = (docs / "results.md").read_text()
    assert [name for columns in COLUMNS.values() for name in columns if f"`{name}`" not in manual] == []


def test_a_small_run_worked_by_hand():
    pool = from_counts(
        [1, 4, 4, 4], [[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 1, 0], [0, 0, 0, 4]], [0, 0.6, 1.2, "ramp"]
    )
    curves = pass_at_k(pool)
    assert [k for label, k in curves if label == "mixed"] == [1, 2, 4, 8]
    assert curves["0.0", 1] == curves["ramp", 4] == 0.25
    assert curves["0.6", 2] == pytest.approx(5 / 6 / 4)
    assert [curves["mixed", k] for k in (1, 4, 8)] == pytest.approx([3 / 8 / 4, (5 / 6 + 1 / 2) / 4, 0.5])
    row = summary(pool)
    assert (row["base"], row["pass_all"], row["delta"], row["samples"]) == (0.25, 0.75, 0.5, 52)
    assert (row["equal_budget_k"], row["equal_budget_carriers"]) == (4, 2)
    assert row["equal_budget_delta"] == pytest.approx((5 / 6 + 1 / 2 - 1) / 4)
    assert (row["equal_budget_outcome"], row["preference_p"]) == ("inconclusive", 1)


def test_delta_null_is_the_mean_over_every_shuffle():
    n, c = [1, 3, 5], [[0, 0, 2], [1, 0, 0], [0, 0, 0], [1, 3, 3]]
    gains = [np.mean([0 < sum(row) <= min(base) for base in combinations(range(9), 3)]) for row in c]
    assert summary(from_counts(n, c, [0, 0.6, 1.2]))["delta_null"] == pytest.approx(np.mean(gains))


@pytest.mark.parametrize(
    ("arms", "asked", "used"),
    [
        ([0, 0.5, 0.9], None, 0.5),
        ([0.5, 0.7], None, 0.5),
        ([0, 1.2], None, 1.2),
        ([0.2, 0.6, 1.4], 1.2, 1.4),
        ([0, 0.6], 0.0, 0),
        (["ramp"], None, None),
    ],
)
def test_the_base_is_the_nearest_sampled_temperature(arms, asked, used):
    assert summary(from_counts(2, [[1] * len(arms)], arms), asked)["base_temperature"] == used


def test_the_equal_budget_is_one_that_the_mix_reaches():
    assert summary(from_counts([100, 4], [[1, 1]], [0.6, 1.0]))["equal_budget_k"] == 8


def test_the_mix_of_one_temperature_is_that_temperature():
    row = summary(from_counts(8, [[1], [0]], [0.6]))
    assert (row["equal_budget_delta"], row["equal_budget_ci_high"], row["equal_budget_outcome"]) == (
        0,
        0,
        "identical",
    )


def test_intervals_contain_their_estimates():
    for pool in (paper_like(30, 16), paper_like(1, 16), from_counts(4, [[4, 0]] * 3, [0.6, 1.0])):
        for row in aggregate_tables(pool, None, 0)["pass_at_k"]:
            assert 0 <= row["ci_low"] <= row["pass_at_k"] <= row["ci_high"] <= 1
            assert row["ci_high"] - row["ci_low"] > 0.1


def test_failures_are_counted_and_are_not_wrong_answers():
    pool = from_answers(
        [[[0, 1, -1, 2, 3, 1]], [[1, 1, 1, 1, 1, 2]], [[1] * 6]], [0.6], entropy_kind="imported"
    )
    pool.verdict[0, 0, 3:5] = Verdict.TIMEOUT, Verdict.GRADER_ERROR
    pool.verdict[1, 0, 5] = Verdict.TIMEOUT
    pool.truncated[0, 0, 2] = True
    pool.entropy[0, 0] = [1, 2, 4, 8, 16, np.nan]
    tables = aggregate_tables(pool, None, 0)
    first, second, _ = tables["questions"]
    assert [first[name] for name in ("truncated", "no_answer", "timeout", "grader_error")] == [1, 1, 1, 1]
    assert (first["entropy"], first["entropy_correct"], first["entropy_incorrect"]) == (31 / 5, 1, 3)
    assert (first["entropy_kind"], second["entropy"], first["mean_tokens"]) == ("imported", None, None)
    (row,) = tables["summary"]
    assert (row["timeout"], row["pass_all"], row["pass_all_upper"]) == (2, 1 / 3, 2 / 3)


def test_final_answer_accuracy_stands_beside_the_strict_one():
    pool = from_answers([[[0, 1], [1, 1]], [[1, 1], [1, 2]]], [0.6, 1.0])
    pool = replace(pool, final_correct=(pool.answer == 0) | (pool.answer == 2))
    row = summary(pool)
    assert (row["pass_all"], row["pass_all_final"], row["base_final"], row["avg_final"]) == (
        0.5,
        1,
        0.5,
        0.25,
    )
    assert (pass_at_k(pool)["1.0", 1], pass_at_k(pool, "pass_at_k_final")["1.0", 1]) == (0, 0.25)


def test_the_two_scopes_of_judging():
    c = [[0, 32, 33, 900], [1, 33, 30, 0], [0, 64, 1, 0], [0, 0, 0, 0]]
    pool = from_counts([1, 1024, 1024, 1024], c, [0, 0.6, 1.2, "ramp"])
    by_pool, by_question = (traces_to_judge(pool, 1 / 32, scope) for scope in ("pool", "question"))
    assert by_pool.sum(axis=2).tolist() == [[0, 32, 0, 0], [0, 0, 30, 0], [0, 0, 1, 0], [0] * 4]
    assert by_question.sum(axis=2).tolist() == [[0] * 4, c[1], [0] * 4, [0] * 4]
    assert not ((by_pool | by_question) & ~pool.correct).any()


def test_judged_figures_wait_for_exactly_the_traces_that_they_need():
    pool = from_answers([[[0, 1], [2, 0]], [[0, 1], [2, 3]]], [0.6, 1.0])
    assert summary(pool)["base_judged"] is None
    judgement = np.zeros_like(pool.verdict)
    judgement[:, 0, 0] = Judgement.REJECTED, Judgement.ACCEPTED
    judgement[0, 1, 1] = Judgement.UNJUDGED
    pool = replace(pool, judgement=judgement)
    rule = VotingRule(tau_intra=1.0, min_rounds=2)

    row, curves = summary(pool), pass_at_k(pool, "pass_at_k_judged")
    assert (row["base"], row["base_judged"], row["unjudged"]) == (1, 0.5, 1)
    assert row["pass_all_judged"] is row["delta_judged"] is row["equal_budget_delta_judged"] is None
    assert (curves["0.6", 2], curves["1.0", 2], curves["mixed", 2]) == (0.5, None, None)
    assert [row["c_judged"] for row in aggregate_tables(pool, None, 0)["questions"]] == [0, None, 1, 0]
    assert voting_tables(pool, rule, None)["voting"][0]["ours_judged"] is after_judging(pool) is None

    judgement[0, 1, 1] = Judgement.REJECTED
    row, plain = summary(pool), summary(after_judging(pool))
    for name in ("base", "pass_all", "delta", "equal_budget_delta", "equal_budget_ci_low"):
        assert row[f"{name}_judged"] == plain[name]
    assert row["pass_all_judged"] == voting_tables(pool, rule, None)["voting"][0]["ours_judged"] == 0.5
