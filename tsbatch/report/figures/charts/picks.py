"""Charts picking one answer against its cost, the diversity of answers, and the token budget."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import ADAPTIVE, MAJORITY, VOTING
from tsbatch.analysis.tables.columns import Row
from tsbatch.arms import temperature_of
from tsbatch.report.figures.chart import (
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    ORANGE,
    PINK,
    RED,
    SKY,
    Axis,
    Chart,
    Series,
    Style,
)
from tsbatch.report.figures.charts.common import MIX, K, arm_styles
from tsbatch.report.slow_rows import SlowRows, method_name
from tsbatch.report.words import arm_name

_OF_THE_MIX = {
    MAJORITY: MIX,
    ADAPTIVE: replace(MIX, line="--", hollow=True),
    VOTING: Style(RED, "*", "", size=11),
}


def _series(
    label: str, rows: Sequence[Row], x: Axis, y: Axis, style: Style, *more: str, band: str | None = None
) -> Series:
    """Make a line of two columns of `rows`. `band` is what stands before `ci_low` and `ci_high`, if any."""

    def column(name: str) -> list:
        return [row[name] for row in rows]

    low, high = (None, None) if band is None else (column(f"{band}ci_low"), column(f"{band}ci_high"))
    others = {name: column(name) for name in (*more, "questions")}
    return Series(label, column(x.column), column(y.column), style, low=low, high=high, more=others)


def _method_styles(rows: Sequence[Row]) -> dict[str, Style]:
    """Style the methods of one arm. The two of a signal share a colour, and its best trace is dotted."""
    styles = {MAJORITY: Style(BLUE, width=MIX.width), ADAPTIVE: Style(BLUE, "o", "--", hollow=True)}
    signals = dict.fromkeys(row["method"].partition("_")[2] for row in rows if row["method"] not in styles)
    for signal, colour, marker in zip(signals, cycle((ORANGE, GREEN, PINK, SKY, GREY)), cycle(MARKERS[1:])):
        styles[f"best_{signal}"] = Style(colour, marker, ":", hollow=True)
        styles[f"weighted_{signal}"] = Style(colour, marker)
    return styles


def _drawn_tokens(row: Row) -> float | None:
    return row["tokens"] and row["tokens"] - (row["scorer_tokens"] or 0)


def accuracy_against_cost(found: SlowRows) -> Iterator[Chart]:
    """Chart every method at the base temperature, and the votes of the mix, against what they spend."""
    if not any(row["k"] > 1 for row in found.picks.get(found.base, ())):
        return
    of_base, of_mix = found.picks[found.base], found.picks.get(MIXED, [])
    lines = [(of_base, method, style) for method, style in _method_styles(of_base).items()]
    lines += [
        (of_mix, method, style)
        for method, style in _OF_THE_MIX.items()
        if method == VOTING or not found.is_one_temperature
    ]
    unit = "tokens" if all(row["tokens"] for row in [*of_base, *of_mix]) else "samples"
    x = Axis(unit, f"{unit.capitalize()} for each question", "log10" if unit == "tokens" else "log2")
    y = Axis("accuracy", "Picked answer is right (%)", percent=True)
    series = []
    for rows, method, style in lines:
        if own := [row for row in rows if row["method"] == method]:
            label = method_name(method) + (", mixed" if rows is of_mix and method != VOTING else "")
            series.append(_series(label, own, x, y, style, "temperature", "method", "k", band=""))
    if found.scorer_names:
        bound = [
            row | {"accuracy": row["pass_at_k"]} for row in of_base if row["method"] == of_base[0]["method"]
        ]
        bound = [row | {"method": "pass_at_k", "tokens": _drawn_tokens(row)} for row in bound]
        series.append(_series("Pass@K", bound, x, y, Style(GREY, "", "-."), "temperature", "method", "k"))
    caption = (
        "Without the gold answer, one answer must be picked. Each point doubles the samples allowed. "
        "Higher and further left is better. The table says which differences are more than chance."
    )
    if any(row["scorer_tokens"] for row in of_base) and unit == "tokens":
        caption += " A scorer's cost includes the tokens that it read."
    unless = "" if found.is_one_temperature or not of_mix else " unless mixed"
    about = f"at {arm_name(found.base)}{unless}, {found.standing_on}"
    yield Chart("picks", "Picking one answer, against its cost", caption, x, y, series, about=about)


def _by_arm(
    found: SlowRows, by_label: dict[str, list[Row]], x: Axis, y: Axis, *more: str, band: str | None = None
) -> list[Series]:
    """Make a line for each arm or mix that has the column of `y`."""
    arms = [
        label
        for label, rows in found.diversity.items()
        if rows[0]["distinct_answers"] is not None or temperature_of(label) is not None
    ]
    styles = arm_styles(arms, [label for label in found.diversity if label not in (*arms, MIXED)])
    return [
        replace(_series(arm_name(label), rows, x, y, styles[label], *more, band=band), arm=label)
        for label, rows in found.shown(by_label).items()
        if rows[0][y.column] is not None
    ]


def majority(found: SlowRows) -> Iterator[Chart]:
    """Chart each arm's and mix's maj@K."""
    by_label = {
        label: [row | {"maj_at_k": row["accuracy"]} for row in rows if row["method"] == MAJORITY]
        for label, rows in found.picks.items()
    }
    if any(len(rows) > 1 for rows in by_label.values()):
        y = Axis("maj_at_k", "maj@K (%)", percent=True)
        caption = "How often the commonest answer of K samples is right: what you get without a verifier."
        series = _by_arm(found, by_label, K, y, band="")
        yield Chart("maj-at-k", "Majority vote", caption, K, y, series, about=found.standing_on)


def diversity(found: SlowRows) -> Iterator[Chart]:
    """Chart the distinct answers and pass^k of each arm."""
    if not any(len(rows) > 1 for rows in found.diversity.values()):
        return
    y = Axis("distinct_answers", "Distinct answers", includes=(1,))
    caption = "How many different answers K samples of a question give, as a mean over questions."
    if series := _by_arm(found, found.diversity, K, y, "answer_entropy"):
        yield Chart("distinct-answers", "Distinct answers", caption, K, y, series, about=found.standing_on)
    y = Axis("pass_hat_k", "pass^K (%)", percent=True)
    caption = "The chance that every one of K samples is correct: how far one can rely on the model."
    series = _by_arm(found, found.diversity, K, y, band="pass_hat_k_")
    yield Chart("pass-hat-k", "All K samples are right", caption, K, y, series, about=found.standing_on)


def token_budget(found: SlowRows) -> Iterator[Chart]:
    """Chart each arm's Pass@1 against the limit on tokens, if the lengths are known."""
    if not any(len(rows) > 1 for rows in found.token_budget.values()):
        return
    x = Axis("max_tokens", "Limit on tokens, max_tokens", "log2")
    y = Axis("pass_at_1", "Pass@1 (%)", percent=True, includes=(0,))
    series = _by_arm(found, found.token_budget, x, y, "pass_at_n", "n", "truncated", "tokens")
    caption = (
        "What a lower limit would have given, if every longer trace counts as wrong. A curve that rises "
        "at its end was held back by the run's own limit."
    )
    title = "Accuracy against the limit on tokens"
    yield Chart("token-budget", title, caption, x, y, series, about=found.standing_on)
