"""This module finds the choice that a reply commits to. A capital in running text does not count as one."""

import functools
import re
from collections.abc import Sequence

from tsbatch.tasks.boxed_answer import final_boxes
from tsbatch.tasks.boxes import with_tags_as_boxes
from tsbatch.tasks.choice.matching import plain, spelled_out, unwrapped
from tsbatch.tasks.choice.rows import LETTERS
from tsbatch.tasks.run_on import before_next_question

# This matches Answer("B") and Answer(B). A pattern that scans whole replies is quick only if it begins with
# fixed letters, so this one and _STATEMENT do.
_CALL = re.compile(
    r"Answer(?<!\wAnswer) ?\((?: ?[\"'\u201c]([^\n]{1,400}?)[\"'\u201d] ?\)|([^()\n]{1,400})\))"
)
_LETTER_BEFORE = re.compile(r"(?<![\w'])\(?([A-J])\)?[ $*]*,? or[ $*\\(]*$")
_OFFERED_BEFORE = re.compile(r"[)}][ $]*(?:or|and|,|/)[ $]*$")
_OFFERED_AFTER = re.compile(
    r"[ $}(,\\)]{0,9}or (?:maybe |perhaps |possibly )?[\"'($]*([A-Z])(?:[\"')$.,]|$)", re.MULTILINE
)
_BOLD = re.compile(r"\s*\*\*\(?[A-Z](?:[.):].*)?\*\*\.?")
_DISCUSSES = re.compile(r"\b(?:is|are|not|no|incorrect|wrong|false)\b|(?: \S+){9}", re.IGNORECASE)
_SHORT_REPLY = re.compile(r"\(?[A-Z](?:[.):].*)?")
# This matches the words that announce an answer, and captures the rest of the line.
_STATEMENT = re.compile(
    r"""
    (?: answer | Answer | ANSWER | option | Option | OPTION | choice | Choice | statement | one
      | respuesta | Respuesta | réponse | Réponse | Antwort | ответ | Ответ )
    (?i: (?:[ ]correcta|[ ]correcte)? [*"']{0,3}
         (?: [ ]? [:=\uff1a] | (?<=^Answer)[ ]-(?=[ ])                   # Answer: C
           | (?: [ ]here | [ ](?:that|which|to) (?:[ ][a-z]+){1,4}? )?    # The answer that fits best is C
             [ ] (?: is | would[ ]be | must[ ]be | should[ ]be | es | est | ist ) \b
             (?: [ ] (?: therefore | thus | clearly | indeed | definitely ) ,? )? [*]{0,2} :?
           | (?= [ ]* \n )                                               # A heading, with C under it
    )    )
    [\s*]{0,20}+ (?=([^\n]{1,400}))
    """,
    re.MULTILINE | re.VERBOSE,
)
_STATEMENT_IN_CJK = re.compile(
    r"""
    (?: (?: 答案 | 正确选项 | 答えは | 정답은? ) [*]{0,2} (?: 应该? )? [是为选]?
      | (?: 故 | 所以 | 因此 | 应该? ) [,\uff0c]? 选择?
    )
    [:\uff1a]? [\s*]{0,20}+ (?=([^\n]{1,400}))
    """,
    re.VERBOSE,
)
# An option or a choice is announced as the answer only after one of these words.
_PRAISED = re.compile(
    r"\b(?:correct|best|right|final|closest|most (?:appropriate|plausible|likely|suitable)) \Z", re.IGNORECASE
)
_DISMISSED = re.compile(
    r"(?:\b(?:wrong|incorrect|tempting|least likely|common|naive) |[a-z])\Z", re.IGNORECASE | re.ASCII
)
_NAMED = r"(?:(?i:option|choice)[ ])?[*(]{0,3}([A-Z])[*)]{0,3}"
# These sentences favour a choice without announcing an answer, as a reply may also do while it weighs them.
_FAVOURED = re.compile(
    rf"""
    (?: (?: (?<![\w(*]) {_NAMED} [ ]is[ ] (?:therefore[ ]|thus[ ])?
            (?: correct | right | the[ ](?:correct[ ]|right[ ]|best[ ])?(?:answer|choice|option|one) )
        )
      | (?: \b(?: closest (?:[ ]one|[ ]match|[ ]value)? [ ]is
                | (?:I|[Ww]e) (?:'ll|'d|[ ]will|[ ]would)? [ ] (?:choose|pick|select|go[ ]with)
                | (?:[Tt]his|which) [ ] (?:matches|corresponds[ ]to) (?=[ ]option|[ ]choice)
                | (?:Hence|Thus|Therefore|So) ,? (?=[ ]option|[ ]choice)
                | (?:[Ss]o|[Nn]o,|[Ww]ait,|[Aa]ctually,?)
                  [ ]it (?:[ ]is|'s|[ ]must[ ]be|[ ]should[ ]be) (?=[ ][*(]*[A-J]) )
            [ ] {_NAMED}
        )
    )
    (?= [*]{{0,2}} (?: \.(?!\w) | ! | $ | ,?[ ](?:because|since|as)\b ) )
    """,
    re.MULTILINE | re.VERBOSE,
)
_SUPPOSED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assum\w+|doubt|either|neither|some (?:say|think)|might think)"
    r"|(?:\bnot|n't) (?:that|true|sure|think|believe))\b[^.\n]*\Z",
    re.IGNORECASE,
)
_IN_A_CONDITION = re.compile(r"\b[Ii]f\b[^.\n]*\Z")
_RETRACTS = re.compile(r"\b(?:wait|actually|mistake|correction|instead|reconsider\w*|no[,.:])", re.IGNORECASE)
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
_DENIED = re.compile(
    r"[).]?(?:, (?:which|but (?:that|this|it)))? (?:is not|isn't|is (?:wrong|incorrect)|only if)"
)


@functools.lru_cache(maxsize=256)
def letter_in(phrase: str) -> str | None:
    """Return the letter in `B`, `(b)`, `option B` or `B. Paris`; None for `B or C` and for other text."""
    phrase = plain(phrase).replace("\\ ", " ")
    if alone := _ALONE.fullmatch(phrase):
        return alone[1].upper()
    found = _LEADING.fullmatch(phrase)
    if not found or _ANOTHER.match(found[4]) or _DENIED.match(found[4]):
        return None
    return (found[1] or found[2] or found[3]).upper()


def final_choice(text: str) -> str | None:
    """Return the letter, or the other words, that the reply gives as its answer."""
    return _final_choice(before_next_question(text, _final_choice))


def _final_choice(text: str) -> str | None:
    text = with_tags_as_boxes(text)
    if marks := _marks(text):
        start, end, _ = marks[-1]
        phrase = _stated(text[end:], overrules=True) or _enclosed(text, marks)
        if not letter_in(phrase):
            inside = _stated(unwrapped(phrase), overrules=True)
            phrase = inside or _with_stated_letter(phrase, text[:start][-200:], text[end : end + 200])
    else:
        phrase = _stated(text) or _letter_line(text) or ""
    return _tidied(phrase) or None


@functools.lru_cache(maxsize=256)
def _tidied(phrase: str) -> str:
    """Return a phrase without its markup. A small letter stays small, as it may be a choice's text."""
    alone = _ALONE.fullmatch(plain(phrase))
    return alone[1].upper() if alone and len(alone[0]) > 1 else alone[1] if alone else unwrapped(phrase)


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
    stated = _stated(after) or (not _RETRACTS.search(before) and _stated(before, overrules=True))
    letter = letter_in(stated or "")
    return f"{letter}. {phrase}" if letter else phrase


def _stated(text: str, overrules: bool = False) -> str | None:
    """Return what follows the last "the answer is" that gives a letter, or else the choice that is favoured.

    A text that `overrules` a box must name a letter. Any other may also end in an answer of other words.
    """
    if not text or text.isspace():
        return None
    statements = _statements(text)
    if overrules:  # "None fits, but the closest answer is D" does not take "none" back.
        statements = [found for found in statements if "closest" not in _lead_up(found, 20)]
    named = [found for found in statements if letter_in(found[1]) or _names_several(found[1])]
    if overrules or not all(map(_is_conditional, named)):
        named = [found for found in named if not _is_conditional(found)]
    rest = text[named[-1].end() :] if named else text
    if named or overrules:  # A remark on a choice replaces an answer only if it takes that back.
        retraction = _RETRACTS.search(rest)
        rest = rest[retraction.start() :] if retraction else ""
    favoured = {found[1] or found[2] for found in _FAVOURED.finditer(rest) if _is_committed(found)}
    if len(favoured) == 1:
        return favoured.pop()
    if named:
        return named[-1][1]
    ends_text = statements and not overrules and not text[statements[-1].end(1) :].strip()
    return statements[-1][1] if ends_text else None


def _statements(text: str) -> list[re.Match[str]]:
    """Find the statements that announce an answer, in order."""
    found = list(filter(_announces, _STATEMENT.finditer(text)))
    if not text.isascii():
        found = sorted([*found, *_STATEMENT_IN_CJK.finditer(text)], key=re.Match.start)
    return [statement for statement in found if not _is_supposed(statement)]


def _announces(statement: re.Match[str]) -> bool:
    """Tell "the answer is" and "the best option is" from "the wrong answer is" and "the last option is"."""
    before = _lead_up(statement, 20)
    if statement[0].lower().startswith(("option", "choice", "statement", "one")):
        return bool(_PRAISED.search(before))
    return not _DISMISSED.search(before)


def _is_conditional(statement: re.Match[str]) -> bool:
    """Say whether a statement tells what the answer would be if things were different."""
    return "would" in statement[0] and bool(_IN_A_CONDITION.search(_lead_up(statement, 120)))


def _is_supposed(found: re.Match[str]) -> bool:
    """Say whether a match follows an "if" in its own clause, and so commits to nothing."""
    return bool(_SUPPOSED.search(_lead_up(found, 60).rpartition(",")[2]))


def _is_committed(found: re.Match[str]) -> bool:
    """Say whether a favoured choice stands alone: it is not supposed, and follows no "B or"."""
    return not _is_supposed(found) and not re.search(r"[A-Z]\)?,? (?:or|and) $", _lead_up(found, 8))


def _lead_up(found: re.Match[str], length: int) -> str:
    return found.string[max(0, found.start() - length) : found.start()]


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
    is_first = lettered[0] == paragraphs[0] and not _RETRACTS.search(text)
    return lettered[0] if is_first or lettered[0] == paragraphs[-1] else None


def _names_several(phrase: str) -> bool:
    phrase = plain(phrase)
    return re.match(r"\(?[A-Z]\b", phrase) is not None and _ANOTHER.match(phrase.lstrip("(")[1:]) is not None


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
