"""Axes and styles that mean the same in every figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tsbatch.analysis.curves import MIXED, Curve
from tsbatch.arms import temperature_of
from tsbatch.report.chart import BLACK, BLUE, MARKERS, ORANGE, PINK, RED, Axis, Series, Style
from tsbatch.report.words import arm_name

K = Axis("k", "Samples for each question, K", "log2")
PASS_AT_K = Axis("pass_at_k", "Pass@K (%)", percent=True)
TEMPERATURE = Axis("temperature", "Temperature")
MIX = Style(BLACK, "o", width=1.9)
SINGLE = Style(BLUE, "s", "--")


def arm_styles(arms: Sequence[str]) -> dict[str, Style]:
    """Temperatures get lighter as they rise, which survives printing in grey. Schedules are dotted."""
    plain = [arm for arm in arms if temperature_of(arm) is not None]
    shades = colormaps["viridis"](np.linspace(0.1, 0.9, len(plain)))
    styles = {MIXED: MIX}
    for i, arm in enumerate(plain):
        styles[arm] = Style(to_hex(shades[i]), MARKERS[i % len(MARKERS)], width=1.0, size=3)
    for i, arm in enumerate(arm for arm in arms if arm not in plain):
        styles[arm] = Style((RED, PINK, ORANGE)[i % 3], MARKERS[i % len(MARKERS)], ":", hollow=True)
    return styles


def temperatures(labels: Sequence[str]) -> list[float]:
    return [float(label) for label in labels]


def banded(curve: Curve, style: Style, label: str | None = None) -> Series:
    return Series(label or arm_name(curve.label), curve.ks, curve.mean, style, low=curve.low, high=curve.high)


def distinct(found: dict[str, Curve]) -> dict[str, Curve]:
    """Without a mix of one temperature, which is that temperature again."""
    return {label: curve for label, curve in found.items() if label != MIXED or len(curve.arms) > 1}
