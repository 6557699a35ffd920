"""Finding the final answer in a trace. The built-in ways take time linear in the text."""

import re
from collections.abc import Callable

from tsbatch.errors import InputError, did_you_mean

Extractor = Callable[[str], str | None]

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*+")
_BRACE = re.compile(r"\\[\\{}]|[{}]")
_UNBRACED = re.compile(r"-?\d++(?:\.\d++)?(?=\.?\s*+(?:\$|\\[\])])|\.(?!\d)|\s*\n)")
_DIGITS = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?!\d)|\d++)"
_NUMBER = re.compile(
    # After a term, as in 10-3, a hyphen is no sign.
    r"(?:(?<![\w)}\]-])[-\u2212](?:\\?\$)?)?"
    r"(?:(?:\d{1,9} ?)?\\[dt]?frac\{-?\d++\}\{\d++\}"
    rf"|(?<!\d)(?:{_DIGITS}(?:\.\d++)?|(?<![\w.)])\.\d++)(?:[eE][-+]?\d{{1,3}}(?!\d)|/\d++(?!\.\d))?)",
    re.ASCII,
)


def last_box(text: str) -> str | None:
    """What the last closed box holds. Of boxes inside one another, the innermost counts."""
    end = len(text)
    for box in reversed(list(_BOX.finditer(text))):
        if text.startswith("{", box.end()):
            content = _braced(text, box.end(), end)
            if content is not None and content.strip():
                return content.strip()
            if content is None:
                # No earlier box can close beyond an open one, so no stretch is scanned twice.
                end = box.start()
        elif bare := _UNBRACED.match(text, box.end()):
            return bare.group()
    return None


def _braced(text: str, start: int, end: int) -> str | None:
    depth = 0
    for brace in _BRACE.finditer(text, start, end):
        depth += {"{": 1, "}": -1}.get(brace.group(), 0)
        if depth == 0:
            return text[start + 1 : brace.start()]
    return None


def last_number(text: str) -> str | None:
    """The last integer, decimal or fraction, with its sign and thousands separators."""
    for line in reversed(text.split("\n")):
        if numbers := _NUMBER.findall(line):
            return numbers[-1].replace("\\$", "").replace("$", "")
    return None


BUILT_IN: dict[str, Extractor] = {"boxed": last_box, "last-number": last_number}


def extractor(setting: str | None) -> Extractor:
    """The function that an `extract:` setting names. A regex gives the group of its last match."""
    if setting is None:
        return last_box
    if setting in BUILT_IN:
        return BUILT_IN[setting]
    try:
        pattern = re.compile(setting)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"extract: '{setting}' is not a valid regex: {error}. "
            "In YAML, put it in single quotes so that its backslashes survive."
        ) from None
    if pattern.groups != 1:
        hint = "Write the others as (?:...)." if pattern.groups else did_you_mean(setting, BUILT_IN)
        raise InputError(
            f"extract: '{setting}' has {pattern.groups} groups, "
            f"but a regex needs exactly one, around the answer. {hint}"
        )

    def last_match(text: str) -> str | None:
        matches = pattern.findall(text)
        return (matches[-1].strip() or None) if matches else None

    return last_match
