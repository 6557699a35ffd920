"""One temperature against the mix, and scaling K against scaling T."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tsbatch.analysis.budget import Contest
from tsbatch.analysis.curves import MIXED, Curve, curves
from tsbatch.analysis.judging import after_judging
from tsbatch.analysis.scaling import scaling_k_against_t, smallest_subsets
from tsbatch.analysis.selection import base_arm, mixed_arms
from tsbatch.pool import Pool
from tsbatch.report.chart import ORANGE, Axis, Chart, Series, Style
from tsbatch.report.charts.common import MIX, PASS_AT_K, SINGLE, K, banded, distinct, temperatures
from tsbatch.report.words import arm_name, counted, gain, listed

_SOLVED = Axis("solved", "Questions solved (%)", percent=True)


def one_against_mix(pool: Pool, found: dict[str, Curve], base: int | None) -> Iterator[Chart]:
    if base is None or not {MIXED, pool.arms[base]} <= distinct(found).keys():
        return
    styles = {pool.arms[base]: SINGLE, MIXED: MIX}
    series = [banded(found[label], style) for label, style in styles.items()]
    if judged := after_judging(pool):
        upheld = curves(judged)
        for label, style in styles.items():
            dotted = replace(style, line=":", width=1.0, hollow=True)
            series.append(Series(f"{arm_name(label)}, judged", upheld[label].ks, upheld[label].mean, dotted))
    caption = (
        f"The mix splits K evenly over {len(found[MIXED].arms)} temperatures. Where its curve runs on alone, "
        "it has a larger budget. Bands are each curve's own 95% interval; the paired difference is the test."
    )
    yield Chart("one-against-mix", "One temperature against the mix (Fig. 1d)", caption, K, PASS_AT_K, series)


def equal_budget(contests: Mapping[tuple[str, str], list[Contest]]) -> Iterator[Chart]:
    """`contests` by (what is equal, `base` or `best`)."""
    axes = {"samples": K, "tokens": Axis("tokens", "Generated tokens for each question", "log10")}
    for equal, axis in axes.items():
        series = []
        for rival, style in (("base", SINGLE), ("best", Style(ORANGE, "^"))):
            if found := contests[equal, rival]:
                x = [contest.tokens or contest.mixed_k for contest in found]
                delta, low, high = np.array(
                    [(c.difference.delta, c.difference.low, c.difference.high) for c in found]
                ).T
                label = f"against {arm_name(found[0].temperature)}" if rival == "base" else "against the best"
                more = {"mixed": [c.mixed for c in found], "single": [c.single for c in found]}
                series.append(Series(label, x, delta, style, low=low, high=high, more=more))
        if series:
            yield Chart(
                f"equal-{equal}",
                f"What the mix gains at equal {equal}",
                "Above 0 the mix solves more. Bands are paired 95% intervals over questions, each for its "
                "own budget. The best temperature is chosen on other questions than it is scored on.",
                axis,
                Axis("delta", "Mix minus one temperature (points)", percent=True, includes=(0,)),
                series,
                guide="y=0",
            )


def k_against_t(pool: Pool, base_temperature: float | None, control: Pool | None = None) -> Iterator[Chart]:
    """K grows at the base, or at a temperature that was given at least twice its samples for the purpose."""
    longer = control or pool
    arms, base, sizes = mixed_arms(longer), base_arm(longer, base_temperature), longer.planned.max(axis=0)
    if base is not None and len(arms) and sizes[arms].max() >= 2 * sizes[base]:
        base_temperature = float(longer.temperatures[arms[sizes[arms].argmax()]])
    if scaling := scaling_k_against_t(pool, base_temperature, control):
        single = arm_name(scaling.temperature)
        caption = (
            f"Temperatures join one pool at a time, the nearest to {single} first. At "
            f"{counted(scaling.equal_k, 'sample')} each, the even mix differs from {single} by "
            f"{gain(scaling.difference)}."
        )
        if scaling.ks[-1] < scaling.samples[-1]:
            caption += f" To compare further, sample {single} {scaling.samples[-1]:,} times."
        series = [
            Series(f"more samples at {single}", scaling.ks, scaling.by_k, SINGLE),
            Series(
                "more temperatures",
                scaling.samples,
                scaling.by_temperature,
                MIX,
                more={"added": scaling.added},
            ),
        ]
        yield Chart("k-against-t", "Scaling K against scaling T (Fig. 3c)", caption, K, _SOLVED, series)


def subsets(pool: Pool) -> Iterator[Chart]:
    found = smallest_subsets(pool)
    if not found or len(found["low"].added) < 2:
        return
    styles = {"low": Style(SINGLE.colour, "o"), "high": Style(ORANGE, "^", "--")}
    series = [
        Series(f"from the {end} end", temperatures(s.added), s.solved, styles[end])
        for end, s in found.items()
    ]
    needs = [
        f"From the {end} end, Pass@All needs {counted(s.needed, 'temperature')} (T = "
        f"{listed(s.added[: s.needed], 20)})."
        for end, s in found.items()
        if s.needed
    ]
    caption = " ".join(["Whole pools join one at a time.", *needs])
    x = Axis("temperature", "Last temperature to join")
    yield Chart(
        "smallest-subset", "The smallest subset of temperatures (Fig. 5c)", caption, x, _SOLVED, series
    )
