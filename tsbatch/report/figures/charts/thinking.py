"""Charts thinking longer against sampling more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tsbatch.analysis.thinking import Thinker
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import Axis, Chart, Series, nth_style
from tsbatch.report.figures.charts.common import MIX, banded, standing_on


def against_tokens(pool: Pool, thinkers: Sequence[Thinker]) -> Iterator[Chart]:
    """Chart each arm's maj@K against the tokens of K traces. `thinkers` come from `long_against_short`."""
    if not thinkers:
        return
    series = []
    for number, one in enumerate(thinkers):
        line, ks = banded(one.curve, nth_style(number - 1) if number else MIX), one.curve.ks
        label = f"{line.label}, " + ("no budget" if one.budget is None else f"budget {one.budget:,}")
        more: dict[str, Any] = {"k": ks, "thinking_budget": [one.budget] * len(ks)}
        series.append(replace(line, label=label, x=ks * one.trace_tokens, more=more))
    long, star = thinkers[0], replace(MIX, marker="*", line="", size=11, hollow=True)
    first = {name: values[:1] for name, values in series[0].more.items()}
    series.append(
        Series(
            "one long trace", [long.tokens], [long.accuracy], star, more=first, questions=series[0].questions
        )
    )
    title = "Think longer, or sample more?"
    caption = "A line starts at one trace and goes on to votes among more. Higher and further left is better."
    x = Axis("tokens", "Generated tokens for each question", "log10")
    y = Axis("maj_at_k", "Answer is right, maj@K (%)", percent=True)
    part = pool.stopping.fair_part
    about = standing_on(len(long.curve.questions), pool) + (f", from {part}" if part else "")
    yield Chart("thinking-budget", title, caption, x, y, series, about=about)
