"""Finds the program in a reply, between Markdown's code fences."""

import re
import textwrap
from collections.abc import Callable

from tsbatch.errors import InputError
from tsbatch.formats.row import shown
from tsbatch.tasks.code.asserts import parsed

_OPENS_BLOCK = re.compile(r"``` ?(?:python3?|py)\s*$", re.IGNORECASE)
_LANGUAGE = re.compile(r"``` ?([\w+-]+)\s*$")
_PROGRAM_LINE = re.compile(r"^\s*(?:def|class|import|from) \w|\b(?:print|input)\(", re.MULTILINE)
_BEGINS_AS_CODE = re.compile(r"[\r\n]*+(?:  |\t|def \w+\(|class \w+[:(]|import \w|from [\w.]+ import )")
_DEFINITION = re.compile(r"^(?:async +)?(?:def|class) +(\w+)", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])(\w++)\(")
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
    """Return the last block, but pass over those after a program that only use it, or show input or output.

    A reply is the program itself if it begins as code, as when a base model completes a stub. So is a reply
    up to its first fence, if that closes one which the prompt has opened.
    """
    if "```" not in text:
        return tidy(text) if _BEGINS_AS_CODE.match(text) and _GIVES_A_RESULT.search(text) else None
    head, _, rest = text.partition("```")
    if not rest.partition("\n")[0].strip() and _GIVES_A_RESULT.search(head) and parsed(tidy(head) or ""):
        text = f"```python\n{head}\n```{rest}"
    lines = text.replace("\r\n", "\n").split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    program, defined, is_sound = None, set[str](), False
    for start, end in zip(fences[::2], [*fences[1::2], None], strict=False):
        body, language = tidy("\n".join(lines[start + 1 : end])) or "", _LANGUAGE.search(lines[start])
        if _OPENS_BLOCK.search(lines[start]) or (not language and _PROGRAM_LINE.search(body)):
            # A block that is not closed is cut off, or a stray fence has put the pairs out of step.
            is_sound = end is not None and not _LANGUAGE.search(lines[end])
            if not _only_uses(body, defined):
                program, defined = body, set(_DEFINITION.findall(body))
    return (program or None) if is_sound else last_block(text)


def _only_uses(block: str, defined: set[str]) -> bool:
    """Say whether a block calls what the program before it has defined, and adds nothing but tests."""
    own = _DEFINITION.findall(block)
    are_tests = all(
        name.lower().startswith(("test", "check", "main")) and name not in defined for name in own
    )
    is_a_body = not own and re.search(r"^\s*return\b", block, re.MULTILINE)
    return are_tests and not is_a_body and not defined.isdisjoint(_CALL.findall(block))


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
