"""Brings sets of real numbers to one form: disjoint intervals in order."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import mpmath

from tsbatch.tasks.math.answers import Answer, Ordered, Quantity, Unordered
from tsbatch.tasks.math.evaluate import evaluate
from tsbatch.tasks.math.expressions import INFINITY, variables
from tsbatch.tasks.math.tokens import Unreadable

LOWEST, HIGHEST = Quantity(("neg", INFINITY)), Quantity(INFINITY)
REALS = Ordered((LOWEST, HIGHEST))
EMPTY = Unordered((), "set")


@dataclass(frozen=True)
class _Cut:
    """A cut is the place just below or just above a number. An interval runs from one cut to another."""

    number: Quantity
    above: bool

    def __lt__(self, other: "_Cut") -> bool:
        if self.number.key == other.number.key:
            return self.above < other.above
        if self.number == LOWEST or other.number == HIGHEST:
            return True
        if self.number == HIGHEST or other.number == LOWEST:
            return False
        with mpmath.workprec(2048):
            gap = evaluate(("add", other.number.tree, ("neg", self.number.tree)), 0, real_only=True)
        return bool(gap > 0 if isinstance(gap, Fraction) else gap.real > 0)


_Span = tuple[_Cut, _Cut]
_START, _END = _Cut(LOWEST, above=True), _Cut(HIGHEST, above=False)


def union(parts: Iterable[Answer]) -> Answer:
    return _answer(_merged([span for part in parts for span in _spans(part)]))


def complement(region: Answer) -> Answer:
    cuts = [_START, *(cut for span in _merged(_spans(region)) for cut in span), _END]
    return _answer([(low, high) for low, high in zip(cuts[::2], cuts[1::2], strict=True) if low < high])


def intersection(parts: Iterable[Answer]) -> Answer:
    return complement(union(map(complement, parts)))


def _spans(answer: Answer) -> list[_Span]:
    match answer:
        case Quantity(tree) if not variables(tree) and answer not in (LOWEST, HIGHEST):
            return [(_Cut(answer, above=False), _Cut(answer, above=True))]
        case Ordered((Quantity() as low, Quantity() as high), "()" | "(]" | "[)" | "[]" as brackets):
            span = _Cut(low, above=brackets[0] == "("), _Cut(high, above=brackets[1] == "]")
            if not variables(low.tree) and not variables(high.tree) and span[0] < span[1]:
                return [span]
        case Unordered(items, kind) if kind == "union" or all(isinstance(item, Quantity) for item in items):
            return [span for item in items for span in _spans(item)]
    raise Unreadable


def _merged(spans: list[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for low, high in sorted(spans, key=lambda span: span[0]):
        if merged and not merged[-1][1] < low:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged


def _answer(spans: list[_Span]) -> Answer:
    parts = tuple(
        low.number
        if low.number.key == high.number.key
        else Ordered((low.number, high.number), "[("[low.above] + ")]"[high.above])
        for low, high in spans
    )
    if len(parts) == 1:
        return parts[0]
    return Unordered(parts, "set" if all(isinstance(part, Quantity) for part in parts) else "union")
