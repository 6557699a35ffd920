"""Find the choice that a reply commits to. A capital in running text does not count as one."""

import re

from tsbatch.tasks.base import with_doubt
from tsbatch.tasks.boxes import Box, boxes_in, final_boxes, with_tags_as_boxes
from tsbatch.tasks.choice.letters import letter_in, names_several, tidied
from tsbatch.tasks.choice.matching import unwrapped
from tsbatch.tasks.doubts import doubt_around
from tsbatch.verdicts import Doubt

# This matches Answer("B") and Answer(B). It begins with fixed letters, which makes the search quick.
_CALL = re.compile(
    r"Answer(?<!\wAnswer) ?\((?: ?[\"'\u201c]([^\n]{1,400}?)[\"'\u201d] ?\)|([^()\n]{1,400})\))"
)
# This matches the words that announce an answer, and captures the rest of the line. It spells out their
# capitals, as a search is quick only if it begins with fixed letters.
_STATEMENT = re.compile(
    r"""
    (?: (?: answer | Answer | ANSWER | respuesta | Respuesta | réponse | Réponse | Antwort | ответ | Ответ
          | (?: correct | Correct | CORRECT | best | right | final | closest | most[ ][a-z]+ ) [ ]
            (?i: option | choice | statement | one ) )
        (?i: (?:[ ]correct[ae])? [*"']{0,3}
             (?: [ ]?[:=\uff1a] | [ ]-(?=[ ]) | (?=[ ]*\n)                 # Answer: C, or a heading above C
               | (?: [ ]here | [ ](?:that|which|to) (?:[ ][a-z]+){1,4}? )?  # The answer that fits best is C
                 [ ] (?: is | (?:would|must|should)[ ]be | est? | ist ) \b
                 (?: [ ] (?: therefore | thus | [a-z]+ly ) ,? (?![ ]to) )? [*]{0,2} :? ) )
      | (?: 答案 | 正确选项 | 答えは | 정답은? ) [*]{0,2} (?:应该?)? [是为选]? [:\uff1a]?
      | (?: 故 | 所以 | 因此 | 应该? ) [,\uff0c]? 选择? [:\uff1a]?
    ) [\s*]{0,20}+ (?=([^\n]{1,400}))
    """,
    re.VERBOSE,
)
_OR_LETTER = re.compile(r"[ $}(,\\)]{0,9}or [\"'($]*([A-Z])(?:[\"')$.,]|$)", re.MULTILINE)
_NAMED = r"(?:(?i:option|choice)[ ])?[*(]{0,3}([A-Z])[*)]{0,3}"
# These state a choice too, but a reply may also use them while it weighs the choices.
_FAVOURED = re.compile(
    rf"(?:(?<![\w(*]){_NAMED} is (?:correct|the (?:correct |right |best )?(?:answer|choice|option))"
    rf"|\b(?:closest is|choose|go with|(?:matches|corresponds to|Hence,|Thus,)(?= option| choice)) {_NAMED})"
    r"(?=\**(?:\.(?!\w)|!|$|,? (?:because|since|as)\b))",
    re.MULTILINE,
)
# This matches a line that is a choice and no sentence: `B`, `**B. Paris**`, `(B) Paris` or `Conclusion: B`.
_CHOICE_LINE = re.compile(
    r"(?:[\w ]{1,20}(?::|=+>) )?(?=\W*[A-HJ]\W*$)(.*)|(\**\(?[A-Z][.):](?: [^\s:]+){1,8}(?<!\.))"
)


def final_choice(text: str) -> str | None:
    """Return the reply's last box or call, else its last statement of a choice, else a line that is one."""
    text = with_tags_as_boxes(text)
    calls = [Box(call[1] or call[2], *call.span()) for call in _CALL.finditer(text)]
    if given := sorted([*calls, *boxes_in(text)], key=lambda box: box.start):
        last, phrase = given[-1], _boxed_choice(text, given)
        given += _naming_letters(_statements(text, last.end))
    elif given := _stated(text) or _choice_lines(text):
        last, phrase = given[-1], given[-1].content
    else:
        return None
    names_others = len(given) > 1 and {letter_in(each.content) for each in given} - {None, letter_in(phrase)}
    doubt = Doubt.SEVERAL_ANSWERS if names_others else doubt_around(text, last.start, last.end)
    return with_doubt(answer, doubt) if (answer := tidied(phrase)) else None


def _boxed_choice(text: str, boxes: list[Box]) -> str:
    """Return what the last box holds, or all choices that are offered with it, which makes it a hedge."""
    last = boxes[-1]
    if beside := _OR_LETTER.match(text, last.end):
        return f"{last.content} or {beside[1]}"
    if len(boxes) > 1:
        letters = {letter_in(box.content) or "" for box in boxes} - {""}
        final = {letter_in(box.content) or box.content for box in final_boxes(text, boxes)}
        # A reply that boxes three letters goes through the choices, and does not pick one.
        if len(offered := letters if len(letters) > 2 else final) > 1 and len(offered & letters) != 1:
            return " or ".join(sorted(offered))
    return last.content if letter_in(last.content) else _with_stated_letter(last, text)


def _statements(text: str, start: int = 0) -> list[Box]:
    """Find what follows each "the answer is". Each ends with its first word, which may be the letter."""
    return [
        Box(found[1], found.start(), found.end() + len(found[1].partition(" ")[0].rstrip(".")))
        for found in _STATEMENT.finditer(text, start)
    ]


def _naming_letters(statements: list[Box]) -> list[Box]:
    return [each for each in statements if letter_in(each.content) or names_several(each.content)]


def _stated(text: str) -> list[Box]:
    """Find the statements that name a letter, or else the last one if it ends the text with other words."""
    statements = _statements(text)
    if named := _naming_letters(statements):
        return named
    if favoured := [Box(found[1] or found[2], *found.span()) for found in _FAVOURED.finditer(text)]:
        return favoured
    return [each for each in statements[-1:] if text.rstrip().endswith(each.content.rstrip())]


def _with_stated_letter(box: Box, text: str) -> str:
    """Give a box that holds no letter the one that is stated in it, or beside it if it holds a value."""
    if inside := _naming_letters(_statements(unwrapped(box.content))):
        return inside[-1].content
    nearby = _stated(text[box.end : box.end + 200]) or _stated(text[max(0, box.start - 200) : box.start])
    is_value = any(sign.isdigit() or sign in "=<>" for sign in box.content)
    letter = letter_in(nearby[-1].content) if nearby and is_value else None
    return f"{letter}. {box.content}" if letter else box.content


def _choice_lines(text: str) -> list[Box]:
    """Find a choice that stands alone on the last line, or else on the first, and is no item of a list."""
    lines = [*text.strip().split("\n"), ""]
    for line, others, step in ((lines[-2], lines[-3::-1], -1), (lines[0], lines[1:], 1)):
        found = _CHOICE_LINE.fullmatch(line.strip())
        if found and (line.startswith("**") or not "".join(others[:1]).strip()):
            phrase, start = found[1] or found[2], text.rfind(line)
            next_in_list = chr(ord(letter_in(phrase) or "A") + step)
            if found[1] or next_in_list != next(filter(None, map(letter_in, others)), None):
                return [Box(phrase, start, start + len(line))]
    return []
