"""Every analysis, on pools of every odd shape, gives plain numbers or nothing, and no warning."""

from dataclasses import is_dataclass, replace

import numpy as np
import pytest

from tests.pools import first_samples, from_answers, from_counts, paper_like, with_measurements
from tsbatch.analysis import compare, difficulty, entropy, failures
from tsbatch.analysis.passk import advice, budget, curves, scaling
from tsbatch.analysis.picks.methods import majority_curves
from tsbatch.analysis.suspects import suspects_of
from tsbatch.analysis.tables import judging
from tsbatch.analysis.tables.columns import COLUMNS
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.tables.slow import SLOW_TABLES, slow_tables
from tsbatch.analysis.voting import eviction, grid
from tsbatch.analysis.voting.rule import VotingRule, stop_rounds
from tsbatch.pool import BLANK
from tsbatch.stopping import STOPPINGS, Settled

pytestmark = pytest.mark.filterwarnings("error")

NAMED = {
    "one temperature": lambda: from_counts(8, [[1], [0], [8]], [0.6]),
    "one question": lambda: paper_like(1, 8),
    "one trace": lambda: with_measurements(from_counts(1, [[1]], [0.6])),
    "greedy only": lambda: from_counts(1, [[1], [0]], [0]),
    "schedule only": lambda: with_measurements(from_counts(4, [[1], [0]], ["ramp"])),
    "nothing solved": lambda: with_measurements(from_counts(8, [[0, 0]] * 3, [0.6, 1.0])),
    "all solved": lambda: with_measurements(from_counts(8, [[8, 8]] * 3, [0.6, 1.0])),
    "no answers": lambda: from_answers(np.full((2, 2, 4), BLANK), [0.6, 1.0]),
    "nothing sampled yet": lambda: first_samples(paper_like(3, 8), 0, partial=True),
    "nothing planned": lambda: from_counts(0, [[0, 0]], [0.6, 1.0]),
    "no question has both": lambda: with_measurements(
        from_counts([[4, 0], [0, 4]], [[1, 0], [0, 1]], [0.6, 1.0])
    ),
    "empty traces": lambda: from_counts(4, [[1, 2]] * 2, [0.6, 1.0], tokens=np.zeros((2, 2, 4), np.int32)),
}


def random_pool(seed):
    rng = np.random.default_rng(seed)
    arms = [arm for arm in (0, 0.2, 0.6, 1.0, "ramp") if rng.random() < 0.7] or [0.6]
    shape = (rng.integers(1, 6), len(arms))
    n = rng.integers(1, 9, shape) * (rng.random(shape) > rng.choice([0, 0.3]))
    pool = with_measurements(from_answers(rng.integers(BLANK, 3, (*shape, 8)), arms, n), seed)
    gaps = rng.random(pool.tokens.shape) < rng.choice([0, 0, 0.3])
    pool.entropy[gaps], pool.tokens[gaps] = np.nan, BLANK
    judgement = (pool.correct * rng.integers(0, rng.choice([3, 4]), gaps.shape)).astype(np.int8)
    pool = replace(pool, judgement=judgement, final_correct=pool.answer >= 0)
    if seed >= 60:
        pool = replace(pool, mixes={"both": pool.arms[-2:]}, judgement=None, partial=seed % 3 == 0)
        return pool.first(rng.integers(0, 9, shape) if pool.partial else n).stopped_by(
            Settled(2, 1 + seed % 2)
        )
    if seed % 2:
        return pool
    early_exit = [None, "vote", "verifier", "selected"][rng.integers(4)]
    partial = early_exit is None or seed % 4 == 0
    return first_samples(pool, rng.integers(0, 12, shape), partial=partial, stopping=STOPPINGS[early_exit]())


def assert_no_nan(value):
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            assert_no_nan(part)
    elif isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f":
        assert np.isfinite(value).all()


@pytest.mark.parametrize("case", [*NAMED, *range(75)])
def test_every_analysis(case):
    pool, rule = NAMED[case]() if case in NAMED else random_pool(case), VotingRule()
    tables = aggregate_tables(pool, None, 0) | voting_tables(pool, rule, None)
    assert tables.keys() == COLUMNS.keys() - {"overall", "suspects", *SLOW_TABLES}
    for table, rows in tables.items():
        for row in rows:
            assert list(row) == list(COLUMNS[table]) and row["partial"] is pool.partial
            assert all(value is None or type(value) is COLUMNS[table][name] for name, value in row.items())

    for found in filter(None, (entropy.entropy_by_temperature(pool, question) for question in (None, 0))):
        assert all((np.isnan(found.mean[g]) == (found.traces[g] == 0)).all() for g in found.mean)
    other = paper_like(3, 4)
    scored_rules = grid.score_rule_grid(pool, rule, None, 0, 1, [0.5], [0.5])
    assert_no_nan(
        [
            tables,
            [stop_rounds(pool, rule, mode) for mode in ("vote", "verifier")],
            [judging.traces_to_judge(pool, 0.3, scope) for scope in ("pool", "question")],
            [(curve.low, curve.high, curve.by_question) for curve in curves.curves(pool).values()],
            curves.question_curves(pool, 0),
            majority_curves(pool, 0),
            slow_tables(pool, VotingRule(), 0, None),
            suspects_of(pool),
            difficulty.accuracy_by_temperature(pool),
            difficulty.preferred_temperatures(pool),
            difficulty.examples(pool),
            difficulty.two_temperatures(pool, 0, len(pool.arms) - 1),
            [scaling.scaling_k_against_t(pool, None, control) for control in (None, other)],
            scaling.smallest_subsets(pool),
            [entropy.entropy_histogram(pool), entropy.entropy_histogram(pool, 0, 0)],
            [
                budget.mix_against_base(pool, base, equal)
                for base in (None, 0)
                for equal in ("samples", "tokens")
            ],
            [advice.advise(pool, None, 0, size) for size in (None, 1000)],
            [failures.explained_arms(pool, cause, None) for cause in ("truncated", "unanswered")],
            [(point, point.shuffled) for point in scored_rules],
            eviction.eviction_by_verifier(pool, rule, None),
            eviction.eviction_by_entropy(pool, rule, None),
            compare.corrected(compare.compare(pool, other) + compare.compare(other, pool)),
            compare.mix_of_models([(pool, None), (replace(other, model="b"), None)], (pool, None)),
            compare.overlap(pool, other),
        ]
    )
