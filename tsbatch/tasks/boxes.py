r"""Find the answer that a text puts in `\boxed{...}`, in time that is linear in the text's length."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# The search is for the letters "box", which are far rarer than a backslash. `\boxed 12` needs no braces if
# its formula, sentence or line ends.
_BOX = re.compile(
    r"box(?:(?<=\\box)ed|(?<=\\fbox)|(?<=\\framebox))\s*+"
    r"(?:(?P<box>\{)|(?P<bare>-?\d++(?:\.\d++)?)(?=\.?\s*+(?:\$|\\[\])])|\.(?!\d)|\s*\n))"
)
_PLAIN_BOX = re.compile(r"\\boxed\{([\w-][\w.,/+-]*+)\}")
_WITHIN_A_BOX = re.compile(rf"{_BOX.pattern}|\\[\\{{}}]|\{{|\}}")
_SPACES = r"(?:[\s~]|\\(?:[\s,;:!]|(?:q?quad|thinspace|enspace)\b))*+"
# This takes a box's content without the spaces around it. It takes nothing from `\boxed{\text{ }}` or
# `\boxed{\}}`, with which a model repeats the empty box of its prompt.
_CONTENT = re.compile(
    rf"(?:[\s{{}}.]|\\text|\\[}})]|\\l?dots)*+$|{_SPACES}((?:{_SPACES}(?:[^\s~\\]++|\\.))*)"
)
# A stop string may have cut off the last `</answer>`.
_TAGGED = re.compile(
    r"<(?:(?i:answer>((?:(?!</?answer>).){1,2000}+)</answer>)"
    r"|\|begin_of_box\|>((?:(?!<\|).){1,2000}+)<\|end_of_box\|>"
    r"|(?<![\w,] <)(?<![`'\"]<)answer>\s*+([^\n<]{1,200}+)\s*+\Z)",
    re.DOTALL,
)
_PROSE = re.compile(r"(?:(?<![\\\w{])[a-zA-Z]{2,} ){2}")
_MARKUP = re.compile(r"\\[()\[\],;:! ]|\\\\|\\q?quad|\\text\w*|\\(?:begin|end)\{\w+\*?\}|[${}*&~]")
_NAME = r"(?P<name>[a-zA-Z](?:_ ?\w+)?) ?= ?"
_NAME_BEFORE = re.compile(rf"(?:^|[\s,;:])(?<![-+*/^] ){_NAME}$")
# Boxes are one answer if only this stands between them: punctuation, "and" or "or", the label of an item
# in a list, and the `x =` that names the second.
_GAP = re.compile(
    r"(?:(?P<about>\\approx)|(?P<or>\bor\b|或者?|/)|(?P<and>\band\b|和|[,;\u3001\uff0c\u2022-]"
    rf"|\b(?:\d\d?|[a-h]|[iv]+)[.)](?!\d))|[ .:()\u3002])*(?:{_NAME})?",
    re.IGNORECASE,
)
_LONGEST_GAP = 120


class Box(NamedTuple):
    """A box holds this content, and runs from `start` to just before `end` in its text."""

    content: str
    start: int
    end: int


def only_plain_box(text: str) -> re.Match[str] | None:
    """Match a text's box if it has no other, and this one holds just a number or a word, as most do."""
    first = text.find("box")
    return _PLAIN_BOX.match(text, first - 1) if first > 0 and text.find("box", first + 1) < 0 else None


def boxes_in(text: str) -> list[Box]:
    """List the closed boxes that are not empty, in order. Of nested boxes, only the outermost is listed."""
    if "box" not in text:
        return []
    opened: list[re.Match[str]] = []
    closed: list[tuple[int, slice, int]] = []
    position = 0
    while found := (_WITHIN_A_BOX if opened else _BOX).search(text, position):
        position = found.end()
        if found["bare"]:
            closed.append((found.start(), slice(*found.span("bare")), position))
        elif found["box"] or found[0] == "{":
            opened.append(found)
        elif found[0] == "}" and (opening := opened.pop())["box"]:
            while closed and closed[-1][0] > opening.start():
                closed.pop()
            closed.append((opening.start(), slice(opening.end(), found.start()), position))
    return [
        Box(content[1], text.rfind("\\", 0, start), end)
        for start, inside, end in closed
        if (content := _CONTENT.match(text[inside])) and content[1]
    ]


def with_tags_as_boxes(text: str) -> str:
    """Turn `<answer>7</answer>` and GLM's box tokens into boxes.

    A tag stays as it is if it holds a box, or holds a sentence in a text that has a box.
    """
    if "<" not in text or not _TAGGED.search(text):
        return text
    has_box = bool(boxes_in(text))

    def boxed(tag: re.Match[str]) -> str:
        content = tag[1] or tag[2] or tag[3]
        stays = _BOX.search(content) or (has_box and _PROSE.search(content))
        return tag[0] if stays else f"\\boxed{{{content}}}"

    return _TAGGED.sub(boxed, text)


def final_boxes(text: str, boxes: Sequence[Box]) -> Sequence[Box]:
    """Return the last of a text's boxes, after those that are joined to it."""
    first = len(boxes) - 1
    while first > 0 and _gap(text, boxes[first - 1], boxes[first]):
        first -= 1
    return boxes[first:]


def joined(text: str, boxes: Sequence[Box]) -> str | None:
    r"""Make one answer of boxes: `\boxed{-3} and \boxed{4}` is `-3, 4`. `x = \boxed{1}` keeps its name."""
    if len({box.content for box in boxes}) < 2:
        return boxes[-1].content if boxes else None
    names = [_NAME_BEFORE.search(_words(text[max(0, box.start - 30) : box.start])) for box in boxes]
    answer = ""
    for number, (box, name) in enumerate(zip(boxes, names, strict=True)):
        answer += _joint(text, boxes[number - 1], box) if number else ""
        answer += f"{name[1].replace(' ', '')}={box.content}" if name and all(names) else box.content
    return answer


def all_boxed(text: str) -> str | None:
    """Return what all boxes hold, as one answer. A reference solution boxes only its answer."""
    return joined(text, boxes_in(text))


def _gap(text: str, first: Box, second: Box) -> re.Match[str] | None:
    is_near = second.start - first.end <= _LONGEST_GAP
    return _GAP.fullmatch(_words(text[first.end : second.start])) if is_near else None


def _joint(text: str, first: Box, second: Box) -> str:
    """Join two boxes as parts of a list, or else as alternatives, which count once if they are equal."""
    gap = _gap(text, first, second)
    if gap and gap["about"]:
        return r" \approx "
    are_parts = (gap and gap["and"]) or ("=" in first.content and "=" in second.content)
    return ", " if are_parts and not (gap and gap["or"]) else r" \text{ or } "


def _words(text: str) -> str:
    return " ".join(_MARKUP.sub(" ", text).split())
