"""The aggregate and vote stages: one (model, dataset)'s pool, and its rows of the tables."""

from pathlib import Path

from tsbatch.analysis.tables import aggregate_tables, stop_rounds, voting_tables
from tsbatch.region import members
from tsbatch.stages.judge.cases import with_judgements
from tsbatch.stages.pooling import build_pool
from tsbatch.store.files import listing, remove_abandoned, write_json
from tsbatch.store.pools import read_pool, write_pool
from tsbatch.store.progress import Progress


def aggregate(progress: Progress) -> None:
    """Pool the verdicts that there are, unless early exit asks for another wave instead."""
    pair = progress.pair
    pool, samples = build_pool(progress)
    if progress.waves and progress.is_sampled and pool.early_exit:
        stops = stop_rounds(pool, progress.run.config.voting.rule(), pool.early_exit).tolist()
        if progress.waves.advance(dict(zip(members(progress.questions), stops, strict=True))):
            return
    pool = with_judgements(progress, pool, samples)
    tables = aggregate_tables(pool, pair.setting("base_temperature"), abs(pair.setting("seed")))
    write_pool(progress.pool_path, pool)
    progress.wrote(progress.pool_path)
    _write_rows(progress, "aggregate", tables)
    _remove_stale(progress.pool_path)
    if progress.is_sampled:
        _remove_stale_verdicts(progress)


def vote(progress: Progress) -> None:
    rule = progress.run.voting.rule()
    pool = read_pool(progress.pool_path)
    _write_rows(progress, "vote", voting_tables(pool, rule, progress.pair.setting("base_temperature")))


def _write_rows(progress: Progress, stage: str, tables: dict[str, list]) -> None:
    path = progress.rows_path(stage)
    write_json(path, {"tables": tables})
    progress.wrote(path)
    _remove_stale(path)


def _remove_stale(current: Path) -> None:
    kind = current.name.partition(".")[0]
    for name in listing(current.parent):
        if name.startswith(f"{kind}.") and name != current.name:
            current.with_name(name).unlink(missing_ok=True)
    remove_abandoned(current.parent)


def _remove_stale_verdicts(progress: Progress) -> None:
    folder = progress.run.folder("verdicts", progress.pair)
    for name in set(listing(folder)) - {part.path.name for part in progress.slices}:
        (folder / name).unlink(missing_ok=True)
    remove_abandoned(folder)
