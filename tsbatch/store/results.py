"""The index, results/index.json, says which inputs the tables and the report were made from."""

import csv
from pathlib import Path
from typing import Any

from tsbatch.formats.spreadsheet import unguard
from tsbatch.store.files import read_json, write_json
from tsbatch.store.run import Run
from tsbatch.version import __version__

PAGE = "report.html"


def read_index(run: Run) -> dict[str, Any]:
    """Read the index, without the entries whose files have been deleted."""
    index = read_json(run.results / "index.json") or {}
    if not all((run.results / name).exists() for name in index.get("files", ())):
        return {}
    if not (run.results / PAGE).exists():
        index.pop("report", None)
    return index


def published_rows(run: Run, table: str) -> dict[tuple[str, str], dict[str, str]]:
    """Read a table in results/ that has one row for each pair, by model and data set. It may be stale."""
    try:
        with (run.results / f"{table}.csv").open(encoding="utf-8-sig", newline="") as file:
            return {(unguard(row["model"]), unguard(row["dataset"])): row for row in csv.DictReader(file)}
    except (FileNotFoundError, ValueError, KeyError, AttributeError, csv.Error):
        return {}


def update_index(run: Run, folder: Path | None = None, **entries: Any) -> None:
    """Set some entries of the index, or write it so changed into another `folder`.

    With other `tables` it forgets the report, for which it would else vouch if the old settings returned.
    """
    index = read_index(run)
    if entries.get("tables", index.get("tables")) != index.get("tables"):
        index = {}
    write_json((folder or run.results) / "index.json", index | {"tsbatch": __version__} | entries)
