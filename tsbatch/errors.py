"""Defines the failures that reach a user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The input is bad (exit status 2). The message names the file, the place, the cause and the fix."""


class WorkError(Exception):
    """Work failed or is incomplete (exit status 1). The message says what is missing and what to run."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or lists them all when none is near."""
    known = list(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    if near:
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."


def first_line(error: BaseException) -> str:
    """Shorten a library's error so that it can stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
