"""Cut a trace where a new turn begins, as a base model often goes on to a question of its own."""

import re
from collections.abc import Callable

from tsbatch.tasks.base import doubt_of, with_doubt
from tsbatch.verdicts import Doubt

Extractor = Callable[[str], str | None]

_TURN_TOKEN = re.compile(
    r"<(?:(?:\|im_start\|>|start_of_turn>|\|start(?:_header_id)?\|>|\|turn>)user"
    r"|\|user\|>|\uff5cUser\uff5c>|\|end(?:oftext|_of_text)\|>|/?s> ?\[INST\])"
)
# Prompts with no chat template mark their turns with these headings.
_HEADING = re.compile(
    r"""
    \n (?=[ #*\[HINPQU问题]) [ #*\[]{0,9}+ (?=[HINPQU问题])     # The looks ahead are only for speed.
    (?: Human: | User: | Instruction: | INST\]
      | (?: (?:New|Next) [ ] )? (?i: question | problem | q | 问题 | 题目 ) (?P<number> [ ]? \d{1,3} )?
        \*{0,2} (?: [:\uff1a\]\n] | (?<=[\dQ])\. )
    )
    """,
    re.VERBOSE,
)


def in_first_turn(extract: Extractor, text: str) -> str | None:
    """Extract the answer that comes before any turn token, and before any heading that follows an answer.

    A heading may also be a step of the solution, so an answer that depends on one has a doubt.
    """
    if "<" in text and (turn := _TURN_TOKEN.search(text, 1)):
        text = text[: turn.start()]
    answer, start = extract(text), 0
    if answer is None or not _HEADING.search(text):
        return answer
    doubt, counts_steps = doubt_of(answer), bool(_HEADING.match(f"\n{text[:40].lstrip()}"))
    for heading in _HEADING.finditer(text):
        before, start = text[start : heading.start()], heading.start()
        # After a "Question 1" of its own, a trace's "Question 2" is its next step.
        if not (counts_steps and heading["number"]) and extract(before):
            first = extract(text[:start]) or answer
            return first if first == answer else with_doubt(first, Doubt.FURTHER_QUESTION)
        if not counts_steps and any(map(str.isdigit, before.rstrip().rpartition("\n")[2])):
            doubt = Doubt.FURTHER_QUESTION  # The first answer may be a number in plain words.
        counts_steps |= bool(heading["number"])
    return with_doubt(answer, doubt)
