import numpy as np
import pytest
from scipy import stats

from benchmarks import statistics
from tsbatch.analysis.intervals import holm, mean_interval, paired_difference


@pytest.mark.parametrize("solved", [0, 1, 7, 29, 30])
def test_the_interval_of_solved_or_not_is_clopper_pearson(solved):
    _, low, high = mean_interval((np.arange(30) < solved).astype(float))
    assert (low, high) == pytest.approx(tuple(stats.binomtest(solved, 30).proportion_ci()), abs=1e-9)


def test_the_paired_interval_is_students_with_two_more_questions():
    differences = np.random.default_rng(0).uniform(-0.2, 0.7, 30)
    found, oracle = paired_difference(differences), stats.ttest_1samp([*differences, 1, -1], 0)
    assert (found.low, found.high, found.p) == pytest.approx((*oracle.confidence_interval(), oracle.pvalue))
    assert (found.outcome, paired_difference(-differences).outcome) == ("better", "worse")


def test_one_question_does_not_make_a_result():
    found = paired_difference(np.array([0.95, -0.02] + [0.0] * 28))
    assert (found.outcome, found.carrying_questions) == ("inconclusive", 1)
    assert paired_difference(np.zeros(30)).carrying_questions == 0


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.9, 0.6])) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_the_paired_interval_in_the_worst_case():
    assert statistics.worst_coverage(steps=50) > 0.93


def test_intervals_cover_at_30_questions():
    found = statistics.coverage(statistics.synthetic_rates(), samples=64, runs=120)
    del found["bootstrap"]
    assert all(interval.covered >= 0.93 and interval.width < 0.4 for interval in found.values()), found


def test_a_planted_gain_is_found():
    found = statistics.coverage(statistics.planted_rates(), samples=1024, runs=30)
    assert found["mix minus base"].above_zero > 0.8
