"""Saves the text of the page's first screen, so that the terminal says the same."""

from dataclasses import dataclass
from typing import Any

from tsbatch.report.tables.table import Table
from tsbatch.store.files import read_json
from tsbatch.store.run import Run

OVERVIEW = "overview.json"


@dataclass(frozen=True)
class Overview:
    """An overview holds a run's question and answer, its advice and warnings, and its leading tables."""

    question: str
    facts: list[str]
    answer: list[str]
    advice: list[str]
    config: str
    warnings: list[str]
    tables: list[Table]

    def as_json(self) -> dict[str, Any]:
        shown = ("title", "header", "rows", "note", "text_columns", "marks")
        return vars(self) | {
            "tables": [{name: getattr(table, name) for name in shown} for table in self.tables]
        }


def read_overview(run: Run) -> Overview | None:
    """Read the overview of the run's last report. A report by an earlier tsbatch has none."""
    saved = read_json(run.results / OVERVIEW)
    try:
        if saved:
            saved.pop("format", None)
            saved["tables"] = [Table(**table) for table in saved["tables"]]
            return Overview(**saved)
    except (TypeError, KeyError):  # it was edited
        pass
    return None
