"""This module finds the final answer in a trace. The built-in ways take time linear in the text."""

import re
from collections.abc import Callable
from functools import partial

from tsbatch.errors import InputError, did_you_mean
from tsbatch.tasks.boxed_answer import all_boxed, boxed_answer
from tsbatch.tasks.run_on import before_next_question

Extractor = Callable[[str], str | None]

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
    if "####" in text and "\n" not in (final := text.rpartition("####")[2].strip()):
        text = final
    return all_boxed(text) or text.strip()


def last_number(text: str) -> str | None:
    """Return the last integer, decimal or fraction, with its sign and thousands separators."""
    for line in reversed(text.split("\n")):
        if numbers := [number for number in _NUMBER.findall(line) if number]:
            return numbers[-1].replace("\\$", "").replace("$", "")
    return None


BUILT_IN: dict[str, Extractor] = {"boxed": boxed_answer, "last-number": last_number}


def _first_question_only(extract: Extractor, text: str) -> str | None:
    """Extract the answer that comes before any further question of the model's own."""
    answer = extract(text)
    if answer is None:  # Then no part of the text has one either.
        return None
    kept = before_next_question(text, extract)
    return answer if len(kept) == len(text) else extract(kept)


def extractor(setting: str | None) -> Extractor:
    """Return the function that an `extract:` setting names. A regex gives the group of its last match."""
    if setting is None or setting in BUILT_IN:
        return partial(_first_question_only, BUILT_IN[setting or "boxed"])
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
