"""Know which versions of vLLM tsbatch runs with, and what the installed one offers."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution

from tsbatch.engines.vllm.compile_cache import shared_folder
from tsbatch.errors import InputError

OLDEST = "0.34"
TESTED = ("0.35", "0.36")
"""The hook leans on names that are private to vLLM. Keep these in step with the `vllm` extra."""
_LIST_ARGUMENTS = """
import dataclasses, json, vllm
print("\\n" + json.dumps([field.name for field in dataclasses.fields(vllm.EngineArgs)]))
"""


def installed_version() -> str | None:
    try:
        return distribution("vllm").version
    except PackageNotFoundError:
        return None


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def require_version() -> str:
    """Return the installed version, or raise InputError if it is too old to be worth a try."""
    found = installed_version()
    # A build from a checkout without tags calls itself 0.1.dev.
    if not found or (_series(found) < _series(OLDEST) and not found.startswith("0.1.dev")):
        has = f"vLLM {found}" if found else "no vLLM"
        raise InputError(
            f"The vllm engine needs vLLM {OLDEST} or newer, and this Python has {has}. "
            "Run `pip install --upgrade 'tsbatch[vllm]'`, or set `engine: torch`."
        )
    return found


def untested_warning(version: str) -> str | None:
    if _series(version) in map(_series, TESTED):
        return None
    return (
        f"tsbatch is tested with vLLM {', '.join(TESTED[:-1])} and {TESTED[-1]}, and this is {version}. "
        "It is used if its start-up check passes. `tsbatch doctor --probe` checks its numbers."
    )


@cache
def known_arguments() -> list[str]:
    """List the arguments that the installed vLLM takes, or none if it cannot be imported here.

    Another process asks it, as importing vLLM fixes settings that an engine has yet to make. That takes many
    seconds, so the answer is kept for each version.
    """
    version = installed_version()
    if not version:
        return []
    kept = shared_folder() / f"arguments-{version}.json"
    with suppress(OSError, ValueError):
        return json.loads(kept.read_text())
    answer = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_ARGUMENTS], capture_output=True, text=True, check=False
    )
    listed = re.search(r'^\[".*"\]$', answer.stdout, re.MULTILINE)
    if not listed:
        return []
    with suppress(OSError):
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept.write_text(listed[0])
    return json.loads(listed[0])
