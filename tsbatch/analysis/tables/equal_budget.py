"""Builds the rows of `equal_budget`, and pools a model's data sets into those of `overall`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tsbatch.analysis.intervals import Difference, Moments, pooled_difference
from tsbatch.analysis.passk.budget import BudgetComparison
from tsbatch.analysis.passk.curves import mixes
from tsbatch.analysis.selection import labels_of
from tsbatch.analysis.tables.columns import COLUMNS, Row, rows
from tsbatch.pool import Pool


def difference_values(difference: Difference) -> Row:
    """Give the columns that describe a difference, with both of its intervals."""
    return {
        "questions": difference.questions,
        "delta": difference.delta,
        "ci_low": difference.low,
        "ci_high": difference.high,
        "rerun_ci_low": difference.rerun_low,
        "rerun_ci_high": difference.rerun_high,
        "outcome": difference.outcome,
        "rerun_outcome": difference.rerun_outcome,
        "spread": difference.spread,
        "rerun_error": difference.rerun_error,
        "questions_needed": difference.questions_needed,
        "samples_needed": difference.samples_needed,
        "samples": difference.samples,
    }


def sharp_values(k: int | None, difference: Difference | None) -> Row:
    """Give the columns of a difference at the largest K that has a rerun interval. They may be empty."""
    return {
        "sharp_k": k,
        "sharp_delta": difference and difference.delta,
        "sharp_ci_low": difference and difference.rerun_low,
        "sharp_ci_high": difference and difference.rerun_high,
        "sharp_outcome": difference and difference.rerun_outcome,
        "samples_needed": difference and difference.samples_needed,
    }


def pooled_values(parts: Sequence[Row]) -> Row:
    """Give those columns for all questions of several rows together."""
    moments = [Moments(**{name: part[name] for name in Moments._fields if name in part}) for part in parts]
    return difference_values(pooled_difference(moments))


def equal_budget_rows(pool: Pool, comparisons: Mapping[str, Sequence[BudgetComparison]]) -> list[Row]:
    """Build a row for each mix and K. A mix that is only the base temperature again gets none."""
    table = []
    for label, arms in mixes(pool).items():
        for comparison in comparisons.get(label, ()):
            values = {
                "mix": label,
                "k": comparison.k,
                "mix_pass_at_k": comparison.mixed,
                "base_pass_at_k": comparison.single,
                "base_temperature": comparison.temperature,
                "mixed_temperatures": " ".join(labels_of(pool, arms)),
            }
            if comparison.difference.outcome != "identical":
                table += rows("equal_budget", pool, 1, values | difference_values(comparison.difference))
    return table


def overall_rows(equal_budget: Iterable[Row]) -> list[Row]:
    """Pool the rows of each model and mix over its data sets, at every K that all of them have.

    A model with one data set gets no rows.
    """
    groups: dict[tuple[str, str], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in equal_budget:
        groups[row["model"], row["mix"]][row["k"]].append(row)
    return [
        _overall_row(parts)
        for by_k in groups.values()
        for _, parts in sorted(by_k.items())
        if len(parts) == len(by_k[1]) > 1
    ]


def _overall_row(parts: Sequence[Row]) -> Row:
    doubts = dict.fromkeys(kind for part in parts for kind in (part["in_doubt"] or "").split())
    values = {
        "model": parts[0]["model"],
        "datasets": ", ".join(part["dataset"] for part in parts),
        "mix": parts[0]["mix"],
        "k": parts[0]["k"],
        **pooled_values(parts),
        "partial": any(part["partial"] for part in parts),
        "early_exit": parts[0]["early_exit"],
        "in_doubt": " ".join(doubts) or None,
    }
    return {name: values[name] for name in COLUMNS["overall"]}
