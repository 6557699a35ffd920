"""This module finds the choice that a reply commits to. A capital in running text does not count as one."""

import re

from tsbatch.tasks.boxed_answer import final_boxes
from tsbatch.tasks.boxes import with_tags_as_boxes
from tsbatch.tasks.choice.letters import letter_in, tidied
from tsbatch.tasks.choice.matching import unwrapped
from tsbatch.tasks.choice.statements import RETRACTS, stated
from tsbatch.tasks.run_on import before_next_question

# This matches Answer("B") and Answer(B). It begins with fixed letters, which makes the search quick.
_CALL = re.compile(
    r"Answer(?<!\wAnswer) ?\((?: ?[\"'\u201c]([^\n]{1,400}?)[\"'\u201d] ?\)|([^()\n]{1,400})\))"
)
# These match another choice that is offered before or after a box or a call.
_LETTER_BEFORE = re.compile(r"(?<![\w'])\(?([A-J])\)?[ $*]*,? or[ $*\\(]*$")
_OFFERED_BEFORE = re.compile(r"[)}][ $]*(?:or|and|,|/)[ $]*$")
_OFFERED_AFTER = re.compile(
    r"[ $}(,\\)]{0,9}or (?:maybe |perhaps |possibly )?[\"'($]*([A-Z])(?:[\"')$.,]|$)", re.MULTILINE
)
_BOLD = re.compile(r"\s*\*\*\(?[A-Z](?:[.):].*)?\*\*\.?")
# A line with such a word, or a long one, discusses a choice and does not merely name it.
_DISCUSSES = re.compile(r"\b(?:is|are|not|no|incorrect|wrong|false)\b|(?: \S+){9}", re.IGNORECASE)
_SHORT_REPLY = re.compile(r"\(?[A-Z](?:[.):].*)?")


def final_choice(text: str) -> str | None:
    """Return the letter, or the other words, that the reply gives as its answer."""
    return _final_choice(before_next_question(text, _final_choice))


def _final_choice(text: str) -> str | None:
    text = with_tags_as_boxes(text)
    if marks := _marks(text):
        start, end, _ = marks[-1]
        phrase = stated(text[end:], overrules=True) or _enclosed(text, marks)
        if not letter_in(phrase):
            inside = stated(unwrapped(phrase), overrules=True)
            phrase = inside or _with_stated_letter(phrase, text[:start][-200:], text[end : end + 200])
    else:
        phrase = stated(text) or _letter_line(text) or ""
    return tidied(phrase) or None


def _marks(text: str) -> list[tuple[int, int, str]]:
    """Find the start, end and content of each call, and of the last box, in order.

    Boxes that are listed or offered together and hold different letters count as one that holds them all.
    """
    marks = [(call.start(), call.end(), call[1] or call[2]) for call in _CALL.finditer(text)]
    if boxes := final_boxes(text):
        letters = sorted(filter(None, {letter_in(box.content) for box in boxes}))
        content = " or ".join(letters) if len(letters) > 1 else boxes[-1].content
        marks.append((boxes[-1].start, boxes[-1].end, content))
    return sorted(marks)


def _enclosed(text: str, marks: list[tuple[int, int, str]]) -> str:
    """Return the last box or call, together with any other choice that is offered right beside it."""
    if len(marks) > 2 and len(letters := {letter_in(mark[2]) for mark in marks} - {None}) > 2:
        return " or ".join(sorted(map(str, letters)))  # It goes through the choices; it does not pick one.
    start, end, phrase = marks[-1]
    if after := _OFFERED_AFTER.match(text, end):
        return f"{phrase} or {after[1]}"
    before = text[max(start - 400, 0) : start]
    if " or" in before[-10:] and (bare := _LETTER_BEFORE.search(before)) and bare[1] != letter_in(phrase):
        return f"{bare[1]} or {phrase}"
    if _OFFERED_BEFORE.search(before[-20:]) and (others := _marks(before)):
        other = others[-1][2]
        if (letter_in(other) or other) != (letter_in(phrase) or phrase):
            return f"{letter_in(other) or other} or {letter_in(phrase) or phrase}"
    return phrase


def _with_stated_letter(phrase: str, before: str, after: str) -> str:
    """Give a box that holds a value the letter that is named just after it, or stated just before it."""
    if not re.search(r"[\d=<>]", phrase):
        return phrase
    nearby = stated(after) or (not RETRACTS.search(before) and stated(before, overrules=True))
    letter = letter_in(nearby or "")
    return f"{letter}. {phrase}" if letter else phrase


def _letter_line(text: str) -> str | None:
    """Return a line that gives a choice without announcing it.

    That is a last line in bold, or the only line that begins with a letter, if it merely names the choice
    and is the first or the last paragraph.
    """
    paragraphs = text.strip().split("\n\n")
    last_line = paragraphs[-1].rpartition("\n")[2]
    if _BOLD.fullmatch(last_line) or (paragraphs[1:] and re.fullmatch(r"\s*\(?[A-HJ]\)?", paragraphs[-1])):
        return last_line
    lettered = [line for line in text.strip().split("\n") if _SHORT_REPLY.fullmatch(line)]
    if len(lettered) != 1 or (text.strip() != lettered[0] and _DISCUSSES.search(lettered[0])):
        return None
    is_first = lettered[0] == paragraphs[0] and not RETRACTS.search(text)
    return lettered[0] if is_first or lettered[0] == paragraphs[-1] else None
