"""Finding the final answer in a trace. The built-in ways take time linear in the text."""

import re
from collections.abc import Callable

from tsbatch.errors import InputError, did_you_mean

Extractor = Callable[[str], str | None]

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*+")
_BRACE = re.compile(rf"(?P<box>{_BOX.pattern}\{{)|\\[\\{{}}]|(?P<open>\{{)|(?P<close>\}})")
_VISIBLE = re.compile(r"\S")
_UNBRACED = re.compile(r"-?\d++(?:\.\d++)?(?=\.?\s*+(?:\$|\\[\])])|\.(?!\d)|\s*\n)")
_DIGITS = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?!\d)|\d++)"
_NUMBER = re.compile(
    # The 2 of cm^2 or x_2 is passed over. After a term, as in 10-3, a hyphen is no sign.
    r"[a-zA-Z}][\^_]\{?-?\d++"
    r"|((?:(?<![\w)}\]-])[-\u2212](?:\\?\$)?)?"
    r"(?:(?:\d{1,9} ?)?\\[dt]?frac\{-?\d++\}\{\d++\}|\d{1,9} \d{1,2}/\d{1,2}(?!\d)"
    rf"|(?<!\d)(?:{_DIGITS}(?:\.\d++)?|(?<![\w.)])\.\d++)"
    r"(?:[eE][-+]?\d{1,3}(?!\d)|/\d++(?!\.\d)|\^(?:\d++|\{-?\d++\}))?))",
    re.ASCII,
)


def last_box(text: str) -> str | None:
    """What the last closed box that is not empty holds. Of nested boxes, the outermost counts."""
    answer = None
    position = 0
    while box := _BOX.search(text, position):
        position = box.end()
        if text.startswith("{", position):
            found, position = _follow_box(text, position + 1)
            answer = found or answer
        elif bare := _UNBRACED.match(text, position):
            answer = bare.group()
    return answer


def _follow_box(text: str, start: int) -> tuple[str | None, int]:
    """The content of the box that opens at `start`, and its end. If it never closes, a later box may."""
    opened: list[int | None] = [start]  # Where each open box starts; None for another brace.
    closed = slice(0, 0)
    for brace in _BRACE.finditer(text, start):
        if brace.lastgroup == "close":
            begin = opened.pop()
            if not opened:
                return text[begin : brace.start()].strip(), brace.end()
            if begin is not None and _VISIBLE.search(text, begin, brace.start()):
                closed = slice(begin, brace.start())
        elif brace.lastgroup:
            opened.append(brace.end() if brace.lastgroup == "box" else None)
    return text[closed].strip(), len(text)


def gold_answer(text: str) -> str:
    """The answer in a gold that may be a worked solution: what follows `####`, or its last box."""
    if "####" in text and "\n" not in (final := text.rpartition("####")[2].strip()):
        text = final
    return last_box(text) or text.strip()


def last_number(text: str) -> str | None:
    """The last integer, decimal or fraction, with its sign and thousands separators."""
    for line in reversed(text.split("\n")):
        if numbers := [number for number in _NUMBER.findall(line) if number]:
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
