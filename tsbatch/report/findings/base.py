"""Defines findings, which the page and the terminal both show."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsbatch.analysis.suspects import Suspect


@dataclass(frozen=True)
class Findings:
    """Findings put the question that a run or a pair asks, answer it, and say what to do next."""

    question: str
    lead: str
    """The answer, in one sentence."""
    sentences: Sequence[str] = ()
    evidence: Sequence[str] = ()
    """Further sentences, which the page folds away and the terminal prints only with --full."""
    advice: Sequence[str] = ()
    """A command stands whole between backticks, with `RUN` for the run's folder."""
    warnings: Sequence[Suspect] = ()
