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


def did_you_mean_key(key: str, choices: Iterable[str]) -> str:
    """Do what `did_you_mean` does, for a key. One that lacks a word of it has another meaning."""
    known, words = list(choices), key.lower().split("_")

    def is_near(choice: str) -> bool:
        return choice.replace("_", "") == "".join(words) or all(
            difflib.get_close_matches(word, choice.split("_"), cutoff=0.6) for word in words
        )

    near = [choice for choice in known if is_near(choice)]
    found = difflib.get_close_matches(key.lower(), near if len(words) > 1 else known, n=1)
    return f"Did you mean '{found[0]}'?" if found else f"Choose from: {', '.join(known)}."


def first_line(error: BaseException) -> str:
    """Shorten a library's error so that it can stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
