"""Computes a tree's value: an exact fraction if there is one, else a number at mpmath's
precision.
"""

import functools
import hashlib
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath

from tsbatch.tasks.math.expressions import INFINITY, PI, Tree
from tsbatch.tasks.math.tokens import Unreadable

Number = Any
"""A Fraction, or mpmath's mpf or mpc."""

EXACT_BITS = 400_000
_SCALES = [Fraction(scale) for scale in (0.5, 3, -3, -0.5, 2, -2, 20, -20, 300, -300, 1 / 64, 1e6, -1e6)]
POINTS = range(len(_SCALES))
"""Numbered assignments of values to all variables."""
POSITIVE_POINTS = POINTS[:2]
_WHOLE_NUMBERS = [*range(1, 17), 1000 * math.lcm(*range(1, 31))]
WHOLE_POINTS = range(len(POINTS), len(POINTS) + len(_WHOLE_NUMBERS))
"""Further assignments, of whole numbers. Only there does `ceil(n/2)` differ from `floor(n/2) + 1`."""


class TooLarge(Exception):
    """A value, such as 9^9^9^9, is too large to compute within any time limit."""


@functools.lru_cache(maxsize=4096)
def variable_at(name: str, point: int) -> Fraction:
    """Return a value with no relation to any other variable's, and the same in every process."""
    if point in WHOLE_POINTS:  # Each variable takes every whole number once, in an order of its own.
        shuffled = sorted(_WHOLE_NUMBERS, key=lambda number: _noise(name, number))
        return Fraction(shuffled[WHOLE_POINTS.index(point)])
    noise = _noise(name, point)
    sign = -1 if point >= 4 and noise % 3 == 0 else 1
    return sign * Fraction(2**30 + noise, 2**32 - 5) * _SCALES[point]


def _noise(name: str, number: int) -> int:
    return int.from_bytes(hashlib.blake2b(ascii((name, number)).encode(), digest_size=4).digest())


def evaluate(tree: Tree, point: int, real_only: bool = False) -> Number:
    """Compute a tree's value.

    Raises Unreadable where there is none, and with `real_only` also where a step is not real.
    """
    if isinstance(tree, Fraction):
        return tree
    if isinstance(tree, str):
        if tree == INFINITY:
            raise Unreadable
        return +_CONSTANTS[tree] if tree in _CONSTANTS else variable_at(tree, point)
    operands = [evaluate(operand, point, real_only) for operand in tree[1:]]
    try:
        operation = _OPERATIONS.get(tree[0])
        value = operation(*operands) if operation else _function(tree[0], *operands)
    except (ZeroDivisionError, ValueError):
        raise Unreadable from None
    if not isinstance(value, Fraction) and (not mpmath.isfinite(value) or (real_only and value.imag)):
        raise Unreadable
    return value


def inexact(value: Number) -> Number:
    if not isinstance(value, Fraction):
        return value
    return mpmath.mpf(value.numerator) / value.denominator


def _alike(*values: Number) -> list[Number]:
    exact = all(isinstance(value, Fraction) for value in values)
    return list(values) if exact and sum(map(_bits, values)) < 2 * EXACT_BITS else list(map(inexact, values))


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _is_integer(value: Number) -> bool:
    return isinstance(value, Fraction) and value.denominator == 1


def _moderate(value: Number) -> Number:
    value = inexact(value)
    if mpmath.mag(value) > 4096:
        raise TooLarge
    return value


def _add(*terms: Number) -> Number:
    return sum(_alike(*terms))


def _multiply(*factors: Number) -> Number:
    return math.prod(_alike(*factors))


def _divide(top: Number, bottom: Number) -> Number:
    top, bottom = _alike(top, bottom)
    return top / bottom


def _power(base: Number, exponent: Number) -> Number:
    if base == 0 == exponent:
        raise Unreadable
    exact = _is_integer(exponent) and isinstance(base, Fraction)
    if exact and (base in (0, 1, -1) or _bits(base) * abs(exponent) <= EXACT_BITS):
        return base**exponent
    if _is_integer(exponent) and _bits(exponent) < 64:
        return inexact(base) ** int(exponent)
    return mpmath.power(inexact(base), _moderate(exponent))


def _root(value: Number, index: Number) -> Number:
    if index == 1:
        return value
    if index == 2:
        if isinstance(value, Fraction) and value >= 0:
            root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
            if root * root == value:
                return root
        return mpmath.sqrt(inexact(value))
    if _is_integer(index) and index % 2 and not value.imag and value.real < 0:
        return -_root(-value.real, index)
    return _power(inexact(value), 1 / index)


def _factorial(value: Number) -> Number:
    if _is_integer(value) and value <= 25_000:
        return Fraction(math.factorial(int(value)))
    return mpmath.factorial(_moderate(value))


def _double_factorial(value: Number) -> Number:
    if _is_integer(value) and -1 <= value <= 25_000:
        return Fraction(math.prod(range(int(value), 0, -2)))
    return mpmath.fac2(_moderate(value))


def _binomial(n: Number, k: Number) -> Number:
    if _is_integer(n) and _is_integer(k) and 0 <= n <= 200_000:
        return Fraction(math.comb(int(n), int(k)) if k >= 0 else 0)
    for count in (k, _add(n, -k)):
        if _is_integer(count) and 0 <= count <= 200:
            return _divide(math.prod((n - j for j in range(int(count))), start=n**0), _factorial(count))
    return mpmath.binomial(_moderate(n), _moderate(k))


def _floor(value: Number) -> Number:
    if isinstance(value, Fraction):
        return Fraction(math.floor(value))
    # log(8) / log(2) may come out a hair below 3.
    return mpmath.floor(_moderate(value) + mpmath.ldexp(1, -mpmath.mp.prec * 3 // 4))


def _ceiling(value: Number) -> Number:
    return -_floor(-value)


def _function(name: str, value: Number) -> Number:
    return getattr(mpmath, name.replace("arc", "a"))(inexact(value) if name == "ln" else _moderate(value))


_CONSTANTS = {PI: mpmath.pi, "e": mpmath.e, "i": mpmath.j}
_OPERATIONS: dict[str, Callable[..., Number]] = {
    "add": _add,
    "mul": _multiply,
    "neg": operator.neg,
    "div": _divide,
    "pow": _power,
    "root": _root,
    "abs": abs,
    "floor": _floor,
    "ceil": _ceiling,
    "factorial": _factorial,
    "double_factorial": _double_factorial,
    "binomial": _binomial,
}
