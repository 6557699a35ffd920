"""Repeated samples are named, and honest runs are left in peace."""

import numpy as np
import pytest

from tests import pools
from tsbatch.analysis.suspects import Suspect, from_rows, suspects_of


def honest_answers(rng, temperatures, questions, samples, sharpness=2.0, choices=4):
    """Draws from a softmax over each question's own logits, which also drift with the temperature."""
    logits = sharpness * rng.normal(size=(questions, 1, 1, choices)) + np.eye(choices)[0]
    temperatures = np.array(temperatures)[:, None, None]
    logits = logits + temperatures * rng.normal(size=(questions, 1, 1, choices))
    noise = rng.gumbel(size=(questions, len(temperatures), samples, choices))
    return (logits + temperatures * noise).argmax(axis=-1)


def kinds(pool, **keys):
    return [(suspect.kind, suspect.severity) for suspect in suspects_of(pool, **keys)]


@pytest.mark.parametrize("temperatures", [[0.6], [0, 0.1], [0.1, 0.2], [0, 1.5], [0.2, 0.6, 1.0, 1.4]])
def test_honest_runs_raise_no_alarm(temperatures):
    rng = np.random.default_rng(0)
    for questions, samples in [(5, 2), (8, 4), (30, 64), (500, 10)] * 10:
        answers = honest_answers(rng, temperatures, questions, samples, rng.choice([0.5, 2, 4]))
        assert kinds(pools.from_answers(answers, temperatures)) == []


def test_a_model_that_is_always_right_raises_no_alarm():
    assert kinds(pools.from_answers(np.zeros((50, 2, 16)), [0.6, 1.0])) == []


@pytest.mark.parametrize(
    ("temperatures", "distinct", "evidence"),
    [
        ([0.2, 0.6, 1.0], 1, "differ 0% of the time at one temperature"),
        ([0.8], 1, "At T = 0.8, all traces"),
        ([0.8], 5, "after every 5 samples"),
    ],
)
def test_repeated_samples_are_severe(temperatures, distinct, evidence):
    answers = honest_answers(np.random.default_rng(0), temperatures, 100, distinct, sharpness=0.5)
    (suspect,) = suspects_of(pools.from_answers(np.tile(answers, 20 // distinct), temperatures))
    assert (suspect.kind, suspect.severity) == ("repeated", "severe")
    assert evidence in suspect.cause


def test_lengths_give_away_one_cached_temperature_where_all_answers_are_right():
    pool = pools.with_measurements(pools.from_answers(np.zeros((10, 4, 8)), [0.1, 0.2, 0.3, 0.4]))
    assert kinds(pool) == []
    pool.tokens[:, 2], pool.entropy[:, 2] = pool.tokens[:, 2, :1], pool.entropy[:, 2, :1]
    assert "(T = 0.3)" in suspects_of(pool)[0].cause


def test_a_limit_that_cannot_be_applied_is_named():
    assert kinds(pools.from_counts(4, [[1]], [0.6]), max_tokens=9) == [("unknown_length", "warning")]


def test_rows_come_back_worst_first():
    suspects = [
        Suspect("m", "d", "k", severity, "Cause.", "Fix.") for severity in ("note", "severe", "warning")
    ]
    assert from_rows(suspect.as_row() for suspect in suspects) == [suspects[1], suspects[2], suspects[0]]
