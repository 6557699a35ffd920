"""The marks that a pair's figures can have. Those of early exit are with its rules, in `stopping.py`."""

from collections.abc import Sequence
from typing import NamedTuple


class Mark(NamedTuple):
    """A mark is a caveat that is shown beside every figure that it bears on."""

    name: str
    meaning: str


IN_DOUBT = "in doubt"
MISSING = Mark("missing", "It has no results yet. `tsbatch status RUN` says why.")
PARTIAL = Mark("partial", "Some traces are still missing, so its figures may change.")
UNJUDGED = Mark("unjudged", "Correct traces still wait for the judge, so judged figures are left empty.")
ENTROPY_MARKS = {
    "lower_bound": Mark(
        "entropy is a lower bound", "Its entropy comes from the top log-probabilities alone, and is too low."
    ),
    "imported": Mark("imported entropy", "Its entropy was measured elsewhere, by a method unknown here."),
}


def in_doubt(kinds: Sequence[str]) -> list[Mark]:
    """Return the mark of figures against which these kinds of severe suspects stand, if there are any."""
    causes = ", ".join(kind.replace("_", " ") for kind in kinds)
    return [Mark(f"{IN_DOUBT}: {causes}", "Its figures are probably wrong.")] if kinds else []
