"""Tabulates a training: each checkpoint's figures, and where it crosses the reference."""

from typing import Any

from tsbatch.analysis.checkpoints import Crossing, Training
from tsbatch.report.tables.leading import at_every_k, with_k
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, about_training, number, on_data, percent


def checkpoint_rows(training: Training) -> list[dict[str, Any]]:
    """Build the rows of checkpoints.csv: the reference, and then each checkpoint."""
    rows = []
    for each, found in zip(
        (training.reference, *training.checkpoints), (None, *training.crossings), strict=True
    ):
        first, last = each.cells.pass_at_k([1, training.largest_k]).mean(axis=0).tolist()
        rows.append(
            {
                "model": each.model,
                "dataset": each.dataset,
                "reference": training.reference.model,
                "series": each.series,
                "step": each.step,
                "temperature": each.arm,
                "questions": len(each.question_ids),
                "k": training.largest_k,
                "pass_at_1": first,
                "pass_at_k": last,
                "entropy": each.mean_entropy,
                "starts": found and found.starts,
                "crossing_k": found and found.k,
                "crossing_ci_low": found and found.low,
                "crossing_ci_high": found and found.high,
                "partial": each.is_partial,
            }
        )
    return rows


def _crossing_texts(found: Crossing | None) -> list[str]:
    if found is None or found.starts == "level":
        return ["level" if found else NONE, NONE, NONE]
    beyond = f"over {found.largest_k:,}"
    span = beyond if found.low is None else f"{found.low:,} to {number(found.high) if found.high else beyond}"
    return [found.starts, number(found.k) if found.k else f"not by {found.largest_k:,}", span]


def checkpoints(training: Training) -> Table:
    """Tabulate the reference and each checkpoint."""
    found = checkpoint_rows(training)
    rows = [
        [
            row["model"],
            number(row["step"]),
            percent(row["pass_at_1"]),
            number(row["entropy"], ".3f"),
            *_crossing_texts(crossing),
        ]
        for row, crossing in zip(found, (None, *training.crossings), strict=True)
    ]
    header = [
        "Model",
        "Step",
        "Pass@1",
        "Entropy",
        "Starts",
        "Crosses at K",
        "95% interval",
    ]
    note = (
        f"In %, {about_training(training)}. The last three columns set each curve against that of "
        f"{training.reference.model}. The interval holds the K at which neither is surely ahead; if it "
        "begins at 1, not even the lead at the start is sure."
    )
    marks = [["partial"] if row["partial"] else [] for row in found]
    table = Table(f"Checkpoints{on_data(training.reference.dataset)}", header, rows, note, marks=marks)
    by_k = [
        at_every_k(each.cells, training.largest_k) for each in (training.reference, *training.checkpoints)
    ]
    return with_k(table, header.index("Pass@1") + 1, training.largest_k, by_k)
