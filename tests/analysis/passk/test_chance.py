from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from benchmarks import statistics
from benchmarks.real_counts import qwen3_counts
from tests.outside import outside
from tests.pools import from_counts, from_rates
from tsbatch.analysis.passk.chance import independence_p, preference_test, random_tables


def shuffled_tables(rows, columns):
    labels, owners = np.repeat(range(len(columns)), columns), np.repeat(range(len(rows)), rows)
    cells = owners * len(columns) + np.array(list(permutations(labels)))
    return (cells[..., None] == np.arange(len(rows) * len(columns))).sum(axis=1)


def test_random_tables_are_distributed_like_all_permutations():
    rows, columns = np.array([1, 2, 1, 2, 1]), np.array([3, 1, 3])
    exact = Counter(map(bytes, shuffled_tables(rows, columns)))
    drawn = Counter(map(bytes, random_tables(rows, columns, 20_000, np.random.default_rng(0))))
    assert drawn.keys() == exact.keys()
    expected = [20_000 * ways / exact.total() for ways in exact.values()]
    assert stats.chisquare([drawn[table] for table in exact], expected).pvalue > 0.01


@pytest.mark.parametrize("table", [[[3, 0, 0], [0, 2, 0], [1, 0, 1]], [[2, 1, 0], [0, 1, 1], [0, 0, 2]]])
def test_the_p_value_agrees_with_all_permutations(table):
    table = np.array(table)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)).ravel() / table.sum()
    cells = np.vstack([table.ravel(), shuffled_tables(table.sum(axis=1), table.sum(axis=0))])
    g = (cells * np.log(np.maximum(cells, 1) / expected)).sum(axis=1)
    found = [independence_p(table, np.random.default_rng(seed)) for seed in range(20)]
    assert np.mean(found) == pytest.approx(np.mean(g[1:] >= g[0] - 1e-9), rel=0.1)


@pytest.mark.parametrize(
    ("effect", "least", "most"), [("none", 0.015, 0.09), ("common", 0.015, 0.09), ("planted", 0.6, 1)]
)
def test_the_preference_test_rejects_only_preferences(effect, least, most):
    runs = 30 if effect == "planted" else 250
    assert least <= statistics.rejection_rate(statistics.synthetic_rates(), effect, runs) <= most


def test_unequal_cells_do_not_pass_for_preferences():
    n = np.where(np.eye(4, dtype=bool), 4000, 500).repeat(3, axis=0)
    pools = [from_rates(np.full(n.shape, 0.01), n, [0.3, 0.6, 0.9, 1.2], seed) for seed in range(20)]
    assert sum(preference_test(pool, 0).p <= 0.05 for pool in pools) <= 3


def test_only_hard_questions_above_temperature_0_are_tested():
    c = [[64, 4, 0, 64], [0, 0, 4, 0], [0, 5, 0, 0], [1, 0, 0, 0]]
    found = preference_test(from_counts(64, c, [0, 0.6, 1.2, "ramp"]), 0)
    assert (found.questions, found.p) == (2, pytest.approx(2 / 70, abs=0.015))


def test_real_questions_prefer_temperatures():
    outside("data/multi-temperature/qwen3-0.6b-math500-counts.jsonl")
    n, c = qwen3_counts(statistics.TEMPERATURES)
    assert preference_test(from_counts(n, c, statistics.TEMPERATURES), 0).p == 0.001
