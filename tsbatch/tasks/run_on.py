"""This module cuts off the questions that a model goes on to ask itself, as base models often do.

Every trace passes through it, so the slower patterns run only where a quick test has found a reason.
"""

import re
from collections.abc import Callable

_NEW_TURN = re.compile(
    r"<(?:(?:\|im_start\|>|start_of_turn>|\|start(?:_header_id)?\|>|\|turn>)user"
    r"|\|user\|>|\uff5cUser\uff5c>|\|end(?:oftext|_of_text)\|>|/?s> ?\[INST\])"
)
_COMMAND = "Find|Compute|Calculate|Determine|Solve|Evaluate|Simplify"
_HEADING = re.compile(
    r"""
    \n (?=[ #*\[AEHINPQSU问题]) [ #*\[]{0,9}+ (?=[AEHINPQSU问题])     # The looks ahead are only for speed.
    (?: (?P<turn> Human: | User: | (?<=\#[ ]) Instruction: | INST\] )
      | (?P<reply> (?:Solution|Answer) \*{0,2} : )
      | (?: (?:New|Next|Another) [ ] )? (?i: question | problem | exercise | q | 问题 | 题目 )
        (?: [ ]? \d{1,3} [.)]? )? \*{0,2} (?: [:\uff1a\]] | (?<=\d[.)]) | (?<=Q)\. | (?=\n) )
    )
    """,
    re.VERBOSE,
)
_QUESTION_MARK = re.compile("[?\uff1f]")
_COMMAND_SENTENCE = re.compile(rf"(?:\n|\. )(?:{_COMMAND}) .{{0,400}}[^:\n](?=\n)")
_REPLY_HEADING = re.compile(
    r"(?:\n[ #*\[]{0,9}|\? )(?:(?:(?i:answer|solution)|A|答案|解答?)(?: ?\d+)?\*{0,2}[:\uff1a\]\n]|A\. )"
)
# This matches a reply's heading or a list of choices, right after the end of a question.
_REPLY_FOLLOWS = re.compile(r"[\s#*]*+(?:(?:Answer|Solution|A)\*{0,2}:|(?:Options:|Choices:)?\s*\(?A[.)] )")
_BOXED = r"\\boxed[ ]?\{[^}]|</answer>"
_ANSWERED = re.compile(rf"{_BOXED}|#### ?-?\d|答案|(?i:\banswer(?: is\b|\*{{0,2}}:))")
# This matches a text up to the end of the line that holds its last final answer.
_THROUGH_ANSWER = re.compile(
    rf"""
    (?s:.*)
    (?: (?P<box> {_BOXED} ) | \#{{4}} [ ]? -? \d
      | answer [ ] is :? [ *$(\\]* (?: -?\d | [A-J]\b | frac ) | Answer \** : [\s*(]* [A-J]\b )
    (?P<rest> .*? ) (?= \n | [ ]Question: | Human: | $ )
    """,
    re.VERBOSE,
)
_ASKS = re.compile(rf"[?\uff1f]|\b(?:{_COMMAND}|What|Which|How)\b")
_ASKS_FOR_A_VALUE = re.compile(rf"\b(?i:{_COMMAND}|what|which|how|who)\b|多少|求")
# With these words, a question is about the work so far.
_LOOKS_BACK = re.compile(r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Ww]ait|(?:[Ii]s|[Ww]as) (?:that|this|it))\b")
_DOUBTS = re.compile(
    r"\b(?:but|hmm+|however|really|sure|wrong|mistake|check|verify|confirm|restat\w+|re-?read"
    r"|(?:compute|calculate|try) again|(?:what|how) (?:if|about))\b",
    re.IGNORECASE,
)
_REREADS = re.compile(r"re-?read|restat|recall|again", re.IGNORECASE)
_NEARBY = 400
"""An answer must lie within this many characters before a heading, and its question within as many after."""


def before_next_question(text: str, extract: Callable[[str], str | None]) -> str:
    """Return the text up to the first new question that follows an answer."""
    if "<" in text and (turn := _NEW_TURN.search(text, 1)):
        text = text[: turn.start()]
    for heading in _HEADING.finditer(text):
        if heading["reply"]:
            start = _start_of_bare_question(text, heading.start())
        else:
            start = heading.start() if _heads_a_new_question(heading, extract) else None
        if start is not None:
            text = text[:start]
            break
    if "?" in text or "\uff1f" in text:
        text = _before_bare_question(text, _QUESTION_MARK)
    return _before_bare_question(text, _COMMAND_SENTENCE) if text.count("\\boxed") > 1 else text


def _before_bare_question(text: str, endings: re.Pattern[str]) -> str:
    """Return the text up to the first new question that has no heading, and ends in a match of `endings`."""
    starts = (_start_of_bare_question(text, ending.end()) for ending in endings.finditer(text))
    return text[: next((start for start in starts if start is not None), None)]


def _heads_a_new_question(heading: re.Match[str], extract: Callable[[str], str | None]) -> bool:
    """Say whether a heading such as `Problem:` begins a new question.

    It may also restate the question that was asked, or voice a doubt.
    """
    before = heading.string[max(0, heading.start() - _NEARBY) : heading.start()]
    after = heading.string[heading.end() : heading.end() + _NEARBY]
    last_line = before.rstrip().rpartition("\n")[2]
    if _REREADS.search(last_line):
        return False
    if heading["turn"] or _REPLY_HEADING.search(after):
        return bool(_ANSWERED.search(before) or extract(before) or re.search(r"\d", last_line))
    question = after.strip(" *\n").partition("\n")[0]
    return bool(_ASKS.search(question) and _ANSWERED.search(before) and not _LOOKS_BACK.search(question))


def _start_of_bare_question(text: str, end: int) -> int | None:
    """Return where a new question with no heading starts, if one ends at `end`.

    It must follow an answer, ask for a value, and voice no doubt.
    """
    start = max(0, end - 2 * _NEARBY)
    last_line = text[start:end].rstrip().rpartition("\n")[2]
    answered = _ASKS_FOR_A_VALUE.search(last_line) and _THROUGH_ANSWER.match(text, start, end)
    if not answered:
        return None
    since = text[answered.end() : end]
    if not _ASKS_FOR_A_VALUE.search(since) or _DOUBTS.search(since) or _REREADS.search(answered["rest"]):
        return None
    reply, looks_back = _REPLY_FOLLOWS.match(text, end), _LOOKS_BACK.search(since)
    stands_apart = answered["box"] and re.search(r"\d", since) and not looks_back
    if since.endswith(("?", "\uff1f")):
        is_new = reply or stands_apart
    else:  # "Find the sum." may be a solution's next step, unless the answer is given or a solution begins.
        is_closed = "answer" in answered[0][-80:].lower() or (reply and "Solution" in reply[0])
        is_new = is_closed and not looks_back and (reply or stands_apart)
    return answered.end() + max(0, since.rstrip().rfind("\n\n")) if is_new else None
