"""Charts a training: Pass@K and entropy against the step, and every checkpoint's curve."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.intervals import mean_interval
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.ranking import Entrant
from tsbatch.names import slug
from tsbatch.report.figures.chart import MARKERS, Axis, Chart, Series, Style, nth_style
from tsbatch.report.figures.charts.common import MIX, PASS_AT_K, K
from tsbatch.report.figures.picture import Picture
from tsbatch.report.words import about_training, marks_among, shortened

STEP = Axis("step", "Training step", "count")
_LINES = ("-", "--", ":")


def _name(series: str | None) -> str:
    return shortened(series or "checkpoints", 33)


def _more(line: list[Entrant]) -> dict[str, list]:
    return {"of": [each.model for each in line], "questions": [len(each.question_ids) for each in line]}


def pass_at_k_by_step(training: Training) -> Iterator[Chart]:
    """Chart Pass@K against the step, at K = 1, at the largest K and at one between."""
    grid = k_grid(training.largest_k)
    ks = np.unique(grid[[0, len(grid) // 2, -1]])
    lines, series = training.lines(), []
    for number, (name, line) in enumerate(lines.items()):
        mean, low, high = mean_interval(np.stack([each.cells.pass_at_k(ks) for each in line], axis=2))
        for row, k in enumerate(ks.tolist()):
            label, style = f"Pass@{k:,}", nth_style(row)
            if len(lines) > 1:
                label, style = f"{_name(name)}, {label}", replace(nth_style(number), line=_LINES[row])
            steps, more = [each.step or 0 for each in line], {"k": [k] * len(line), **_more(line)}
            series.append(Series(label, steps, mean[row], style, low=low[row], high=high[row], more=more))
    caption = (
        "Training often lifts Pass@1 while Pass@K at a large K stays level or falls. Bands are 95% intervals."
    )
    title = f"Pass@K through training, on {training.reference.dataset}"
    yield Chart("pass-at-k-by-step", title, caption, STEP, PASS_AT_K, series, about=about_training(training))


def entropy_by_step(training: Training) -> Iterator[Chart]:
    """Chart the mean entropy against the step, if it is known."""
    series = []
    for number, (name, line) in enumerate(training.lines().items()):
        if known := [each for each in line if each.mean_entropy is not None]:
            steps, entropies = (
                [each.step or 0 for each in known],
                [each.mean_entropy or 0.0 for each in known],
            )
            series.append(Series(_name(name), steps, entropies, nth_style(number), more=_more(known)))
    if series:
        y = Axis("entropy", "Entropy (nats)", includes=(0,))
        caption = "How unsure the model was of its next token. As this falls, its samples grow more alike."
        title = f"Entropy through training, on {training.reference.dataset}"
        yield Chart(
            "entropy-by-step",
            title,
            caption,
            STEP,
            y,
            series,
            about=about_training(training),
            has_key=len(series) > 1,
        )


def all_curves(training: Training) -> Iterator[Chart]:
    """Chart the Pass@K of the reference and of every checkpoint, whose colour stands for its step."""
    ks, names = k_grid(training.largest_k), list(dict.fromkeys(each.series for each in training.checkpoints))
    steps = [each.step for each in training.checkpoints if each.step is not None]
    series = []
    for each in training.everyone:
        if each is training.reference:
            style = MIX
        elif each.step is None:
            style = replace(nth_style(6), hollow=True)
        else:
            shade = 0.1 + 0.8 * (each.step - min(steps)) / max(max(steps) - min(steps), 1)
            number = names.index(each.series)
            look = (
                to_hex(colormaps["viridis"](shade)),
                MARKERS[number % len(MARKERS)],
                _LINES[number % len(_LINES)],
            )
            style = Style(*look, width=1.0, size=3, level=each.step if len(names) == 1 else None)
        mean, low, high = mean_interval(each.cells.pass_at_k(ks))
        more = {"step": [each.step] * len(ks), **_more([each] * len(ks))}
        series.append(Series(shortened(each.model, 33), ks, mean, style, low=low, high=high, more=more))
    caption = (
        f"The bold line is the reference, {training.reference.model}. The table says where each crosses it."
    )
    title = f"Pass@K of every checkpoint, on {training.reference.dataset}"
    yield Chart(
        "checkpoints", title, caption, K, PASS_AT_K, series, about=about_training(training), levels="Step"
    )


def training_pictures(training: Training, place: str) -> list[Picture]:
    """List all pictures of a training, the most telling first, with their files under `place`."""
    dataset, marks = training.reference.dataset, marks_among(training.everyone)
    charts = [*pass_at_k_by_step(training), *all_curves(training), *entropy_by_step(training)]
    return [
        Picture(chart, f"{place}/checkpoints/{slug(dataset)}", {"dataset": dataset}, marks)
        for chart in charts
    ]
