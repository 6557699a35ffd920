from collections import Counter
from dataclasses import replace
from fractions import Fraction
from math import ceil

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.difficulty import difficulties, filters_prompts, pass_rate_histogram, pass_rates
from tsbatch.stopping import ByVote, Settled


def test_few_samples_get_a_bar_for_each_count():
    found = pass_rate_histogram(pools.from_counts(4, [[0], [0], [1], [4], [3], [4], [4]], [1.0]))
    assert dict(zip(found.names, found.counts, strict=True)) == {
        "0 of 4": 2,
        "1 of 4": 1,
        "2 of 4": 0,
        "3 of 4": 1,
        "4 of 4": 3,
    }
    assert (found.questions, found.never, found.always) == (7, 2, 3)


def test_uneven_cells_are_counted_in_tenths_and_only_0_and_1_are_at_the_ends():
    rng = np.random.default_rng(0)
    n = rng.integers(0, 11, (300, 2))
    c = rng.binomial(n, rng.beta(0.4, 0.4, (300, 1)))
    rates = [Fraction(int(right), int(held)) for right, held in zip(c.sum(1), n.sum(1), strict=True) if held]
    bars = Counter(11 if rate == 1 else ceil(10 * rate) for rate in rates)
    found = pass_rate_histogram(pools.from_counts(n, c, [0.6, 1.0]))
    assert found.counts.tolist() == [bars[bar] for bar in range(12)] and found.questions == len(rates) < 300


def test_settled_cells_are_corrected_and_biased_ones_give_nothing():
    pool = pools.from_rates(np.full((3000, 1), 0.2), 32, [1.0])
    settled = pool.stopped_by(Settled(4, 2))
    assert (settled.c / settled.n).mean() > 0.23
    assert pass_rates(settled).mean() == pytest.approx(0.2, abs=0.01)
    assert pass_rate_histogram(settled).never == pass_rate_histogram(pool).never
    assert pass_rate_histogram(replace(pool, stopping=ByVote())) is None


def test_a_question_that_is_rarely_right_is_hard_even_at_one_temperature():
    pool = pools.from_counts(80, [[0], [1], [3], [41]], [0.6])
    assert difficulties(pool).tolist() == ["impossible", "hard", "medium", "easy"]


@pytest.mark.parametrize(
    ("questions", "arms", "samples", "filters"),
    [(200, 1, 8, True), (30, 1, 8, False), (200, 2, 8, False), (200, 1, 1, False), (200, 1, 64, False)],
)
def test_a_run_filters_prompts_if_it_has_many_questions_and_few_samples(questions, arms, samples, filters):
    pool = pools.from_counts(samples, np.zeros((questions, arms), int), [0.6, 1.0][:arms])
    assert filters_prompts(pool) == filters
