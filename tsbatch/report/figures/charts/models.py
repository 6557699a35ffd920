"""Charts several models or data sets together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tsbatch.analysis.compare import ModelMix, on_common_questions
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import curves_together
from tsbatch.analysis.ranking import Ranking
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import BLUE, COLOURS, ORANGE, Axis, Chart, Series, Style, nth_style
from tsbatch.report.figures.charts.common import MIX, PASS_AT_K, K, banded
from tsbatch.report.words import arm_name, on_data, shortened
from tsbatch.text import counted


def _model_style(model: str, order: Sequence[str]) -> Style:
    """Give a model the same look in every figure. Past the colours' end, its line changes too."""
    number = order.index(model)
    return replace(nth_style(number), line=("-", "--", ":")[number // len(COLOURS) % 3])


def side_by_side(ranking: Ranking, order: Sequence[str]) -> Chart:
    """Chart each model's Pass@K on one data set, the best first. `order` lists all models of the run."""
    series = [
        banded(ranking.curves[one.model], _model_style(one.model, order), one.model)
        for one in ranking.entrants
    ]
    caption = "The chance that at least one of K samples is correct, with each model at its base temperature."
    title = f"Pass@K of each model{on_data(ranking.dataset)}"
    about = f"on {counted(ranking.questions, 'question')}"
    return Chart("models", title, caption, K, PASS_AT_K, series, about=about)


def by_dataset(rankings: Sequence[Ranking], order: Sequence[str]) -> Iterator[Chart]:
    """Chart each model's Pass@1 on each data set, with its interval, if there are several data sets."""
    series = []
    for model in order if len(rankings) > 1 else ():
        found = {x: ranking.curves[model] for x, ranking in enumerate(rankings) if model in ranking.curves}
        if found:
            mean, low, high = (
                [getattr(c, name)[0] for c in found.values()] for name in ("mean", "low", "high")
            )
            shift = 0.6 * ((order.index(model) + 0.5) / len(order) - 0.5)
            more = {"questions": [len(curve.questions) for curve in found.values()]}
            style = replace(_model_style(model, order), line="", size=5)
            series.append(
                Series(model, np.add(list(found), shift), mean, style, low=low, high=high, more=more)
            )
    if series:
        x = Axis("dataset", "", names=[ranking.dataset for ranking in rankings])
        y = Axis("pass_at_1", "Pass@1 (%)", percent=True)
        caption = "The share of traces that are correct at the base temperature, with 95% intervals."
        yield Chart("data-sets", "Accuracy on each data set", caption, x, y, series, has_key=len(series) > 1)


def model_mix(mix: ModelMix, dataset: str) -> Iterator[Chart]:
    """Chart Pass@K of a mix of models, beside each of them and the reference."""
    series = [
        banded(curve, MIX if name == mix.name else nth_style(number), shortened(name, 60))
        for number, (name, curve) in enumerate(mix.curves.items())
    ]
    if series:
        caption = "Each model is at its base temperature, and the mix splits K evenly over its models."
        about = f"on {counted(len(mix.curves[mix.name].questions), 'question')}"
        yield Chart("model-mix", f"A mix of models, on {dataset}", caption, K, PASS_AT_K, series, about=about)


def against_reference(
    pool: Pool, reference: Pool, bases: tuple[float | None, float | None]
) -> Iterator[Chart]:
    """Chart Pass@K of a model and its reference, each at its base temperature and at its mix."""
    sides = on_common_questions(pool, reference)
    wanted, looks, offset = {}, {}, 0
    for side, base, style in zip(sides, bases, (Style(BLUE, "o"), Style(ORANGE, "^")), strict=True):
        if (arm := base_arm(side, base)) is None:
            return
        lines = [(arm_name(side.arms[arm]), np.array([arm]), replace(style, line="--", hollow=True))]
        if len(mix := mixed_arms(side)) > 1:
            lines.append(("mixed", mix, style))
        for label, arms, look in lines:
            wanted[f"{offset} {label}"] = offset + arms
            looks[f"{offset} {label}"] = f"{shortened(side.model, 33)}, {label}", side.model, look
        offset += len(side.arms)
    if not (found := curves_together(Cells.side_by_side([cells_of(side) for side in sides]), wanted)):
        return
    series = []
    for key, curve in found.items():
        name, model, look = looks[key]
        series.append(banded(curve, look, name, of=[model] * len(curve.ks)))
    questions = counted(len(curve.questions), "question")
    caption = "Each is at its base temperature and, if it has several, at their mix."
    title = f"{pool.model} against {reference.model}{on_data(pool.dataset)}"
    about = f"against {reference.model}, on {questions}"
    yield Chart("against-reference", title, caption, K, PASS_AT_K, series, about=about)
