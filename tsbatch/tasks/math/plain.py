"""Plain numbers, which most answers are. They are read exactly, in the calling process."""

import hashlib
import re
from fractions import Fraction

_PLAIN = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<decimal>\d{1,4000}|\d{0,99}\.\d{1,99})"
    r"|(?P<top>\d{1,99})/(?P<bottom>[1-9]\d{0,99})"
    r"|\\[dt]?frac\{(?P<over>-?\d{1,99})\}\{(?P<under>[1-9]\d{0,99})\})",
    re.ASCII,
)
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def plain_key(text: str) -> str | None:
    """The key of an integer, decimal or simple fraction; None for anything else."""
    if _SMALL_INTEGER.fullmatch(text):
        return text
    number = _PLAIN.fullmatch(text)
    if not number:
        return None
    if number["decimal"]:
        value = Fraction(number["decimal"])
    else:
        value = Fraction(int(number["top"] or number["over"]), int(number["bottom"] or number["under"]))
    return rational_key(-value if number["sign"] == "-" else value)


def rational_key(value: Fraction) -> str:
    if value.numerator.bit_length() + value.denominator.bit_length() <= 128:
        return str(value)
    return digest(f"{value.numerator:x}/{value.denominator:x}")


def digest(text: str) -> str:
    return "#" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
