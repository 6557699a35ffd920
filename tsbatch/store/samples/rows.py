"""Defines the rows of a sample file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import Any

Identity = tuple[int, int]
"""(question number, sample index) within one model, data set and arm."""


class Resumed(IntEnum):
    """This says whether a trace was drawn in one go, and if not, how it was taken up again."""

    NO = 0
    CONTINUED = 1
    """From a saved prefix."""
    RESTARTED = 2


@dataclass(slots=True)
class Sample:
    """A sample is a trace as it is stored: one row of a sample file.

    An engine's `Completion` becomes a sample by gaining its identity. The sample becomes a `Trace` by gaining
    the names of its pair and arm, and its verdict.
    """

    question: int
    sample: int
    text: str
    finish_reason: str = ""
    tokens: int | None = None
    entropy: float | None = None
    resumed: int = Resumed.NO
    answer: str | None = None
    """An imported answer, which spares extraction; empty if the trace was said to have none."""
    token_ids: Sequence[int] = ()
    token_entropy: Sequence[float] = ()
    signals: Mapping[str, float] = field(default_factory=dict)
    """The further signals that are known, by name."""
    prefill: str = ""
    """The start of the reply, which was part of the prompt."""

    @property
    def reply(self) -> str:
        """The whole reply, which is what is graded and scored."""
        return self.prefill + self.text

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason == "length"


by_identity = attrgetter("question", "sample")


def identities_in(file: Any) -> list[Identity]:
    return list(zip(file["question"][:].tolist(), file["sample"][:].tolist(), strict=True))


def loosest(entropy_kinds: set[str]) -> str:
    """Return the least exact of these kinds of entropy, which is the one to mark their mixture with."""
    return next((kind for kind in ("imported", "lower_bound", "exact") if kind in entropy_kinds), "none")
