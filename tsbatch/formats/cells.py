"""Spell a workbook's cell as the spreadsheet shows it, such as `1/3` or `25%`."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

_EXCEL_DIGITS = 15
# Colours, currencies, units and padding do not change the number that a format shows.
_DECORATION = re.compile(r'"[^"]*"|\[[^\]]*\]|[_*].|\\[^ /]|\\')
_FRACTION = re.compile(r"(?P<whole>[#0?] +)?[#0?]+ ?/ ?(?:(?P<fixed>[1-9]\d*)|(?P<digits>[#0?]+))")
_DECIMAL = re.compile(r"[#,]*(?P<zeros>0[0,]*)?(?<=[#0])(?:\.(?P<places>0*)(?P<optional>#*))?")


def cell_text(value: Any, number_format: str | None) -> str:
    """Return a cell's text. A number without a format keeps every digit that the spreadsheet has."""
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "\r")
    layout = _DECORATION.sub("", number_format or "").partition(";")[0].strip().lower()
    if isinstance(value, datetime.datetime | datetime.time):
        return _moment(value, layout)
    if type(value) not in (int, float):
        return str(value)
    if abs(value) >= 10**_EXCEL_DIGITS:
        return f"{value:.{_EXCEL_DIGITS - 1}E}"
    number = Decimal(f"{value:.{_EXCEL_DIGITS}g}")
    if fraction := _FRACTION.search(layout):
        return _fraction(Fraction(number), fraction)
    if "%" in layout:
        return f"{_decimal(number.scaleb(2), layout)}%"
    return _decimal(number, layout)


def _decimal(number: Decimal, layout: str) -> str:
    found = _DECIMAL.search(layout)
    if not found or "e" in layout:
        return format(number, "f")
    least, optional = len(found["places"] or ""), len(found["optional"] or "")
    shifted = number.scaleb(least + optional).to_integral_value(ROUND_HALF_UP)
    whole, _, places = f"{abs(shifted).scaleb(-least - optional):.{least + optional}f}".partition(".")
    digits = f"{whole.zfill((found['zeros'] or '').count('0'))}.{places.rstrip('0').ljust(least, '0')}"
    return ("-" if shifted < 0 else "") + digits.removesuffix(".")


def _fraction(number: Fraction, layout: re.Match[str]) -> str:
    size = abs(number)
    bottom = int(layout["fixed"] or size.limit_denominator(10 ** len(layout["digits"]) - 1).denominator)
    top = int(size * bottom + Fraction(1, 2))
    whole, rest = divmod(top, bottom)
    text = f"{whole} {rest}/{bottom}" if layout["whole"] and whole else f"{top}/{bottom}"
    return ("-" if number < 0 and top else "") + (text if rest else str(whole))


def _moment(value: datetime.datetime | datetime.time, layout: str) -> str:
    """Spell a time or a date. Typing `1/3` makes a date, which some formats show as it was typed."""
    if layout in ("h:mm", "hh:mm"):
        return f"{value.hour:0{layout.count('h')}}:{value.minute:02}"
    if layout == "h:mm am/pm":
        return f"{value.hour % 12 or 12}:{value.minute:02} {'AM' if value.hour < 12 else 'PM'}"
    if not isinstance(value, datetime.datetime) or value.time() != datetime.time():
        return str(value)
    day, month = value.day, value.month
    return {"m/d": f"{month}/{day}", "d/m": f"{day}/{month}"}.get(layout, value.date().isoformat())
