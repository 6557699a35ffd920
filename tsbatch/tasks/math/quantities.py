"""Reads one value: a number with its unit, a word, a time or a numeral in another base."""

import re
from fractions import Fraction
from string import ascii_lowercase

from tsbatch.tasks.math import regions, units
from tsbatch.tasks.math.answers import Answer, Clock, Numeral, Ordered, Quantity, Text
from tsbatch.tasks.math.expressions import Tree, parse, variables
from tsbatch.tasks.math.tokens import DEGREE, WORD, Tokens, Unreadable, spelling, split

_COUNTING = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_PHRASES: dict[str, Answer] = {
    **{word: Quantity(Fraction(number)) for number, word in enumerate(_COUNTING)},
    **dict.fromkeys([r"\reals", "allrealnumbers", "allreals"], regions.REALS),
    **dict.fromkeys([r"\emptyset", "emptyset", "nosolution", "nosolutions"], regions.EMPTY),
}
_CLOCK = re.compile(r"([01]?\d|2[0-3])(?::([0-5]\d))?(?:([ap])\.?m\.?)?", re.IGNORECASE)
_NUMERAL = re.compile(r"(-?)\(?((?:[0-9A-Fa-f]*\.)?[0-9A-Fa-f]+)\)?(?:_\{?|\(?base)(\d\d?|[a-z]{3,})[})]?")
_UNIT_SIGNS = units.CURRENCIES.union([DEGREE, "%", "\u00a2"])
# These patterns run on tokens with spaces between them.
_INVERSE_UNIT = re.compile(rf"({WORD}\w+) \^ \{{ - ([123]) \}}")
_UNITS_IN_BRACKETS = re.compile(r"/ \( ([^()]+) \)$")
_AMBIGUOUS = {r"\sec": WORD + "sec", r"\min": WORD + "min"}


def read_value(tokens: Tokens) -> Answer:
    text = spelling(tokens)
    if text.lower().rstrip(".") in _PHRASES:
        return _PHRASES[text.lower().rstrip(".")]
    if re.fullmatch(r"\(?[a-eA-K]\)|[A-K]\.", text):
        return Quantity(text.strip("().").upper())
    if _is_prose(tokens):
        return Text(re.sub(r"[.'!]", "", text).lower())
    if special := _clock(text) or _numeral(text):
        return special
    terms, colons = split(tokens, [":"])
    if colons:
        first, *others = map(parse, terms)
        if len(others) == 1:
            return Quantity(("div", first, others[0]))
        return Ordered(tuple(Quantity(("div", other, first)) for other in others), "::")
    return _quantity(tokens)


def _is_prose(tokens: Tokens) -> bool:
    """Say whether the tokens are words.

    Letters alone are a word, not a product, so that anagrams differ: ABC is not CBA.
    """
    words = [token.lstrip(WORD) for token in tokens if token not in (".", "'", "!", "-")]
    if not all(map(str.isalpha, words)) or tokens[:1] == ["-"]:
        return False
    if any(token[0] == WORD and len(token) > 2 for token in tokens):
        return True
    letters = "".join(words)
    if "-" in tokens or "!" in tokens or len(letters) < 2 or letters in ascii_lowercase:
        return False
    return max(map(len, words)) > 2 or letters.isupper() or letters in ("No", "on") or not letters.isascii()


def _clock(text: str) -> Clock | None:
    time = _CLOCK.fullmatch(text)
    if not time or not (time[2] or time[3]):
        return None
    hour, half = int(time[1]), f"{time[3].lower()}m" if time[3] else ""
    return None if half and not 1 <= hour <= 12 else Clock(hour, int(time[2] or 0), half)


def _numeral(text: str) -> Answer | None:
    numeral = _NUMERAL.fullmatch(text)
    if (
        not numeral
        or (numeral[2].isalpha() and not numeral[2].isupper())
        or re.fullmatch(r"\d+[a-f]", numeral[2])
    ):
        return None
    sign, digits, base_name = numeral.groups()
    if not base_name.isdigit() and base_name not in _COUNTING:
        return None
    base = int(base_name) if base_name.isdigit() else _COUNTING.index(base_name)
    if base < 2 or any(int(digit, 16) >= base for digit in digits if digit != "."):
        return None
    if base == 10:
        return Quantity(parse([*sign, digits]))
    return Numeral(sign + (digits.upper().lstrip("0") or "0"), base)


def _quantity(tokens: Tokens) -> Quantity:
    currency = [token for token in tokens[:2] if token in units.CURRENCIES]
    if currency and tokens[0] in ("-", *currency):
        tokens = tokens.copy()
        tokens.remove(currency[0])
    else:
        currency = []
    tokens = tokens[:-1] + [_AMBIGUOUS.get(token, token) for token in tokens[-1:]]
    if not any(token[0] == WORD or token in _UNIT_SIGNS for token in tokens):
        return Quantity(parse(tokens), units.unit_name(currency) or "")
    try:
        if DEGREE in tokens:
            return Quantity(parse(tokens))  # The angle of a sine keeps its degrees.
    except Unreadable:
        pass
    start = next(index for index, token in enumerate(tokens) if token[0] == WORD or token in _UNIT_SIGNS)
    if tokens[start - 1 : start] == ["("] and tokens[-1] == ")":
        tokens, start = [*tokens[: start - 1], *tokens[start:-1]], start - 1
    try:
        tree: Tree = parse(tokens[:start])
        after = _unit_parts(_with_slashes(tokens[start:]))
    except Unreadable:
        return Quantity(parse(tokens))  # A letter set as text, in the midst of a formula.
    while after and after[0].lower() in units.SCALES:
        tree = ("mul", tree, Fraction(units.SCALES[after.pop(0).lower()]))
    unit = units.unit_name(after if after[:1] in (["dollars"], ["dollar"]) else currency + after)
    if unit is None or (variables(tree) and len(after) > 2):
        raise Unreadable
    return Quantity(tree, unit)


def _with_slashes(tokens: Tokens) -> Tokens:
    """Spell a unit's divisors one way: `m s^{-2}` is `m/s^2`, and `J/(mol K)` is `J/mol/K`."""
    text = _INVERSE_UNIT.sub(r"/ \1 ^ \2", " ".join(tokens)).replace("^ 1 ", "").removesuffix("^ 1")
    return _UNITS_IN_BRACKETS.sub(lambda units: units[1].replace(WORD, f"/ {WORD}"), text).split()


def _unit_parts(tokens: Tokens) -> list[str]:
    parts: list[str] = []
    previous = ""
    for token in tokens:
        if token in ("^", "{", "}", ".", "*"):
            previous = "^" if token == "^" or (token, previous) == ("{", "^") else ""
            continue
        is_power = previous == "^" and token in ("2", "3")
        is_letter = token in units.LETTERS and previous in (DEGREE, "/")
        if not (
            token[0] == WORD
            or token in _UNIT_SIGNS
            or token in _AMBIGUOUS
            or token == "/"
            or is_power
            or is_letter
        ):
            raise Unreadable
        if is_power and parts[-1] in _UNIT_SIGNS:
            raise Unreadable
        parts.append(token.lstrip(WORD + "\\"))
        previous = token
    return parts
