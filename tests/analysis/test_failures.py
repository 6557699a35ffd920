import numpy as np
import pytest

from tests.pools import from_counts
from tsbatch.analysis.failures import failure_checks, failure_rates
from tsbatch.verdicts import Verdict

ARMS = [0.3, 0.6, 1.2]


def test_truncation_explains_a_difference_only_where_it_can():
    pool = from_counts(100, [[40, 80, 40]] * 5, ARMS)
    cut = ~pool.correct[:, 2] & (np.cumsum(~pool.correct[:, 2], axis=1) <= 50)
    pool.truncated[:, 2] = cut
    pool.verdict[:, 2][cut] = Verdict.NO_ANSWER
    assert failure_rates(pool)[2].rates == {
        "truncated": 0.5,
        "doubtful": 0,
        "no_answer": 0.5,
        "timeout": 0,
        "grader_error": 0,
    }
    cold, hot, mixed = failure_checks(pool, None, 0)
    assert (cold.delta, cold.repaired) == pytest.approx((-0.4, -0.4))
    assert (hot.delta, hot.repaired) == pytest.approx((-0.4, -0.4 + 0.5 * 160 / 250))
    assert (cold.could_explain, hot.could_explain, hot.cause) == (False, True, "truncated")
    assert (mixed.label, mixed.k, mixed.could_explain) == ("mixed", 100, False)


def test_a_failing_grader_can_explain_the_gain_of_the_mix():
    pool = from_counts(60, [[9, 0, 9]] * 10, ARMS)
    pool.verdict[:, 1] = Verdict.GRADER_ERROR
    mixed = failure_checks(pool, None, 0)[-1]
    assert mixed.delta > 0.9 and (mixed.could_explain, mixed.cause) == (True, "ungraded")
