"""Reads units, and never converts them.

One that is left out does no harm, and two must be the same.
"""

from collections.abc import Sequence

_SPELLINGS = {
    "m": "meter metre",
    "cm": "centimeter centimetre",
    "mm": "millimeter millimetre",
    "km": "kilometer kilometre",
    "in": "inch inches",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "g": "gram",
    "kg": "kilogram",
    "mg": "milligram",
    "lb": "pound",
    "oz": "ounce",
    "l": "liter litre",
    "ml": "milliliter millilitre",
    "gal": "gallon",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "yr": "year",
    "$": "dollar usd",
    "\u20ac": "euro",
    "cent": "\u00a2",
    "\u00b0": "deg degree",
    "rad": "radian",
    "c": "celsius",
    "f": "fahrenheit",
    "k": "kelvin",
    "n": "newton",
    "j": "joule",
    "w": "watt",
    "v": "volt",
    "%": "percent",
    "/": "per",
    "mi / h": "mph",
    "km / h": "kph kmh",
}
CANONICAL = {
    spelling + plural: unit
    for unit, spellings in _SPELLINGS.items()
    for spelling in spellings.split()
    for plural in ("", "s")
}
_POWER_BEFORE = {"square": "^2", "sq": "^2", "cubic": "^3", "cu": "^3"}
_POWER_AFTER = {"squared": "^2", "cubed": "^3", "2": "^2", "3": "^3"}

CURRENCIES = frozenset("$\u20ac\u00a3\u00a5")
LETTERS = frozenset("mgshlLNJWVKCF")
"""The single letters that are units, not variables, when set as text."""
SHORT_WORDS = frozenset("cm mm km kg ft yd mph lb lbs oz sq deg rad hr hrs mL day".split())  # noqa: SIM905
"""Units that are no product of variables even outside `\\text`."""
_TWO_LETTERS = {*_SPELLINGS, *CANONICAL, "hz", "pa", "kw", "kj", "ms", "nm", "dm", "cc", "mb", "gb", "ev"}
SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_ALSO_IN_NAMES = frozenset("root power third fourth fifth sixth seventh eighth ninth tenth".split())  # noqa: SIM905
_CHANGE_THE_VALUE = frozenset(
    """not no never or nor and but if unless except maybe possibly perhaps is isn wrong incorrect false
    least most than above below over under plus minus negative factorial pi squared cubed halved doubled
    half halves hundredth thousandth repeating recurring mod modulo base bc bce am pm""".split()  # noqa: SIM905
).union(SCALES, _ALSO_IN_NAMES)


def unit_name(parts: Sequence[str]) -> str | None:
    """Return one spelling for the words and signs after a number, or None if they are more than a unit."""
    names: list[str] = []
    power = ""
    for part in map(str.lower, parts):
        if part in _POWER_BEFORE:
            power = _POWER_BEFORE[part]
        elif part in _POWER_AFTER and names:
            names[-1] += _POWER_AFTER[part]
        elif part in _CHANGE_THE_VALUE or part.removesuffix("s") in _CHANGE_THE_VALUE:
            return None
        elif not names and len(part) == 2 and part not in _TWO_LETTERS:
            return None  # More likely two variables.
        else:
            singular = part.removesuffix("s") if len(part) > 3 else part
            names.append(CANONICAL.get(part, singular) + power)
            power = ""
    if len(names) > 5 or "time" in names[:-1]:
        return None
    return " ".join(name for name in names if name.partition("^")[0] != "unit")


def is_a_name(words: Sequence[str]) -> bool:
    """Say whether words that are no unit name what is counted, as "fifth graders" and "TV shows" do."""
    *before, noun = [word.lower() for word in words] or [""]
    changes_value = "of" in before or not _CHANGE_THE_VALUE.isdisjoint(set(before) - _ALSO_IN_NAMES)
    return bool(before) and not changes_value and len(noun) > 2 and unit_name([noun]) is not None


def compatible(first: str, second: str) -> bool:
    """Say whether two units can be the same: `degrees` may be short for `degrees Celsius`."""
    shorter, longer = sorted((first, second), key=len)
    return shorter in ("", longer) or (longer.startswith(shorter + " ") and "/" not in longer)
