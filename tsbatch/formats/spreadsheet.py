"""Keeps text in a CSV cell from running as a formula.

Writing puts an apostrophe in front, and reading removes it.
"""

import re

# Text that already looks guarded gets one more apostrophe, so `unguard` is exact. So does empty text,
# as an empty cell means "no value".
_RISKY = re.compile(r"'*+(?:[\t\r]|[\s\0]*+[=+\-@\uff1d\uff0b\uff0d\uff20]|\Z)")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def _risky(text: str) -> bool:
    return _RISKY.match(text) is not None and not _NEGATIVE_NUMBER.fullmatch(text)


def guard(text: str) -> str:
    return "'" + text if _risky(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell, 1) else cell
