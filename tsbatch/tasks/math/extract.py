"""Find the final answer in a trace. The built-in ways take time linear in the text."""

import re
from functools import partial

from tsbatch.errors import InputError, did_you_mean
from tsbatch.tasks.base import with_doubt
from tsbatch.tasks.boxes import all_boxed, boxes_in, final_boxes, joined, only_plain_box, with_tags_as_boxes
from tsbatch.tasks.doubts import doubt_around, stated_numbers
from tsbatch.tasks.math.plain import plain_value
from tsbatch.tasks.run_on import Extractor, in_first_turn
from tsbatch.verdicts import Doubt

_QUOTED = r"""'([^']*)'|"([^"]*)\""""
_LIST_OF_TEXTS = re.compile(rf"\[ ?(?:(?:{_QUOTED}),?\s*)+\]")
_NUMBER = re.compile(
    r"""
    [a-zA-Z}] [\^_] \{? -? \d++                 # The 2 of cm^2 or x_2 is passed over: it is in no group.
    |
    (
        (?:                                     # A sign may come first, also before a dollar sign.
            (?<![\w)}\]-])                      # After a term, as in 10-3, a hyphen is no sign.
            [-\u2212] (?:\\?\$)?
        )?
        (?:
            (?:\d{1,9} [ ]?)? \\[dt]?frac \{-?\d++\} \{\d++\}       # \frac{1}{2} or 3\frac{1}{2}
            |
            \d{1,9} [ ] \d{1,2}/\d{1,2} (?!\d)                      # 3 1/2
            |
            (?<!\d)
            (?:
                (?:
                    \d{1,3} (?: (?:,|\{,\}|,\\!) \d{3} )+ (?!\d)    # 1,000 or 1{,}000 or 1,\!000
                    | \d++                                          # 1000
                )
                (?:\.\d++)?                                         # Decimals may follow.
                | (?<![\w.)]) \.\d++                                # .5
            )
            (?:                                                     # One of these may end it:
                [eE] [-+]? \d{1,3} (?!\d)                           # the e-3 of 1e-3,
                | / \d++ (?!\.\d)                                   # the /2 of 1/2,
                | \^ (?: \d++ | \{-?\d++\} )                        # or the ^{10} of 2^{10}.
            )?
        )
    )
    """,
    re.ASCII | re.VERBOSE,
)


def gold_answer(text: str) -> str:
    """Return the final answer of a gold answer that may be a worked solution: what follows `####`, or what
    it puts in boxes.
    """
    if len(items := listed_texts(text)) == 1:
        text = items[0]
    if "####" in text and "\n" not in (final := text.rpartition("####")[2].strip()):
        text = final
    return all_boxed(text) or text.strip()


def listed_texts(text: str) -> list[str]:
    """Return the items of `['70']`, which is how a CSV holds a data frame's list. Other text has none."""
    if not _LIST_OF_TEXTS.fullmatch(text.strip()):
        return []
    items = [single or double for single, double in re.findall(_QUOTED, text)]
    return [item if "\\" in item.replace("\\\\", "") else item.replace("\\\\", "\\") for item in items]


def boxed_answer(text: str) -> str | None:
    """Return what the last box holds, together with the boxes that are joined to it."""
    if "box" not in (text := with_tags_as_boxes(text)):
        return None
    stated = stated_numbers(text)
    if not stated and (box := only_plain_box(text)):  # in a third of the time
        return with_doubt(box[1], doubt_around(text, *box.span()))
    if not (boxes := boxes_in(text)):
        return None
    final = final_boxes(text, boxes)
    is_one_of_several = _any_other([box.content for box in boxes] + stated, [box.content for box in final])
    doubt = Doubt.SEVERAL_ANSWERS if is_one_of_several else doubt_around(text, final[0].start, final[-1].end)
    return with_doubt(joined(text, final) or "", doubt)


def last_number(text: str) -> str | None:
    """Return the last integer, decimal or fraction, with its sign and thousands separators."""
    for line in reversed(text.split("\n")):
        if numbers := [number for number in _NUMBER.findall(line) if number]:
            answer = numbers[-1].replace("\\$", "").replace("$", "")
            is_one_of_several = _any_other(stated_numbers(text), [answer])
            return with_doubt(answer, Doubt.SEVERAL_ANSWERS) if is_one_of_several else answer
    return None


def _any_other(answers: list[str], taken: list[str]) -> bool:
    """Say whether one of the answers is not plainly the same as one of those that were taken."""

    def value(answer: str) -> object:
        text = "".join(answer.replace("dfrac", "frac").split()).rpartition("=")[2]
        return text if (number := plain_value(text.replace(",", ""))) is None else number

    return not set(answers) <= set(taken) and not set(map(value, answers)) <= set(map(value, taken))


BUILT_IN: dict[str, Extractor] = {"boxed": boxed_answer, "last-number": last_number}


def extractor(setting: str | None) -> Extractor:
    """Return the function that an `extract:` setting names. A regex gives the group of its last match."""
    if setting is None or setting in BUILT_IN:
        return partial(in_first_turn, BUILT_IN[setting or "boxed"])
    try:
        pattern = re.compile(setting)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"extract: '{setting}' is not a valid regex: {error}. "
            "In YAML, put it in single quotes so that its backslashes survive."
        ) from None
    if pattern.groups != 1:
        hint = "Write the others as (?:...)." if pattern.groups else did_you_mean(setting, BUILT_IN)
        raise InputError(
            f"extract: '{setting}' has {pattern.groups} groups, "
            f"but a regex needs exactly one, around the answer. {hint}"
        )

    def last_match(text: str) -> str | None:
        matches = pattern.findall(text)
        return (matches[-1].strip() or None) if matches else None

    return last_match
