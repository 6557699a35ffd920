from itertools import product

import numpy as np
import pytest
import yaml

from tests.pools import from_counts, from_rates
from tsbatch.analysis.passk.advice import advise, advise_on, fit
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.passk.estimators import miss
from tsbatch.stopping import Settled

ARMS = [0.3, 0.6, 1.2]


@pytest.mark.parametrize("budget", [12, 67])
def test_the_greedy_fit_is_close_to_the_best_of_all(budget):
    rng, shares = np.random.default_rng(0), []
    splits = np.array(
        [(a, b, budget - a - b) for a, b in product(range(budget + 1), repeat=2) if a + b <= budget]
    )
    for _ in range(10):
        n = np.broadcast_to(rng.integers(budget, 2 * budget, 3), (10, 3))
        c = rng.binomial(n, 1 / budget)
        (samples,), (solved,) = fit(Cells.full(n, c), np.ones((1, 10), bool), budget)
        assert samples.sum() == budget
        np.testing.assert_allclose(solved, 1 - miss(n, c, samples).prod(axis=1), atol=1e-12)
        shares.append(solved.sum() / (1 - miss(n, c, splits[:, None]).prod(axis=2)).sum(axis=1).max())
    assert min(shares) > 1 - 1 / np.e and np.mean(shares) > 0.97


@pytest.mark.parametrize(
    ("counts", "kind", "temperatures"),
    [
        ([[0, 1, 0], [0, 2, 1], [0, 0, 0]], "base", [0.6]),
        ([[50, 50, 50]], "base", [0.6]),
        ([[0, 0, 1], [9, 9, 9]], "single", [1.2]),
        ([[9, 0, 0], [0, 9, 0], [0, 0, 9]], "even", ARMS),
        ([[4, 0, 0], [0, 0, 4]], "fitted", [0.3, 1.2]),
    ],
)
def test_the_simplest_way_that_the_evidence_supports_is_recommended(counts, kind, temperatures):
    found = advise(from_counts(100, counts * 15, ARMS), None, 0)
    config = yaml.safe_load(found.config)
    assert found.recommended.kind == kind
    assert config["temperatures"] == list(config["samples"]) == temperatures
    assert sum(config["samples"].values()) == found.budget == 100


@pytest.mark.parametrize("budget", [2, 7, None])
def test_every_candidate_is_scored_on_exactly_its_samples(budget):
    pool = from_rates(np.random.default_rng(0).random((20, 3)) ** 4 / 3, 10, ARMS)
    found = advise(pool, None, 0, budget)
    assert found.recommended in found.candidates and len(found.candidates) > 1
    for candidate in found.candidates:
        samples = [candidate.samples.get(arm, 0) for arm in pool.arms]
        assert sum(samples) == found.budget == (budget or 10)
        assert candidate.solved == pytest.approx(1 - miss(pool.n, pool.c, samples).prod(axis=1).mean())


@pytest.mark.parametrize("rule", [None, Settled(4, 2)])
def test_advice_keeps_the_base_without_an_effect_and_gains_most_of_a_planted_one(rule):
    def followed(rates):
        pools = (from_rates(rates, 32, np.arange(3, 9) / 10, seed) for seed in range(30))
        chosen = [advise(pool.stopped_by(rule) if rule else pool, None, 0).recommended for pool in pools]
        samples = [[one.samples.get(str(t / 10), 0) for t in range(3, 9)] for one in chosen]
        return chosen, np.mean([1 - ((1 - rates) ** split).prod(axis=1).mean() for split in samples])

    flat = np.full((30, 6), 0.03)
    chosen, _ = followed(flat)
    assert np.mean([one.kind == "base" for one in chosen]) >= 0.8
    base, planted = 1 - 0.97**32, 1 - 0.9**32
    assert followed(flat * [0.5, 0.7, 0.9, 1, 0.9, 0.7])[1] > base - 0.01
    assert followed(flat * [1, 1, 1, 1, 1, 10 / 3])[1] > base + 0.75 * (planted - base)


@pytest.mark.parametrize(("hard", "easy", "least"), [(4, 1, 0.7), (4, 0.25, 0.55), (0.5, 3, -0.1)])
def test_thirty_questions_of_which_ten_are_hard_are_enough_to_find_a_better_temperature(hard, easy, least):
    """The last temperature multiplies the rates of hard questions and of easy ones by these factors."""
    rng, size = np.random.default_rng(0), np.full((30, 6), 256)
    rates = np.repeat([0.002, 0.25, 0.0], 10)[:, None] * np.ones(6)
    rates[:, -1] *= np.repeat([hard, easy, 0], 10)

    def gain(samples):
        return np.mean((1 - rates[:, 0]) ** 256 - np.prod((1 - rates) ** samples, axis=1))

    runs = (Cells.full(size, rng.binomial(size, rates)) for _ in range(40))
    chosen = [advise_on(cells, list("abcdef"), 0, 0).recommended for cells in runs]
    gained = np.mean([gain([one.samples.get(label, 0) for label in "abcdef"]) for one in chosen])
    assert gained > least * abs(gain([0, 0, 0, 0, 0, 256]))


def test_equal_temperatures_have_no_winner_and_no_held_out_gain():
    found = [
        advise(from_rates(np.full((30, 8), 0.04), 16, np.arange(1, 9) / 10, seed), None, 0)
        for seed in range(60)
    ]
    best = [one for advice in found for one in advice.candidates if one.kind == "single"]
    held_out, in_hindsight = np.mean([(one.held_out, one.solved) for one in best], axis=0)
    assert held_out == pytest.approx(1 - 0.96**16, abs=0.03) and in_hindsight > held_out + 0.1
    assert sum(advice.winner is not None for advice in found) <= 3


def test_the_best_single_temperature_solves_the_most():
    rng = np.random.default_rng(0)
    for seed in range(40):
        pool = from_rates(rng.random((30, 1)) ** 4 * [1, 1, 1.5, 2] / 2, 16, [0.3, 0.6, 0.9, 1.2], seed)
        singles = [one.solved for one in advise(pool, None, 0).candidates if len(one.samples) == 1]
        assert max(singles) == pytest.approx((pool.c > 0).mean(axis=0).max())
