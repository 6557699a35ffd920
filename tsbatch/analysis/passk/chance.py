"""Says what chance alone gives: the gain of a larger budget, and apparent preferences."""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.estimators import miss
from tsbatch.analysis.selection import mixed_arms, questions_with
from tsbatch.analysis.tally import count
from tsbatch.pool import Pool

HARD_RATE = 1 / 32
PERMUTATIONS = 999
ENOUGH_EXCEEDANCES = 100
SHUFFLES = 32


def delta_null(cells: Cells, n_base: np.ndarray, seed: int) -> float:
    """Average Pass@All minus Base over all ways to shuffle the temperatures within each question.

    `cells` are those of all temperatures, and `n_base[question]` is the size of the base cell. A shuffle
    leaves Pass@All alone and makes the base cell a random subset, so the gain is the chance that it misses a
    solved question. Where a cell has settled, that chance is a mean over random ways to divide the subset
    among the cells.
    """
    n, c = cells.n.sum(axis=1), cells.c.sum(axis=1)
    gains = miss(n, c, n_base) * (c > 0)
    if len(stopped := np.flatnonzero(((cells.size != cells.n) | (cells.before > 0)).any(axis=1))):
        rng = np.random.default_rng(seed)
        shares = [rng.multivariate_hypergeometric(cells.size[q], n_base[q], SHUFFLES).T for q in stopped]
        missed = cells.of(stopped).miss(np.stack(shares)).prod(axis=1).mean(axis=1)
        gains[stopped] = missed * (c[stopped] > 0)
    return float(gains.mean())


@dataclass(frozen=True)
class PreferenceTest:
    """A preference test holds the p-value of the claim that hard questions prefer no temperature."""

    p: float
    questions: int
    """The hard questions that the test stands on. With fewer than two, p is 1."""


def preference_test(pool: Pool, seed: int) -> PreferenceTest:
    """Test whether hard questions prefer different temperatures, beyond a shift common to all.

    It takes the questions with traces at every temperature of the mix and an overall rate in (0, 1/32]. Cells
    of one temperature are cut to the smallest among them, or a larger cell would pass for a preference.
    """
    arms = mixed_arms(pool)
    questions = questions_with(pool, arms)
    if pool.stopping.is_corrected and len(questions):
        n, c = _stopped_together(pool, questions, arms)
        table = c[_is_hard(n * len(arms), c.sum(axis=1))]
    else:
        hard = questions[_is_hard(*(both[np.ix_(questions, arms)].sum(axis=1) for both in (pool.n, pool.c)))]
        columns = [count(pool.correct[hard, arm, : pool.n[hard, arm].min()]) for arm in arms if len(hard)]
        table = np.array(columns).T
    if len(table) == 0:
        return PreferenceTest(1.0, 0)
    return PreferenceTest(independence_p(table, np.random.default_rng(seed)), len(table))


def _is_hard(n: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (c > 0) & (c <= HARD_RATE * n)


def _stopped_together(pool: Pool, questions: np.ndarray, arms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each question at the first wave after which its cells together hold enough correct traces.

    No cell has stopped before then, and the cut does not depend on which temperatures were right, so the test
    stays exact. It returns the size of each question's cells, and the [question, arm] correct traces.
    """
    correct = pool.correct[np.ix_(questions, arms)]
    size = np.full(len(questions), cells_of(pool).size[np.ix_(questions, arms)].min())
    n = pool.stopping.stops(correct.sum(axis=1), size, size)
    return n, count(correct & (np.arange(correct.shape[2]) < n[:, None, None]))


def independence_p(table: np.ndarray, rng: np.random.Generator) -> float:
    """Compute the permutation p-value of the G statistic of a table of counts, with both margins fixed.

    It draws 999 tables, or stops at the 100th that is as extreme (Besag and Clifford's rule, which keeps the
    p-value valid), so a p-value below 0.1 always stands on all 999.
    """
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return 1.0
    # With the margins fixed, G is the sum of x log x over the cells, up to constants.
    values = np.arange(table.sum(axis=1).max() + 1)
    x_log_x = values * np.log(np.maximum(values, 1))
    observed = x_log_x[table].sum() * (1 - 1e-12)
    largest_batch = max(1, 1_000_000 // table.size)
    extreme = np.zeros(0, dtype=bool)
    while (done := len(extreme)) < PERMUTATIONS:
        # One small batch shows whether the rule will stop early, and about when.
        wanted = ENOUGH_EXCEEDANCES * (done + 1) // (extreme.sum() + 1) - done + 30
        batch = min(wanted, largest_batch, PERMUTATIONS - done)
        tables = random_tables(table.sum(axis=1), table.sum(axis=0), batch, rng)
        extreme = np.append(extreme, x_log_x[tables].sum(axis=(1, 2)) >= observed)
        if extreme.sum() >= ENOUGH_EXCEEDANCES:
            return ENOUGH_EXCEEDANCES / int(np.flatnonzero(extreme)[ENOUGH_EXCEEDANCES - 1] + 1)
    return (1 + int(extreme.sum())) / (1 + PERMUTATIONS)


def random_tables(rows: np.ndarray, columns: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw [size, row, column] tables with the given totals, distributed as if column labels were shuffled.

    The rows are merged in pairs, the smaller tables are drawn, and each pair is split again. So the number of
    calls into the generator grows with the logarithm of the number of rows.
    """
    if len(rows) == 1:
        return np.tile(columns, (size, 1, 1))
    pairs = len(rows) // 2
    merged = rows[pairs:].copy()
    merged[:pairs] += rows[:pairs]
    rest = random_tables(merged, columns, size, rng)
    split = np.empty((size, pairs, len(columns)), dtype=np.int64)
    wanted, later = np.tile(rows[:pairs], (size, 1)), np.tile(merged[:pairs], (size, 1))
    for column in range(len(columns) - 1):
        later -= rest[:, :pairs, column]
        split[..., column] = rng.hypergeometric(rest[:, :pairs, column], later, wanted)
        wanted -= split[..., column]
    split[..., -1] = wanted
    rest[:, :pairs] -= split
    return np.concatenate([split, rest], axis=1)
