"""Makes one pair's pool and its rows of the tables, for the stages from `aggregate` on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tsbatch.analysis.selection import only_arms
from tsbatch.analysis.tables.judging import cut_at_stops
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.tables.slow import slow_tables
from tsbatch.chain import Stage
from tsbatch.judge.cases import with_judgements
from tsbatch.pool import Pool
from tsbatch.region import members
from tsbatch.state.pair import PairState
from tsbatch.state.results import Tables, write_tables
from tsbatch.store.files import DamagedFile, listing, remove_abandoned
from tsbatch.store.pools import read_pool, write_pool
from tsbatch.traces.pooling import build_pool
from tsbatch.traces.suspects import find_suspects
from tsbatch.verdicts import Judgement


def aggregate(pair_state: PairState, partial: bool = False, will_vote: bool = False) -> None:
    """Pool the verdicts that there are, unless early exit turns out to need more traces.

    With `partial` they are pooled even then. If the caller `will_vote` next, that is done too, while the pool
    is still in memory.
    """
    pair = pair_state.pair
    pool, samples = build_pool(pair_state)
    if pair_state.waves and pair_state.is_sampled:
        pair_state.waves.replay(pool, members(pair_state.questions))
        pair_state = pair_state.after_work()
        if not (pair_state.is_verified and (partial or pair_state.is_sampled)):
            return
        if not pair_state.is_sampled:  # it is now read by the rule that drew it
            pool, samples = build_pool(pair_state)
    pool = with_judgements(pair_state, pool, samples)
    if pool.judgement is not None and pair_state.absent:
        _keep_judgements(pool, pair_state.pool_path.parent)
    pool = replace(only_arms(cut_at_stops(pool), pair.config.analysis.temperatures), mixes=pair.config.mixes)
    suspects = find_suspects(pair_state, pool)
    pool = replace(pool, in_doubt=[one.kind for one in suspects if one.severity == "severe"])
    tables = aggregate_tables(
        pool, pair.settings.base_temperature, abs(pair.settings.seed), pair.config.settled_rule
    )
    tables["suspects"] = [suspect.as_row() | {"partial": pool.partial} for suspect in suspects]
    write_pool(pair_state.pool_path, pool)
    _write_rows(pair_state, Stage.AGGREGATE, tables)
    # The judgements of absent traces are known only from pools, and this one may leave some out.
    if pool.judgement is None or not pair_state.absent:
        _remove_stale(pair_state.pool_path, unless_larger=pool.partial)
    if pair_state.is_sampled:
        _remove_stale_verdicts(pair_state)
    if will_vote:
        tabulate_voting(pair_state, pool)


def _keep_judgements(pool: Pool, folder: Path) -> None:
    """Copy into `pool` the judgements that an earlier pool has of cells with the same verdicts.

    A judgement is looked up by its trace's text, which an absent trace does not have.
    """
    assert pool.judgement is not None
    waiting = np.argwhere((pool.judgement == Judgement.UNJUDGED).any(axis=2)).tolist()
    for path in folder.glob("pool.*.h5") if waiting else ():
        with suppress(DamagedFile):
            old = read_pool(path)
            rows, arms = ({name: n for n, name in enumerate(names)} for names in (old.question_ids, old.arms))
            for row, arm in waiting:
                at, n = (rows.get(pool.question_ids[row], -1), arms.get(pool.arms[arm], -1)), pool.n[row, arm]
                if old.judgement is None or -1 in at:
                    continue
                if np.array_equal(old.verdict[at][:n], pool.verdict[row, arm, :n]):
                    cell, known = pool.judgement[row, arm, :n], old.judgement[at][:n]
                    is_judged = np.isin(known, (Judgement.ACCEPTED, Judgement.REJECTED))
                    np.copyto(cell, known, where=is_judged & (cell == Judgement.UNJUDGED))


def tabulate_voting(pair_state: PairState, pool: Pool | None = None) -> None:
    """Store the pair's rows of the voting tables. Its pool is read from disk, unless it is given."""
    rule, pool = pair_state.run.voting_rule, pool or read_pool(pair_state.pool_path)
    _write_rows(pair_state, Stage.VOTE, voting_tables(pool, rule, pair_state.pair.settings.base_temperature))


def tabulate_slow_tables(pair_state: PairState) -> None:
    """Store the pair's rows of the slow tables. The report's job does this, and a later one reuses them."""
    rule, seed = pair_state.run.voting_rule, abs(pair_state.pair.settings.seed)
    tables = slow_tables(read_pool(pair_state.pool_path), rule, seed, pair_state.token_limit)
    _write_rows(pair_state, Stage.REPORT, tables)


def _write_rows(pair_state: PairState, stage: Stage, tables: Tables) -> None:
    write_tables(pair_state, stage, tables)
    _remove_stale(pair_state.rows_path(stage))


def _remove_stale(current: Path, unless_larger: bool = False) -> None:
    """Delete the other files of the same kind. A partial pool leaves those that hold more than it does."""
    kind = current.name.partition(".")[0]
    for path in current.parent.glob(f"{kind}.*"):
        with suppress(FileNotFoundError):
            if path != current and not (unless_larger and path.stat().st_size > current.stat().st_size):
                path.unlink()
    remove_abandoned(current.parent)


def _remove_stale_verdicts(pair_state: PairState) -> None:
    folder = pair_state.run.folder("verdicts", pair_state.pair)
    stale = set(listing(folder)) - {
        path.name for slice_ in pair_state.slices for path in (slice_.path, slice_.rules_path)
    }
    if stale:
        files = (file for file in pair_state.graded.files if file.path.name in stale)
        stale -= {file.path.name for file in pair_state.source.last_copies(files)}
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    remove_abandoned(folder)
