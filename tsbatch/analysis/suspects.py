"""Names the results that should not be taken at face value, all in one form.

`traces/suspects.py` gathers them, and the aggregate stage stores them as the table `suspects`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args

import numpy as np

from tsbatch.analysis import repeats
from tsbatch.pool import Pool
from tsbatch.text import listed

Severity = Literal["severe", "warning", "note"]
"""`severe`: the figures are probably wrong. `warning`: they may be off. `note`: they need this context."""


@dataclass(frozen=True)
class Suspect:
    """A suspect is one reason to doubt the results of a pair, with what to do about it."""

    model: str
    dataset: str
    kind: str
    """A fixed word for programs, such as `repeated` or `truncated`."""
    severity: Severity
    cause: str
    """Whole sentences that say what was seen and what it does to the figures. They do not name the pair."""
    fix: str
    """What to do. A command stands whole between backticks, with `RUN` for the run's folder."""

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}: {self.cause} {self.fix}"

    def as_row(self) -> dict[str, Any]:
        return asdict(self)


def worst_first(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Sort by severity. Suspects of one severity keep their order."""
    return sorted(suspects, key=lambda suspect: get_args(Severity).index(suspect.severity))


def from_rows(rows: Iterable[dict[str, Any]]) -> list[Suspect]:
    """Read rows of the table `suspects`, and return them worst first."""
    return worst_first(Suspect(*(row[field.name] for field in fields(Suspect))) for row in rows)


def suspects_of(pool: Pool, max_tokens: int | None = None) -> list[Suspect]:
    """Find what the arrays alone show to be suspect. `max_tokens` is `analysis.max_tokens`."""
    return [*_repeated(pool), *_of_unknown_length(pool, max_tokens)]


def _repeated(pool: Pool) -> Iterator[Suspect]:
    if evidence := _evidence_of_repeats(pool):
        yield Suspect(
            pool.model,
            pool.dataset,
            "repeated",
            "severe",
            "Samples above temperature 0 repeat each other, as from a cache or a fixed seed, so Pass@K at "
            "one temperature is too low, and a gain from mixing is not real. "
            f"{evidence[0].upper()}{evidence[1:]}.",
            "Draw the samples again, with no cache and a different seed for each.",
        )


def _evidence_of_repeats(pool: Pool) -> str | None:
    if stuck := repeats.stuck_cells(pool):
        return (
            f"two traces of a question differ {stuck.within:.0%} of the time at one temperature, but "
            f"{stuck.between:.0%} of the time at neighbouring ones (T = {listed(stuck.arms, 4)})"
        )
    if arms := repeats.unvarying_arms(pool):
        return f"at T = {listed(arms, 4)}, all traces of a question are alike"
    if period := repeats.period(pool):
        return f"the same traces come back after every {period} samples"
    return None


def _of_unknown_length(pool: Pool, max_tokens: int | None) -> Iterator[Suspect]:
    if max_tokens and (unknown := int(pool.n.sum() - np.count_nonzero(pool.tokens >= 0))):
        yield Suspect(
            pool.model,
            pool.dataset,
            "unknown_length",
            "warning",
            f"{unknown:,} of {pool.n.sum():,} traces have no count of tokens, so analysis.max_tokens cuts "
            "none of them off.",
            "Import them with a column `tokens`, or remove analysis.max_tokens.",
        )
