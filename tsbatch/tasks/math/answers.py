"""Defines the kinds of answer, each with the key that it votes under."""

from dataclasses import dataclass, field

from tsbatch.tasks.math.expressions import Tree
from tsbatch.tasks.math.fingerprint import fingerprint, proportions, value_at


@dataclass(frozen=True)
class Answer:
    """An answer is what a text was read as. Each subclass is one kind of answer."""

    name: str = field(default="", kw_only=True)
    """What the answer was said to be: the x of `x = 5`. Keys ignore it."""

    @property
    def key(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Quantity(Answer):
    """A quantity is a number or an expression, perhaps with a unit."""

    tree: Tree
    unit: str = ""

    @property
    def key(self) -> str:
        return fingerprint(self.tree)


@dataclass(frozen=True)
class Text(Answer):
    """A text is words, or mathematics that we cannot read."""

    spelling: str

    @property
    def key(self) -> str:
        return f"'{self.spelling}'"


@dataclass(frozen=True)
class Numeral(Answer):
    """A numeral is a number's digits in a stated base."""

    digits: str
    base: int

    @property
    def key(self) -> str:
        return f"{self.digits}_{self.base}"


@dataclass(frozen=True)
class Clock(Answer):
    """A clock answer is a time of day."""

    hour: int
    minute: int
    half: str
    """`am`, `pm`, or empty where the answer does not say."""

    @property
    def key(self) -> str:
        hour = self.hour % 12 + (12 if self.half == "pm" else 0) if self.half else self.hour
        return f"{hour}:{self.minute:02}"


@dataclass(frozen=True)
class Choice(Answer):
    """A choice is a letter with the value that it stands for: `(C) 12`."""

    letter: Answer
    value: Answer

    @property
    def key(self) -> str:
        return self.letter.key


@dataclass(frozen=True)
class Ordered(Answer):
    """An ordered answer is a tuple, interval, vector, ratio or matrix.

    A pair and an open interval look the same.
    """

    items: tuple[Answer, ...]
    brackets: str = "()"
    layout: str = ""
    """`row` or `column` for a vector written as a matrix."""

    @property
    def key(self) -> str:
        return self.brackets[0] + ",".join(item.key for item in self.items) + self.brackets[1]


@dataclass(frozen=True)
class Unordered(Answer):
    """An unordered answer is a set, a list of solutions, or the parts of a union."""

    items: tuple[Answer, ...]
    kind: str
    """`set`, `list` or `union`."""

    @property
    def key(self) -> str:
        separator = " U " if self.kind == "union" else ","
        return "{" + separator.join(sorted(item.key for item in self.items)) + "}"


@dataclass(frozen=True)
class Relation(Answer):
    r"""A relation is an equation or inequality: `left sign right`, where the sign is =, <, <= or \ne."""

    left: Tree
    sign: str
    right: Tree
    left_spelling: str = ""

    @property
    def difference(self) -> Tree:
        return ("add", self.left, ("neg", self.right))

    @property
    def key(self) -> str:
        # Multiples of an inequality are the same only if the factor is positive.
        side = value_at(("div", self.difference, ("abs", self.difference)), 0) if "<" in self.sign else ""
        return f"{proportions(self.difference)}{self.sign}0{side}"
