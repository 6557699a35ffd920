import numpy as np
import pytest

from tests.pools import from_counts
from tsbatch.analysis.failures import explained_arms, lost_shares
from tsbatch.verdicts import Verdict


def test_truncation_explains_a_difference_only_where_it_can():
    """Both outer arms are 40 points behind. Repaired, the hot one gains 0.5 * 160 / 250."""
    pool = from_counts(100, [[40, 80, 40]] * 50, [0.3, 0.6, 1.2])
    cut = ~pool.correct[:, 2] & (np.cumsum(~pool.correct[:, 2], axis=1) <= 50)
    pool.truncated[:, 2] = cut
    pool.verdict[:, 2][cut] = Verdict.NO_ANSWER
    pool.truncated[:, 1] = pool.correct[:, 1]  # a truncated trace that is right is not lost
    assert lost_shares(pool, "truncated") == pytest.approx([0, 0, 0.5])
    assert explained_arms(pool, "truncated", None) == ["1.2"]
    assert explained_arms(pool, "unanswered", None) == []
