from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.thinking import long_against_short
from tsbatch.report.figures.charts.thinking import against_tokens
from tsbatch.stopping import Settled

BUDGETS = {"0.6": None, "brief": 100, "medium": 400}


def thinking_pool(seed, questions=12, samples=8):
    """A long trace costs about 5.5 brief ones, and 2.5 medium ones. Answer 0 is right, and -1 is none."""
    rng = np.random.default_rng(seed)
    shape = questions, 3, samples
    answers = np.where(rng.random(shape) < rng.random((questions, 3, 1)), 0, rng.integers(-1, 4, shape))
    tokens = np.array([1100, 200, 440])[:, None] + rng.integers(-20, 20, shape)
    return pools.from_answers(answers, BUDGETS, tokens=tokens.astype(np.int32))


def compared(pool, budgets=BUDGETS):
    return long_against_short(pool, budgets, 0, 0)


def vote(answers, k):
    """The majority's credit, over every set of k answers."""
    credits = []
    for drawn in combinations(answers.tolist(), k):
        votes = Counter(answer for answer in drawn if answer >= 0)
        leaders = [answer for answer, count in votes.items() if count == max(votes.values())]
        credits.append((0 in leaders) / max(len(leaders), 1))
    return np.mean(credits)


@pytest.mark.parametrize("seed", range(3))
def test_short_traces_vote_within_the_tokens_of_a_long_one(seed):
    pool = thinking_pool(seed)
    long, medium, brief = compared(pool)
    assert [(one.curve.label, one.k) for one in (long, medium, brief)] == [
        ("0.6", 1),
        ("medium", 2),
        ("brief", 5),
    ]
    assert long.accuracy == pytest.approx((pool.answer[:, 0] == 0).mean())
    for arm, one in ((1, brief), (2, medium)):
        exact = np.mean([vote(cell, one.k) for cell in pool.answer[:, arm]])
        assert one.accuracy == pytest.approx(exact, abs=0.015)
        assert one.gain.delta == pytest.approx(one.accuracy - long.accuracy)
        assert one.tokens == pytest.approx(one.k * pool.tokens[:, arm].mean())
        assert one.tokens <= long.tokens < one.tokens + one.trace_tokens


def test_a_settled_pool_gives_the_figures_of_its_first_wave():
    pool = thinking_pool(0, samples=32)
    settled = pool.stopped_by(Settled(4, 2))
    assert settled.n.min() == 4 < settled.n.max()
    long, _, brief = compared(settled)
    assert long.accuracy == pytest.approx((pool.answer[:, 0, :4] == 0).mean())
    assert long.tokens == pytest.approx(pool.tokens[:, 0, :4].mean())
    assert (brief.k, brief.accuracy) == (
        4,
        pytest.approx(np.mean([vote(c, 4) for c in pool.answer[:, 1, :4]])),
    )
    assert "first wave" in next(against_tokens(settled, compared(settled))).about


def test_there_is_nothing_to_compare_without_two_budgets_or_without_lengths():
    pool = thinking_pool(0)
    assert not compared(pool, dict.fromkeys(BUDGETS, 100))
    assert not compared(replace(pool, tokens=np.full_like(pool.tokens, -1)))


def test_the_figure_has_the_points_that_are_compared():
    pool = thinking_pool(1)
    long, _, brief = thinkers = compared(pool)
    rows = next(against_tokens(pool, thinkers)).rows()
    points = {(row["series"], row["k"]): (row["tokens"], row["maj_at_k"]) for row in rows}
    assert points["brief, budget 100", 5] == (brief.tokens, brief.accuracy)
    assert points["T = 0.6, no budget", 1] == points["one long trace", 1] == (long.tokens, long.accuracy)
