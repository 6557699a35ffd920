from dataclasses import replace

import numpy as np
import pytest

from tests.pools import from_counts
from tsbatch.analysis.passk.budget import mix_against_base

ARMS = [0.3, 0.6, 1.2]


def with_lengths(pool, lengths):
    return replace(pool, tokens=np.broadcast_to(np.array(lengths, np.int32)[:, None], pool.tokens.shape))


def test_a_mix_wins_where_questions_need_different_temperatures():
    pool = from_counts(64, np.tile(16 * np.eye(3, dtype=int), (10, 1)), ARMS)
    comparisons = mix_against_base(pool, None)
    assert [comparison.k for comparison in comparisons] == [1, 2, 4, 8, 16, 32, 64]
    assert [comparisons[k].difference.outcome for k in (0, -1)] == ["inconclusive", "better"]
    assert comparisons[-1].mixed > 0.99 and 0.2 < comparisons[-1].single < 0.34


def test_longer_traces_buy_fewer_samples():
    pool = with_lengths(from_counts(60, [[0, 1, 1]] * 4, ARMS), [100, 100, 400])
    first, *_, last = mix_against_base(pool, None, "tokens")
    assert (last.k, last.mixed_k, last.tokens) == (60, 30, 6000)
    assert last.mixed == pytest.approx(1 - (5 / 6) ** 2)
    assert (first.mixed_k, first.mixed) == (0.5, pytest.approx(0.5 * 2 / 180))


def test_unknown_lengths_give_no_comparison_of_tokens():
    pool = from_counts(8, [[1, 1, 1]] * 2, ARMS)
    assert mix_against_base(pool, None, "tokens") == []
