"""Charts each temperature and schedule on its own: Pass@K and Avg@N."""

from collections.abc import Iterator, Mapping

from tsbatch.analysis.difficulty import Accuracy
from tsbatch.analysis.passk.curves import Curve
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import Axis, Chart, Series, nth_style
from tsbatch.report.figures.charts.common import (
    PASS_AT_K,
    TEMPERATURE,
    K,
    arm_styles,
    questions_column,
    standing_on,
    temperatures,
)
from tsbatch.report.words import MINUS, arm_name


def _lines(pool: Pool, found: dict[str, Curve], value: str) -> list[Series]:
    """Make a line of each curve's attribute `value`."""
    styles = arm_styles(pool.arms, pool.mixes)
    return [
        Series(
            arm_name(label),
            curve.ks,
            getattr(curve, value),
            styles[label],
            low=curve.low if value == "mean" else None,
            high=curve.high if value == "mean" else None,
            more=questions_column(len(curve.questions), curve.ks),
            arm=label,
        )
        for label, curve in found.items()
    ]


def _about(pool: Pool, found: dict[str, Curve]) -> str:
    """Say which questions the curves share."""
    return standing_on(len(next(iter(found.values())).questions), pool)


def pass_at_k(pool: Pool, found: dict[str, Curve]) -> Iterator[Chart]:
    """Chart each curve's Pass@K, and also -log Pass@K if any point lies between 0 and 1."""
    if found:
        caption = "The chance that at least one of K samples is correct, as a mean over questions."
        series = _lines(pool, found, "mean")
        yield Chart(
            "pass-at-k",
            "Pass@K at each temperature",
            caption,
            K,
            PASS_AT_K,
            series,
            about=_about(pool, found),
        )
    if any(((curve.mean > 0) & (curve.mean < 1)).any() for curve in found.values()):
        yield Chart(
            "negative-log-pass-at-k",
            f"{MINUS}log Pass@K",
            "A power law is a straight line here, and a curve that bends flat has stopped gaining. Points at "
            "which Pass@K is 0 or 1 have no place on this scale.",
            K,
            Axis("negative_log_pass_at_k", f"{MINUS}ln Pass@K (log scale)", "log10"),
            _lines(pool, found, "negative_log"),
            about=_about(pool, found),
        )


def average(accuracies: Mapping[str, Accuracy]) -> Iterator[Chart]:
    """Chart Avg@N against temperature: a line for each accuracy, with its interval."""
    series: list[Series] = []
    for label, found in accuracies.items():
        x, more = temperatures(found.labels), {"questions": [found.questions] * len(found.labels)}
        style = nth_style(len(series))
        series.append(Series(label, x, found.mean, style, low=found.low, high=found.high, more=more))
        if found.final is not None and len(accuracies) == 1:
            series.append(Series("last step alone", x, found.final, nth_style(1), more=more))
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
