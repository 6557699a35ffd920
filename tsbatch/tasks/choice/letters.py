"""Read which choice a short phrase names, such as `(B)` or `B. Paris`."""

import functools
import re
from collections.abc import Sequence

from tsbatch.tasks.choice.matching import plain, spelled_out, unwrapped
from tsbatch.tasks.choice.rows import LETTERS

_WORD = r"(?i:(?:option|choice|letter|answer):? ?)?"
_ALONE = re.compile(rf"{_WORD}[(\[{{\"'*]*([A-Za-z])[)\]}}\"'*.:\u3002]*")
# "A" and "I" also begin sentences, so they need a mark or a linking word after them.
_LEADING = re.compile(
    rf"{_WORD}(?:[(\[\"'\uff08]([A-Za-z])[)\]\"'\uff09]|([A-Z])"
    r"(?=[.:,;)](?!\w)|[):\u3002\uff0c]| ?(?:项|です|입니다)| [-(\u2013\u2014]| (?:because|since|as|is)\b)"
    r"|([B-HJ])(?= [a-z]{2}))(.*)",
    re.DOTALL,
)
# This matches a further letter that is offered after the first, as in ", C" or " or (C)".
_ANOTHER = re.compile(
    r"(?:[\s,/&)\"']|\b(?:or|and|maybe|perhaps|possibly|option|choice|Answer)\b)+"
    r"[(\[\"']*[A-Z](?:$|[)\]\"'.,:]| (?:or|and|are)\b)"
)
_OR_ANOTHER = re.compile(r"\b(?:or|and) (?:option |choice )?\(?[A-J](?:\)|\.?$)")


@functools.lru_cache(maxsize=256)
def letter_in(phrase: str) -> str | None:
    """Return the letter in `B`, `(b)`, `option B` or `B. Paris`; None for `B or C` and for other text."""
    phrase = plain(phrase).replace("\\ ", " ")
    if alone := _ALONE.fullmatch(phrase):
        return alone[1].upper()
    found = _LEADING.fullmatch(phrase)
    if not found or _ANOTHER.match(found[4]):
        return None
    return (found[1] or found[2] or found[3]).upper()


def names_several(phrase: str) -> bool:
    """Say whether a phrase begins with several letters, as `B or C` does."""
    phrase = plain(phrase)
    return re.match(r"\(?[A-Z]\b", phrase) is not None and _ANOTHER.match(phrase.lstrip("(")[1:]) is not None


@functools.lru_cache(maxsize=256)
def tidied(phrase: str) -> str:
    """Return a phrase without its markup. A bare small letter stays small, as it may be a choice's text."""
    alone = _ALONE.fullmatch(plain(phrase))
    if not alone:
        return unwrapped(phrase)
    return alone[1] if alone[0] == alone[1] else alone[1].upper()


def chosen(answer: str, choices: Sequence[str]) -> str | None:
    """Return the letter of the choice that an extracted answer names, by its letter or by its whole text."""
    letters = LETTERS[: len(choices)]
    alone = _ALONE.fullmatch(plain(answer))
    if alone and alone[1].upper() in letters and not (answer.islower() and answer in choices):
        return alone[1].upper()
    if same := spelled_out(answer, choices):
        return letters[same[0]]
    letter = letter_in(answer)
    if letter is None or letter not in letters:
        return None
    position = letters.index(letter)
    named_too = spelled_out(re.sub(r"^\(?[A-Z][.):]", "", unwrapped(answer)), choices)
    offers_another = _OR_ANOTHER.search(plain(answer).replace(plain(choices[position]), ""))
    return None if offers_another or position not in (named_too or [position]) else letter
