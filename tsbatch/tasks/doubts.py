"""Find the wording that puts an answer in doubt. No verdict depends on these patterns, which read English."""

import re

from tsbatch.verdicts import Doubt

_MARKUP = r"(?:[\s$*(){},]|\\[()\[\]]|\\text)*+"
_MAYBE = rf"{_MARKUP}or {_MARKUP}(?:(?:maybe|perhaps|possibly) {_MARKUP})?"
_VALUE = r"(?:-?\d|\\[dt]?frac|[A-J]\b)"
_OFFERED_BEFORE = re.compile(rf"(?:\d|\b[A-J]){_MAYBE}$")
_OFFERED_AFTER = re.compile(rf"{_MAYBE}{_VALUE}")
_DENIALS = (
    " not", "n't", "cannot", "rather than", "instead of", " wrong", "incorrect", "tempting", "least likely",
    "doubt", " if", "whether", " either", " some", " might",
)  # fmt: skip
_FILLERS = "that it the answer option is be true sure say think believe conclude claim confirm".split()  # noqa: SIM905
"""These words may stand between a denial and its answer, as in "I don't think the answer is B"."""
_DENIED_BEFORE = re.compile(
    r"\s*+(?:(?:{})\s++)*+(?:{})".format(
        *("|".join(word[::-1].replace(" ", r"\s+") for word in words) for words in (_FILLERS, _DENIALS))
    )
)
"""This reads the words before an answer backwards, so that it needs no search."""
_DENIED_AFTER = re.compile(
    rf"{_MARKUP}(?:(?:which |but that )?(?:is|was) (?:wrong|incorrect|not)|only if|but the)\b"
    r"|[^\n]{0,80}?\s++(?:Wait|Actually|No[,.]|But I|Correction)"
)
_STATED_NUMBER = re.compile(r"answer is:?[ *$(\\]*+(-?\d[\d,]*+(?:\.\d+)?+)[ *$)\\]*+(?:\.\s|\n|\.?$)")
_NEARBY = 60
_NO_DOUBT = Doubt.NONE  # Python 3.11 is slow to look up a member


def doubt_around(text: str, start: int, end: int) -> Doubt:
    """Return the doubt that the words just before and after an answer raise."""
    before = text[max(0, start - _NEARBY) : start].rstrip(" \n$*\\([")
    goes_on = len(text) - end >= len("or 1")
    if (goes_on and _OFFERED_AFTER.match(text, end)) or (
        "or" in before[-16:] and _OFFERED_BEFORE.search(f"{before} ")
    ):
        return Doubt.SEVERAL_ANSWERS
    is_denied = _DENIED_BEFORE.match(f"{before.lower()[::-1]} ") or (
        goes_on and _DENIED_AFTER.match(text, end)
    )
    return Doubt.DENIAL if is_denied else _NO_DOUBT


def stated_numbers(text: str) -> list[str]:
    """List the numbers that a text gives in words, as in "The answer is 7."."""
    if "answer is" not in text:
        return []
    return [number.replace(",", "") for number in _STATED_NUMBER.findall(text)]
