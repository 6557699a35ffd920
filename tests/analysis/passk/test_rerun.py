"""The rerun interval, the verdict over several data sets, and what would settle an open one."""

from itertools import product

import numpy as np
import pytest

from tests.analysis.passk.test_settled import every_run, true_mixed
from tests.pools import from_counts, from_rates
from tsbatch.analysis.compare import paired_by_k
from tsbatch.analysis.intervals import paired_difference
from tsbatch.analysis.passk.budget import mix_against_base
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.tables.columns import COLUMNS
from tsbatch.analysis.tables.equal_budget import overall_rows
from tsbatch.analysis.tables.rows import aggregate_tables
from tsbatch.stopping import Settled


@pytest.mark.parametrize("rule", [None, Settled(1, 1), Settled(2, 2)])
def test_the_product_of_two_chances_is_estimated_without_bias_whatever_arms_they_share(rule):
    rates = np.array([0.1, 0.35, 0.8])
    full, chance = every_run(rates, 4)
    cells, ks = cells_of(full.stopped_by(rule) if rule else full), np.array([1, 2])
    for first, second in product([[1], [0, 2], [1, 2], [0, 1, 2]], repeat=2):
        truth = [(1 - true_mixed(rates[first], k)) * (1 - true_mixed(rates[second], k)) for k in ks]
        np.testing.assert_allclose(chance @ cells.both_miss(first, second, ks), truth, atol=1e-13)


@pytest.mark.parametrize("rule", [None, Settled(8, 4)])
def test_the_rerun_interval_covers_the_truth_of_these_questions_and_is_not_much_too_wide(rule):
    rng, runs, samples = np.random.default_rng(0), 200, 64
    rates = np.array([0.9, 0.5, 0.1, 0.004, 0.0] * 4)[:, None] * rng.uniform(0.5, 1.1, (20, 3))
    pool = from_rates(np.tile(rates, (runs, 1)), samples, [0.3, 0.6, 0.9])
    cells = cells_of(pool.stopped_by(rule) if rule else pool)
    by_run = [paired_by_k(cells.of(np.arange(20) + 20 * run), [0, 1, 2], [1]) for run in range(runs)]
    assert [one.k for one in by_run[0] if one.difference.rerun_error] == [1, 2, 4, 8, 16]
    for i, k in enumerate([1, 2, 4, 8, 16]):
        truth = np.mean([true_mixed(row, k) - true_mixed(row[1:2], k) for row in rates])
        found = [run[i].difference for run in by_run]
        assert np.mean([d.rerun_low <= truth <= d.rerun_high for d in found]) >= 0.93
        assert np.mean([d.rerun_error for d in found]) < 1.6 * np.std([d.delta for d in found])


def test_a_few_cells_too_short_for_a_variance_widen_the_interval_and_do_not_remove_it():
    rng, n = np.random.default_rng(1), np.full((30, 4), 16)
    n[:3, 0] = 4
    rates = np.where(np.arange(30)[:, None] < 3, [0.5, 0.1, 0.5, 0.5], 0.0)  # only those cells vary
    runs = [paired_by_k(Cells.full(n, rng.binomial(n, rates)), range(4), [1]) for _ in range(150)]
    for by_run in list(zip(*runs, strict=True))[:3]:
        k, found = by_run[0].k, [paired.difference for paired in by_run]
        truth = np.mean([true_mixed(row, k) - true_mixed(row[1:2], k) for row in rates[n[:, 1] == 16]])
        assert np.mean([d.rerun_low <= truth <= d.rerun_high for d in found]) >= 0.93


def test_cells_without_a_correct_trace_do_not_give_an_interval_of_no_width():
    found = mix_against_base(from_counts(64, [[0, 0]] * 50, [0.6, 1.2]), None)
    errors = {one.k: one.difference.rerun_error for one in found}
    assert (errors[8], errors[32], errors[64]) == (pytest.approx(8 / 64 / 50), pytest.approx(0.01), None)


def test_a_small_steady_gain_is_open_for_other_questions_and_settled_for_these():
    pool = from_rates(np.tile([0.3, 0.34], (30, 1)), 1024, [0.6, 1.2])
    first = aggregate_tables(pool, None, 0)["equal_budget"][0]
    assert (first["k"], first["outcome"], first["rerun_outcome"]) == (1, "inconclusive", "better")
    assert first["rerun_ci_low"] < 0.02 < first["rerun_ci_high"] < 0.03
    assert first["questions_needed"] > 100 and first["samples_needed"] is None


def test_the_overall_verdict_is_that_of_all_questions_together():
    rng = np.random.default_rng(0)
    c = rng.binomial(16, rng.random((50, 2)) / 2)
    parts = [
        from_counts(16, c[:12], [0.6, 1.2], dataset="a"),
        from_counts(16, c[12:], [0.6, 1.2], dataset="b"),
    ]
    lone = from_counts(16, c, [0.6, 1.2], model="lone")
    first, second, whole = (aggregate_tables(pool, None, 0)["equal_budget"] for pool in (*parts, lone))
    found = overall_rows(first + second[:-1] + whole)
    assert [(row["model"], row["datasets"], row["k"]) for row in found] == [
        ("model", "a, b", k) for k in (1, 2, 4, 8)
    ]
    for row, expected in zip(found, whole, strict=False):
        assert list(row) == list(COLUMNS["overall"])
        for name in ("questions", "delta", "ci_low", "ci_high", "spread"):
            assert row[name] == pytest.approx(expected[name])
    assert found[0]["rerun_error"] == pytest.approx(whole[0]["rerun_error"], rel=0.03)
    assert found[0]["samples_needed"] == pytest.approx(whole[0]["samples_needed"], rel=0.07)
    assert found[0]["samples_needed"] > found[0]["samples"] == 16


def test_the_questions_needed_settle_four_runs_in_five():
    rng = np.random.default_rng(0)
    seen = np.repeat([0.5, -0.4, 0.0], [5, 3, 22])
    needed = paired_difference(seen).questions_needed
    settled = [paired_difference(rng.choice(seen, needed)).outcome == "better" for _ in range(500)]
    assert np.mean(settled) == pytest.approx(0.8, abs=0.05)
    assert (
        paired_difference(np.zeros(30)).questions_needed
        is paired_difference(np.ones(30)).questions_needed
        is None
    )


def test_the_samples_needed_settle_four_runs_in_five():
    rng, c = np.random.default_rng(0), np.tile([20, 21], (30, 1))
    needed = mix_against_base(from_counts(64, c, [0.6, 1.2]), None)[0].difference.samples_needed
    runs = (Cells.full(np.full(c.shape, needed), rng.binomial(needed, c / 64)) for _ in range(150))
    settled = [paired_by_k(cells, [0, 1], [0])[0].difference.rerun_outcome == "better" for cells in runs]
    assert np.mean(settled) == pytest.approx(0.8, abs=0.09)
