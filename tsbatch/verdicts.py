"""List the verdicts, doubts and judgements. Their numbers are stored in runs, and never change."""

from enum import IntEnum


class Verdict(IntEnum):
    """A verdict is what grading says of a trace's answer."""

    WRONG = 0
    CORRECT = 1
    NO_ANSWER = 2
    TIMEOUT = 3
    GRADER_ERROR = 4

    @property
    def label(self) -> str:
        return self.name.lower()


class Doubt(IntEnum):
    """A doubt is a reason why the rules may have misread a trace. It changes no verdict."""

    NONE = 0
    SEVERAL_ANSWERS = 1
    """The trace also boxes, states or offers a different answer."""
    DENIAL = 2
    """Words beside the answer deny it, suppose it or take it back."""
    FURTHER_QUESTION = 3
    """The trace goes on to a question of its own, and the answer may be to that one."""

    @property
    def reason(self) -> str:
        """Give the doubt in a few words, or an empty text if there is none."""
        return self.name.lower().replace("_", " ") if self else ""


class Judgement(IntEnum):
    """A judgement is the judge's view of a trace's reasoning."""

    NOT_NEEDED = 0
    ACCEPTED = 1
    REJECTED = 2
    UNJUDGED = 3
    """The rule selects the trace, but there is no readable reply yet."""
