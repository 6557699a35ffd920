"""Reads numbers as spreadsheets and people spell them.

An ambiguous one is refused, never guessed.
"""

import math
import re
import unicodedata
from decimal import Decimal

MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"})

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,. '])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")
_LOOKALIKES = str.maketrans("\u2212\u2019", "-'")


def parse_number(text: str, decimal_comma: bool = False, whole: bool = False) -> float | None:
    """Return the finite number in `text`, or None for a mark of a missing value.

    ValueError says what is wrong.

    `1,234` is 1.234 in a file with decimal commas, else 1234 where a whole number is wanted, else refused.
    """
    # Full-width digits and narrow spaces become plain ones, but 10 squared must not become 102.
    text = "".join(
        c if c.isdigit() and not c.isdecimal() else unicodedata.normalize("NFKC", c) for c in text[:400]
    )
    text = text.strip().lower().translate(_LOOKALIKES)
    if text in MISSING:
        return None
    if (
        text.endswith("%")
        and not text.endswith("%%")
        and (share := parse_number(text[:-1], decimal_comma)) is not None
    ):
        return float(Decimal(repr(share)) / 100)
    grouped = _GROUPED.fullmatch(text)
    if _PLAIN.fullmatch(text):
        if grouped and whole and decimal_comma:
            text = text.replace(".", "")
    elif _DECIMAL_COMMA.fullmatch(text) and (decimal_comma or not grouped):
        text = text.replace(",", ".")
    elif not grouped:
        raise ValueError("is not a number. Write one such as 0.6")
    elif _DECIMAL_COMMA.fullmatch(text) and not whole:
        raise ValueError(f"could be {text.replace(',', '.')} or {text.replace(',', '')}. Write one of these")
    else:
        text = text.replace(grouped["mark"], "").replace(",", ".")
    if not math.isfinite(number := float(text)):
        raise ValueError("is too large. Write a finite number")
    return number


def with_decimal_point(text: str) -> str:
    """Respell a number with a decimal comma, such as `0,5` or `1.234,5`. Other text stays as it is."""
    if re.fullmatch(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+| ?%)?", text.strip()):
        return text.replace(".", "").replace(",", ".")
    return text
