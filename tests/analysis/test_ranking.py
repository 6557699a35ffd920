from fractions import Fraction
from math import comb

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.ranking import rank
from tsbatch.stopping import STOPPINGS


def pool(model, n, c, **fields):
    return pools.from_counts(np.array(n)[:, None], np.array(c)[:, None], ["0.6"], model=model, **fields)


def test_models_are_ranked_on_the_questions_and_the_k_that_all_have():
    rng = np.random.default_rng(0)
    sizes = {"a": [8] * 20, "b": [0] + [6] * 19, "c": [8] * 19 + [2]}
    counts = {model: rng.integers(0, np.add(n, 1)) for model, n in sizes.items()}
    ranking = rank([pool(model, n, counts[model]) for model, n in sizes.items()], [None] * 3)

    def exact(model, k):
        cells = list(zip(sizes[model], counts[model].tolist(), strict=True))[1:19]
        return float(sum(1 - Fraction(comb(n - c, k), comb(n, k)) for n, c in cells) / 18)

    assert (ranking.questions, ranking.k) == (18, 6)
    assert [place.model for place in ranking.places] == sorted(sizes, key=lambda model: -exact(model, 1))
    for place in ranking.places[1:]:
        assert place.gap.delta == pytest.approx(exact(place.model, 1) - exact(ranking.places[0].model, 1))
        assert ranking.at_k(place).mean() == pytest.approx(exact(place.model, 6))


def test_a_model_with_a_few_easy_questions_or_a_biased_pool_has_no_place():
    whole, few = [4] * 20, [4] * 3 + [0] * 17
    everyone = [
        pool("weak", whole, [1] * 20),
        pool("few", few, few),
        pool("stopped", whole, whole, stopping=STOPPINGS["vote"]()),
        pool("strong", whole, [3] * 20),
    ]
    ranking = rank(everyone, [None] * 4)
    assert [(place.model, place.is_behind) for place in ranking.places] == [("strong", False), ("weak", True)]
    assert ranking.questions == 20 and rank(everyone[2:3], [None]) is None


def test_among_equal_models_hardly_any_is_called_behind():
    rng = np.random.default_rng(1)

    def calls_one_behind():
        rates = rng.beta(2, 2, 200)
        equals = [pool(f"m{m}", [1] * 200, rng.binomial(1, rates)) for m in range(6)]
        return any(place.is_behind for place in rank(equals, [None] * 6).places)

    assert sum(calls_one_behind() for _ in range(60)) <= 6
