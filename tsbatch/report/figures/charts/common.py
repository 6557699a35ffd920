"""Holds the axes, styles and helpers that several figures share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tsbatch.analysis.passk.curves import MIXED, Curve
from tsbatch.analysis.selection import labels_of, sparse_arms
from tsbatch.arms import temperature_of
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import BLACK, BLUE, MARKERS, ORANGE, PINK, RED, Axis, Series, Style
from tsbatch.report.words import arm_name, arm_names
from tsbatch.text import counted

K = Axis("k", "Samples for each question, K", "log2")
PASS_AT_K = Axis("pass_at_k", "Pass@K (%)", percent=True)
TEMPERATURE = Axis("temperature", "Temperature")
MIX = Style(BLACK, "o", width=1.9)
SINGLE = Style(BLUE, "s", "--")


def arm_styles(arms: Sequence[str], mixes: Iterable[str] = ()) -> dict[str, Style]:
    """Style each arm, the mix, and the named `mixes`.

    Temperatures get lighter as they rise, which survives printing in grey. Named arms are dotted.
    """
    plain = [arm for arm in arms if temperature_of(arm) is not None]
    shades = colormaps["viridis"](np.linspace(0.1, 0.9, len(plain)))
    styles = {MIXED: MIX}
    for i, arm in enumerate(plain):
        styles[arm] = Style(to_hex(shades[i]), MARKERS[i % len(MARKERS)], width=1.0, size=3, level=float(arm))
    for i, arm in enumerate(arm for arm in arms if arm not in plain):
        styles[arm] = Style((RED, PINK, ORANGE)[i % 3], MARKERS[i % len(MARKERS)], ":", hollow=True)
    for i, name in enumerate(mixes):
        styles[name] = Style((ORANGE, PINK, RED)[i % 3], MARKERS[(i + 1) % len(MARKERS)], width=MIX.width)
    return styles


def temperatures(labels: Sequence[str]) -> list[float]:
    """Turn the labels of temperatures into numbers."""
    return [float(label) for label in labels]


def banded(curve: Curve, style: Style, name: str = "", **more: Sequence[Any]) -> Series:
    """Make a line of a curve, with its interval as a band. Without a `name`, it is that of its arm."""
    line = Series(
        name,
        curve.ks,
        curve.mean,
        style,
        low=curve.low,
        high=curve.high,
        more=more,
        questions=len(curve.questions),
    )
    return line if name else replace(line, label=arm_name(curve.label), arm=curve.label)


def standing_on(questions: int, pool: Pool, is_over_arms: bool = True) -> str:
    """Say how many questions a figure stands on, and which sparse arms a figure over all arms leaves out."""
    total, sparse = len(pool.question_ids), labels_of(pool, sparse_arms(pool))
    text = (
        f"on {questions:,} of {total:,} questions"
        if questions < total
        else f"on {counted(total, 'question')}"
    )
    if sparse and is_over_arms:
        text += f", without {arm_names(sparse, 4)} (too few questions)"
    return text
