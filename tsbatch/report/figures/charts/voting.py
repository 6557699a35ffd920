"""Charts what stopping questions early would save, against what it would lose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tsbatch.analysis.voting.eviction import EntropyEviction
from tsbatch.analysis.voting.grid import ScoredRule
from tsbatch.analysis.voting.savings import Saving
from tsbatch.report.figures.chart import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Axis,
    Chart,
    Series,
    Style,
    nth_style,
)
from tsbatch.text import counted

_SAVED = Axis("samples_saved", "Samples saved (%)", percent=True, includes=(0, 1))
_LOST = Axis("pass_all_lost", "Solved questions lost (points)", percent=True, includes=(0, 0.01))
_OWN_RULE = Style(RED, "*", "", size=11, hollow=True)


def _points(label: str, savings: Sequence[Saving], style: Style, **more: Sequence[Any]) -> Series:
    more |= {
        name: [getattr(s, name) for s in savings]
        for name in ("tokens_saved", "exited", "exited_wrong", "questions")
    }
    return Series(
        label, [s.samples_saved or 0.0 for s in savings], [s.lost for s in savings], style, more=more
    )


def _rules(label: str, points: Sequence[ScoredRule], order: str, style: Style) -> Series:
    rules = {
        name: [getattr(p.rule, name) for p in points] for name in ("tau_intra", "tau_cross", "min_rounds")
    }
    return _points(label, [getattr(p, order) for p in points], style, order=[order] * len(points), **rules)


def _about(points: Sequence[ScoredRule]) -> str:
    return f"on {counted(points[0].stored.questions, 'question')}"


def rule_grid(points: Sequence[ScoredRule]) -> Iterator[Chart]:
    """Chart what each voting rule saves and loses. The first of `points` is the run's own rule."""
    if not points or points[0].stored.samples_saved is None:
        return
    series = [_rules("samples as drawn", points, "stored", Style(GREY, "+", "", size=3))]
    for number, first in enumerate(sorted({point.rule.min_rounds or 0 for point in points} - {0})):
        style = replace(nth_style(number), line="", size=4, hollow=True)
        series.append(
            _rules(
                f"from round {first}", [p for p in points if p.rule.min_rounds == first], "shuffled", style
            )
        )
    series.append(_rules("this run's rule", points[:1], "shuffled", _OWN_RULE))
    caption = (
        "A point is one choice of both thresholds and the first round, as a mean over "
        f"{len(points[0].shuffles)} reshuffled sample orders; crosses are the same rules on the stored "
        "order. Lower right is better."
    )
    yield Chart(
        "voting-sweep",
        "Stopping when temperatures agree: saved against lost",
        caption,
        _SAVED,
        _LOST,
        series,
        about=_about(points),
    )


def evictions(
    points: Sequence[ScoredRule],
    verifier: Saving | None,
    by_entropy: Sequence[EntropyEviction],
    marks: Sequence[str],
) -> Iterator[Chart]:
    """Chart the run's own rule, the first of `points`, beside eviction by a verifier and by entropy."""
    if not points or verifier is None or verifier.samples_saved is None:
        return
    series = []
    for side, style in (("low", Style(BLUE, "o")), ("high", Style(ORANGE, "^", "--"))):
        if found := [eviction for eviction in by_entropy if eviction.side == side]:
            more = {"evicted_share": [e.share for e in found], "threshold": [e.threshold for e in found]}
            series.append(_points(f"stop at {side} entropy", [e.saving for e in found], style, **more))
    series.append(_points("stop at a correct trace", [verifier], Style(GREEN, "D", "", size=6)))
    series.append(_points("voting", [points[0].stored], replace(_OWN_RULE, colour=BLACK)))
    caption = (
        "Voting stops a question once the temperatures agree. "
        "Stopping at the first correct trace loses nothing, but needs the gold answer."
    )
    if by_entropy:
        caption += " Each point of an entropy line stops another tenth of the questions at the first check."
    title = "Three ways to stop a question early"
    yield Chart(
        "evictions",
        title,
        caption,
        _SAVED,
        _LOST,
        series,
        marks=marks if by_entropy else (),
        about=_about(points),
    )
