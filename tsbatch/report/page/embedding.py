"""Packs what the page's scripts need: the charts, the tables that follow K, and the files."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tsbatch.report.figures.chart import Numbers, Series
from tsbatch.report.figures.picture import Picture
from tsbatch.report.folder import Folder
from tsbatch.report.page.html import pack, pack_bytes
from tsbatch.report.tables.table import Table

DIGITS = 6


def pack_chart(picture: Picture) -> str:
    """Pack a chart for `curves.js`."""
    chart = picture.chart
    return pack(
        {
            "x": asdict(chart.x),
            "y": asdict(chart.y),
            "guide": chart.guide,
            "title": chart.title,
            "smallPrint": picture.small_print,
            "hasKey": chart.has_key,
            "hidesAlone": chart.hides_alone,
            "series": [_series(series) for series in chart.series],
        }
    )


def _series(series: Series) -> dict[str, Any]:
    numbers = {name: getattr(series, name) for name in ("x", "y", "low", "high")}
    return {
        "label": series.label,
        "kind": series.kind,
        "style": asdict(series.style),
        "barWidth": series.bar_width,
        "more": {name: [_short(value) for value in values] for name, values in series.more.items()},
        **{name: _numbers(values) for name, values in numbers.items() if values is not None},
    }


def _numbers(values: Numbers) -> list[float | None]:
    return [_short(value) for value in np.asarray(values, dtype=float).tolist()]


def _short(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}") if np.isfinite(value) else None
    return value


def pack_table(table: Table) -> str:
    """Pack the columns of a table that follow K, for `tables.js`."""
    return pack({"k": table.k, "columns": table.by_k})


def pack_files(folder: Folder, names: Sequence[str], budget: int) -> dict[str, str]:
    """Pack files in the order of `names`, and leave out those that `budget` bytes cannot hold."""
    packed = {}
    for name in names:
        if len(content := pack_bytes(folder.read(name))) <= budget:
            packed[name] = content
            budget -= len(content)
    return packed
