r"""This module finds the answer that a text puts in `\boxed{...}`, in time that is linear in its length."""

import re
from typing import NamedTuple

_FLAT = r"[^{}\\]++|\\."
# This finds a box by the letters "box", which are far rarer than a backslash. It also takes the content,
# unless that has braces within braces.
_BOX = re.compile(
    r"box(?:(?<=\\box)ed|(?<=\\fbox)|(?<=\\framebox))(?![a-zA-Z])\s*+"
    rf"(?:\{{(?P<content>(?:{_FLAT}|\{{(?:{_FLAT})*+\}})*+)\}})?"
)
# This matches the opening of a box, an escaped brace or backslash (which is skipped), or a plain brace.
_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox|framebox)\s*+\{)|\\[\\{}]|(?P<open>\{)|(?P<close>\})")
# This matches the number of `\boxed 12`, if the formula, sentence or line ends after it.
_UNBRACED = re.compile(r"-?\d++(?:\.\d++)?(?=\.?\s*+(?:\$|\\[\])])|\.(?!\d)|\s*\n)")
_SPACE = re.compile(r"~|\\(?:[\s,;:!]|(?:q?quad|thinspace|enspace)\b)")
_SPACES = rf"(?:\s|{_SPACE.pattern})*+"
_PADDED = re.compile(rf"{_SPACES}((?:{_SPACES}(?:[^\s~\\]++|\\.))*)")
_TAGGED = re.compile(
    r"<(?:(?i:answer>((?:(?!</?answer>).){1,2000}+)</answer>)"
    r"|\|begin_of_box\|>((?:(?!<\|).){1,2000}+)<\|end_of_box\|>)",
    re.DOTALL,
)
_PROSE = re.compile(r"(?:(?<![\\\w{])[a-zA-Z]{2,} ){2}")
_DENIAL_BEFORE = re.compile(
    r"""
    (?: (?: \bis | \bwas | , | \band ) [ ] (?:[a-z]+ly[ ])? not
      | \bisn't | \bit's [ ] not | rather [ ] than | instead [ ] of
      | \b (?: answer | result | [Ii]t ) [ ] (?: cannot | can't | [a-z]+ [ ] not ) [ ] be
      | \b (?: cannot | can't | can [ ] not ) [ ] (?: conclude | say | claim | confirm ) (?: [ ] that )?
        (?: [ ] (?: it | the [ ] answer ) [ ] is )?
    ) [\s$*\\(\[]* $
    """,
    re.VERBOSE,
)
_DENIAL_AFTER = re.compile(r"[ $*\\)\],]*+(?:which )?(?:is|was) (?:wrong|incorrect|not (?:correct|right))\b")


class Box(NamedTuple):
    """A box holds this content, and runs from `start` to just before `end` in its text."""

    content: str
    start: int
    end: int


def boxes_in(text: str) -> list[Box]:
    """List the closed boxes that are not empty, in order. Of nested boxes, only the outermost is listed."""
    boxes = []
    position = 0
    while opening := _BOX.search(text, position):
        start, position = text.rfind("\\", 0, opening.start()), opening.end()
        if opening["content"] is not None:
            if content := _stripped(opening["content"]):
                boxes.append(Box(content, start, position))
        elif text.startswith("{", position):
            found, position = _follow_box(text, start, position + 1)
            boxes += found
        elif bare := _UNBRACED.match(text, position):
            boxes.append(Box(bare[0], start, bare.end()))
    return boxes


def affirmed_boxes(text: str) -> list[Box]:
    r"""List the boxes, without those that the text denies, as in `the answer is not \boxed{7}`."""
    return [box for box in boxes_in(text) if not _is_denied(text, box)]


def _is_denied(text: str, box: Box) -> bool:
    before = text[max(0, box.start - 48) : box.start]
    may_deny = "not" in before or "n't" in before or "than" in before or "instead" in before  # For speed.
    return bool((may_deny and _DENIAL_BEFORE.search(before)) or _DENIAL_AFTER.match(text, box.end))


def _follow_box(text: str, start: int, inside: int) -> tuple[list[Box], int]:
    """Follow the box that opens at `start` to its end. If it never closes, return the later ones that do."""
    opened: list[tuple[int, int] | None] = [(start, inside)]  # None stands for a brace that is no box.
    closed: list[tuple[int, int, int]] = []
    for brace in _BRACE.finditer(text, inside):
        if brace.lastgroup != "close":
            if brace.lastgroup:
                opened.append(brace.span() if brace.lastgroup == "box" else None)
        elif box := opened.pop():
            while closed and closed[-1][0] > box[0]:
                closed.pop()
            closed.append((*box, brace.end()))
            if not opened:
                break
    boxes = [Box(_stripped(text[first : end - 1]), begin, end) for begin, first, end in closed]
    return [box for box in boxes if box.content], len(text) if opened else closed[-1][2]


def _stripped(content: str) -> str:
    r"""Strip white space and TeX's spaces, such as `\,`."""
    padded = _SPACE.search(content) and _PADDED.match(content)
    return padded[1] if padded else content.strip()


def with_tags_as_boxes(text: str) -> str:
    """Turn `<answer>7</answer>` and GLM's box tokens into boxes.

    A tag stays as it is if it holds a box, or holds a sentence in a text that has a box.
    """
    if "<" not in text or not _TAGGED.search(text):
        return text
    has_box = bool(boxes_in(text))

    def boxed(tag: re.Match[str]) -> str:
        content = tag[1] or tag[2]
        stays = _BOX.search(content) or (has_box and _PROSE.search(content))
        return tag[0] if stays else f"\\boxed{{{content}}}"

    return _TAGGED.sub(boxed, text)
