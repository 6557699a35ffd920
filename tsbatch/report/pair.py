"""This module describes a pair as the report sees it: its rows of the tables, and its marks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tsbatch.analysis.suspects import Suspect
from tsbatch.analysis.tables.columns import Row
from tsbatch.analysis.tables.judging import judged_counts
from tsbatch.names import slug
from tsbatch.pool import Pool
from tsbatch.report.slow_rows import SlowRows
from tsbatch.state.pair import PairState

Tables = Mapping[str, list[Row]]
"""The current rows of the result tables, by the table's name."""


class Mark(NamedTuple):
    """A mark is a caveat that is shown beside every figure that it bears on."""

    name: str
    meaning: str


MISSING = Mark("missing", "It has no results yet. `tsbatch status` says why.")
PARTIAL = Mark("partial", "Some traces are still missing, so its figures may change.")
EARLY_EXIT = Mark(
    "early exit", "Sampling stopped early, which biases Pass@K and Avg@N, so those figures are withheld."
)
SETTLED = Mark(
    "settled",
    "Cells stopped once they held enough correct traces. Pass@K, entropy and lengths are corrected for that. "
    "Votes and the shares of lost traces come from the first wave, and counts are of what was drawn. The "
    "test of preferences has fewer traces, and finds less.",
)
UNJUDGED = Mark("unjudged", "Correct traces still wait for the judge, so judged figures are left empty.")
ENTROPY_MARKS = {
    "lower_bound": Mark(
        "entropy is a lower bound", "Its entropy comes from the top log-probabilities alone, and is too low."
    ),
    "imported": Mark("imported entropy", "Its entropy was measured elsewhere, by a method unknown here."),
}


def marks_of(pool: Pool) -> list[Mark]:
    """Return the marks that bear on every figure of a pool.

    Those of the entropy go only where it is shown.
    """
    judged = judged_counts(pool)
    waits = judged and judged.waiting.any()
    applies = {PARTIAL: pool.partial, EARLY_EXIT: pool.is_biased, SETTLED: pool.settled, UNJUDGED: waits}
    return [mark for mark, holds in applies.items() if holds]


def marks_of_row(row: Row) -> list[Mark]:
    """Return the marks that a row of a result table shows, for a caller that has no pool at hand."""
    stopped = SETTLED if row.get("early_exit") == "settled" else EARLY_EXIT
    applies = {PARTIAL: row["partial"], stopped: row.get("early_exit"), UNJUDGED: row.get("unjudged")}
    return [mark for mark, holds in applies.items() if holds]


@dataclass(frozen=True)
class ReportedPair:
    """A reported pair is one model on one data set, with its rows of the result tables and its marks."""

    pair_state: PairState
    summary: Row
    """Empty if the pair has no results, as is `voting` if it has not voted."""
    voting: Row
    marks: list[Mark]
    suspects: Sequence[Suspect] = ()
    slow: SlowRows | None = None
    """Its rows on picking an answer, on diversity and on the token budget. None if it has no results."""
    gap: str = ""
    """The sentence that says which of its samples are missing, if any are."""

    def marked(self, name: str) -> str:
        """Add the pair's marks to a name, for a figure that also shows other pairs."""
        return f"{name} ({', '.join(self.mark_names)})" if self.marks else name

    @property
    def model(self) -> str:
        return self.pair_state.pair.model.label

    @property
    def dataset(self) -> str:
        return self.pair_state.pair.dataset.label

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
        return [mark.name for mark in self.marks]
