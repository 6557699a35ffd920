"""What can be said of a trace. The numbers are stored in run directories and never change."""

from enum import IntEnum


class Verdict(IntEnum):
    WRONG = 0
    CORRECT = 1
    NO_ANSWER = 2
    TIMEOUT = 3
    GRADER_ERROR = 4

    @property
    def label(self) -> str:
        return self.name.lower()


class Judgement(IntEnum):
    """The judge's view of a trace's reasoning."""

    NOT_NEEDED = 0
    ACCEPTED = 1
    REJECTED = 2
    UNJUDGED = 3
    """The rule selects the trace, but there is no readable reply yet."""
