"""The arrays of a pool that stopped early give a corrected figure, or refuse."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import tsbatch
from tests import runs
from tests.pools import from_rates, with_measurements
from tsbatch.analysis.difficulty import preferred_temperatures
from tsbatch.analysis.entropy import entropy_histogram
from tsbatch.analysis.guarded import guarded
from tsbatch.analysis.passk.curves import curves
from tsbatch.stopping import ByVerifier, ByVote, Selected, Settled

RATES = np.tile([[0.35, 0.3], [0.12, 0.2], [0.02, 0.05]], (200, 1))


@pytest.fixture(scope="module")
def full():
    return with_measurements(from_rates(RATES, 128, [0.6, 1.2]))


@pytest.fixture(scope="module")
def pool(full):
    return guarded(full.stopped_by(Settled(4, 2)))


def test_the_obvious_call_gives_the_true_pass_at_k(pool):
    warm, drawn = pool.temperatures > 0, pool.as_drawn()
    true = 1 - ((1 - RATES) ** 4).prod(axis=1).mean()
    assert tsbatch.mixed_pass_at_k(pool.n[:, warm], pool.c[:, warm], k=8).mean() == pytest.approx(
        true, abs=0.02
    )
    assert tsbatch.mixed_pass_at_k(drawn.n, drawn.c, k=8).mean() > true + 0.05
    told = tsbatch.pass_at_k(drawn.n, drawn.c, [1, 128], samples=pool.planned, rule=pool.settled)
    assert np.array_equal(tsbatch.pass_at_k(pool.n, pool.c, [1, 128]), told)
    assert np.array_equal(
        tsbatch.pass_at_k(pool.n, pool.c, [1, 128], samples=pool.planned, rule=pool.settled), told
    )
    assert [tsbatch.pass_at_k(n, c, 1) for n, c in zip(pool.n[5], pool.c[5], strict=True)] == list(
        told[5, :, 0]
    )
    assert tsbatch.equal_budget(pool.n, pool.c, 0) == tsbatch.equal_budget(
        drawn.n, drawn.c, 0, samples=128, rule=pool.settled
    )
    assert np.array_equal(curves(pool)["0.6"].mean, curves(drawn)["0.6"].mean)


def test_what_is_solved_and_the_first_wave_are_the_full_runs(full, pool):
    assert guarded(full) is full
    assert np.array_equal(pool.c > 0, full.c > 0)
    assert np.array_equal(pool.fair_part().answer, full.answer[..., :4])
    for other in (pickle.loads(pickle.dumps(pool)), copy.deepcopy(pool)):
        assert np.array_equal(other.c > 0, full.c > 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda pool: pool.c / pool.n,
        lambda pool: pool.c[0, 0] / 16,
        lambda pool: pool.c.sum() / pool.n.sum(),
        lambda pool: pool.c > 2,
        lambda pool: int(pool.c[0, 0]),
        lambda pool: pool.c.tolist(),
        lambda pool: pool.correct.mean(),
        lambda pool: np.mean(pool.verdict == 1),
        lambda pool: np.nanmean(pool.entropy),
        lambda pool: np.stack([pool.tokens, pool.tokens]),
        lambda pool: pool.signal("entropy").mean(),
        lambda pool: pool.first(np.array(8)).c / 8,
        lambda pool: tsbatch.picks(pool.answer[:, 0], pool.correct[:, 0], k=16),
        lambda pool: tsbatch.vote(pool.answer),
        lambda pool: tsbatch.diversity(pool.answer[:, 0], 2),
        lambda pool: tsbatch.token_budget(pool.tokens[:, 0], pool.correct[:, 0], 100),
        lambda pool: tsbatch.pass_hat_k(pool.n, pool.c, 2),
    ],
)
def test_a_biased_use_is_refused_with_the_way_out(pool, use):
    with pytest.raises(ValueError, match=r"biased.*tsbatch.pass_at_k.*pool.fair_part\(\).*pool.as_drawn\(\)"):
        use(pool)


def test_counts_of_other_cells_are_refused(pool):
    with pytest.raises(ValueError, match="same cells"):
        tsbatch.pass_at_k(pool.planned, pool.c, 1)


@pytest.mark.parametrize("stopping", [ByVote(), ByVerifier(), Selected()])
def test_where_nothing_corrects_the_counts_they_give_no_pass_at_k(full, stopping):
    pool = guarded(replace(full, stopping=stopping))
    with pytest.raises(ValueError, match=f"{stopping.name}.*For Pass@K"):
        tsbatch.pass_at_k(pool.n, pool.c, 1)
    assert pool.fair_part() is None


def test_the_pool_of_a_settled_run_gives_the_figure_of_its_table(tmp_path):
    run = runs.finish(
        runs.start(tmp_path, early_exit="settled", samples=32, wave_rounds=2, settled_after=2)
    ).run
    sweep = tsbatch.open_run(run.path)
    pool = sweep.pool()
    warm = pool.temperatures > 0
    (row,) = [row for row in sweep.table("pass_at_k") if (row["temperature"], row["k"]) == ("mixed", 8)]
    assert tsbatch.mixed_pass_at_k(pool.n[:, warm], pool.c[:, warm], k=8).mean() == pytest.approx(
        row["pass_at_k"]
    )


def test_the_preferred_temperatures_are_withheld_and_the_entropy_histogram_is_corrected(full, pool):
    assert preferred_temperatures(full) and preferred_temperatures(pool.as_drawn()) is None
    ours, theirs = entropy_histogram(pool.as_drawn()), entropy_histogram(full)
    assert ours.correct.sum() == pytest.approx(theirs.correct.sum(), rel=0.1)
    assert ours.incorrect.sum() == pytest.approx(theirs.incorrect.sum(), rel=0.03)
