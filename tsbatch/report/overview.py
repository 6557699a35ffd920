"""Saves the text of the page's summary, so that the terminal says the same."""

from dataclasses import dataclass
from typing import Any

from tsbatch.report.tables.table import Table
from tsbatch.store.files import read_json
from tsbatch.store.run import Run

OVERVIEW = "overview.json"


@dataclass(frozen=True)
class Overview:
    """An overview holds a run's question and answer, its advice and warnings, and its tables."""

    question: str
    facts: list[str]
    answer: list[str]
    evidence: list[str]
    advice: list[str]
    warnings: list[str]
    chief_warnings: list[str]
    """One for each kind that may change the figures, without its fix, which is in the advice."""
    tables: list[Table]
    has_leading_table: bool
    """The first of `tables` belongs to the answer."""

    def as_json(self) -> dict[str, Any]:
        shown = ("title", "header", "rows", "note", "text_columns", "marks", "title_marks", "brief", "label")
        return vars(self) | {
            "tables": [{name: getattr(table, name) for name in shown} for table in self.tables]
        }


def read_overview(run: Run) -> Overview | None:
    """Read the overview of the run's last report. A report by an earlier tsbatch has none."""
    saved = read_json(run.results / OVERVIEW) or {}
    saved.pop("format", None)
    try:
        saved["tables"] = [Table(**table) for table in saved["tables"]]
        return Overview(**saved)
    except (TypeError, KeyError):
        return None
