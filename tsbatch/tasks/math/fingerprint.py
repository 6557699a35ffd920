"""Gives an expression a string that depends on its value and not on its form.

A simple fraction is written out. Any other value is named by the start of its continued fraction, which,
unlike leading digits, has no rounding to disagree on and tells 2^200 + pi from 2^200 + e.
"""

import functools
from collections.abc import Callable
from fractions import Fraction
from itertools import islice

import mpmath

from tsbatch.tasks.math.evaluate import (
    POINTS,
    POSITIVE_POINTS,
    WHOLE_POINTS,
    Number,
    TooLarge,
    evaluate,
    inexact,
)
from tsbatch.tasks.math.expressions import INFINITY, Tree, variables
from tsbatch.tasks.math.plain import TERMS, continued_fraction, digest, rational_key, terms_key
from tsbatch.tasks.math.tokens import Unreadable

_FIRST_BITS, _LAST_BITS = 256, 1536
_MOST_MAGNITUDE = 20_000
INFINITIES: dict[Tree, str] = {INFINITY: "inf", ("neg", INFINITY): "-inf"}


@functools.lru_cache(maxsize=4096)
def fingerprint(tree: Tree) -> str:
    """Return a string that is equal for equal expressions.

    Variables are taken to be positive, unless inside |x| or a floor.
    """
    if tree in INFINITIES:
        return INFINITIES[tree]
    if not variables(tree):
        return value_at(tree, 0)
    values = [value_at(tree, point) for point in POSITIVE_POINTS]
    if has_kink(tree):
        values += [real_value_at(tree, point) or "" for point in points_for(tree)]
    return _combined(values)


def proportions(tree: Tree) -> str:
    """Return a string that is equal for expressions that are constant multiples of one another."""
    first, *others = POINTS[:3]

    def ratio(point: int) -> Number:
        top, bottom = evaluate(tree, point), evaluate(tree, first)
        if not bottom:
            raise Unreadable
        return top / bottom if type(top) is type(bottom) else inexact(top) / inexact(bottom)

    return _combined([_named(functools.partial(ratio, point)) for point in others])


def _combined(values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 else digest(" ".join(values))


def has_kink(tree: Tree, kinds: tuple[str, ...] = ("abs", "floor", "ceil")) -> bool:
    if not isinstance(tree, tuple):
        return False
    return bool(variables(tree)) if tree[0] in kinds else any(has_kink(part, kinds) for part in tree[1:])


def points_for(*trees: Tree) -> list[int]:
    """List the points that tell these expressions from others. Rounding needs whole numbers too."""
    rounds = any(has_kink(tree, ("floor", "ceil")) for tree in trees)
    return [*POINTS, *WHOLE_POINTS] if rounds else list(POINTS)


def value_at(tree: Tree, point: int) -> str:
    return _named(lambda: evaluate(tree, point))


def real_value_at(tree: Tree, point: int) -> str | None:
    """Return the expression's value at a point, or None outside its domain as a real function."""
    try:
        return _named(lambda: evaluate(tree, point, real_only=True))
    except (Unreadable, TooLarge):
        return None


def _named(compute: Callable[[], Number]) -> str:
    """Compute at two precisions and keep what they agree on; if that is too little, go higher."""
    bits, magnitude = _FIRST_BITS, 0
    for last in (False, True):
        with mpmath.workprec(bits):
            rough = compute()
        if isinstance(rough, Fraction):
            return rational_key(rough)
        with mpmath.workprec(bits + 64):
            fine = compute()
            parts = [(rough.real, fine.real), (rough.imag, fine.imag)][: 1 + isinstance(fine, mpmath.mpc)]
            names = [_irrational(*part) or (last and _final_name(*part, bits, magnitude)) for part in parts]
            if all(names):
                return str(names[0]) if names[1:] in ([], ["0"]) else f"{names[0]}+{names[1]}i"
            if _agree(rough, fine) and abs(mpmath.mag(fine)) <= _MOST_MAGNITUDE:
                magnitude = int(mpmath.mag(fine))
        bits = _LAST_BITS + 2 * abs(magnitude)
    raise Unreadable  # Such as tan(pi/2), which grows with the precision.


def _agree(rough: Number, fine: Number) -> bool:
    return bool(fine) and abs(rough - fine) <= mpmath.ldexp(abs(fine), -128)


def _ratio(value: Number) -> tuple[int, int]:
    negative, mantissa, exponent, _ = value._mpf_
    top = -int(mantissa) if negative else int(mantissa)
    return (top << exponent, 1) if exponent >= 0 else (top, 1 << -exponent)


def _irrational(rough: Number, fine: Number) -> str | None:
    if not _agree(rough, fine) or abs(mpmath.mag(fine)) > _MOST_MAGNITUDE:
        return None
    if rough == fine:
        return None  # No digit was rounded, so the value is rational.
    # Two terms more than we use: just below a rational, the last term k shows as k - 1, 1.
    terms, others = (list(islice(continued_fraction(*_ratio(value)), TERMS + 2)) for value in (rough, fine))
    return terms_key(terms) if terms == others else None


def _final_name(rough: Number, fine: Number, bits: int, magnitude: int) -> str | None:
    """Return the name of a value whose continued fraction ends, or is beyond reach."""
    noise = 200 + max(magnitude, 0) - bits
    stable = _agree(rough, fine)
    if not fine or (not stable and mpmath.mag(fine) < noise):
        return "0"
    if not stable:
        return None
    if noise < mpmath.mag(fine) <= max(magnitude, 0) + 8:
        value = Fraction(*_ratio(fine))
        nearest = value.limit_denominator(1 << 500 + max(-magnitude, 0))
        if abs(value - nearest) < Fraction(1, 1 << -noise):
            return rational_key(nearest)
    return digest(mpmath.nstr(fine, 30))
