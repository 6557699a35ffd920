"""Reads plain numbers, which most answers are, exactly and in the calling process."""

import hashlib
import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

COMPARED_AS_TEXT = "compared as text"
"""The detail of a grade whose answer was read as words, or not read at all."""
TERMS = 40
"""How many terms of its continued fraction name a number. They fix about 40 digits."""

_PLAIN = re.compile(
    r"(?P<integer>[-+]?\d{1,600})|(?P<decimal>[-+]?\d{0,99}\.\d{1,99})"
    r"|(?P<top>[-+]?\d{1,99})/(?P<bottom>[1-9]\d{0,99})"
    r"|(?P<minus>-?)\\[dt]?frac\{(?P<over>-?\d{1,99})\}\{(?P<under>[1-9]\d{0,99})\}",
    re.ASCII,
)
_LONG_DECIMAL = re.compile(r"(?<![\d.])(?=[\d.]{9})\d{0,99}\.\d{1,99}(?!\d)", re.ASCII)


def plain_value(text: str) -> int | Fraction | None:
    """Return the value of an integer, decimal or simple fraction, or None for anything else."""
    number = _PLAIN.fullmatch(text)
    if not number:
        return None
    if number["integer"]:
        return int(text)
    if number["decimal"]:
        return Fraction(text)
    value = Fraction(int(number["top"] or number["over"]), int(number["bottom"] or number["under"]))
    return -value if number["minus"] else value


def rational_key(value: int | Fraction) -> str:
    top, bottom = value.numerator, value.denominator
    if bottom.bit_length() > TERMS // 2:
        # Computed inexactly, such a number cannot be told from an irrational one, so it is named like one.
        terms = list(islice(continued_fraction(top, bottom), TERMS + 1))
        if len(terms) > TERMS:
            return terms_key(terms)
    return str(value) if top.bit_length() + bottom.bit_length() <= 128 else digest(f"{top:x}/{bottom:x}")


def continued_fraction(top: int, bottom: int) -> Iterator[int]:
    while bottom:
        term, remainder = divmod(top, bottom)
        yield term
        top, bottom = bottom, remainder


def terms_key(terms: list[int]) -> str:
    return digest(",".join(f"{term:x}" for term in terms[:TERMS]))


def digest(text: str) -> str:
    return "#" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def printed_numbers(text: str) -> dict[Fraction, Fraction]:
    """Find the decimals with eight or more significant digits, which a program has probably rounded.

    Each comes with the share of it by which a number that rounds to it can differ.
    """
    found = {}
    for decimal in _LONG_DECIMAL.findall(text):
        if len(digits := decimal.replace(".", "").lstrip("0")) >= 8:
            # The last of a float's 16 or 17 digits shows the error of its binary form.
            found[Fraction(decimal)] = Fraction(1, 10**15 if len(digits) in (16, 17) else 2 * int(digits))
    return found
