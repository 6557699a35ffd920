"""Defines findings, which the page and the terminal both show."""

from dataclasses import dataclass, field

from tsbatch.analysis.suspects import Suspect


@dataclass
class Findings:
    """Findings put the question that a run or a pair asks, answer it, and say what to do next."""

    question: str
    answer: list[str] = field(default_factory=list)
    """The first sentence answers the question alone."""
    evidence: list[str] = field(default_factory=list)
    """Further sentences, which the page folds away and the terminal prints only with --full."""
    advice: list[str] = field(default_factory=list)
    """A command stands whole between backticks, with `RUN` for the run's folder."""
    warnings: list[Suspect] = field(default_factory=list)
