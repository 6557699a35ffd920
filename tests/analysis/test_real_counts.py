"""The analysis of public counts with failed requests in them, where they are present."""

import numpy as np
import pytest

from benchmarks.real_counts import exam_counts
from tests.outside import outside
from tests.pools import from_counts
from tsbatch.analysis.passk.advice import advise
from tsbatch.analysis.passk.budget import mix_against_base, sharpest
from tsbatch.analysis.passk.curves import shared_questions
from tsbatch.analysis.selection import mixed_arms
from tsbatch.analysis.tables.rows import aggregate_tables


@pytest.fixture(scope="module")
def pools():
    outside("data/multi-temperature")
    counts = {model: np.array(both) for model, both in exam_counts().items()}
    held = {model: n.any(axis=0) for model, (n, _) in counts.items()}
    return {
        model: from_counts(*both[..., held[model]], np.flatnonzero(held[model]) / 10)
        for model, both in counts.items()
    }


def test_the_mix_lies_among_its_temperatures_although_two_hot_ones_lack_questions(pools):
    tables = aggregate_tables(pools["gpt-35-turbo"], None, 0)
    (summary,) = tables["summary"]
    assert (summary["sparse_arms"], summary["equal_budget_k"], summary["equal_budget_questions"]) == (
        "1.5 1.6",
        10,
        97,
    )
    first = {row["temperature"]: row["pass_at_k_shared"] for row in tables["pass_at_k"] if row["k"] == 1}
    assert first["mixed"] == pytest.approx(
        np.mean([first[arm] for arm in summary["mixed_temperatures"].split()])
    )


def test_no_model_is_advised_to_do_what_scores_below_its_base(pools):
    for pool in pools.values():
        found = advise(pool, None, 0)
        smallest = pool.n[shared_questions(pool)][:, mixed_arms(pool)]
        assert found.questions == len(smallest) >= 0.8 * len(pool.n) and found.budget == smallest.min() > 2
        assert found.recommended.solved >= found.candidates[0].solved


def test_every_model_has_a_rerun_interval_although_some_have_a_cell_of_one_or_two_traces(pools):
    for pool in pools.values():
        assert sharpest(mix_against_base(pool, None)).k >= 2
