"""Defines what every scorer takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class ShownReply(NamedTuple):
    """This is all that a scorer sees of a trace. It holds no gold answer."""

    question: str
    text: str
    chat_before: Sequence[Mapping[str, str]] = ()
    """The messages ahead of the question, if it was given as a chat."""


class Scored(NamedTuple):
    """This is the score of one reply."""

    number: int
    """The reply's place among those that were given."""
    score: float
    """NaN if the reply is too long for a model, or a function has returned None."""
    tokens: int = 0
    """The tokens that a model read, or would have had to."""


class BadScore(Exception):
    """A scorer has failed on one reply. Its caller knows which trace that is."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


class Scorer(ABC):
    """A scorer gives each reply a number, which is higher for a better one."""

    @abstractmethod
    def score(self, replies: Sequence[ShownReply]) -> Iterator[list[Scored]]:
        """Yield the score of every reply, in any order. It yields often, so that its caller can stop."""
