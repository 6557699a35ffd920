"""Figures of several models or data sets."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tsbatch.analysis.compare import on_common_questions, overlap
from tsbatch.analysis.curves import MIXED, curves
from tsbatch.analysis.intervals import Difference
from tsbatch.analysis.selection import base_arm
from tsbatch.pool import Pool
from tsbatch.report.chart import BLACK, BLUE, ORANGE, Axis, Chart, Series, Style
from tsbatch.report.charts.common import PASS_AT_K, K, distinct
from tsbatch.report.words import arm_name, counted, shortened


def gains(differences: Mapping[str, Difference]) -> Iterator[Chart]:
    if len(differences) < 2:
        return
    delta, low, high = ([getattr(d, name) for d in differences.values()] for name in ("delta", "low", "high"))
    yield Chart(
        "equal-budget",
        "What the mix gains at equal samples",
        "The mix minus the base temperature, with paired 95% intervals that are not corrected for their "
        "number.",
        Axis("delta", "Mix minus base temperature (points)", percent=True, includes=(0,)),
        Axis("pair", "", names=list(differences)),
        [Series("mix minus base", delta, range(len(delta)), Style(BLACK, "o", ""), "ranges", low, high)],
        guide="x=0",
    )


def against_reference(
    pool: Pool, reference: Pool, bases: tuple[float | None, float | None]
) -> Iterator[Chart]:
    series = []
    for side, base, style in zip(
        on_common_questions(pool, reference), bases, (Style(BLUE, "o"), Style(ORANGE, "^")), strict=True
    ):
        found, arm = distinct(curves(side)), base_arm(side, base)
        if arm is None or side.arms[arm] not in found:
            return
        for label, look in ((side.arms[arm], replace(style, line="--", hollow=True)), (MIXED, style)):
            if curve := found.get(label):
                more = {
                    "of": [side.model] * len(curve.ks),
                    "questions": [len(curve.questions)] * len(curve.ks),
                }
                series.append(
                    Series(
                        f"{shortened(side.model, 33)}, {arm_name(label)}",
                        curve.ks,
                        curve.mean,
                        look,
                        more=more,
                    )
                )
    about = f"against {reference.model}"
    caption = (
        "Each at its base temperature and, if it has several, at their mix, on the questions that both have."
    )
    if split := overlap(pool, reference):
        about += f", which alone solves {len(split.only_reference)} and alone fails {len(split.only_model)}"
        caption += (
            f" Only {pool.model} solves {counted(len(split.only_model), 'question')}, only {reference.model} "
            f"solves {len(split.only_reference):,}, both {len(split.both):,} and neither "
            f"{len(split.neither):,}."
        )
    title = f"{pool.model} against {reference.model}, on {pool.dataset} (Fig. 3d)"
    yield Chart("against-reference", title, caption, K, PASS_AT_K, series, about=about)
