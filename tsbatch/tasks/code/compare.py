"""Compares outputs by LiveCodeBench's rules, and brings equal outputs to one form."""

import json
import math
import re
from decimal import Decimal
from typing import Any

_INTEGER = re.compile(r"[+-]?\d+")
# Parsing takes tens of bytes for each byte, and a program chooses how much it prints.
_MAX_PARSED_FOR_KEY = 1 << 20


def same_text(output: bytes, expected: bytes, tolerance: float = 0.0) -> bool:
    """Compare outputs line by line, stripped. Lines that differ must hold only numbers, equal as decimals."""
    if output == expected:
        return True
    ours, theirs = _text(output), _text(expected)
    if ours.count("\n") != theirs.count("\n"):
        return False
    pairs = zip(ours.split("\n"), theirs.split("\n"), strict=True)
    return all(_same_line(line.strip(), wanted.strip(), tolerance) for line, wanted in pairs)


def same_value(output: bytes, expected: bytes, tolerance: float = 0.0) -> bool:
    """Compare two JSON values as Python does, so 1 equals 1.0 and true."""
    # The longest equal of `0,` is `false,`; with a tolerance, that of `0.0,` is a float of 24 characters.
    if len(output) > 8 * len(expected) + 64:
        return False
    try:
        value, wanted = read_value(output), read_value(expected)
        return bool(value == wanted) or (tolerance > 0 and _close_values(value, wanted, tolerance))
    except (ValueError, RecursionError):
        return False


def read_value(text: bytes) -> Any:
    try:
        return json.loads(text.decode())
    except ValueError:  # perhaps an integer of more digits than this process converts
        return json.loads(text.decode(), parse_int=Decimal)


def canonical_text(output: bytes, tolerance: float = 0.0) -> str:
    text = _text(output)
    if len(text) > _MAX_PARSED_FOR_KEY:
        return text
    lines = []
    for line in map(str.strip, text.split("\n")):
        try:
            lines.append(" ".join(_canonical_number(Decimal(word), tolerance) for word in line.split()))
        except ArithmeticError:
            lines.append(f"'{line}")
    return "\n".join(lines)


def canonical_value(output: bytes, tolerance: float = 0.0) -> str:
    try:
        if len(output) <= _MAX_PARSED_FOR_KEY:
            return _canonical_json(read_value(output), tolerance)
    except (ValueError, RecursionError):
        pass
    return _text(output)


def _text(output: bytes) -> str:
    return output.decode(errors="surrogateescape").strip()


def _same_line(line: str, wanted: str, tolerance: float) -> bool:
    if line == wanted:
        return True
    wanted_words = wanted.split()
    words = line.split(maxsplit=len(wanted_words))
    if len(words) != len(wanted_words):
        return False
    try:
        return all(
            Decimal(word) == Decimal(target)
            or (tolerance > 0 and not _INTEGER.fullmatch(target) and _close(word, target, tolerance))
            for word, target in zip(words, wanted_words, strict=True)
        )
    except (ArithmeticError, ValueError):
        return False


def _close_values(value: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(wanted, float) and isinstance(value, int | float):
        return _close(value, wanted, tolerance)
    if isinstance(wanted, list) and isinstance(value, list) and len(value) == len(wanted):
        return all(_close_values(a, b, tolerance) for a, b in zip(value, wanted, strict=True))
    if isinstance(wanted, dict) and isinstance(value, dict) and value.keys() == wanted.keys():
        return all(_close_values(value[key], wanted[key], tolerance) for key in wanted)
    return bool(value == wanted)


def _close(number: str | float, wanted: str | float, tolerance: float) -> bool:
    try:
        ours, theirs = float(number), float(wanted)
    except OverflowError:
        return False
    return math.isfinite(theirs) and abs(ours - theirs) <= tolerance * max(1.0, abs(theirs))


def _canonical_json(value: Any, tolerance: float) -> str:
    if isinstance(value, list):
        return "[" + ",".join(_canonical_json(item, tolerance) for item in value) + "]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)}:{_canonical_json(value[key], tolerance)}" for key in sorted(value))
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, int | float | Decimal):
        return _canonical_number(Decimal(value), tolerance)
    return json.dumps(value)


def _canonical_number(number: Decimal, tolerance: float) -> str:
    """Spell a number in one way, exactly, unlike Decimal.normalize.

    With a tolerance, a fraction is rounded to about that much.
    """
    if not number.is_finite():
        return str(number)
    if tolerance and number != number.to_integral_value():
        digits = math.ceil(-math.log10(tolerance))
        rounded = f"{number:.{digits}f}" if number.adjusted() < 0 else f"{number:.{digits}e}"
        number = Decimal(rounded)
    if not number:
        return "0"
    mantissa, _, exponent = f"{number:e}".partition("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"
