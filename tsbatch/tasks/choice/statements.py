"""This module finds the answer that a reply states in words, as in "the answer is B"."""

import re

from tsbatch.tasks.choice.letters import letter_in, names_several

# This matches the words that announce an answer, and captures the rest of the line. It spells out
# their capitals, as a search is quick only if it begins with fixed letters.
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
# After these, "answer" is not the reply's own, or is the end of a longer word.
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
# After these words, a clause commits to nothing.
_SUPPOSED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assum\w+|doubt|either|neither|some (?:say|think)|might think)"
    r"|(?:\bnot|n't) (?:that|true|sure|think|believe))\b[^.\n]*\Z",
    re.IGNORECASE,
)
_IN_A_CONDITION = re.compile(r"\b[Ii]f\b[^.\n]*\Z")
RETRACTS = re.compile(r"\b(?:wait|actually|mistake|correction|instead|reconsider\w*|no[,.:])", re.IGNORECASE)


def stated(text: str, overrules: bool = False) -> str | None:
    """Return what follows the last "the answer is" that gives a letter, or else the choice that is favoured.

    A text that `overrules` a box must name a letter. Any other may also end in an answer of other words.
    """
    if not text or text.isspace():
        return None
    statements = _statements(text)
    if overrules:  # "None fits, but the closest answer is D" does not take "none" back.
        statements = [found for found in statements if "closest" not in _lead_up(found, 20)]
    named = [found for found in statements if letter_in(found[1]) or names_several(found[1])]
    if overrules or not all(map(_is_conditional, named)):
        named = [found for found in named if not _is_conditional(found)]
    rest = text[named[-1].end() :] if named else text
    if named or overrules:  # A remark on a choice replaces an answer only if it takes that back.
        retraction = RETRACTS.search(rest)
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
