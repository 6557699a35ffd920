"""Names the results that should not be taken at face value, all in one form.

The aggregate stage stores them as the table `suspects`. The terminal and the page list them, worst first.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args

import numpy as np

from tsbatch.analysis import repeats
from tsbatch.analysis.tally import count, doubt_counts, ratio
from tsbatch.pool import Pool
from tsbatch.text import counted, listed
from tsbatch.verdicts import Doubt, Verdict

Severity = Literal["severe", "warning", "note"]
"""`severe`: the figures are probably wrong. `warning`: they may be off. `note`: they need this context."""

MANY_TRUNCATED, TOO_MANY_TRUNCATED = 0.1, 0.25
"""Shares of traces. Over a whole pool they make a warning and a severe one; at one arm, the second warns."""
MANY_UNANSWERED = 0.5
"""The share of all traces that end by themselves without an answer, from which the extraction is doubted."""
MANY_DOUBTFUL = 0.05
"""The share of all traces that are doubtful and not correct, from which they make a warning."""
FEWEST_TRACES = 20
"""An arm with fewer is not named for its share of truncated traces."""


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
    """Find what is suspect in a pool's traces. `max_tokens` is `analysis.max_tokens`."""
    found = [*_repeated(pool), *_unanswered(pool), *_truncated(pool, max_tokens), *_doubtful(pool)]
    return worst_first([*found, *_of_unknown_length(pool, max_tokens)])


def _repeated(pool: Pool) -> Iterator[Suspect]:
    if evidence := _evidence_of_repeats(pool):
        yield Suspect(
            pool.model,
            pool.dataset,
            "repeated",
            "severe",
            f"Samples above temperature 0 repeat each other, as from a cache or a fixed seed: {evidence}. "
            "Pass@K at one temperature is then too low, and a gain from mixing temperatures is not real.",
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


def _unanswered(pool: Pool) -> Iterator[Suspect]:
    unanswered = np.count_nonzero((pool.verdict == Verdict.NO_ANSWER.value) & ~pool.truncated)
    if unanswered and unanswered >= MANY_UNANSWERED * (traces := int(pool.n.sum())):
        yield Suspect(
            pool.model,
            pool.dataset,
            "unanswered",
            "warning",
            f"No answer was found in {unanswered:,} of {traces:,} traces, though they were not truncated.",
            "Read some with `tsbatch show`. If they give their answers in another form, set `extract`, or "
            "import them again with --extract.",
        )


def _doubtful(pool: Pool) -> Iterator[Suspect]:
    if pool.doubt is None or not pool.doubt.any():
        return
    counts = {doubt: np.count_nonzero(pool.doubt == doubt.value) for doubt in Doubt if doubt}
    reasons = ", ".join(f"{doubt.reason}: {found:,}" for doubt, found in counts.items() if found)
    (not_correct, solved), traces = doubt_counts(pool), int(pool.n.sum())
    cause = f"The rules may have misread {sum(counts.values()):,} of {traces:,} traces ({reasons})."
    cause += f" {not_correct:,} of them count as not correct, and doubtful traces alone solve"
    fix = "Read some: `tsbatch export` gives each trace's `doubt`."
    if counts[Doubt.FURTHER_QUESTION]:
        fix += (
            ' If the model runs on to questions of its own, sample with `stop: ["\\nQuestion:"]` or the like.'
        )
    severity: Severity = "warning" if solved or not_correct >= MANY_DOUBTFUL * traces else "note"
    yield Suspect(
        pool.model, pool.dataset, "doubtful", severity, f"{cause} {counted(solved, 'question')}.", fix
    )


def _truncated(pool: Pool, max_tokens: int | None) -> Iterator[Suspect]:
    # A cell that is not solved gets more traces under early exit, so cells count alike and traces do not.
    pool = pool.fair_part() or pool
    shares = ratio(count(pool.truncated), pool.n)
    cells = np.count_nonzero(pool.n, axis=0)
    by_arm = ratio(np.nansum(shares, axis=0), cells)
    weights = cells * pool.full_sizes.max(axis=0, initial=0)
    overall = float(ratio(np.nansum(by_arm * weights), weights.sum()))
    high = np.flatnonzero((by_arm >= TOO_MANY_TRUNCATED) & (pool.n.sum(axis=0) >= FEWEST_TRACES))
    if not (overall >= MANY_TRUNCATED or len(high)):
        return
    cause = f"{overall:.0%} of the traces were truncated by {'analysis.' if max_tokens else ''}max_tokens"
    if len(high) and by_arm[worst := high[by_arm[high].argmax()]] > overall + 0.05:
        cause += f", and {by_arm[worst]:.0%} of those at {pool.arms[worst]}"
    cause += ". The figures show what the model does within that limit, and may understate what it can do."
    severity: Severity = "severe" if overall >= TOO_MANY_TRUNCATED else "warning"
    fix = "Raise max_tokens. The report's token_budget.csv shows accuracy against the limit."
    if max_tokens:
        severity, fix = "note", "Remove analysis.max_tokens to count every trace whole."
    yield Suspect(pool.model, pool.dataset, "truncated", severity, cause, fix)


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
