"""Places a chart in a report: it gives it a subject, marks and the names of its files."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache
from importlib.metadata import version
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tsbatch.report.figures.chart import Chart
from tsbatch.report.figures.look import Look

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Picture:
    """A picture is a chart of some model or data set, with the place of its files."""

    chart: Chart
    place: str
    """The folder of its files."""
    subject: Mapping[str, str]
    """Its `model`, its `dataset`, both or neither."""
    subject_marks: Sequence[str]

    @property
    def stem(self) -> str:
        """Return the path of its files, without the extension."""
        return Path(self.place, self.chart.name).as_posix()

    @property
    def marks(self) -> list[str]:
        return [*self.subject_marks, *self.chart.marks]

    @property
    def small_print(self) -> str:
        """Say what it stands on, and its marks. Every file of it has that in place of a title."""
        return "; ".join(filter(None, [self.chart.about, *self.marks]))

    def rows(self) -> list[dict[str, Any]]:
        """List the rows of its CSV file, which has every arm whatever the look."""
        marks = "; ".join(self.marks) or None
        return [{**self.subject, **row, "marks": marks} for row in self.chart.rows()]

    def figure(self, look: Look) -> "Figure":
        from tsbatch.report.figures.draw import figure_of  # matplotlib is slow to import

        with look.applied():
            return figure_of(look.narrowed(self.chart), self.small_print, look)

    def draw(self, look: Look) -> dict[str, bytes]:
        """Draw its PDF and PNG files, and return them by their extension."""
        from tsbatch.report.figures.draw import draw

        return draw(look.narrowed(self.chart), self.small_print, look, self.stamp(look))

    def stamp(self, look: Look) -> str:
        """Digest all that its drawing depends on. The files hold this, so a later report can keep them."""
        text = json.dumps([plain([self.chart, self.marks, look]), _drawing_code()])
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def plain(value: Any) -> Any:
    """Turn a chart, or any part of one, into what JSON can hold. A number keeps more digits than show."""
    if is_dataclass(value) or isinstance(value, Mapping):
        members = value if isinstance(value, Mapping) else vars(value)
        return {name: plain(member) for name, member in members.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist()) if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    return (float(f"{value:.7g}") if isfinite(value) else None) if isinstance(value, float) else value


@cache
def _drawing_code() -> list[str]:
    names = "draw.py", "layout.py", "paper.mplstyle"
    own = (Path(__file__).with_name(name).read_text("utf-8") for name in names)
    return [version("matplotlib"), *own]
