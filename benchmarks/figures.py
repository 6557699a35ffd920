"""What a benchmark returns, and how that is printed."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """A figure is one measured result of a benchmark, and one row of its table."""

    work: str
    beside: str
    """The peer or baseline, measured in the same run."""
    result: str
    """The ratio, such as `3.1x as fast`."""
    detail: str = ""
    """The raw measurements behind it."""


def show(figures: Iterable[Figure]) -> None:
    """Print rows of a Markdown table."""
    for figure in figures:
        print(f"| {figure.work} | {figure.beside} | {figure.result} | {figure.detail} |", flush=True)
