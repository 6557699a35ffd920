"""Tabulates a training: each checkpoint's figures, and where it crosses the reference."""

from typing import Any

import numpy as np

from tsbatch.analysis.checkpoints import Crossing, Training
from tsbatch.marks import PARTIAL
from tsbatch.report.tables.leading import BRIEF_MODELS, at_every_k, brief, with_k
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, about_training, number, on_data, percent


def checkpoint_rows(training: Training) -> list[dict[str, Any]]:
    """Build the rows of checkpoints.csv: the reference, and then each checkpoint."""
    rows = []
    for each, found in zip(training.everyone, (None, *training.crossings), strict=True):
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
                "pass_at_1": each.at(1).value,
                "pass_at_k": each.at(training.largest_k).value,
                "entropy": each.mean_entropy,
                "starts": found and found.starts,
                "crossing_k": found and found.k,
                "crossing_ci_low": found and found.low,
                "crossing_ci_high": found and found.high,
                "partial": PARTIAL.name in each.marks,
                "in_doubt": " ".join(each.in_doubt) or None,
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
    everyone, k = training.everyone, training.largest_k
    rows = []
    for each, crossing in zip(everyone, (None, *training.crossings), strict=True):
        figures = number(each.step), percent(each.at(1).value), number(each.mean_entropy, ".3f")
        rows.append([each.model, *figures, *_crossing_texts(crossing)])
    header = ["Model", "Step", "Pass@1", "Entropy", "Starts", "Crosses at K", "95% interval"]
    note = (
        f"In %, {about_training(training)}. The last three columns set each curve against that of "
        f"{training.reference.model}. The interval holds the K at which neither is surely ahead; if it "
        "begins at 1, not even the lead at the start is sure."
    )
    marks = [each.marks for each in everyone]
    best = np.argmax([[each.at(1).value, each.at(k).value] for each in everyone], axis=0).tolist()
    shown = brief(range(len(rows)), [0, len(rows) - 1, *best], BRIEF_MODELS)
    table = Table(
        f"Checkpoints{on_data(training.reference.dataset)}", header, rows, note, marks=marks, brief=shown
    )
    return with_k(table, k, [at_every_k(each.cells, k) for each in everyone])
