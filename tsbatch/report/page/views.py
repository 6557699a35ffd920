"""Defines what the page is made of: views, each with a first screen and folded topics."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import by_subject, chief_warnings, spelt
from tsbatch.report.overview import Overview
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables.table import Table

SUMMARY = "summary"
"""The key of the view that the page opens with."""
IN_THE_PAPER = "In the paper"


@dataclass(frozen=True)
class Topic:
    """A topic is one folded heading of a view, with the figures and tables under it."""

    key: str
    title: str
    summary: str
    """A few words beside the title, which say what the reader would find in it."""
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    text: str = ""
    """Shown first. Where there is nothing else, it says why."""


@dataclass(frozen=True)
class PageView:
    """A view is what the page shows at one time: the summary of the run, or one pair."""

    key: str
    """Its place in the page's address."""
    facts: Sequence[str]
    """A few phrases on what was run."""
    findings: Findings
    pictures: Sequence[Picture] = ()
    """With `tables`, what stands beside the answer, unfolded."""
    tables: Sequence[Table] = ()
    topics: Sequence[Topic] = ()
    pair: ReportedPair | None = None
    grid: Picture | None = None
    """The pair's grid of cells. The page draws its own, which leads to the traces, and offers these files."""

    @property
    def warnings(self) -> list[tuple[str, str]]:
        return by_subject(self.findings.warnings, self.findings.advice)

    @property
    def overview(self) -> Overview:
        """Return its sentences and tables. The list of the paper's figures is of use only in the page."""
        found = self.findings
        return Overview(
            found.question,
            list(self.facts),
            found.answer,
            found.evidence,
            found.advice,
            spelt(found.warnings, found.advice),
            list(chief_warnings(found.warnings, names_pairs=self.pair is None)),
            [table for table in self.all_tables if table.rows and table.header[0] != IN_THE_PAPER],
            has_leading_table=bool(self.tables),
        )

    @property
    def all_pictures(self) -> list[Picture]:
        folded = [picture for topic in self.topics for picture in topic.pictures]
        return [*self.pictures, *folded, *([self.grid] if self.grid else [])]

    @property
    def all_tables(self) -> list[Table]:
        return [*self.tables, *(table for topic in self.topics for table in topic.tables)]
