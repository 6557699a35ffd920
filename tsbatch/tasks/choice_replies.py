"""The choice that a reply commits to. Only a marked answer counts: a capital in running text does not."""

import re
from collections.abc import Sequence

from tsbatch.tasks.choice_rows import LETTERS, plain, spelled_out
from tsbatch.tasks.math.extract import last_box

_CALL = re.compile(r"\bAnswer ?\(([^\n]{1,400})\)|<answer>\s*([^<]{1,400})</answer>")
_STATEMENT = re.compile(
    r"\b(?:answer|(?:correct|best|right|final) (?:option|choice))[*\"']{0,3}"
    r"(?: ?[:=\uff1a]| (?:is|would be|must be|should be)\b[*]{0,2}:?)[\s*]{0,20}+(?=([^\n]{1,400}))",
    re.IGNORECASE,
)
_WORD = r"(?i:(?:option|choice|letter|answer):? ?)?"
_ALONE = re.compile(rf"{_WORD}[(\[{{\"'*]*([A-Za-z])[)\]}}\"'*.:]*")
# "A" and "I" also begin sentences, so they need a mark or a linking word after them.
_LEADING = re.compile(
    rf"{_WORD}(?:[(\[\"']([A-Za-z])[)\]\"']|([A-Z])(?=[.:,;)](?!\w)|[):]| [-(\u2013\u2014]| (?:because|since|as|is)\b)"
    r"|([B-HJ])(?= [a-z]{2}))(.*)",
    re.DOTALL,
)
_ANOTHER = re.compile(
    r"(?:[\s,/&)\"']|\b(?:or|and|option|choice|Answer)\b)+[(\[\"']*[A-Z](?:$|[)\]\"'.,:]| (?:or|and|are)\b)"
)
_OR_ANOTHER = re.compile(r"\b(?:or|and) (?:option |choice )?\(?[A-J](?:\)|\.?$)")
_DENIED = re.compile(r"[).]? (?:is not|isn't|is (?:wrong|incorrect))")


def letter_in(phrase: str) -> str | None:
    """The letter in `B`, `(b)`, `option B` or `B. Paris`; None for `B or C` and for other text."""
    phrase = plain(phrase).replace("\\ ", " ")
    if alone := _ALONE.fullmatch(phrase):
        return alone[1].upper()
    found = _LEADING.fullmatch(phrase)
    if not found or _ANOTHER.match(found[4]) or _DENIED.match(found[4]):
        return None
    return (found[1] or found[2] or found[3]).upper()


def final_choice(text: str) -> str | None:
    """A letter, or other words that were marked as the answer. The last mark in the text decides."""
    marked: list[tuple[int, str]] = []
    if (box := last_box(text)) is not None:
        marked.append((max(text.rfind("\\boxed"), text.rfind("\\fbox")), box))
    for call in _CALL.finditer(text):
        marked.append((call.start(), call[1] or call[2]))
    unlettered = None
    for statement in _STATEMENT.finditer(text):
        if letter_in(statement[1]) or _names_several(statement[1]):
            marked.append((statement.start(), statement[1]))
        else:
            unlettered = statement[1]
    if marked:
        phrase = max(marked)[1]
    elif unlettered:
        phrase = unlettered
    else:
        lines = text.strip().splitlines() or [""]
        whole_reply = len(lines) == 1 and re.match(r"\W*[A-Z][.):] ", lines[0])
        return letter_in(lines[-1]) if whole_reply or re.fullmatch(r"\W*[A-Z]\W*", lines[-1]) else None
    letter = _ALONE.fullmatch(plain(phrase))
    return letter[1].upper() if letter else plain(phrase) or None


def _names_several(phrase: str) -> bool:
    phrase = plain(phrase)
    return re.match(r"\(?[A-Z]\b", phrase) is not None and _ANOTHER.match(phrase.lstrip("(")[1:]) is not None


def chosen(answer: str, plain_texts: Sequence[str]) -> str | None:
    """The letter of the choice that an extracted answer names, by its letter or by its whole text."""
    letters = LETTERS[: len(plain_texts)]
    alone = _ALONE.fullmatch(plain(answer))
    if alone and alone[1].upper() in letters:
        return alone[1].upper()
    if same := spelled_out(answer, plain_texts):
        return letters[same[0]]
    letter = letter_in(answer)
    if letter is None or letter not in letters:
        return None
    own_text = plain_texts[letters.index(letter)]
    return None if _OR_ANOTHER.search(plain(answer).replace(own_text, "")) else letter
