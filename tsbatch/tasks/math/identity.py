"""Decides whether two expressions are equal.

Unequal fingerprints decide it; equal ones are checked further.
"""

import functools
from fractions import Fraction
from types import ModuleType
from typing import Any

from tsbatch.tasks.math.evaluate import POSITIVE_POINTS, evaluate, variable_at
from tsbatch.tasks.math.expressions import PI, Tree, variables
from tsbatch.tasks.math.fingerprint import (
    INFINITIES,
    fingerprint,
    has_kink,
    points_for,
    real_value_at,
    value_at,
)
from tsbatch.tasks.math.tokens import TRIGONOMETRY
from tsbatch.tasks.workers import off_the_clock

DIGITS = 400
_ARITHMETIC = frozenset(["add", "mul", "neg", "div", "pow"])
_PIECEWISE = frozenset(["abs", "floor", "ceil", "root", "ln", *(f"arc{name}" for name in TRIGONOMETRY)])
"""Only with these can two expressions agree on one stretch of the line and differ on another."""


def identical(first: Tree, second: Tree) -> bool:
    if first == second:
        return True
    if has_kink(first) or has_kink(second):
        # The fingerprint of |x| covers more points than that of its equal, the root of x^2.
        if {first, second} & INFINITIES.keys():
            return False
        if any(value_at(first, point) != value_at(second, point) for point in POSITIVE_POINTS):
            return False
    elif fingerprint(first) != fingerprint(second):
        return False
    operations = _operations(first) | _operations(second)
    constant = not (variables(first) | variables(second))
    if constant or operations <= _ARITHMETIC:
        gaps = [evaluate(("add", first, ("neg", second)), point) for point in POSITIVE_POINTS]
        if all(isinstance(gap, Fraction) for gap in gaps):
            return not any(gaps)
    elif operations & _PIECEWISE:
        further_points = points_for(first, second)[len(POSITIVE_POINTS) :]
        if not all(_agree_at(first, second, point) for point in further_points):
            return False
    return _difference_vanishes(first, second)


def _operations(tree: Tree) -> set[str]:
    return {tree[0]}.union(*map(_operations, tree[1:])) if isinstance(tree, tuple) else set()


def _agree_at(first: Tree, second: Tree, point: int) -> bool:
    """Say whether two expressions agree at a point.

    The root of x^2 is not x. Domains may differ, except where |x| is there to widen one.
    """
    one, other = real_value_at(first, point), real_value_at(second, point)
    if one is None or other is None:
        return one == other or not has_kink(first if other is None else second)
    return one == other


def _difference_vanishes(first: Tree, second: Tree) -> bool:
    """Say whether the difference of two expressions is 0.

    sympy cancels like terms exactly, which uncovers a difference too small for any fixed precision.
    """
    sympy = _sympy()
    difference = _to_sympy(first) - _to_sympy(second)
    if difference == 0 or (difference := sympy.expand(difference)) == 0:
        return True
    for point in POSITIVE_POINTS if difference.free_symbols else [0]:
        values = {symbol: _to_sympy(variable_at(symbol.name, point)) for symbol in difference.free_symbols}
        terms = [term.evalf(DIGITS, subs=values) for term in sympy.Add.make_args(difference)]
        if abs(sympy.expand(sum(terms))) > max(map(abs, terms)) / 10 ** (DIGITS - 20):
            return False
    return True


@functools.cache
def _sympy() -> ModuleType:
    with off_the_clock():
        import sympy

        sympy.expand(sympy.sqrt(2) + sympy.Symbol("x"))  # The first sum imports more of it.
    return sympy


def _to_sympy(tree: Tree) -> Any:
    """Convert a tree to sympy node by node, as sympy's own readers would run the text as Python."""
    sympy = _sympy()
    if isinstance(tree, Fraction):
        return sympy.Rational(tree.numerator, tree.denominator)
    if isinstance(tree, str):
        constants = {PI: sympy.pi, "e": sympy.E, "i": sympy.I}
        return constants[tree] if tree in constants else sympy.Symbol(tree, positive=True)
    operands = [_to_sympy(operand) for operand in tree[1:]]
    match tree[0], *operands:
        case "neg", value:
            return -value
        case "div", top, bottom:
            return top / bottom
        case "root", value, index:
            real = index.is_odd and value.is_real
            return sympy.sign(value) * abs(value) ** (1 / index) if real else value ** (1 / index)
    names = {"ceil": "ceiling", "double_factorial": "factorial2"}
    names |= {name: name.title() for name in ("add", "mul", "pow", "abs")}
    return getattr(sympy, names.get(tree[0], tree[0].replace("arc", "a")))(*operands)
