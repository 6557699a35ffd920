"""This module makes one answer of the boxes that a text ends in. They may be a list, or a hedge."""

import re
from collections.abc import Sequence

from tsbatch.tasks.boxes import Box, affirmed_boxes, boxes_in, with_tags_as_boxes

_OR = r" \text{ or } "
_LONGEST_GAP = 120
_MARKUP = re.compile(r"\\[()\[\],;:! ]|\\\\|\\q?quad|\\text\w*|\\(?:begin|end)\{\w+\*?\}|[${}*&~]")
_VARIABLE = r"[a-zA-Z](?:_ ?\w+)?"
_NAME_BEFORE = re.compile(rf"(?:^|[\s,;:])(?<![-+*/^] )({_VARIABLE}) ?= ?$")
# What stands between two boxes shows how they belong together. Words may follow the first, as its unit.
_GAP = re.compile(
    r"""
    (?:[a-z%]+[ ]){0,2}? [,;]?[ ]?
    (?: (?P<about> \\approx | (?:or[ ]|which[ ]is[ ])? (?:approximately|about|roughly) )
      | (?P<or> / | to | vs\.? | if\b[^.]* \band
              | (?: \(? if\b[^.]* | [.?][ ] )? \(?
                (?: (?:and/)?or | otherwise | alternatively | maybe | perhaps | if[ ]not | 或者? ) \b
                [a-z ,']{0,40}? )
      | (?P<and> (?:and|as[ ]well[ ]as|和)\b (?:[ ][a-z]+){0,6}? | [,;\u3001\uff0c-] | \d\. )
    )
    """,
    re.VERBOSE,
)
# This offers the second box beside the first, whatever comes before it, as in `but it might also be`.
_ALSO = re.compile(
    r"\b(?:(?:can|could|may|might) (?:also|equally|as well) be"
    r"|another (?:possibility|option|possible (?:answer|value)) (?:is|would be)):?$"
)
# With one of these, the second box follows from the first or corrects it, and stands alone.
_LEADS_ON = re.compile(r"\b(?:so|thus|therefore|hence|finally|giv\w+|but|wait|actually|rather|no)\b")
_SUMS_UP = re.compile(
    r"\b(?:then|get|not|answer|result|sum|product|total|their|which|equal\w*|simplif\w+|becomes?|yields?"
    r"|obtain|implies|means|correct\w*|sorry|oops|final|step|we|i)\b"
)
_ONLY_WORDS = re.compile(r"[\w ,;:()'-]+")
_EXACT = r"-?(?:\d+(?:/\d+)?|\\[dt]?frac(?:\d\d|\{\d+\}\{\d+\}))"
_DELIMITERS = r"(?:[\s$*]|\\[()\[\]])*+"
_OR_MAYBE = rf"{_DELIMITERS},? ?\(?(?:\\text\{{ ?)?or ?\}}? ?(?:maybe |perhaps |possibly )?{_DELIMITERS}"
_OFFERED_BEFORE = re.compile(
    rf"(?:^|\b(?:is|be|either|get|guess|[Aa]nswer:)){_DELIMITERS}({_EXACT}){_OR_MAYBE}$"
)
_OFFERED_AFTER = re.compile(rf"{_OR_MAYBE}({_EXACT}){_DELIMITERS}(?:[.,;)](?!\d)|$|(?:depending|if)\b)")
_CONVERTED = re.compile(rf"{_DELIMITERS}(?:\\?%|percent|cents)")


def boxed_answer(text: str) -> str | None:
    r"""Return what the last box holds, together with the boxes that are listed or offered right before it.

    `\boxed{-3} and \boxed{4}` is the answer `-3, 4`, and `\boxed{96} or \boxed{102}` is a hedge.
    """
    text = with_tags_as_boxes(text)
    boxes = final_boxes(text)
    return _with_offered_number(text, boxes[0]) if len(boxes) == 1 else _joined(text, boxes)


def final_boxes(text: str) -> list[Box]:
    """Return the last box that the text does not deny, after the boxes that belong with it."""
    boxes = affirmed_boxes(text)
    first = len(boxes) - 1
    while first > 0 and _joint(text, boxes[first - 1], boxes[first]):
        first -= 1
    return boxes[first:]


def all_boxed(text: str) -> str | None:
    """Return what all boxes hold, as one answer. A reference solution boxes only its answer."""
    return _joined(text, boxes_in(text))


def _with_offered_number(text: str, box: Box) -> str:
    r"""Return a box's content, with a number that is offered beside it, as in `96 or \boxed{102}`.

    Both must be exact numbers with no unit. Any other pair may be one value, rounded or converted.
    """
    start = max(0, box.start - 60)
    if "or " not in text[start : box.end + 30] or not re.fullmatch(_EXACT, box.content):
        return box.content
    offered = _OFFERED_AFTER.match(text, box.end)
    if not offered and not _CONVERTED.match(text, box.end):
        offered = _OFFERED_BEFORE.search(text, start, box.start)
    is_another = offered and offered[1].lstrip("0") != box.content.lstrip("0")
    return box.content + _OR + offered[1] if offered and is_another else box.content


def _joined(text: str, boxes: Sequence[Box]) -> str | None:
    if len({box.content for box in boxes}) < 2:
        return boxes[-1].content if boxes else None
    names = [_NAME_BEFORE.search(_words(text[max(0, box.start - 30) : box.start])) for box in boxes]
    answer = ""
    for number, (box, name) in enumerate(zip(boxes, names, strict=True)):
        if number:
            answer += _joint(text, boxes[number - 1], box) or _side_by_side(boxes[number - 1], box)
        answer += f"{name[1].replace(' ', '')}={box.content}" if name and all(names) else box.content
    return answer


def _joint(text: str, first: Box, second: Box) -> str | None:
    """Return the text that joins two boxes into one answer, or None if the second stands alone."""
    if second.start - first.end > _LONGEST_GAP:
        return None
    gap = _NAME_BEFORE.sub(lambda name: name[0][0].strip(name[1]), _words(text[first.end : second.start]))
    gap = gap.lower().strip()
    if not gap:
        return _side_by_side(first, second)
    if _ALSO.search(gap):
        return _OR
    if _LEADS_ON.search(gap):
        return None
    found = _GAP.fullmatch(gap)
    if found and not found["and"]:
        return r" \approx " if found["about"] else _OR
    if _SUMS_UP.search(gap):
        return None
    if found:
        return ", "
    # Whatever else the words say, one sentence or list that boxes two values has not chosen between them.
    is_one_sentence = _ONLY_WORDS.fullmatch(gap) and "\n\n" not in text[first.end : second.start]
    return _OR if is_one_sentence else None


def _side_by_side(first: Box, second: Box) -> str:
    """Join boxes that no word links. They are named parts, or alternatives, which count once if equal."""
    return ", " if "=" in first.content and "=" in second.content else _OR


def _words(text: str) -> str:
    return " ".join(_MARKUP.sub(" ", text).split())
