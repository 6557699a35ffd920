"""Charts one temperature against the mix, and scaling K against scaling T."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tsbatch.analysis.passk.budget import BudgetComparison
from tsbatch.analysis.passk.curves import MIXED, Curve, chances
from tsbatch.analysis.passk.scaling import scaling_k_against_t, smallest_subsets
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.analysis.tables.judging import after_judging
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import ORANGE, Axis, Chart, Series, Style, nth_style
from tsbatch.report.figures.charts.common import (
    MIX,
    PASS_AT_K,
    SINGLE,
    K,
    banded,
    standing_on,
    temperatures,
)
from tsbatch.report.words import arm_name, gain
from tsbatch.text import counted, listed

_SOLVED = Axis("solved", "Questions solved (%)", percent=True)
_GAIN = Axis("delta", "Mix minus one temperature (points)", percent=True, includes=(0,))


def one_against_mix(pool: Pool, base: int | None, curves: Mapping[str, Curve]) -> Iterator[Chart]:
    """Chart Pass@K of the base temperature and of the mix, and again after judging if that is done."""
    styles = {"" if base is None else pool.arms[base]: SINGLE, MIXED: MIX}
    if len(found := {label: curves[label] for label in styles if label in curves}) < 2:
        return
    series = [banded(found[label], style) for label, style in styles.items()]
    if judged := after_judging(pool):
        for label, curve in found.items():
            dotted = replace(styles[label], line=":", width=1.0, hollow=True)
            mean = chances(judged, curve.questions, curve.arms, curve.ks).mean(axis=0)
            series.append(
                replace(
                    banded(curve, dotted), label=f"{arm_name(label)}, judged", y=mean, low=None, high=None
                )
            )
    caption = (
        f"The mix splits K evenly over {len(found[MIXED].arms)} temperatures. Where its curve runs on alone, "
        "it has a larger budget. Bands are each curve's own 95% interval; the paired difference is the test."
    )
    title, about = "One temperature against the mix", standing_on(len(found[MIXED].questions), pool)
    yield Chart("one-against-mix", title, caption, K, PASS_AT_K, series, about=about, hides_alone=True)


def equal_budget(
    pool: Pool, by_samples: Mapping[str, list[BudgetComparison]], by_tokens: list[BudgetComparison]
) -> Iterator[Chart]:
    """Chart what each mix gains over the base at equal samples, and what the mix gains at equal tokens."""
    tokens = Axis("tokens", "Generated tokens for each question", "log10")
    for equal, axis, by_label in (("samples", K, by_samples), ("tokens", tokens, {MIXED: by_tokens})):
        mixes = {label: found for label, found in by_label.items() if found and label not in pool.arms}
        if series := [_gains(label, found, nth_style(n)) for n, (label, found) in enumerate(mixes.items())]:
            first = next(iter(mixes.values()))[0]
            title = f"What a mix gains over {arm_name(first.temperature)} at equal {equal}"
            caption = "Above 0 the mix solves more. Bands are paired 95% intervals, each for its own budget."
            about = standing_on(first.difference.questions, pool)
            yield Chart(f"equal-{equal}", title, caption, axis, _GAIN, series, "y=0", about)


def _gains(label: str, found: list[BudgetComparison], style: Style) -> Series:
    """Make a line of the differences at each budget, with their 95 % intervals as a band."""
    differences = [comparison.difference for comparison in found]
    delta, low, high = np.array([(d.delta, d.low, d.high) for d in differences]).T
    more: dict[str, list[Any]] = {
        "mixed": [comparison.mixed for comparison in found],
        "single": [comparison.single for comparison in found],
        "questions": [d.questions for d in differences],
        "rerun_ci_low": [d.rerun_low for d in differences],
        "rerun_ci_high": [d.rerun_high for d in differences],
    }
    x = [comparison.tokens or comparison.mixed_k for comparison in found]
    return Series(label, x, delta, style, low=low, high=high, more=more, arm=label)


def k_against_t(pool: Pool, base_temperature: float | None, control: Pool | None = None) -> Iterator[Chart]:
    """Chart more samples of one temperature against more temperatures.

    K grows at the base, or at a temperature that was given at least twice its samples for the purpose.
    """
    longer = control or pool
    arms, base, sizes = mixed_arms(longer), base_arm(longer, base_temperature), longer.planned.max(axis=0)
    if base is not None and len(arms) and sizes[arms].max() >= 2 * sizes[base]:
        base_temperature = float(longer.temperatures[arms[sizes[arms].argmax()]])
    if scaling := scaling_k_against_t(pool, base_temperature, control):
        single = arm_name(scaling.temperature)
        about = standing_on(scaling.questions, pool) + (f"; K grows in {control.model}" if control else "")
        caption = (
            f"Temperatures join one at a time, the nearest to {single} first. At "
            f"{counted(scaling.equal_k, 'sample')} each, the even mix differs from {single} by "
            f"{gain(scaling.difference)}."
        )
        if scaling.ks[-1] < scaling.samples[-1]:
            caption += f" To compare further, draw {scaling.samples[-1]:,} samples at {single}."
        series = [
            Series(
                f"more samples at {single}", scaling.ks, scaling.by_k, SINGLE, questions=scaling.questions
            ),
            Series(
                "more temperatures",
                scaling.samples,
                scaling.by_temperature,
                MIX,
                more={"added": scaling.added},
                questions=scaling.questions,
            ),
        ]
        name = "k-against-t-control" if control else "k-against-t"
        yield Chart(name, "More samples against more temperatures", caption, K, _SOLVED, series, about=about)


def subsets(pool: Pool) -> Iterator[Chart]:
    """Chart the questions solved as temperatures join from the low end and from the high end."""
    found = smallest_subsets(pool)
    if not found or len(found["low"].added) < 2:
        return
    styles = {"low": Style(SINGLE.colour, "o"), "high": Style(ORANGE, "^", "--")}
    series = [
        Series(f"from the {end} end", temperatures(s.added), s.solved, styles[end], questions=s.questions)
        for end, s in found.items()
    ]
    needs = [
        f"From the {end} end, solving all that is ever solved takes {counted(s.needed, 'temperature')} (T = "
        f"{listed(s.added[: s.needed], 20)})."
        for end, s in found.items()
        if s.needed
    ]
    caption = " ".join(["Temperatures join one at a time, each with all its samples.", *needs])
    x = Axis("temperature", "Last temperature to join")
    yield Chart(
        "smallest-subset",
        "The smallest subset of temperatures",
        caption,
        x,
        _SOLVED,
        series,
        about=standing_on(found["low"].questions, pool),
    )
