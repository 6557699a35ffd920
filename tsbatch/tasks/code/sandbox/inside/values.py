"""Turns a returned value into text.

The text is compared outside, where no `__eq__` of the program's can reach.
"""

import json
import numbers
from typing import Any

from . import messages


def encode(value: object) -> bytes:
    """Return JSON if the value equals its own JSON form; else NOT_JSON and a description, for the vote key.

    As in the official runner, a tuple counts as a list at the top level only.
    """
    if isinstance(value, tuple):
        value = list(value)
    try:
        text = _ENCODER.encode(value)
    except (TypeError, ValueError, ArithmeticError):
        return messages.NOT_JSON + type(value).__name__.encode()
    try:
        faithful = bool(json.loads(text) == value)
    except ValueError:  # an array has no truth value
        faithful = False
    return text.encode() if faithful else messages.NOT_JSON + text.encode()


def _plain(value: Any) -> object:
    """Return the nearest JSON value to a numpy number, a Fraction, a Decimal or a collection."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, numbers.Number):
        number: Any = value
        return int(number) if int(number) == number else float(number)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "__len__"):
        return list(value)
    raise TypeError


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)
