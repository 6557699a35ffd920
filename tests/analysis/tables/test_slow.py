"""The rows of diversity, of the token budget and of the vote agree with counting by hand."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import entropy

from tests import pools
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.tables.slow import slow_tables
from tsbatch.analysis.token_budget import cut_off
from tsbatch.analysis.voting.rule import VotingRule
from tsbatch.stopping import STOPPINGS, Settled
from tsbatch.verdicts import Verdict


def tables_of(pool, max_tokens=None):
    return slow_tables(pool, VotingRule(), 0, max_tokens)


def where(rows, **keys):
    return [row for row in rows if row.items() >= keys.items()]


def test_diversity_agrees_with_every_subset():
    answers = np.random.default_rng(0).choice([-1, 0, 0, 0, 1, 2], (5, 1, 7))
    answers[0] = -1
    n = np.array([7, 6, 7, 6, 7])
    cells = [cell[:size] for cell, size in zip(answers[:, 0].tolist(), n, strict=True)]
    rows = where(tables_of(pools.from_answers(answers, [0.6], n[:, None]))["diversity"], temperature="0.6")
    assert [row["k"] for row in rows] == [1, 2, 4, 6]
    counts = [Counter(answer for answer in cell if answer >= 0) for cell in cells[1:]]
    for row in rows:
        sets = [[set(subset) for subset in combinations(cell, row["k"])] for cell in cells]
        distinct = np.mean([np.mean([len(each - {-1}) for each in own]) for own in sets])
        assert row["distinct_answers"] == pytest.approx(distinct)
        assert row["pass_hat_k"] == pytest.approx(np.mean([own.count({0}) / len(own) for own in sets]))
        assert row["answer_entropy"] == pytest.approx(np.mean([entropy([*c.values()]) for c in counts]))


def test_the_token_budget_agrees_with_counting_and_with_an_analysis_at_each_limit():
    pool = pools.with_measurements(pools.from_rates(np.full((12, 2), 0.2), 6, [0.6, 1.2]))
    pool = replace(pool, tokens=np.minimum(pool.tokens, 1400), truncated=pool.tokens > 1400)
    rows = tables_of(pool, 1400)["token_budget"]
    assert [row["max_tokens"] for row in where(rows, temperature="mixed")] == [256, 384, 512, 768, 1024, 1400]
    for row in rows:
        limit, arms = row["max_tokens"], {"0.6": [0], "1.2": [1], "mixed": [0, 1]}[row["temperature"]]
        right = (pool.correct & (pool.tokens <= limit))[:, arms]
        assert row["pass_at_1"] == pytest.approx(right.mean())
        assert row["pass_at_n"] == pytest.approx(right.any(axis=(1, 2)).mean())
        assert row["truncated"] == pytest.approx((pool.truncated | (pool.tokens > limit))[:, arms].mean())
        assert row["tokens"] == pytest.approx(np.minimum(pool.tokens, limit)[:, arms].mean())
        cut = cut_off(pool, limit)
        assert (cut.correct[:, arms] == right).all()
        assert row["truncated"] == pytest.approx(cut.truncated[:, arms].mean())
        assert (cut.answer[pool.tokens > limit] == -1).all()


def test_without_lengths_there_is_no_token_budget_and_picks_cost_samples():
    tables = tables_of(pools.from_rates(np.full((4, 1), 0.5), 8, [0.6]))
    assert tables["token_budget"] == []
    assert {(row["method"], row["tokens"]) for row in tables["picks"]} == {
        (method, None) for method in ("majority", "adaptive", "voting")
    }


def test_the_vote_is_scored_by_its_answer_and_one_that_never_exits_by_its_majority():
    exits_wrong, exits_right = [1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]
    ends_right, ends_tied, ends_wrong = [0, 1, 0, 2, 0, -1, -1, -1], [0, 1] * 4, [0, 1, 1, 2, 1, 0, 3, 4]
    cells = [exits_wrong, exits_right, ends_right, ends_tied, ends_wrong]
    pool = pools.from_answers([[cell] for cell in cells], [0.6], tokens=np.full((5, 1, 8), 10, np.int32))
    (voting,) = voting_tables(pool, VotingRule(min_rounds=4), None)["voting"]
    assert (voting["ours"], voting["vote_accuracy"]) == (0.8, 0.5)
    (row,) = where(slow_tables(pool, VotingRule(min_rounds=4), 0, None)["picks"], method="voting")
    assert (row["temperature"], row["accuracy"], row["samples"], row["tokens"]) == ("mixed", 0.5, 6.4, 64)


def test_uneven_cells_give_the_k_of_pass_at_k_and_shared_rows_on_one_set_of_questions():
    n = np.full((20, 3), 10)
    n[0, 0], n[1, 1], n[5:, 2] = 2, 0, 0
    pool = pools.from_rates(np.full((20, 3), 0.5), n, [0.6, 1.0, 1.6])
    tables = tables_of(pool)

    def footings(rows):
        return [(row["temperature"], row["k"], row["questions"]) for row in rows]

    expected = footings(aggregate_tables(pool, None, 0)["pass_at_k"])
    assert footings(where(tables["picks"], method="majority")) == footings(tables["diversity"]) == expected
    assert {row["questions"] for row in tables["shared_picks"]} == {18}


def test_a_settled_run_is_read_in_its_first_wave_and_other_early_exit_not_at_all():
    pool = scored_pool(6, 32)
    first_wave = tables_of(replace(pool.first(np.minimum(pool.n, 8)), planned=np.minimum(pool.n, 8)))
    for name, rows in tables_of(pool.stopped_by(Settled(8, 2))).items():
        expected = [
            row | {"early_exit": "settled"} for row in first_wave[name] if row.get("method") != "voting"
        ]
        assert rows == expected != []
    assert not any(tables_of(replace(pool, stopping=STOPPINGS["vote"]())).values())


def scored_pool(questions, samples, seed=0):
    """Traces of 100 tokens, of which a scorer reads 150. It is sharp at T = 0.6, and guesses at T = 1.2."""
    rng = np.random.default_rng(seed)
    pool = pools.from_rates(rng.beta(1, 1, (questions, 1)).repeat(2, axis=1), samples, [0.6, 1.2])
    scores = np.round(rng.normal(pool.correct * np.array([[1.5], [0]])), 1)
    signals = {"score_orm": scores, "tokens_for_score_orm": np.full(scores.shape, 150.0)}
    return replace(pool, tokens=np.full(scores.shape, 100, np.int32), signals=signals)


def test_a_scorer_is_set_against_the_majority_that_costs_as_much_with_its_own_tokens():
    pool = scored_pool(10, 8)
    rows = where(tables_of(pool)["picks"], temperature="0.6")
    majority, best = (where(rows, method=method) for method in ("majority", "best_orm"))
    assert [(row["tokens"], row["scorer_tokens"]) for row in best] == [
        (250 * k, 150 * k) for k in (1, 2, 4, 8)
    ]
    assert best[1]["accuracy"] - best[1]["delta"] == pytest.approx(
        0.75 * majority[2]["accuracy"] + 0.25 * majority[3]["accuracy"]
    )
    assert [row["delta"] for row in best[2:]] == [None, None]
    uncounted = where(tables_of(replace(pool, tokens=pool.tokens * 0 - 1))["picks"], method="best_orm")[1]
    assert uncounted["accuracy"] - uncounted["delta"] == pytest.approx(majority[2]["accuracy"])
    perfect = tables_of(replace(pool, signals={"score_gold": 1.0 * pool.correct}))["picks"]
    ceiling = where(aggregate_tables(pool, 0.6, 0, Settled())["pass_at_k"], temperature="0.6")
    for column in ("accuracy", "pass_at_k"):
        found = [row[column] for row in where(perfect, method="best_gold", temperature="0.6")]
        assert found == pytest.approx([row["pass_at_k"] for row in ceiling])
    assert all(row["accuracy"] <= row["pass_at_k"] + 1e-12 for row in perfect if row["method"] != "voting")


def test_how_well_a_scorer_ranks_agrees_with_comparing_every_two_traces():
    pool = scored_pool(12, 8)
    pool.signals["score_orm"][:, :, 0] = np.nan
    rows = {row["temperature"]: row for row in tables_of(pool)["scorers"]}
    for label, arms in {"0.6": [0], "1.2": [1], "mixed": [0, 1]}.items():
        cells = zip(pool.signals["score_orm"][:, arms, 1:], pool.verdict[:, arms, 1:], strict=True)
        pairs = [np.subtract.outer(s[v == Verdict.CORRECT], s[v == Verdict.WRONG]) for s, v in cells]
        shares = [np.mean(np.sign(each) + 1) / 2 for each in pairs if each.size]
        assert [rows[label][name] for name in ("auc", "questions", "unscored")] == pytest.approx(
            [np.mean(shares), len(shares), 1 / 8]
        )
    assert rows["0.6"]["ci_low"] > 0.5 > rows["1.2"]["ci_low"]


def test_without_short_answers_there_is_no_vote_but_still_a_best_trace():
    pool = scored_pool(10, 8)
    free_form = tables_of(replace(pool, answer=np.full_like(pool.answer, -1)))
    assert {row["method"] for row in free_form["picks"]} == {"best_orm", "best_tokens"}
    assert {row["distinct_answers"] for row in free_form["diversity"]} == {None}
    found, expected = (
        [row["accuracy"] for row in where(tables["picks"], method="best_orm", temperature="0.6")]
        for tables in (free_form, tables_of(pool))
    )
    assert found == expected
