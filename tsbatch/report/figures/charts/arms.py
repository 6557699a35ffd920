"""Charts each temperature and schedule on its own: Pass@K and Avg@N."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tsbatch.analysis.difficulty import Accuracy
from tsbatch.analysis.passk.curves import Curve
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import Axis, Chart, Series, nth_style
from tsbatch.report.figures.charts.common import (
    PASS_AT_K,
    TEMPERATURE,
    K,
    arm_styles,
    banded,
    standing_on,
    temperatures,
)
from tsbatch.report.words import MINUS


def pass_at_k(pool: Pool, found: dict[str, Curve]) -> Iterator[Chart]:
    """Chart each curve's Pass@K, and also -log Pass@K if any point lies between 0 and 1."""
    if not found:
        return
    styles, about = (
        arm_styles(pool.arms, pool.mixes),
        standing_on(len(next(iter(found.values())).questions), pool),
    )
    lines = [banded(curve, styles[label]) for label, curve in found.items()]
    caption = "The chance that at least one of K samples is correct, as a mean over questions."
    yield Chart("pass-at-k", "Pass@K at each temperature", caption, K, PASS_AT_K, lines, about=about)
    if any(((curve.mean > 0) & (curve.mean < 1)).any() for curve in found.values()):
        yield Chart(
            "negative-log-pass-at-k",
            f"{MINUS}log Pass@K",
            "A power law is a straight line here, and a curve that bends flat has stopped gaining. Points at "
            "which Pass@K is 0 or 1 have no place on this scale.",
            K,
            Axis("negative_log_pass_at_k", f"{MINUS}ln Pass@K (log scale)", "log10"),
            [replace(line, y=found[line.arm].negative_log, low=None, high=None) for line in lines],
            about=about,
        )


def average(accuracies: Mapping[str, Accuracy]) -> Iterator[Chart]:
    """Chart Avg@N against temperature: a line for each accuracy, with its interval."""
    series: list[Series] = []
    for label, found in accuracies.items():
        x, style, count = temperatures(found.labels), nth_style(len(series)), found.questions
        series.append(Series(label, x, found.mean, style, low=found.low, high=found.high, questions=count))
        if found.final is not None and len(accuracies) == 1:
            series.append(Series("last step alone", x, found.final, nth_style(1), questions=count))
    if any(len(line.x) > 1 for line in series):
        sizes = ", ".join(f"{found.questions:,}" for found in accuracies.values())
        caption = f"The share of traces that are correct, on {sizes} questions."
        caption += " A band is a 95% interval."
        y = Axis("avg", "Traces correct, Avg@N (%)", percent=True, includes=(0, 1))
        yield Chart(
            "avg-at-n",
            "Accuracy against temperature",
            caption,
            TEMPERATURE,
            y,
            series,
            has_key=len(series) > 1,
        )
