"""The K at which two curves cross agrees with exact fractions, and its interval covers the true one."""

from dataclasses import replace
from fractions import Fraction
from math import comb

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.checkpoints import crossing, trainings
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.ranking import Entrant


def cells(n, c):
    return Cells.full(np.full((len(c), 1), n), np.array(c)[:, None])


def sharpened(rates):
    """Training makes likely answers likelier, and unlikely ones rarer."""
    return np.where(rates > 0.08, rates**0.4, rates / 8)


def test_the_crossing_is_the_first_k_at_which_the_leader_is_behind():
    model, reference = [400, 380, 0, 1], [90, 60, 2, 1]

    def missed(counts, k):
        return sum(Fraction(comb(400 - c, k), comb(400, k)) for c in counts)

    exact = next(k for k in range(1, 401) if missed(model, k) > missed(reference, k))
    found = crossing(cells(400, model), cells(400, reference), 400)
    assert (found.starts, found.k, found.low, found.high) == ("ahead", exact, 1, None)
    assert crossing(cells(400, reference), cells(400, model), 400) == replace(found, starts="behind")
    assert crossing(cells(400, model), cells(400, model), 400).starts == "level"


def test_a_curve_that_is_surely_ahead_throughout_does_not_cross():
    found = crossing(cells(16, [9] * 40), cells(16, [0] * 40), 16)
    assert (found.k, found.low, found.high) == (None, None, None)


@pytest.mark.parametrize("questions", [30, 300])
def test_the_interval_covers_the_true_crossing(questions):
    rng = np.random.default_rng(0)
    population, ks = rng.beta(0.5, 2, 20_000), np.arange(1, 129)
    ahead = [np.mean((1 - population) ** k - (1 - sharpened(population)) ** k) for k in ks]
    truth = ks[np.argmax(np.array(ahead) < 0)]
    found = []
    for _ in range(60):
        rates = rng.choice(population, questions)
        sides = (cells(128, rng.binomial(128, each)) for each in (sharpened(rates), rates))
        found.append(crossing(*sides, 128))
    assert np.mean([(each.low or 129) <= truth <= (each.high or 129) for each in found]) >= 0.93
    if questions == 300:
        assert np.median([each.high / each.low for each in found]) < 4


def test_a_training_is_lined_up_by_step_on_the_questions_that_all_have():
    def kept(name, step, series, ids):
        pool = pools.from_counts(4, [[int(i)] for i in ids], [0.6], model=name, question_ids=list(ids))
        return Entrant.of(pools.with_measurements(pool), None, step, series)

    models = [kept("base", 0, None, "0123"), kept("late", 20, "a", "321"), kept("early", 5, "a", "0123")]
    (found,) = trainings([*models, kept("other", 5, "b", "123"), kept("unrelated", None, None, "0"), None])
    lines = {series: [each.model for each in line] for series, line in found.lines().items()}
    assert lines == {"a": ["base", "early", "late"], "b": ["base", "other"]}
    assert {tuple(each.cells.c[:, 0]) for each in found.checkpoints} == {(1, 2, 3)}
    assert trainings([models[0], kept("unrelated", None, None, "0")]) == []

    def reference(*listed):
        return trainings(listed, from_earliest=True)[0].reference.model

    assert trainings(models[::-1])[0].reference.model == "early"
    assert reference(*models[::-1]) == "base"
    assert reference(kept("no step", None, None, "0123"), *models) == "no step"
