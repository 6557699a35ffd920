from dataclasses import replace

import numpy as np
import pytest

from tests.pools import from_answers, from_counts
from tsbatch.analysis import difficulty
from tsbatch.analysis.entropy import entropy_by_temperature, entropy_histogram
from tsbatch.analysis.passk.curves import curves, question_curves
from tsbatch.analysis.passk.scaling import scaling_k_against_t, smallest_subsets
from tsbatch.pool import BLANK

ARMS = [0, 0.3, 0.6, 1.2]
COUNTS = [[1, 10, 10, 10], [0, 2, 4, 4], [0, 0, 0, 1], [0, 0, 0, 0], [1, 9, 9, 0]]


@pytest.fixture
def pool():
    return from_counts([1, 10, 10, 10], COUNTS, ARMS)


def test_curves_of_one_question_and_of_the_set(pool):
    ks, chance = question_curves(pool, 2)["mixed"]
    assert chance == pytest.approx(ks / 30)
    assert curves(pool)["1.2"].negative_log[-1] == pytest.approx(-np.log(3 / 5))


def test_tied_temperatures_share_a_preference(pool):
    found = difficulty.preferred_temperatures(pool)
    assert (found.labels, found.questions.tolist()) == (["0.3", "0.6", "1.2"], [1, 2, 4])
    assert (found.votes.sum(axis=0).tolist(), found.unsolved, found.indifferent) == ([0.5, 1, 1.5], 1, 1)


def test_difficulties(pool):
    assert difficulty.difficulties(pool).tolist() == ["easy", "medium", "hard", "impossible", "easy"]
    assert difficulty.two_temperatures(pool, 1, 3).difficulty.tolist()[2:] == ["hard", "impossible", "hard"]
    assert difficulty.examples(pool) == {"easy": 4, "medium": 1, "hard": 2, "impossible": 3}


def test_a_curve_over_temperatures_keeps_one_set_of_questions():
    found = difficulty.accuracy_by_temperature(
        from_counts([[4, 4]] * 9 + [[4, 0]], [[1, 2]] * 9 + [[4, 0]], [0.6, 1.2])
    )
    assert (found.questions, found.mean.tolist()) == (9, [0.25, 0.5])


def test_smallest_subsets():
    found = smallest_subsets(from_counts(4, [[1, 1, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]], ARMS))
    assert (found["low"].solved.tolist(), found["low"].needed) == ([0.25, 0.25, 0.75, 0.75], 3)
    assert (found["high"].added[:2], found["high"].solved[0], found["high"].needed) == (
        ["1.2", "0.6"],
        0.5,
        2,
    )


def test_scaling_k_in_a_control_run_against_scaling_t(pool):
    control = from_counts(40, [[0], [1], [40]], [0.7], question_ids=["q3", "q2", "q0"])
    found = scaling_k_against_t(pool, None, control)
    assert (found.questions, found.temperature, found.added) == (3, "0.7", ["0.6", "0.3", "1.2"])
    assert (found.ks[-1], found.by_k[-1], found.samples.tolist()) == (40, 2 / 3, [10, 20, 30])
    assert found.by_temperature == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert (found.equal_k, found.difference.delta) == (30, pytest.approx(0.25 / 3))


def test_entropy_by_trace():
    pool = from_answers([[[0, 0, 0, 1]], [[0, 1, 1, BLANK]]], [0.6])
    pool = replace(
        pool, entropy=np.array([[[1, 1, 1, 3]], [[5, 2, 2, 2]]], np.float32), entropy_kind="lower_bound"
    )
    by_trace = entropy_by_temperature(pool)
    assert [by_trace.mean[group][0] for group in ("all", "correct", "incorrect")] == [17 / 8, 2, 9 / 4]
    assert by_trace.traces["correct"][0] == 4
    assert entropy_by_temperature(pool, question=1).mean["correct"][0] == 5
    histogram = entropy_histogram(pool, bins=4)
    assert (histogram.correct.tolist(), histogram.incorrect.tolist()) == ([3, 0, 0, 1], [0, 3, 1, 0])
    assert entropy_histogram(pool, question=1, arm=0, bins=3).edges.tolist() == [2, 3, 4, 5]
