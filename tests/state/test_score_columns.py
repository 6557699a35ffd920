"""Imported scores lie beside the samples, and reach traces and pools under their own names."""

import numpy as np
import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import import_rows, row, stored
from tsbatch.errors import InputError
from tsbatch.state.score_columns import import_scores
from tsbatch.store.pools import read_pool
from tsbatch.store.run import Run


@pytest.fixture
def run(tmp_path):
    """Question 0 has the samples 3 and 70,000, and question 1 has sample 0."""
    import_rows(tmp_path, [row(0, sample=3), row(0, sample=70_000), row(1, sample=0)])
    return Run.open(tmp_path / "run")


def pool_of(run):
    (state,) = runs.finish(run, last="aggregate").pairs.values()
    return read_pool(state.pool_path)


def test_new_scores_replace_the_old_in_their_own_column_alone(tmp_path, run):
    def take(column, *values):
        return import_scores(run, run.pairs[0], column, "0.6", [1, 0, 0], [0, 70_000, 3], values)

    assert take("score_a", 0.92, np.nan, -1) == (2, 0)
    assert take("score_b", 5, 6, 7) == (3, 0)
    np.testing.assert_array_equal(pool_of(run).signal("score_a")[:2, 0], [[-1, np.nan], [0.92, np.nan]])
    assert take("score_a", np.nan, 2, 3) == (1, 1)
    assert take("score_b", 5, 6, 7) == (0, 0)
    assert [signals for (signals,) in stored(tmp_path, "signals")] == [
        {"score_a": 3, "score_b": 7},
        {"score_a": 2, "score_b": 6},
        {"score_a": 0.92, "score_b": 5},
    ]
    pool = pool_of(run)
    assert pool.scores == ["score_a", "score_b"]
    assert pool.signal("score_a")[0, 0].tolist() == [3, 2]
    np.testing.assert_array_equal(pool.first(np.minimum(pool.n, 1)).signal("score_b")[:2], [[[7]], [[5]]])


def test_a_scorer_cannot_take_the_name_of_imported_scores(run):
    import_scores(run, run.pairs[0], "score_a", "0.6", [0], [3], [1])
    printed = tsbatch("score", run.path, "--set", "scorers.a.function=operator:eq", status=2)
    assert "Give the scorer another name" in " ".join(printed.split())


def test_a_damaged_file_of_imported_scores_is_named_and_kept(tmp_path, run):
    import_scores(run, run.pairs[0], "score", "0.6", [0], [3], [1])
    (file,) = run.path.glob("scores/**/*.h5")
    file.write_bytes(b"")
    with pytest.raises(InputError, match="import its scores again"):
        stored(tmp_path, "signals")
    assert file.exists()
