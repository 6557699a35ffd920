"""The marks that a pair's figures can have. Those of early exit are with its rules, in `stopping.py`."""

from typing import NamedTuple


class Mark(NamedTuple):
    """A mark is a caveat that is shown beside every figure that it bears on."""

    name: str
    meaning: str


MISSING = Mark("missing", "It has no results yet. `tsbatch status` says why.")
PARTIAL = Mark("partial", "Some traces are still missing, so its figures may change.")
UNJUDGED = Mark("unjudged", "Correct traces still wait for the judge, so judged figures are left empty.")
ENTROPY_MARKS = {
    "lower_bound": Mark(
        "entropy is a lower bound", "Its entropy comes from the top log-probabilities alone, and is too low."
    ),
    "imported": Mark("imported entropy", "Its entropy was measured elsewhere, by a method unknown here."),
}
