"""Checks the texts that a user writes for a model to read."""

import re

from tsbatch.config.section import BadKey


def check_backslashes(key: str, text: str | None) -> None:
    r"""Refuse a prompt whose backslashes YAML has consumed.

    In double quotes, YAML makes a backspace of the \b in \boxed and a form feed of the \f in \frac.
    """
    if found := re.search(r"[\0\a\b\v\f\x1b]|\t(?=ext|imes|heta)|\r(?=ight)", text or ""):
        raise BadKey(
            (key,),
            f"{key} has the control character {found[0]!r}, as a backslash in double quotes gives. "
            "Put the text in 'single quotes'.",
        )


def check_prompt(prompt: str | None, prompt_file: str | None) -> None:
    check_backslashes("prompt", prompt)
    if prompt is not None and prompt_file is not None:
        raise BadKey(("prompt_file",), "both prompt and prompt_file are set. Keep one.")
    if prompt is not None and "{question}" not in prompt:
        raise BadKey(("prompt",), "the prompt has no {question}. Put it where the question belongs.")
