"""Uneven cells: which arms a mix has, and on which questions and budget each figure stands."""

import numpy as np
import pytest

from tests.pools import from_counts, with_measurements
from tsbatch.analysis import difficulty, entropy
from tsbatch.analysis.compare import compare
from tsbatch.analysis.footing import footing, is_sparse, shared_footings
from tsbatch.analysis.passk import advice, budget, scaling
from tsbatch.analysis.passk.curves import shared_curves
from tsbatch.analysis.picks.methods import majority_curves
from tsbatch.analysis.selection import only_arms, only_questions
from tsbatch.analysis.tables.rows import aggregate_tables


def uneven_pool(**fields):
    """40 questions, of which the first 8 are easy. T = 1.6 has only those, and two other cells are short."""
    n = np.full((40, 4), 10)
    n[8:, 3], n[20, 1], n[21, 2] = 0, 2, 5
    c = np.where(np.arange(40)[:, None] < 8, n, n // 5)
    return with_measurements(from_counts(n, c, [0.3, 0.6, 0.9, 1.6], **fields))


def test_a_footing_is_the_largest_k_that_nine_in_ten_reach():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sides = rng.integers(0, 9, (2, rng.integers(1, 40)))
        reach, found = sides.min(axis=0), footing(*sides)
        ks = [k for k in range(1, 9) if 10 * (reach >= k).sum() >= 9 * (reach > 0).sum() > 0]
        assert (found and found.k) == max(ks, default=None)
        if found:
            assert found.questions.tolist() == [q for q, k in enumerate(reach) if k >= found.k]
            for side, shared in zip(sides, shared_footings(*sides), strict=True):
                assert 10 * len(shared.questions) >= 9 * (reach > 0).sum()
                assert 1 <= shared.k <= side[shared.questions].min()


def test_an_arm_is_sparse_if_it_lacks_more_than_a_tenth_of_the_questions_that_have_traces():
    n = np.ones((25, 3), int)
    n[20:], n[:2, 1], n[:3, 2] = 0, 0, 0
    assert is_sparse(n).tolist() == [False, False, True]


def test_a_sparse_temperature_and_a_short_cell_shrink_nothing_else():
    tables = aggregate_tables(uneven_pool(), None, 0)
    last = {
        row["temperature"]: (row["k"], row["questions"], row["shared_questions"])
        for row in tables["pass_at_k"]
    }
    assert last == {
        "0.3": (10, 40, 38),
        "0.6": (10, 39, 38),
        "0.9": (10, 39, 38),
        "1.6": (10, 8, None),
        "mixed": (30, 38, 38),
    }
    first = {row["temperature"]: row["pass_at_k_shared"] for row in tables["pass_at_k"] if row["k"] == 1}
    assert first == pytest.approx(dict.fromkeys(last, (8 + 30 * 0.2) / 38) | {"1.6": None})
    (summary,) = tables["summary"]
    assert (summary["sparse_arms"], summary["mixed_temperatures"]) == ("1.6", "0.3 0.6 0.9")
    assert (summary["equal_budget_k"], summary["equal_budget_questions"], summary["questions"]) == (
        10,
        38,
        40,
    )
    assert {row["questions"] for row in tables["equal_budget"]} == {38}


def test_no_analysis_shrinks_to_the_sparse_temperature():
    pool = uneven_pool()
    shown_together = [*shared_curves(pool).values(), *majority_curves(pool, 0).values()]
    assert len({curve.questions.tobytes() for curve in shown_together}) == 1
    stand_on = [
        len(shown_together[0].questions),
        difficulty.accuracy_by_temperature(pool).questions,
        entropy.entropy_by_temperature(pool).questions,
        scaling.scaling_k_against_t(pool, None).questions,
        scaling.smallest_subsets(pool)["low"].questions,
        advice.advise(pool, None, 0).questions,
        budget.mix_against_base(pool, None, "tokens")[-1].difference.questions,
        *(one.difference.questions for one in compare(pool, uneven_pool(model="other"))),
    ]
    assert min(stand_on) == 38
    assert advice.advise(pool, None, 0).budget == 10


def test_a_named_mix_has_a_curve_and_is_tested_against_the_base():
    mixes = {"ends": ["0.3", "0.9", "1.6"], "lonely": ["0.3", "1.6"], "absent": ["0.3", "0.6", "2.0"]}
    tables = aggregate_tables(uneven_pool(mixes=mixes), None, 0)
    members = {row["mix"]: row["mixed_temperatures"] for row in tables["equal_budget"]}
    assert members == {"mixed": "0.3 0.6 0.9", "ends": "0.3 0.9"}
    (row,) = (row for row in tables["equal_budget"] if (row["mix"], row["k"]) == ("ends", 2))
    assert row["mix_pass_at_k"] == pytest.approx((8 + 30 * (1 - 0.8**2)) / 38)
    assert row["base_pass_at_k"] == pytest.approx((8 + 30 * (1 - 28 / 45)) / 38)
    assert max(row["k"] for row in tables["pass_at_k"] if row["temperature"] == "ends") == 20


def test_cutting_a_pool_cuts_its_signals_too():
    pool = uneven_pool(signals={"score": np.arange(40 * 4 * 10.0).reshape(40, 4, 10)})
    cut = only_questions(only_arms(pool, ["0.9", "0.6", "2.0"]), np.array([21, 3]))
    assert (cut.arms, cut.left_out, cut.n.tolist()) == (["0.6", "0.9"], ["0.3", "1.6"], [[10, 5], [10, 10]])
    assert (cut.signals["score"] == pool.signals["score"][[21, 3], 1:3]).all()
