"""The report stage joins every pair's rows into results/, and writes the report."""

import os
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tsbatch.analysis.tables.columns import COLUMNS
from tsbatch.analysis.tables.equal_budget import overall_rows
from tsbatch.analysis.tables.long import LONG_TABLES, LongTable
from tsbatch.analysis.tables.slow import SLOW_TABLES
from tsbatch.chain import Stage
from tsbatch.control import Control, Interrupted, NotReady
from tsbatch.formats.write import for_reading, write_batches, write_table
from tsbatch.stages.aggregate import tabulate_slow_tables
from tsbatch.state.results import Tables, read_tables, why_results_stay
from tsbatch.state.run import RunState
from tsbatch.store.changes import changing_results
from tsbatch.store.files import FORMAT, sync
from tsbatch.store.results import read_index, update_index

STEPS_A_PAIR = 2
_MOST_POOLS_AT_ONCE = 2


def current_tables(run_state: RunState, without: Container[str] = ()) -> Tables:
    """Gather the rows of every pair whose rows are up to date.

    A table that has none is left out, as are those named in `without`.
    """
    tables: Tables = {}
    for pair_state in run_state.pairs.values():
        for stage in filter(pair_state.has_rows, (Stage.AGGREGATE, Stage.VOTE, Stage.REPORT)):
            for name, rows in read_tables(pair_state, stage, without).items():
                tables[name] = tables[name] + rows if name in tables else rows
    if "equal_budget" in tables:
        tables["overall"] = overall_rows(tables["equal_budget"])
    return tables


def join_tables(run_state: RunState) -> Tables:
    """Write the tables, all or none, and return them. If that would lose results, return none."""
    tables, run = current_tables(run_state), run_state.run
    if not tables or why_results_stay(run_state):
        return {}
    if not os.access(run.results, os.W_OK) and read_index(run).get("tables") == run_state.results_digest:
        return tables
    replaced = list(COLUMNS)
    voted = [pair_state for pair_state in run_state.pairs.values() if pair_state.has_rows(Stage.VOTE)]
    if not (voted and all(pair_state.has_rows(Stage.REPORT) for pair_state in voted)):
        # Like the figures, the slow tables stay as they are until the next report.
        replaced = [name for name in COLUMNS if name not in SLOW_TABLES]
    names = [name for name in tables if name in replaced]  # the others are only for the page
    with changing_results(run.path) as (draft, outdated):
        for name in names:
            _write_csv(draft / f"{name}.csv", tables[name], COLUMNS[name] | {"format": int})
            sync(draft / f"{name}.csv")
        outdated |= {f"{name}.csv" for name in replaced if name not in tables}
        files = [f"{name}.csv" for name in names]
        update_index(run, draft, tables=run_state.results_digest, files=files, missing=run_state.gaps())
    return tables


def _write_csv(path: Path, rows: Iterable[dict[str, Any]], columns: dict[str, type]) -> None:
    if not isinstance(rows, LongTable):
        write_table(path, (row | {"format": FORMAT} for row in rows), columns)
        return
    blocks = (list(block().values()) for block in rows.blocks)
    write_batches(path, (for_reading([*each, [FORMAT] * len(each[0])], columns) for each in blocks), columns)


def report(run_state: RunState, workers: int = 1, control: Control | None = None) -> None:
    """Write the tables and the report for the pairs that have results. One without any holds back none.

    `control` hears of `STEPS_A_PAIR` steps for each pair: its slow tables, and its view. Writing
    the files is one more.
    """
    from tsbatch.report.write import write_report  # matplotlib is slow to import

    control = control or Control()
    _add_slow_tables(run_state, workers, control)
    run_state = run_state.after_work()
    tables = {name: rows for name, rows in join_tables(run_state).items() if name not in LONG_TABLES}
    if "voting" not in tables:
        raise NotReady(why_results_stay(run_state) or "No model and data set has results yet.")
    pair_states = list(run_state.pairs.values())
    write_report(run_state.run, pair_states, tables, workers, control=control)
    update_index(run_state.run, report=run_state.results_digest)


def _add_slow_tables(run_state: RunState, workers: int, control: Control) -> None:
    """Make the slow tables of the pairs that lack them. Those that are done survive a stop."""
    pairs = run_state.pairs.values()
    to_do = [each for each in pairs if each.has_rows(Stage.VOTE) and not each.has_rows(Stage.REPORT)]
    control.on_step(len(pairs) - len(to_do))
    threads = ThreadPoolExecutor(min(workers, _MOST_POOLS_AT_ONCE))
    try:
        # A thread cannot use the memory that earlier stages have freed, so one pair gets none.
        for _ in threads.map(tabulate_slow_tables, to_do) if to_do[1:] else map(tabulate_slow_tables, to_do):
            control.saves += 1
            control.on_step(1)
            if control.stop:
                raise Interrupted("Stopped on request, before the report was written.")
    finally:
        threads.shutdown(cancel_futures=True)
