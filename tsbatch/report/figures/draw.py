"""Draws a chart on matplotlib's axes, and saves it as PDF and PNG."""

import gc
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from matplotlib import rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from tsbatch.report.figures.chart import BLACK, COLOURS, GREY, SHADES, Axis, Chart, Series, Style, shades_of
from tsbatch.report.figures.layout import fix_layout
from tsbatch.report.figures.look import Look
from tsbatch.report.latex import latex_text
from tsbatch.report.words import number, shortened
from tsbatch.store.files import FORMAT

MOST_IN_A_LEGEND = 6
"""More series than this with a level get a colour bar."""
MOST_NAMES = {"x": 14, "y": 40}
"""An axis of categories labels at most this many."""
WIDE = 4.5
"""From this width, in inches, the legend stands beside the axes and not under them."""
_CREATOR = f"tsbatch, format {FORMAT}"
ROOT_TICKS = (0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
_PLAIN = Style(BLACK)


def figure_of(chart: Chart, note: str, look: Look) -> Figure:
    """Draw a chart while `look` is applied. It has no title, but has `note` under it in small print."""
    figure = Figure(_size(chart, look), layout="constrained")
    FigureCanvasAgg(figure)
    axes = figure.add_subplot()
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    if chart.is_grid:
        _cells(axes, chart)
    else:
        _plot(axes, chart)
    if note:
        size = 0.8 * rcParams["font.size"]
        figure.supxlabel(_wrapped(note, figure.get_figwidth(), size), x=0.01, ha="left", fontsize=size)
    return figure


@contextmanager
def _collecting_garbage_later() -> Iterator[None]:
    """Pause Python's collector until a figure is done with.

    A figure that outlives a collection can only be freed by a search of all the process's objects.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collecting_garbage_later()
def draw(chart: Chart, note: str, look: Look, stamp: str = "") -> dict[str, bytes]:
    """Draw a chart, and return its files by their extension. Each holds `stamp` in its metadata."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with look.applied(), warnings.catch_warnings():
        figure = figure_of(chart, note, look)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        dpi = rcParams["figure.dpi"] if rcParams["savefig.dpi"] == "figure" else rcParams["savefig.dpi"]
        figure.set_dpi(dpi)
        # `savefig` would draw the figure twice for each format.
        canvas = FigureCanvasAgg(figure)
        fix_layout(figure)
        canvas.draw()
        facts = PngImagePlugin.PngInfo()
        facts.add_text("Software", _CREATOR)
        facts.add_text("Comment", stamp)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        image.save(png, "png", compress_level=2, dpi=(dpi, dpi), pnginfo=facts)
        FigureCanvasPdf(figure).print_pdf(
            pdf, metadata={"Creator": _CREATOR, "CreationDate": None, "Keywords": stamp}
        )
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def _size(chart: Chart, look: Look) -> tuple[float, float]:
    width, height = rcParams["figure.figsize"]
    if look.width:  # a narrow figure is squarer, as its labels take the same room
        width, height = look.width, height * (look.width / width) ** 0.5
    if rows := min(len(chart.y.names), MOST_NAMES["y"]):
        height = 0.9 + max(1.0, rows * rcParams["font.size"] * (0.016 if chart.is_grid else 0.022))
    return width, height


def _text(text: str) -> str:
    return latex_text(text) if rcParams["text.usetex"] else text


def _wrapped(text: str, inches: float, points: float) -> str:
    """Break a text into lines that fit `inches`. An average character is 0.55 of the font's size wide."""
    lines = textwrap.wrap(shortened(text, 300), max(10, int(inches * 72 / (0.55 * points))))
    return "\n".join(map(_text, lines))


def _colour(colour: str) -> str:
    """Translate our colours into the style's, so that a dark style or one in greys works."""
    if colour == BLACK:
        return rcParams["text.color"]
    cycle = rcParams["axes.prop_cycle"].by_key().get("color", ())
    return dict(zip((own for own in COLOURS if own != BLACK), cycle, strict=False)).get(colour, colour)


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    drawn, set_scale = (axes.xaxis, axes.set_xscale) if name == "x" else (axes.yaxis, axes.set_yscale)
    width, height = (pixels / axes.figure.dpi for pixels in axes.figure.bbox.size)
    room = width if name == "x" else height
    drawn.set_label_text(_wrapped(axis.label, 0.9 * room, rcParams["font.size"]))
    if axis.names:
        places = range(0, len(axis.names), ceil(len(axis.names) / MOST_NAMES[name]))
        labels = [shortened(axis.names[place], 16 if name == "x" else int(8 * width)) for place in places]
        is_crowded = name == "x" and len(labels) * (max(map(len, labels)) + 1) > 12 * width
        slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        drawn.set_ticks(places, list(map(_text, labels)), **slant)
        ends = (-0.5, len(axis.names) - 0.5)
        axes.set(**{f"{name}lim": ends if name == "x" else ends[::-1]})
        return
    if axis.scale == "log2":
        set_scale("log", base=2, nonpositive="mask")
        drawn.set_major_locator(ticker.LogLocator(2, numticks=int(1.7 * room)))
    elif axis.scale == "log10":
        set_scale("log", nonpositive="mask")
    elif axis.scale == "root":
        set_scale("function", functions=(lambda v: np.sign(v) * np.sqrt(np.abs(v)), lambda v: v * np.abs(v)))
        drawn.set_major_locator(ticker.FixedLocator(ROOT_TICKS))
    else:
        drawn.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.scale == "count"))
    drawn.set_minor_locator(ticker.NullLocator())
    drawn.set_major_formatter(lambda value, _: _text(number(round(value * axis.unit, 10), ",.8g")))


def _plot(axes: Axes, chart: Chart) -> None:
    levelled = sorted(
        (s for s in chart.series if s.style.level is not None), key=lambda s: s.style.level or 0
    )
    has_bar = len(levelled) > MOST_IN_A_LEGEND
    # Bands are fainter the more of them there are, so that together they hide no line.
    opacity = min(0.15, 0.45 / max(1, sum(series.low is not None for series in chart.series)))
    handles, labels = [], []
    for series in chart.series:
        if has_bar and series.style.level is not None:
            _series(axes, _without_markers(series), opacity)
        else:
            handles.append(_series(axes, series, opacity))
            labels.append(series.label)
    guide: Any = {"color": GREY, "linestyle": "--", "linewidth": 0.7, "zorder": 1}
    if chart.guide == "y=x":
        axes.plot([0, 1], [0, 1], **guide)
    elif chart.guide:
        (axes.axvline if chart.guide == "x=0" else axes.axhline)(0, **guide)
    _fit_view(axes, chart)
    if has_bar:
        names = [number(series.style.level, ",.8g") for series in levelled]
        _colour_bar(axes, [series.style.colour for series in levelled], names, chart.levels)
    if chart.has_key and handles:
        _legend(axes, handles, labels, has_bar)


def _without_markers(series: Series) -> Series:
    """Drop the markers of a line, as a colour bar does not explain them. A lone point keeps its own."""
    is_line = np.count_nonzero(np.isfinite(np.asarray(series.y, dtype=float))) > 1
    return replace(series, style=replace(series.style, marker="")) if is_line else series


def _series(axes: Axes, series: Series, opacity: float) -> Any:
    """Draw a series with its interval, and return the artist that stands for it in the legend."""
    style, colour = series.style, _colour(series.style.colour)
    x, y = np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)
    fill = "none" if style.hollow else colour
    if series.kind == "bars":
        return _bars(axes, x[y > 0], y[y > 0], series.bar_width, fill, colour)
    width = rcParams["lines.linewidth"] * style.width / _PLAIN.width
    if series.low is not None and series.high is not None:
        if series.kind == "ranges":
            axes.hlines(y, series.low, series.high, colour, linewidth=width)
        elif len(x) == 1 or not style.line:
            axes.vlines(x, series.low, series.high, colour, linewidth=width / 2)
        else:
            axes.fill_between(x, series.low, series.high, color=colour, alpha=opacity, linewidth=0)
    return axes.plot(
        x,
        y,
        color=colour,
        linestyle=style.line or "none",
        linewidth=width,
        marker=style.marker,
        markersize=rcParams["lines.markersize"] * style.size / _PLAIN.size,
        markeredgewidth=rcParams["lines.markeredgewidth"] or 0.7,
        markerfacecolor=fill,
    )[0]


def _bars(axes: Axes, x: np.ndarray, y: np.ndarray, width: float, fill: str, edge: str) -> PolyCollection:
    """Draw bars as one artist. `Axes.bar` makes one for each, which triples the time of a histogram."""
    corners = np.array([(-width / 2, 0), (-width / 2, 1), (width / 2, 1), (width / 2, 0)])
    outlines = [corners * (1, height) + (middle, 0) for middle, height in zip(x, y, strict=True)]
    bars = PolyCollection(outlines, facecolor=fill, edgecolor=edge, linewidth=1.0 if fill == "none" else 0.0)
    bars.sticky_edges.y.append(0)
    axes.add_collection(bars)
    return bars


def _fit_view(axes: Axes, chart: Chart) -> None:
    """Bring into view what the axes must include, and give a short logarithmic axis enough ticks."""
    axes.update_datalim([(x, 1) for x in chart.x.includes], updatey=False)
    axes.update_datalim([(1, y) for y in chart.y.includes], updatex=False)
    axes.autoscale_view()
    for axis, drawn in ((chart.x, axes.xaxis), (chart.y, axes.yaxis)):
        low, high = drawn.get_view_interval()
        if axis.scale == "log10" and high < 250 * low:
            drawn.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], has_bar: bool) -> None:
    figure: Any = axes.figure
    width, points = figure.get_figwidth(), 0.85 * rcParams["font.size"]
    if width >= WIDE and not has_bar and len(labels) <= 12:
        texts = [_wrapped(shortened(label, 60), 0.25 * width, points) for label in labels]
        figure.legend(handles, texts, loc="outside right upper")
        return
    texts = [shortened(label, int(13 * width)) for label in labels]
    columns = max(1, int(width * 72 / (points * (0.55 * max(map(len, texts)) + 4.5))))
    figure.legend(
        handles, list(map(_text, texts)), loc="outside upper center", ncols=columns, columnspacing=1
    )
    figure.set_figheight(figure.get_figheight() + ceil(len(texts) / columns) * 1.4 * points / 72)


def _colour_bar(axes: Axes, colours: Sequence[str], names: Sequence[str], label: str) -> None:
    """Add a bar with a step for each colour."""
    steps = ScalarMappable(Normalize(-0.5, len(colours) - 0.5), ListedColormap(colours))
    shrink = min(1, 3 / axes.figure.bbox.height * axes.figure.dpi)
    bar = axes.figure.colorbar(steps, ax=axes, label=_text(label), aspect=25, pad=0.02, shrink=shrink)
    places = range(0, len(names), ceil(len(names) / 7))
    bar.set_ticks(places, labels=[_text(names[place]) for place in places])


def _cells(axes: Axes, chart: Chart) -> None:
    (series,) = chart.series
    rate = np.full((len(chart.y.names), len(chart.x.names)), np.nan)
    rate[np.asarray(series.y), np.asarray(series.x)] = series.more["avg"]
    shade = shades_of(rate)
    names, colours = list(SHADES), [colour for _, colour in SHADES.values()]
    if np.isnan(rate).any():
        names, colours = [*names, "no traces"], [*colours, GREY]
    limits: Any = {"vmin": -0.5, "vmax": len(colours) - 0.5}
    axes.imshow(shade, ListedColormap(colours), aspect="auto", interpolation="nearest", **limits)
    axes.grid(False)
    _colour_bar(axes, colours, names, "Share of traces correct")
