from fractions import Fraction
from math import comb

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.figure import Contest, Figure
from tsbatch.analysis.ranking import Entrant, rank
from tsbatch.stopping import STOPPINGS


def entrant(model, n, c, **fields):
    pool = pools.from_counts(np.array(n)[:, None], np.array(c)[:, None], ["0.6"], model=model, **fields)
    return Entrant.of(pool, None)


def test_models_are_ranked_on_the_questions_and_the_k_that_all_have():
    rng = np.random.default_rng(0)
    sizes = {"a": [8] * 20, "b": [0] + [6] * 19, "c": [8] * 19 + [2]}
    counts = {model: rng.integers(0, np.add(n, 1)) for model, n in sizes.items()}
    ranking = rank([entrant(model, n, counts[model]) for model, n in sizes.items()])

    def exact(model, k):
        cells = list(zip(sizes[model], counts[model].tolist(), strict=True))[1:19]
        return float(sum(1 - Fraction(comb(n - c, k), comb(n, k)) for n, c in cells) / 18)

    assert (ranking.questions, ranking.k) == (18, 6)
    assert [one.model for one in ranking.entrants] == sorted(sizes, key=lambda model: -exact(model, 1))
    for figure, gap in ranking.contest.gaps.items():
        assert gap.delta == pytest.approx(exact(figure.name, 1) - exact(ranking.contest.leader.name, 1))
    for one in ranking.entrants:
        assert one.at(6).value == pytest.approx(exact(one.model, 6))


def test_a_model_with_a_few_easy_questions_or_a_biased_pool_has_no_place():
    whole, few = [4] * 20, [4] * 3 + [0] * 17
    everyone = [
        entrant("weak", whole, [1] * 20),
        entrant("few", few, few),
        entrant("stopped", whole, whole, stopping=STOPPINGS["vote"]()),
        entrant("strong", whole, [3] * 20),
    ]
    ranking = rank(list(filter(None, everyone)))
    assert [one.model for one in ranking.entrants] == ["strong", "weak"]
    assert ranking.questions == 20 and not ranking.contest.rivals


@pytest.mark.parametrize(
    ("leader", "other", "is_clear"),
    [
        ({}, {}, True),
        ({"in_doubt": ["repeated"]}, {}, False),
        ({}, {"in_doubt": ["truncated"]}, False),
        ({}, {"cut_off": 0.24}, False),
        ({}, {"cut_off": 0.15}, True),
        ({"cut_off": 0.2}, {"cut_off": 0.24}, True),
    ],
)
def test_a_doubt_or_truncation_that_could_close_the_gap_leaves_no_winner(leader, other, is_clear):
    contest = Contest(
        [Figure("b", 1, np.full(200, 0.3), **other), Figure("a", 1, np.full(200, 0.5), **leader)]
    )
    assert contest.leader.name == "a" and (not contest.rivals) == is_clear


def test_among_equal_models_hardly_any_is_called_behind():
    rng = np.random.default_rng(1)

    def calls_one_behind():
        rates = rng.beta(2, 2, 200)
        equals = [entrant(f"m{m}", [1] * 200, rng.binomial(1, rates)) for m in range(6)]
        return len(rank(equals).contest.rivals) < 5

    assert sum(calls_one_behind() for _ in range(60)) <= 6
