"""Describes a figure as data.

The page's curves, the figure files and the CSV file all come from it, so they cannot disagree.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Numbers = Sequence[float] | np.ndarray

# Okabe and Ito's colours. No series is told apart by its colour alone.
BLACK, GREY, BLUE, SKY = "#1a1a1a", "#8c8c8c", "#0072b2", "#56b4e9"
ORANGE, RED, GREEN, PINK = "#e69f00", "#d55e00", "#009e73", "#cc79a7"
COLOURS = (BLUE, ORANGE, GREEN, PINK, BLACK, SKY, RED)
MARKERS = "os^Dv<>ph"
SHADES = {
    "0": (0.0, "#ffffff"),
    "up to 1/32": (1 / 32, "#c6dbef"),
    "up to 1/8": (1 / 8, "#85bcdb"),
    "up to 1/2": (1 / 2, "#3787c0"),
    "above 1/2": (1.0, "#08306b"),
}
"""The classes of a grid's cells, each with its largest share of correct traces and its colour."""


@dataclass(frozen=True)
class Style:
    """A style says how one series is drawn."""

    colour: str
    marker: str = "o"
    line: str = "-"
    """`-`, `--`, `:`, or empty for points alone."""
    width: float = 1.3
    size: float = 3.5
    hollow: bool = False
    level: float | None = None
    """The number that the colour stands for. Many series with a level get a colour bar, not a legend."""


def shades_of(rates: np.ndarray) -> np.ndarray:
    """Return the index in SHADES of each share of correct traces. NaN gets the index after the last."""
    return np.searchsorted([top for top, _ in SHADES.values()], np.minimum(rates, 1))


def nth_style(number: int) -> Style:
    """Return a colour and a marker that tell series `number` from its neighbours."""
    return Style(COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)])


@dataclass(frozen=True)
class Axis:
    """An axis has a label and a scale in the drawing, and a column in the CSV file."""

    column: str
    """The name of its column in the CSV file, where shares are fractions."""
    label: str
    scale: Literal["linear", "log2", "log10", "root", "count"] = "linear"
    percent: bool = False
    includes: tuple[float, ...] = ()
    """Values that are in view whatever the data."""
    names: Sequence[str] = ()
    """The categories, if it is an axis of categories. A value then stands for the nearest index."""

    @property
    def unit(self) -> int:
        """Return the factor by which its values are shown."""
        return 100 if self.percent else 1


@dataclass(frozen=True)
class Series:
    """A series is one line, set of points or set of bars."""

    label: str
    x: Numbers
    y: Numbers
    style: Style
    kind: Literal["line", "bars", "ranges"] = "line"
    """A line's interval is a band. `ranges` are points whose interval lies along x."""
    low: Numbers | None = None
    high: Numbers | None = None
    bar_width: float = 0.0
    more: Mapping[str, Sequence[Any] | np.ndarray] = field(default_factory=dict)
    """Further columns of the CSV file."""
    arm: str = ""
    """The label of the arm or mix that it shows, if it is one of several. `report --arms` chooses by it."""
    questions: int | None = None
    """How many questions each point stands on, for the CSV file."""


@dataclass(frozen=True)
class Chart:
    """A chart holds all that is needed to draw one figure and to write its CSV file."""

    name: str
    """The name of its files, without an extension."""
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    guide: Literal["x=0", "y=0", "y=x", None] = None
    about: str = ""
    """What the figure stands on, besides the model and the data set. It is printed under the figure."""
    marks: Sequence[str] = ()
    """The marks that it has besides those of its pair."""
    has_key: bool = True
    hides_alone: bool = False
    """It sets a few curves against each other, so the page keeps them when they are hidden elsewhere."""
    is_grid: bool = False
    """Its one series has a point for each cell, shaded by `more["avg"]`."""
    levels: str = "Temperature"
    """What the levels of its series' styles are."""

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield a CSV row for each point of each series."""
        for series in self.series:
            columns: dict[str, Any] = {
                axis.column: [axis.names[round(value)] for value in values] if axis.names else values
                for axis, values in ((self.x, series.x), (self.y, series.y))
            }
            if series.low is not None:
                columns |= {"ci_low": series.low, "ci_high": series.high}
            columns |= series.more
            if series.questions is not None:
                columns["questions"] = [series.questions] * len(series.x)
            lists = [v.tolist() if isinstance(v, np.ndarray) else v for v in columns.values()]
            for values in zip(*lists, strict=True):
                yield {"series": series.label, **dict(zip(columns, values, strict=True))}
