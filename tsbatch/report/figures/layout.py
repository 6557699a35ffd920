"""Lays a figure out once, for all of its files.

Matplotlib's own layout measures every label four times, and again for each file. Our figures are simple
enough for one measurement: they have one axes, and at most a colour bar, a legend and a note.
"""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, offset_copy

PAD = 0.05
"""The inches between the parts of a figure, and around them."""
BAR_WIDTH, TALLEST_BAR = 0.1, 3.0
"""The size of a colour bar, in inches."""
SMALLEST_AXES = 0.3
"""The inches that are left for the data, however large the labels are."""


def fix_layout(figure: Figure) -> None:
    """Give the axes all the room that the other parts leave, and keep every part where it then is."""
    figure.set_layout_engine("none")
    to_inches = figure.dpi_scale_trans.inverted()
    width, height = figure.get_size_inches()
    left, bottom, right, top = PAD, PAD, width - PAD, height - PAD
    for note in figure.texts:
        bottom = note.get_window_extent().transformed(to_inches).y1 + PAD
    for legend in figure.legends:
        box = legend.get_window_extent().transformed(to_inches)
        if box.x0 > width / 2:
            right = box.x0 - PAD
        else:
            top = box.y0 - PAD

    axes, *bars = figure.axes
    margins = _margins(axes)
    left, bottom, right, top = left + margins[0], bottom + margins[1], right - margins[2], top - margins[3]
    top = max(top, bottom + SMALLEST_AXES)
    for bar in bars:
        right -= BAR_WIDTH + _margins(bar)[2]
        bar.set_box_aspect(None)
        _place(bar, right, max(bottom, top - TALLEST_BAR), right + BAR_WIDTH, top)
        right -= 2 * PAD
    _place(axes, left, bottom, max(right, left + SMALLEST_AXES), top)


def _place(axes: Axes, *inches: float) -> None:
    figure = axes.figure
    box = Bbox.from_extents(*inches).transformed(figure.dpi_scale_trans - figure.transFigure)
    axes.set_position(box)


def _margins(axes: Axes) -> list[float]:
    """Measure the inches that labels take to the left of an axes, below, to the right and above.

    Each axis label is pinned where matplotlib has put it, so that its place is not sought again.
    """
    figure: Any = axes.figure
    inner, dpi = axes.bbox, figure.dpi
    boxes = [axis.get_tightbbox(for_layout_only=True) for axis in (axes.xaxis, axes.yaxis)]
    outer = Bbox.union([inner, *filter(None, boxes)])

    below = (axes.xaxis.label.get_position()[1] - inner.y0) / dpi
    axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, y=below))
    side = 1 if str(axes.yaxis.get_label_position()) == "right" else 0
    beside = (axes.yaxis.label.get_position()[0] - inner.intervalx[side]) / dpi
    axes.yaxis.set_label_coords(side, 0.5, offset_copy(axes.transAxes, figure, x=beside))
    return [abs(out - edge) / dpi for out, edge in zip(outer.extents, inner.extents, strict=True)]
