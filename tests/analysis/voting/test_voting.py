from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.pools import (
    PAPER_SIZES,
    PAPER_TEMPERATURES,
    first_samples,
    from_answers,
    from_counts,
    with_measurements,
)
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.voting.eviction import eviction_by_entropy, eviction_by_verifier
from tsbatch.analysis.voting.grid import score_rule_grid
from tsbatch.analysis.voting.leaders import running_leader
from tsbatch.analysis.voting.rule import VotingRule, stop_rounds
from tsbatch.pool import BLANK
from tsbatch.stopping import STOPPINGS
from tsbatch.verdicts import Verdict

ARMS = [0.0, 0.2, 0.4, 0.7, 1.0, 1.2, "ramp"]


def literal_vote(pool, question, rule):
    """(exit round, answer, traces drawn) by Algorithm 1, one round at a time, in exact fractions."""
    labels = rule.voting_arms([label for arm, label in enumerate(pool.arms) if pool.n[:, arm].any()])
    arms = [arm for arm in map(pool.arms.index, labels) if pool.n[question, arm]]
    last = min((pool.n[question, arm] for arm in arms), default=0)
    tallies, drawn = {arm: Counter() for arm in arms}, []
    for r in range(1, last + 1):
        for arm in arms:
            drawn.append((question, arm, r - 1))
            if pool.answer[drawn[-1]] != BLANK:
                tallies[arm][pool.answer[drawn[-1]]] += 1
        if r < (rule.min_rounds or max(4, last // 8)) or not all(tallies.values()):
            continue
        leaders = [tally.most_common(1)[0] for tally in tallies.values()]
        if all(Fraction(votes, r) >= Fraction(str(rule.tau_intra)) for _, votes in leaders):
            answer, agreeing = Counter(answer for answer, _ in leaders).most_common(1)[0]
            if Fraction(agreeing, len(arms)) >= Fraction(str(rule.tau_cross)):
                return r, answer, drawn
    return None, None, drawn


def random_case(seed):
    rng = np.random.default_rng(seed)
    depth = int(rng.integers(1, 30))
    shares = rng.dirichlet(np.full(4, rng.choice([0.2, 1.0])), 12)
    answer = [rng.choice([BLANK, 0, 1, 2], (len(ARMS), depth), p=share) for share in shares]
    n = rng.integers(0, depth + 1, (12, len(ARMS))) if seed % 2 else np.full((12, len(ARMS)), depth)
    n[:, 3] = depth
    rule = VotingRule(
        tau_intra=float(rng.choice([0, 0.1, 0.3, 0.5, 0.55, 0.6, 0.7, 0.8, 1])),
        tau_cross=float(rng.choice([0, 0.25, 0.5, 0.6, 0.75, 1, 1])),
        min_rounds=[None, None, 1, 5, 10][rng.integers(5)],
        arms=[None, None, ("0.2", "0.7", "ramp")][rng.integers(3)],
    )
    return with_measurements(from_answers(answer, ARMS, n), seed), rule


def test_the_tables_agree_with_a_literal_loop():
    exits = 0
    for seed in range(200):
        pool, rule = random_case(seed)
        tables = voting_tables(pool, rule, 0.7)
        loop = [literal_vote(pool, question, rule) for question in range(12)]
        assert [(row["exit_round"], row["answer"], row["correct"]) for row in tables["exits"]] == [
            (r, r and str(answer), r and answer == 0) for r, answer, _ in loop
        ], seed
        drawn = [trace for *_, traces in loop for trace in traces]
        expected = {
            "ours": np.mean([any(pool.correct[trace] for trace in traces) for *_, traces in loop]),
            "samples_saved": 1 - len(drawn) / pool.n[:, 1:6].sum(),
            "tokens_saved": 1
            - sum(pool.tokens[trace] for trace in drawn) / pool.tokens[:, 1:6].clip(0).sum(),
            "exited": sum(r is not None for r, *_ in loop),
            "exited_wrong": sum(r is not None and answer != 0 for r, answer, _ in loop),
        }
        assert {name: tables["voting"][0][name] for name in expected} == pytest.approx(expected), seed
        exits += expected["exited"]
    assert 500 < exits < 1900


@pytest.mark.parametrize(("unanimous", "percent"), [(0, 25.0), (1, 27.2), (3, 31.6)])
def test_the_savings_of_the_papers_table(unanimous, percent):
    c = np.outer(np.arange(30) < unanimous, PAPER_SIZES)
    (row,) = voting_tables(from_counts(PAPER_SIZES, c, PAPER_TEMPERATURES), VotingRule(), None)["voting"]
    assert (round(100 * row["samples_saved"], 1), row["exited"], row["min_rounds"]) == (
        percent,
        unanimous,
        128,
    )


@pytest.mark.parametrize(
    ("tau", "votes", "rounds"), [(0.8, 4, 5), (0.55, 55, 100), (0.28, 7, 25), (2 / 3, 2, 3)]
)
def test_a_share_that_equals_the_threshold_meets_it(tau, votes, rounds):
    answers = [[[0] * count + [BLANK] * (rounds - count)] for count in (votes, votes - 1)]
    rule = VotingRule(tau_intra=tau, min_rounds=rounds)
    assert stop_rounds(from_answers(answers, [0.6]), rule, "vote").tolist() == [rounds, 0]


def test_the_leader_in_a_cell_too_deep_for_32_bits():
    answers = np.random.default_rng(0).integers(BLANK, 40, (1, 70_000), dtype=np.int32)
    votes, leader = running_leader(answers)
    for draws in (9, 500, 70_000):
        tally = Counter(answer for answer in answers[0, :draws].tolist() if answer != BLANK)
        assert (leader[0, draws - 1], votes[0, draws - 1]) == tally.most_common(1)[0]


def test_voting_sees_neither_verdicts_nor_class_numbers():
    for seed in range(20):
        pool, rule = random_case(seed)
        renamed = from_answers(np.array([2, 0, 1, BLANK])[pool.answer], ARMS, pool.n)
        assert stop_rounds(renamed, rule, "vote").tolist() == stop_rounds(pool, rule, "vote").tolist()


@pytest.mark.parametrize(
    ("arms", "labels", "voting"),
    [
        (None, ["0.0", "0.3", "0.4", "1.0", "ramp"], ["0.4", "1.0"]),
        (None, ["0.0", "0.1", "0.3", "ramp"], ["0.1", "0.3"]),
        (None, ["0.0", "ramp"], ["0.0"]),
        (None, ["ramp"], ["ramp"]),
        (("1", "0.30", "1.5"), ["0.3", "0.6", "1.0"], ["0.3", "1.0"]),
        (("1.5",), ["0.3", "0.6"], ["0.6"]),
    ],
)
def test_voting_arms(arms, labels, voting):
    assert VotingRule(arms=arms).voting_arms(labels) == voting


def test_an_exit_on_an_answer_that_the_grader_failed_on_is_not_wrong():
    pool = from_answers([[[1] * 8]], [0.6])
    tables = voting_tables(
        replace(pool, verdict=np.full_like(pool.verdict, Verdict.TIMEOUT)), VotingRule(), None
    )
    assert (tables["exits"][0]["exit_round"], tables["exits"][0]["correct"]) == (4, None)
    assert tables["voting"][0]["exited_wrong"] == 0


def sample_in_waves(full, rule, mode, wave):
    """The pool that a run with early exit ends with."""
    voting = np.isin(full.arms, rule.voting_arms(full.arms)) & (full.n > 0)
    last = np.where(voting, full.n, 99).min(axis=1, keepdims=True)
    limit = voting * last if mode == "vote" else full.n
    rounds = np.zeros((len(full.n), 1), int)
    for _ in range(0, full.n.max(), wave):
        pool = first_samples(full, np.minimum(limit, rounds), stopping=STOPPINGS[mode](), partial=True)
        rounds += wave * (stop_rounds(pool, rule, mode) == 0)[:, None]
    return first_samples(full, np.minimum(limit, rounds), stopping=STOPPINGS[mode]())


@pytest.mark.parametrize("mode", ["vote", "verifier"])
def test_waves_stop_where_the_full_run_does(mode):
    for seed in range(40):
        full, rule = random_case(seed)
        stopped = sample_in_waves(full, rule, mode, wave=4)
        stops = stop_rounds(full, rule, mode)
        assert stop_rounds(stopped, rule, mode).tolist() == stops.tolist()
        assert (stopped.n.max(axis=1) <= -(-stops // 4) * 4)[stops > 0].all()
        (row,) = voting_tables(stopped, rule, 0.7)["voting"]
        assert row["samples_really_saved"] == pytest.approx(1 - stopped.n.sum() / full.n.sum())
        assert (row["early_exit"], row["base"], row["undecided"]) == (mode, None, 0)
        if mode == "vote":
            (simulated,) = voting_tables(full, rule, 0.7)["voting"]
            assert all(
                row[name] == simulated[name] for name in ("ours", "samples_saved", "exited", "exited_wrong")
            )


@pytest.mark.parametrize("mode", ["vote", "verifier"])
def test_a_wave_that_is_half_in_gives_no_stop_that_the_rest_could_change(mode):
    for seed in range(60):
        full, rule = random_case(seed)
        held = np.random.default_rng(seed).integers(0, 30, full.n.shape)
        early, final = stop_rounds(first_samples(full, held), rule, mode), stop_rounds(full, rule, mode)
        is_in = ((held >= np.minimum(full.n, final[:, None])).all(axis=1)) & (final > 0)
        assert ((early == final) | ((early == 0) & ~is_in)).all()


def test_early_exit_withholds_what_it_biases():
    full = with_measurements(from_counts(64, [[64, 64, 64], [0, 1, 0], [0, 0, 0]], [0.2, 0.6, 1.0]))
    for mode, pass_all in (("vote", None), ("verifier", 2 / 3)):
        tables = aggregate_tables(sample_in_waves(full, VotingRule(), mode, 8), None, 0)
        (summary,) = tables["summary"]
        assert tables["pass_at_k"] == []
        assert {row["early_exit"] for row in tables["questions"]} == {mode}
        assert summary["pass_all"] == pass_all
        assert {
            summary[name] for name in ("base", "delta", "delta_null", "equal_budget_delta", "preference_p")
        } == {None}

    stopped = sample_in_waves(full, VotingRule(), "vote", 8)
    (row,) = voting_tables(stopped, VotingRule(min_rounds=32), None)["voting"]
    assert (row["undecided"], row["ours"], row["samples_saved"], row["exited"]) == (1, None, None, None)


def test_a_question_stopped_by_a_schedule_hides_pass_all():
    full = from_answers([[[1, 1, 1, 0], [0, 1, 1, 1]]], [0.6, "ramp"])
    stopped = sample_in_waves(full, VotingRule(), "verifier", 1)
    assert aggregate_tables(stopped, None, 0)["summary"][0]["pass_all"] is None


def test_tokens_really_saved_take_undrawn_traces_to_be_like_their_neighbours():
    full = from_counts(16, [[16, 16, 16], [0, 0, 0]], [0.2, 0.6, 1.0])
    tokens = np.broadcast_to(np.array([[10, 10, 20], [100, 100, 300]])[..., None], full.tokens.shape)
    stopped = sample_in_waves(replace(full, tokens=tokens), VotingRule(), "vote", 2)
    (row,) = voting_tables(stopped, VotingRule(), None)["voting"]
    assert row["tokens_really_saved"] == pytest.approx(1 - (4 * 30 + 16 * 400) / tokens.sum())
    assert row["tokens_saved"] is None
    (unfinished,) = voting_tables(replace(stopped, partial=True), VotingRule(), None)["voting"]
    assert unfinished["samples_really_saved"] is None


def test_missing_traces_do_not_pass_for_savings():
    pool = first_samples(from_counts(64, [[0, 0]], [0.6, 1.0]), np.array([[64, 8]]), partial=True)
    (row,) = voting_tables(pool, VotingRule(), None)["voting"]
    assert (row["samples_saved"], row["undecided"], row["partial"]) == (0, 1, True)


def test_every_point_of_the_grid_is_the_table_of_its_rule():
    for seed in range(8):
        pool, rule = random_case(seed)
        points = score_rule_grid(pool, rule, 0.7, 0, 1, [0.3, 0.8], [0.5, 1.0], [1, 6])
        assert len(points) >= 8
        assert (points[0].rule.tau_intra, points[0].rule.tau_cross) == (rule.tau_intra, rule.tau_cross)
        for point in points:
            (row,) = voting_tables(pool, point.rule, 0.7)["voting"]
            row["lost"] = row["pass_all"] - row["ours"]
            assert vars(point.stored) == pytest.approx({name: row[name] for name in vars(point.stored)})


def test_reshuffled_orders_undo_a_lucky_stored_one():
    pool = from_answers([[[1, 1, 0, 2], [1, 1, 2, 0]]] * 50, [0.6, 1.0])
    (point,) = score_rule_grid(pool, VotingRule(1.0, 1.0, 2), None, 0, 100, [], [])
    assert (point.stored.exited_wrong, point.stored.lost) == (50, 1)
    # Each temperature starts with its two equal answers in one order of six.
    assert point.shuffled.lost == pytest.approx(1 / 36, abs=0.007)


def test_eviction_by_verifier():
    pool = from_answers([[[1, 0, 1, 1], [1, 1, 1, 0]], [[1] * 4] * 2], [0.2, 1.0])
    saving = eviction_by_verifier(pool, VotingRule(), None)
    assert (saving.samples_saved, saving.ours, saving.lost, saving.exited) == (0.25, 0.5, 0, 1)


def test_eviction_by_entropy_sees_only_the_first_rounds():
    pool = from_answers([[[0, 0, 0, 0]], [[1, 1, 1, 1]], [[1, 1, 1, 0]]], [0.6])
    entropy = np.array([[[0.25, 9, 9, 9]], [[0.5, 0, 0, 0]], [[2, 0, 0, 0]]], dtype=np.float32)
    pool = replace(pool, entropy=entropy, entropy_kind="lower_bound")
    low, high = eviction_by_entropy(pool, VotingRule(min_rounds=1), None, shares=[0.0])
    assert (low.threshold, low.saving.samples_saved, low.saving.lost) == (0.25, 0.25, 0)
    assert (high.threshold, high.saving.lost, high.saving.exited_wrong) == (2, 1 / 3, 1)
