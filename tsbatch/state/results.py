"""Stores each pair's rows of the tables, and says whether they may replace those in results/."""

from collections.abc import Container
from functools import partial
from typing import Any

from zlib_ng import zlib_ng

from tsbatch.analysis.tables.long import LongTable
from tsbatch.chain import Stage
from tsbatch.formats.json_text import json_bytes, parse_json
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.stopping import Selected
from tsbatch.store.files import DamagedFile, check_format, json_line, publish, temporary
from tsbatch.store.results import published_rows
from tsbatch.text import listed

Tables = dict[str, Any]
"""Each table by its name, as a list of rows or a `LongTable`."""

_MAIN_TABLES = {Stage.AGGREGATE: "summary", Stage.VOTE: "voting"}
"""Each of these has one row for every pair that its stage has done."""


def write_tables(pair_state: PairState, stage: Stage, tables: Tables) -> None:
    """Store one pair's rows of a stage's tables. The rows of a table have the same columns, in one order.

    The file's first line has the short tables. The blocks of the long ones follow, as compressed JSON.
    """
    head: dict[str, Any] = {"by_table": {}, "long": {}}
    blocks: list[bytes] = []
    for name, rows in tables.items():
        if isinstance(rows, LongTable):
            own = [zlib_ng.compress(json_bytes(block()), 1) for block in rows.blocks]
            head["long"][name] = len(rows), [(len(block), zlib_ng.crc32(block)) for block in own]
            blocks += own
        else:
            values = [list(row.values()) for row in rows]
            head["by_table"][name] = {"columns": list(rows[0]) if rows else [], "rows": values}
    path = pair_state.rows_path(stage)
    with temporary(path.parent) as written:
        with written.open("wb") as file:
            file.writelines([json_line(head).encode(), *blocks])
        publish(written, path)


def stored_tables(pair_state: PairState, stage: Stage, without: Container[str] = ()) -> Tables | None:
    """Read one pair's rows of a stage's tables, but for those named in `without`.

    The result is None if their file is damaged or gone.
    """
    try:
        with (path := pair_state.rows_path(stage)).open("rb", buffering=2**20) as file:
            head = parse_json(file.readline())
            check_format(head["format"], path)
            long = {}
            for name, (length, sizes) in head["long"].items():
                blocks = [file.read(size) for size, _ in sizes]
                if list(map(zlib_ng.crc32, blocks)) != [checksum for _, checksum in sizes]:
                    return None
                long[name] = LongTable(tuple(partial(_unpacked, block) for block in blocks), length)
        short = {
            name: [dict(zip(table["columns"], values, strict=True)) for values in table["rows"]]
            for name, table in head["by_table"].items()
        }
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return {name: rows for name, rows in (short | long).items() if name not in without}


def _unpacked(block: bytes) -> dict[str, list[Any]]:
    return parse_json(zlib_ng.decompress(block))


def read_tables(pair_state: PairState, stage: Stage, without: Container[str] = ()) -> Tables:
    """Read rows that must be there. A damaged file is deleted, and so made again."""
    if (tables := stored_tables(pair_state, stage, without)) is None:
        (path := pair_state.rows_path(stage)).unlink(missing_ok=True)
        raise DamagedFile(f"{path} is damaged or gone. Run the command again, or `tsbatch resubmit`.")
    return tables


def unfinished_pairs(run_state: RunState) -> list[str]:
    """Name the pairs that have rows in results/, and no up-to-date ones to take their place."""
    published = {stage: published_rows(run_state.run, name) for stage, name in _MAIN_TABLES.items()}
    return [
        str(pair_state.pair)
        for names, pair_state in run_state.pairs.items()
        if any(names in rows and not pair_state.has_rows(stage) for stage, rows in published.items())
    ]


def diminished_pairs(run_state: RunState) -> list[str]:
    """Name the pairs whose partial results stand on fewer traces than their rows in results/ do."""
    partial = [p for p in run_state.pairs.values() if not p.is_sampled and p.has_rows(Stage.AGGREGATE)]
    published = published_rows(run_state.run, "summary") if partial else {}

    def is_less(row: dict[str, Any]) -> bool:
        before = published.get((row["model"], row["dataset"]), {})
        if not (traces := before.get("samples") or "").isdigit():
            return False
        # Amid a raise of max_tokens, the traces that have ended give no figure, however many they are.
        return int(traces) > row["samples"] or row["early_exit"] == Selected.name != before.get("early_exit")

    return [str(each.pair) for each in partial if is_less(read_tables(each, Stage.AGGREGATE)["summary"][0])]


def why_results_stay(run_state: RunState) -> str | None:
    """Explain why results/ must be left as it is, if it must. Results are never replaced by fewer."""
    if pairs := unfinished_pairs(run_state):
        reason = f"the earlier results of {listed(pairs, 5)}, which cannot be made anew yet"
    elif pairs := diminished_pairs(run_state):
        reason = f"results of {listed(pairs, 5)} from more traces than there are now"
    else:
        return None
    return (
        f"{run_state.run.results} is left as it was, as it has {reason}. To replace it, move it away first."
    )
