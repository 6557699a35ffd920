"""This module finds the program in a reply, between Markdown's code fences."""

import re
import textwrap
from collections.abc import Callable

from tsbatch.errors import InputError
from tsbatch.formats.row import shown

_OPENS_BLOCK = re.compile(r"``` ?(?:python3?|py)\s*$", re.IGNORECASE)
_LANGUAGE = re.compile(r"``` ?([\w+-]+)\s*$")
_PROGRAM_LINE = re.compile(r"^\s*(?:def|class|import|from) \w|\b(?:print|input)\(", re.MULTILINE)
_BEGINS_AS_CODE = re.compile(r"[\r\n]*+(?:  |\t|def \w+\(|class \w+[:(]|import \w|from [\w.]+ import )")
_GIVES_A_RESULT = re.compile(r"^[ \t]*+(?:return\b|yield\b|print\()", re.MULTILINE)


def extractor(setting: str | None) -> Callable[[str], str | None]:
    """Return the function that a code data set's `extract:` setting names."""
    ways = {"last-program": last_program, "last-block": last_block}
    if setting is None or setting in ways:
        return ways[setting or "last-program"]
    advice = "Give last-program, last-block, or a regex with one group."
    try:
        pattern = re.compile(setting)
    except re.error as error:
        raise InputError(f"extract: {shown(setting)} is not a regex ({error}). {advice}") from None
    if pattern.groups != 1:
        raise InputError(f"extract: {shown(setting)} cannot find a program. {advice}")
    return lambda text: tidy(found[-1]) if (found := pattern.findall(text)) else None


def last_program(text: str) -> str | None:
    """Return the last block, but pass over blocks after a program that only show its input or output.

    A reply with no fence is the program itself if it begins as code, as when a base model completes a stub.
    """
    if "```" not in text:
        return tidy(text) if _BEGINS_AS_CODE.match(text) and _GIVES_A_RESULT.search(text) else None
    lines = text.replace("\r\n", "\n").split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    for start, end in reversed(list(zip(fences[::2], [*fences[1::2], None], strict=False))):
        body, language = "\n".join(lines[start + 1 : end]), _LANGUAGE.search(lines[start])
        if _OPENS_BLOCK.search(lines[start]) or (not language and _PROGRAM_LINE.search(body)):
            is_closed = end is not None and not _LANGUAGE.search(lines[end])
            if is_closed:
                return tidy(body)
            break  # It is cut off, or a stray fence has put the pairs out of step.
    return last_block(text)


def last_block(text: str) -> str | None:
    """Return the lines between the last two lines that hold a fence, which is LiveCodeBench's rule.

    A reply that is cut off inside a block has no program: an earlier block is a draft that it gave up.
    """
    lines = text.replace("\r\n", "\n").split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    if len(fences) < 2 or _OPENS_BLOCK.search(lines[fences[-1]]):
        return None
    return tidy("\n".join(lines[fences[-2] + 1 : fences[-1]]))


def tidy(program: str) -> str | None:
    """Remove the blank lines around a program, and the indentation of a block in a Markdown list."""
    program = program.rstrip().lstrip("\r\n")
    return (textwrap.dedent(program) if program.startswith((" ", "\t")) else program) or None
