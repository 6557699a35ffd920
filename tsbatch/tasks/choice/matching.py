"""Finds the choice that a text spells out, forgiving as little as it has to."""

import functools
import re
from collections.abc import Callable, Hashable, Sequence

from tsbatch.tasks.math.plain import plain_value
from tsbatch.tasks.math.tokens import spelling, tokenize

_LONGEST_FORMULA = 200
_PROSE = re.compile(r"(?:[a-zA-Z',;-]+ ){3,}[a-zA-Z]{3,}")
_AMOUNT = re.compile(r"(\D{0,2}?)(-?(?:\d*\.?\d+(?:/\d+)?|\\frac\{\d+\}\{\d+\}))(\D*)")
# Each answer is compared with every choice, in several readings, and a question's choices stay the same.
_cached = functools.lru_cache(maxsize=128)


def as_printed(text: str) -> str:
    """Return text as a reader sees it. Two choices are the same only if this is."""
    return " ".join(text.split())


@_cached
def unwrapped(text: str) -> str:
    """Return text without the fonts, formula marks and full stop that a writer puts around it."""
    text = as_printed(re.sub(r"\\(?:text\w*|math(?:rm|bf))\{([^{}]*)\}", r"\1", text)).removesuffix(".")
    for opening, closing in (("**", "**"), ("`", "`"), ("$", "$"), ("\\(", "\\)")):
        if text.startswith(opening) and text.endswith(closing):
            text = text[len(opening) : -len(closing)].strip()
    return text


@_cached
def plain(text: str) -> str:
    """Return text without any markup or quotes."""
    text = as_printed(re.sub(r"\\[()]|\$|\*\*", "", unwrapped(text)))
    return text.removesuffix(".").strip("\"'`\u201c\u201d ").removesuffix(".")


@_cached
def _as_formula(text: str) -> str:
    """Return a spelling that is equal for formulas that are typeset alike."""
    text = re.sub(r"^\$(?=[\d.,]+$)", r"\\$", unwrapped(text)[:_LONGEST_FORMULA])
    if len(text) >= _LONGEST_FORMULA or _PROSE.fullmatch(text):
        return text
    formula = spelling(tokenize(text.replace(" x 10^", "*10^")))
    formula = re.sub(r"\\frac\{(\d*\\pi)\}\{(\d+)\}$", r"\1/\2", formula)
    formula = re.sub(r"\\frac\{?(\d+?)\}?\{?(\d)\}?(?![\d}])", r"\\frac{\1}{\2}", formula)
    return re.sub(r"\\sqrt\{(\w+)\}$", r"\\sqrt\1", formula)


def _amount(text: str) -> tuple[Hashable, str] | None:
    """Read a number with what stands around it, such as a currency or a unit."""
    found = _AMOUNT.fullmatch(_as_formula(text))
    value = plain_value(found[2]) if found else None
    return (value, found[1] + found[3]) if found and value is not None else None


_READINGS: tuple[Callable[[str], Hashable], ...] = (
    as_printed,
    unwrapped,
    plain,
    lambda text: plain(text).casefold(),
    _as_formula,
    _amount,
)
"""Each of these forgives more than the one before it."""


def spelled_out(text: str, choices: Sequence[str]) -> list[int]:
    """Return the positions of the choice that `text` spells out: several only if it is printed twice.

    The strictest reading under which any choice fits decides. If different choices fit, none is returned.
    """
    for reading in _READINGS:
        wanted = reading(text)
        if wanted and (found := [i for i, choice in enumerate(choices) if reading(choice) == wanted]):
            return found if len({as_printed(choices[i]) for i in found}) == 1 else []
    # A number, bare or as in `x = 20`, is enough where all choices have the same unit.
    number, amounts = _amount(text), [_amount(choice) or (None, "") for choice in choices]
    units = {unit for _, unit in amounts}
    if number and len(units) == 1 and (not number[1] or (units == {""} and number[1].endswith("="))):
        return [i for i, (value, _) in enumerate(amounts) if value == number[0]][:1]
    return []
