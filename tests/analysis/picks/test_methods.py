"""Each way of picking an answer agrees with a plain replay of every set or order."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import betainc
from scipy.stats import hypergeom, rankdata

from tests import pools
from tsbatch.analysis.passk.curves import curves
from tsbatch.analysis.picks import adaptive, candidates, votes
from tsbatch.analysis.picks.methods import candidates_of, majority_curves, score_picks
from tsbatch.analysis.picks.votes import majority_credit


def share_of_winners(totals):
    """Class 0 is correct, and tied classes share the credit."""
    winners = [answer for answer, total in totals.items() if total == max(totals.values())]
    return winners.count(0) / len(winners) if winners else 0.0


def by_hand(method, traces):
    """Score one set of (answer, tokens)."""
    traces = [trace for trace in traces if trace[0] >= 0]
    if method == "majority" or not traces:
        return share_of_winners(Counter(answer for answer, _ in traces))
    if method.startswith("best_"):
        return np.mean([answer == 0 for answer, tokens in traces if tokens == min(t for _, t in traces)])
    totals = defaultdict(float)
    if method == "weighted_short":  # the scorer gives a trace 4 minus its tokens
        for answer, tokens in traces:
            totals[answer] += 4 - tokens
        return share_of_winners(totals)
    for (answer, _), rank in zip(traces, rankdata([-tokens for _, tokens in traces]), strict=True):
        totals[answer] += rank
    return share_of_winners(totals)


def stop_by_hand(answers):
    tally = Counter()
    for drawn, answer in enumerate(answers, 1):
        tally[answer] += answer >= 0
        a, b = sorted([0, 0, *tally.values()])[:-3:-1]
        if betainc(b + 1, a + 1, 0.5) >= 0.95:
            return drawn
    return 0


def scored(pool, label, seed=0):
    curve = curves(pool)[label]
    return curve, score_picks(candidates_of(pool, curve), curve.ks, seed)


def with_tokens(pool, tokens):
    return replace(pool, tokens=np.where(pool.verdict >= 0, tokens, -1).astype(np.int32))


def with_signals(pool, **signals):
    return replace(pool, signals={k: np.where(pool.verdict >= 0, v, np.nan) for k, v in signals.items()})


def test_majority_credit_agrees_with_counting():
    answers = np.random.default_rng(0).integers(-1, 4, (500, 6))
    expected = [by_hand("majority", [(answer, 0) for answer in row]) for row in answers.tolist()]
    assert majority_credit(2 * answers + (answers == 0)).tolist() == expected


@pytest.mark.parametrize("label", ["0.5", "mixed"])
def test_votes_and_best_agree_with_every_even_set(label, monkeypatch):
    monkeypatch.setattr(candidates, "TRIALS", 40_000)
    rng = np.random.default_rng(1)
    n = np.array([[5, 3, 3], [4, 3, 4], [4, 4, 3], [4, 3, 3]])
    pool = pools.from_answers(rng.choice([-1, 0, 0, 1, 2], (4, 3, 5)), [0.5, 1.0, 1.5], n)
    pool = with_tokens(pool, rng.integers(1, 4, (4, 3, 5)))  # so that many traces tie
    curve, picks = scored(with_signals(pool, score_short=4 - pool.tokens, grader_score=pool.correct), label)
    methods = ["best_short", "best_tokens", "weighted_short", "weighted_tokens"]
    assert list(picks) == ["majority", "adaptive", *methods]
    for question, (column, k) in product(range(4), enumerate(curve.ks)):
        cells = [
            list(zip(pool.answer[question, arm], pool.tokens[question, arm], strict=True))[: n[question, arm]]
            for arm in curve.arms
        ]
        each, extra = divmod(k, len(cells))
        splits = [
            [
                sum(parts, ())
                for parts in product(*(combinations(c, each + (i in more)) for i, c in enumerate(cells)))
            ]
            for more in combinations(range(len(cells)), extra)
        ]
        for method in ("majority", *methods):
            exact = np.mean([np.mean([by_hand(method, traces) for traces in sets]) for sets in splits])
            noise = 0.02 if label == "mixed" or method.startswith("weighted") else 1e-12
            assert picks[method].accuracy[question, column] == pytest.approx(exact, abs=noise), (method, k)
        cost = np.mean([np.mean([sum(tokens for _, tokens in s) for s in sets]) for sets in splits])
        assert picks["majority"].tokens[question, column] == pytest.approx(cost)


def test_the_majority_of_one_arm_is_exact_at_every_k():
    rng = np.random.default_rng(8)
    answers = np.array([rng.integers(-1, rng.integers(1, 12), (1, 10)) for _ in range(12)])
    is_right = (answers >= 0) & (rng.random(answers.shape) < np.where(answers < 2, 0.8, 0))
    ballots, ks = 2 * answers + is_right, np.arange(1, 11)
    found = score_picks(candidates.Candidates(np.full((12, 1), 10), ballots, None, {}, answers >= 0), ks, 0)
    every_set = [
        [majority_credit(np.array([*combinations(own, k)])).mean() for k in ks] for (own,) in ballots
    ]
    assert found["majority"].accuracy == pytest.approx(np.array(every_set), abs=1e-12)


def test_the_exact_majority_of_two_answers_is_a_hypergeometric_tail():
    _, picks = scored(pools.from_answers([[[0] * 520 + [1] * 504]], [0.6]), "0.6")
    votes_for_it = hypergeom(1024, 520, 64)
    assert picks["majority"].accuracy[0, 6] == pytest.approx(votes_for_it.sf(32) + votes_for_it.pmf(32) / 2)


@pytest.mark.parametrize("label", ["0.6", "mixed"])
def test_a_method_that_always_agrees_with_the_majority_gains_nothing(label):
    # No answer has the four votes with which the adaptive vote could stop, and all scores are equal.
    answers = np.tile([[0, 0, 1, 2, 3, 4, 5, -1, 6], [0, 1, 1, 7, 8, 9, 3, 2, 2]], (5, 1, 1))
    pool = with_tokens(pools.from_answers(answers, [0.6, 1.0]), 1 + answers**2)
    picks = scored(with_signals(pool, score_flat=0.1, score_zero=0), label)[1]
    for method in ("adaptive", "weighted_flat", "weighted_zero"):
        assert [d.delta for d in picks[method].against(picks["majority"])] == pytest.approx(
            [0] * len(picks[method].ks), abs=1e-9
        )


def test_rewards_below_zero_weigh_as_chances():
    pool = pools.from_answers([[[0, 0, 1]], [[0, 1, 1]]], [0.6])
    picks = scored(with_signals(pool, score_a=np.array([[[-2, -2, -1.5]], [[3, -1, -1]]])), "0.6")[1]
    assert picks["weighted_a"].accuracy[:, -1].tolist() == [1, 1]
    assert picks["best_a"].accuracy[:, -1].tolist() == [0, 1]


def test_a_k_that_takes_every_trace_is_exact():
    rng = np.random.default_rng(2)
    answers, tokens = rng.integers(-1, 3, (60, 1, 6)), rng.integers(1, 5, (60, 1, 6))
    _, picks = scored(with_tokens(pools.from_answers(answers, [0.6]), tokens), "0.6")
    for method in ("majority", "best_tokens", "weighted_tokens"):
        exact = [
            by_hand(method, list(zip(a[0], t[0], strict=True))) for a, t in zip(answers, tokens, strict=True)
        ]
        assert picks[method].accuracy[:, -1] == pytest.approx(exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranks_agree_with_scipy_on_ties_signs_and_unknown_values(dtype):
    rng = np.random.default_rng(7)
    merit = rng.choice([np.nan, -np.inf, -2.5, -1e-30, -0.0, 0.0, 1e-30, 3, np.inf], (40, 2, 9)).astype(dtype)
    ballots = rng.choice([-2, 1, 2], merit.shape)
    ballots[:, 0, 0] = 1
    ranks = candidates.Candidates(np.full((40, 2), 9), ballots, None, {"x": merit}, ballots >= 0).ranks["x"]
    for found, values, has_answer in zip(ranks, merit, ballots >= 0, strict=True):
        assert (found[has_answer] == 2 * rankdata(np.fmax(values[has_answer], -np.inf))).all()
        assert not found[~has_answer].any()


def test_a_vote_that_is_too_clear_to_play_comes_out_as_if_it_were_played(monkeypatch):
    rates = np.tile(np.linspace(0.02, 0.98, 25)[:, None], 2)
    pool = pools.with_measurements(pools.from_rates(rates, 64, [0.6, 1.0], wrong_answers=2))
    # Some traces of the right answer are wrong, as programs that agree on the public tests can be.
    pool.verdict[::5, :, :8] = 0
    quick = scored(pool, "mixed")[1]
    monkeypatch.setattr(votes, "CLEAR", np.inf)
    for method, played in scored(pool, "mixed")[1].items():
        assert quick[method].accuracy == pytest.approx(played.accuracy, abs=0.007)


def test_the_adaptive_rule_stops_where_the_beta_formula_says():
    answers = np.random.default_rng(3).choice([-1, 0, 1, 2], (200, 40), p=[0.1, 0.45, 0.3, 0.15])
    expected = [stop_by_hand(row) for row in answers.tolist()]
    assert adaptive.stops(answers).tolist() == expected
    assert {0, 4} < set(expected)


def test_the_table_of_stops_has_the_least_lead_that_is_enough():
    leading = adaptive.votes_to_stop(4096)
    second = np.arange(len(leading))
    assert leading[0] == adaptive.FEWEST_DRAWS
    assert (betainc(second + 1, leading + 1, 0.5) >= 0.95).all()
    assert (betainc(second + 1, leading, 0.5) < 0.95).all()


def test_the_adaptive_vote_agrees_with_a_replay_though_few_orders_are_followed_to_the_end(monkeypatch):
    monkeypatch.setattr(adaptive, "TRACES_FOR_OPEN_ORDERS", 1 << 15)
    rng = np.random.default_rng(4)
    answers = np.array([[[0] * 14 + [1] * 12 + [2, 2, 2, -1, -1, -1]], [[0] * 22 + [1] * 10]])
    tokens = np.where(answers == 0, 10, 30)
    _, picks = scored(with_tokens(pools.from_answers(answers, [0.6]), tokens), "0.6")
    for question, (column, k) in product(range(2), [(3, 8), (5, 32)]):
        replays = []
        for _ in range(1000):
            order = rng.permutation(answers[question, 0])[:k].tolist()
            drawn = order[: stop_by_hand(order) or k]
            cost = sum(30 if answer else 10 for answer in drawn)
            replays.append((by_hand("majority", [(answer, 0) for answer in drawn]), len(drawn), cost))
        accuracy, samples, cost = np.mean(replays, axis=0)
        assert picks["adaptive"].accuracy[question, column] == pytest.approx(accuracy, abs=0.05)
        assert picks["adaptive"].samples[question, column] == pytest.approx(samples, rel=0.06)
        assert picks["adaptive"].tokens[question, column] == pytest.approx(cost, rel=0.06)


def test_the_report_has_one_majority():
    pool = pools.paper_like(12, 32)
    for label, curve in list(majority_curves(pool, 5).items())[-2:]:
        assert (curve.by_question == scored(pool, label, 5)[1]["majority"].accuracy).all()


def test_a_trace_whose_signal_is_unknown_loses_to_any_other_answer():
    entropy = np.array([[[9.0, np.nan, 0.0]]], np.float32)
    _, picks = scored(pools.from_answers([[[0, 1, -1]]], [0.6], entropy=entropy), "0.6")
    assert picks["best_entropy"].accuracy[0, -1] == picks["weighted_entropy"].accuracy[0, -1] == 1


def test_the_intervals_against_the_majority_cover_the_true_difference():
    rng = np.random.default_rng(6)
    rates = rng.beta(0.6, 0.6, (4000, 1))
    pool = pools.with_measurements(pools.from_rates(rates, 16, [0.6], wrong_answers=2))
    picks = scored(pool, "0.6")[1]

    def of(method, questions):
        pick = picks[method]
        return replace(pick, **{f: getattr(pick, f)[questions] for f in ("accuracy", "samples", "tokens")})

    for method in ("adaptive", "best_entropy"):
        truth = picks[method].against(picks["majority"])[-1].delta
        found = [of(method, few).against(of("majority", few))[-1] for few in np.arange(4000).reshape(-1, 40)]
        assert np.mean([difference.low <= truth <= difference.high for difference in found]) >= 0.92
    assert truth > 0.05
