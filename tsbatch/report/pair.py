"""Describes a pair as the report sees it: its rows of the tables, and its marks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tsbatch.analysis.suspects import Suspect
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.analysis.tables.judging import judged_counts
from tsbatch.marks import MISSING, PARTIAL, UNJUDGED, Mark, in_doubt
from tsbatch.names import slug
from tsbatch.pool import Pool
from tsbatch.report.slow_rows import SlowRows
from tsbatch.state.pair import PairState
from tsbatch.stopping import Stopping

Tables = Mapping[str, list[Row]]
"""The current rows of the result tables, by the table's name."""


def _marks(is_partial: bool, stopping: Stopping, waits: bool, doubts: Sequence[str]) -> list[Mark]:
    applies = {PARTIAL: is_partial, stopping.mark: True, UNJUDGED: waits}
    return [*in_doubt(doubts), *(mark for mark, holds in applies.items() if mark and holds)]


def marks_of(pool: Pool) -> list[Mark]:
    """Return the marks that bear on every figure of a pool. Those of the entropy go where it is shown."""
    judged = judged_counts(pool)
    return _marks(pool.partial, pool.stopping, bool(judged and judged.waiting.any()), pool.in_doubt)


def marks_of_row(row: Row) -> list[str]:
    """Name the marks of a row of a result table. A row with nothing but its pair's names is missing."""
    if "partial" not in row:
        return [MISSING.name]
    marks = _marks(
        row["partial"], stopping_of(row), bool(row.get("unjudged")), (row["in_doubt"] or "").split()
    )
    return [mark.name for mark in marks]


@dataclass(frozen=True)
class ReportedPair:
    """A reported pair is one model on one data set, with its rows of the result tables and its marks."""

    pair_state: PairState
    summary: Row
    """Empty if the pair has no results, as is `voting` if it has not voted."""
    voting: Row
    suspects: Sequence[Suspect] = ()
    slow: SlowRows | None = None
    """Its rows on picking an answer, on diversity and on the token budget. None if it has no results."""

    def marked(self, name: str) -> str:
        """Add the pair's marks to a name, for a figure that also shows other pairs."""
        return f"{name} ({', '.join(self.mark_names)})" if self.mark_names else name

    @property
    def model(self) -> str:
        return self.pair_state.pair.model.label

    @property
    def dataset(self) -> str:
        return self.pair_state.pair.dataset.label

    @property
    def row(self) -> Row:
        """Return its names and its row of `summary`, with the columns of `voting` that this lacks."""
        return {"model": self.model, "dataset": self.dataset} | self.voting | self.summary

    @property
    def name(self) -> str:
        return str(self.pair_state.pair)

    @property
    def folder(self) -> str:
        """Return the folder of the pair's figures, under `figures/`."""
        return f"{slug(self.model)}/{slug(self.dataset)}"

    @property
    def base_temperature(self) -> float | None:
        return self.pair_state.pair.settings.base_temperature

    @property
    def seed(self) -> int:
        return abs(self.pair_state.pair.settings.seed)

    @property
    def mark_names(self) -> list[str]:
        return marks_of_row(self.summary)
