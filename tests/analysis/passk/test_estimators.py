from fractions import Fraction
from itertools import combinations, product
from math import comb, prod

import numpy as np
import pytest

from tsbatch.analysis.passk.estimators import k_grid, miss
from tsbatch.analysis.plain import mixed_pass_at_k, pass_at_k


def exact_miss(n, c, k):
    return Fraction(comb(n - c, k), comb(n, k))


def exact_mixed(n, c, k):
    each, extra = divmod(k, len(n))
    choices = list(combinations(range(len(n)), extra))
    missed = (prod(exact_miss(n[t], c[t], each + (t in more)) for t in range(len(n))) for more in choices)
    return 1 - sum(missed) / len(choices)


@pytest.mark.parametrize(
    ("k_max", "ks"), [(0, []), (1, [1]), (2, [1, 2]), (3, [1, 2, 3]), (8, [1, 2, 4, 8]), (9, [1, 2, 4, 8, 9])]
)
def test_k_grid(k_max, ks):
    assert k_grid(k_max).tolist() == ks


def test_pass_at_k_is_the_share_of_subsets_with_a_correct_trace():
    for n in range(1, 9):
        for c, k in product(range(n + 1), range(1, n + 1)):
            hits = [min(subset) < c for subset in combinations(range(n), k)]
            assert pass_at_k(np.array(n), np.array(c), [k])[0] == pytest.approx(np.mean(hits), abs=1e-15)


@pytest.mark.parametrize("n", [1024, 13312])
def test_large_cells_agree_with_exact_fractions(n):
    for c, k in product([0, 1, 2, 33, n // 2, n - 1, n], [1, 2, 100, n // 2, n - 1, n]):
        assert miss(n, c, k) == pytest.approx(float(exact_miss(n, c, k)), abs=1e-12)


def test_many_small_cells_agree_with_exact_fractions():
    cases = [(n, c, k) for n in range(5) for c in range(n + 1) for k in range(8)]
    exact = [float(exact_miss(n, c, k)) if k <= n else np.nan for n, c, k in cases]
    np.testing.assert_allclose(miss(*np.tile(np.transpose(cases), 20)), exact * 20, atol=1e-15)


def test_the_simple_cases_are_exact():
    n = np.full(3, 1000)
    assert pass_at_k(n, np.array([0, 100, 1000]), [1, 1000]).tolist() == [[0, 0], [0.1, 1], [1, 1]]
    assert not mixed_pass_at_k(np.full((1, 70), 9), np.zeros((1, 70), int), np.arange(1, 631)).any()


def test_k_above_the_cell_has_no_number():
    assert np.isnan(pass_at_k(np.array([0, 3]), np.array([0, 3]), [4])).all()
    assert np.isnan(mixed_pass_at_k(np.array([[2, 9]]), np.array([[1, 1]]), [4, 5])).tolist() == [
        [False, True]
    ]


def test_mixed_agrees_with_exact_fractions_at_every_k():
    rng = np.random.default_rng(0)
    for m in (1, 2, 3, 5):
        n = rng.integers(4, 9, (6, m))
        c = rng.binomial(n, rng.random((6, 1)) / 2)
        ks = range(1, 4 * m + 1)
        exact = [
            [float(exact_mixed(*cells, k)) for k in ks] for cells in zip(n.tolist(), c.tolist(), strict=True)
        ]
        np.testing.assert_allclose(mixed_pass_at_k(n, c, ks), exact, atol=1e-14)


def test_mixed_at_twenty_temperatures_of_13312():
    n, c = [13312] * 20, [0] * 17 + [1, 2, 5]
    ks = [1, 2, 62, 4098, 20 * 13312]
    found = mixed_pass_at_k(np.array([n]), np.array([c]), ks)[0]
    np.testing.assert_allclose(found, [float(exact_mixed(n, c, k)) for k in ks], atol=1e-12)
    # Half of the temperatures get one more, so the lone correct trace is drawn 100.5 times in 13,312.
    lone = mixed_pass_at_k(np.array([n]), np.array([[1] + [0] * 19]), [2010])
    assert lone[0, 0] == pytest.approx(100.5 / 13312, abs=1e-12)


def test_mixed_is_not_the_pooled_figure():
    assert mixed_pass_at_k(np.array([[4, 4]]), np.array([[4, 0]]), [2])[0, 0] == 1 > 1 - miss(8, 4, 2)
