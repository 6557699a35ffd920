"""The estimates of a settled run are unbiased. Small cells are enumerated, and summed in exact fractions."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product
from math import comb, prod

import numpy as np
import pytest

from tests.pools import from_answers, from_rates, paper_like
from tsbatch.analysis import entropy
from tsbatch.analysis.compare import compare
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.chance import delta_null, preference_test
from tsbatch.analysis.passk.curves import curves
from tsbatch.analysis.passk.means import full_run_entropy, mean_tokens, rates_by_rules
from tsbatch.analysis.picks.methods import majority_curves
from tsbatch.analysis.tables.rows import aggregate_tables
from tsbatch.stopping import STOPPINGS, Settled

RULES = [Settled(1, 1), Settled(1, 2), Settled(2, 2), Settled(3, 1), Settled(2, 3)]


def every_run(rates, samples):
    """A pool with one question for each possible sequence of verdicts, and each one's chance."""
    correct = np.array(list(product([True, False], repeat=len(rates) * samples))).reshape(
        -1, len(rates), samples
    )
    p = np.array(rates, float)[:, None]
    return from_answers(~correct, np.arange(1, len(rates) + 1) / 2), np.where(correct, p, 1 - p).prod(
        axis=(1, 2)
    )


def stop(sequence, rule):
    """(n, c) by the words of the rule."""
    n = min(rule.first_wave, len(sequence))
    while n < len(sequence) and sum(sequence[:n]) < rule.after:
        n = min(2 * n, len(sequence))
    return n, sum(sequence[:n])


def true_mixed(rates, k):
    each, extra = divmod(k, len(rates))
    choices = list(combinations(range(len(rates)), extra))
    return 1 - sum(
        prod((1 - p) ** (each + (t in more)) for t, p in enumerate(rates)) for more in choices
    ) / len(choices)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("samples", [1, 7, 8])
def test_the_estimate_is_the_share_of_orderings_in_exact_fractions_and_is_unbiased(rule, samples):
    sequences = list(product([1, 0], repeat=samples))
    by_outcome = {}
    for sequence in sequences:
        by_outcome.setdefault(stop(sequence, rule), []).append(sequence)
    n, c = np.array(list(by_outcome)).T[..., None]
    found = Cells.stopped(n, c, np.full_like(n, samples), rule).pass_at_k(np.arange(1, samples + 1))
    for k in range(1, samples + 1):
        exact = {
            end: Fraction(sum(any(s[:k]) for s in paths), len(paths)) for end, paths in by_outcome.items()
        }
        np.testing.assert_allclose(found[:, k - 1], [float(share) for share in exact.values()], atol=1e-14)
        for p in (Fraction(1, 50), Fraction(2, 5), Fraction(9, 10)):
            mean = sum(p ** sum(s) * (1 - p) ** (samples - sum(s)) * exact[stop(s, rule)] for s in sequences)
            assert mean == 1 - (1 - p) ** k


def test_a_large_cell_agrees_with_the_formula_in_exact_fractions():
    def paths(n, b, c, k):
        return sum(comb(max(b - k, 0), s) * comb(max(n - max(b, k), 0), c - s) for s in range(4))

    for n, c in [(64, 5), (1024, 4), (1024, 300), (512, 259)]:
        ks = [1, 16, 48, 511, 1024]
        found = Cells.stopped(np.array([[n]]), np.array([[c]]), np.array([[1024]]), Settled()).pass_at_k(ks)[
            0
        ]
        exact = [float(1 - Fraction(paths(n, n // 2, c, k), paths(n, n // 2, c, 0))) for k in ks]
        np.testing.assert_allclose(found, exact, atol=1e-12)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("rates", "samples"), [([0.1, 0.6], 5), ([0.05, 0.3, 0.9], 3)])
def test_the_mix_is_unbiased_at_every_k(rule, rates, samples):
    full, chance = every_run(rates, samples)
    ks = np.arange(1, len(rates) * samples + 1)
    found = chance @ cells_of(full.stopped_by(rule)).pass_at_k(ks)
    np.testing.assert_allclose(found, [true_mixed(rates, k) for k in ks], atol=1e-13)


@pytest.mark.parametrize("rule", RULES[:3])
def test_the_last_steps_pass_at_k_is_unbiased_although_cells_stop_on_every_step(rule):
    answers = np.array(list(product(range(3), repeat=6)))
    pool = from_answers(answers[:, None], [0.6], final_correct=answers[:, None] < 2).stopped_by(rule)
    found = cells_of(pool).counting(pool.final_correct.sum(axis=2)).pass_at_k(np.arange(1, 7))
    chance = np.array([0.3, 0.1, 0.6])[answers].prod(axis=1)
    np.testing.assert_allclose(chance @ found, 1 - 0.6 ** np.arange(1, 7), atol=1e-13)


def test_lengths_and_entropies_are_corrected():
    full, chance = every_run([0.3], 8)
    tokens = np.where(full.correct, 100, 300).astype(np.int32)
    pool = replace(full, tokens=tokens, entropy=(tokens / 100).astype(np.float32)).stopped_by(Settled(2, 2))
    plain = np.where(pool.tokens > 0, pool.tokens, 0).sum(axis=2) / pool.n
    assert chance @ plain[:, 0] < 230
    assert chance @ mean_tokens(pool)[:, 0] == pytest.approx(240)
    sums = full_run_entropy(pool)
    assert chance @ sums.means[0, :, 0] == pytest.approx(2.4)
    assert sums.traces[..., 0] @ chance == pytest.approx([8, 2.4, 5.6])


def test_the_gain_by_chance_is_that_of_the_full_run_on_average():
    full = from_rates(np.tile([0.05, 0.1, 0.3], (1500, 1)), 8, [0.3, 0.6, 0.9])
    sides = cells_of(full), cells_of(full.stopped_by(Settled(1, 1)))
    exact, estimate = (delta_null(cells, np.full(1500, 8), 0) for cells in sides)
    assert estimate == pytest.approx(exact, abs=0.015) and exact > 0.2


def test_a_settled_run_has_every_row_of_the_full_run_and_the_same_base_and_pass_all():
    full = paper_like(40, 128)
    ours, theirs = (aggregate_tables(pool, None, 0) for pool in (full.stopped_by(Settled()), full))
    for table, label in (("pass_at_k", "temperature"), ("equal_budget", "mix")):
        keys = [[(row[label], row["k"], row["questions"]) for row in side[table]] for side in (ours, theirs)]
        assert keys[0] == keys[1]
    for row, other in zip(ours["pass_at_k"], theirs["pass_at_k"], strict=True):
        assert row["ci_low"] <= other["pass_at_k"] <= row["ci_high"]
    (row,), (other,) = ours["summary"], theirs["summary"]
    assert [row[name] for name in ("base", "pass_all", "delta")] == [
        other[n] for n in ("base", "pass_all", "delta")
    ]
    assert (
        row["settled_samples_saved"]
        == other["settled_samples_saved"]
        == 1 - row["samples"] / other["samples"]
    )
    assert row["settled_tokens_saved"] == pytest.approx(other["settled_tokens_saved"], abs=0.005)
    assert 0.3 < other["settled_tokens_saved"] < other["settled_samples_saved"]


def test_the_other_analyses_of_a_settled_run():
    full = paper_like(40, 128)
    pool = full.stopped_by(Settled())
    first_wave = pool.fair_part()
    assert (first_wave.early_exit, first_wave.n.max()) == (None, 16)
    assert (first_wave.correct == full.correct[..., :16]).all()
    assert full.fair_part() is full and replace(full, stopping=STOPPINGS["vote"]()).fair_part() is None
    assert majority_curves(pool, 0)["0.6"].ks[-1] == 16
    ours, theirs = (entropy.entropy_by_temperature(side).mean["all"] for side in (pool, full))
    np.testing.assert_allclose(ours, theirs, rtol=0.03)
    found = {one.metric: one for one in compare(pool, replace(full, model="full"))}
    assert (found["pass_at_k"].k, found["mixed"].k, found["pass_all"].k) == (128, 12 * 128, 12 * 128 + 1)
    assert [found[metric].difference.delta for metric in ("pass_at_k", "mixed", "pass_all")] == [0, 0, 0]


def test_a_partial_run_does_not_drop_the_hard_questions_that_it_has_not_finished():
    full = from_rates(np.array([[0.9]] * 19 + [[0.0]]), 64, [0.6], partial=True)
    (curve, _) = curves(full.first(np.array(32)).stopped_by(Settled())).values()
    assert (len(curve.questions), curve.ks[-1], curve.mean[-1]) == (20, 32, 0.95)


def test_the_test_of_preferences_keeps_its_level_and_finds_a_preference():
    def rejected(rates, runs):
        pools = (from_rates(rates, 256, [0.3, 0.6, 0.9], seed).stopped_by(Settled()) for seed in range(runs))
        return np.mean([preference_test(pool, 0).p <= 0.05 for pool in pools])

    assert rejected(np.tile([0.005, 0.01, 0.025], (24, 1)), 100) <= 0.09
    assert rejected(np.tile(0.002 + 0.03 * np.eye(3), (8, 1)), 10) == 1


def test_the_rules_alone_are_unbiased_where_cells_stop_on_the_models_verdicts():
    """The model accepts 30 % of the traces. The rules accept half of those, and a tenth of the others."""
    rng, full = np.random.default_rng(0), from_rates(np.full((4000, 1), 0.3), 32, [0.6])
    by_rules = rng.random(full.correct.shape) < np.where(full.correct, 0.5, 0.1)
    pool = replace(full, correct_by_rules=by_rules).stopped_by(Settled(2, 1))
    assert rates_by_rules(pool).mean() == pytest.approx(0.22, abs=0.012)
    assert (pool.correct_by_rules.sum(axis=2) / pool.n).mean() > 0.245
