"""Keeps API keys out of settings and messages, which are saved in a run that gets shared."""

import os
import re
from typing import Any

_SHORTEST_KEY = 8
"""Anything shorter is a placeholder for a server that wants none, and may well occur in ordinary text."""

_KEY_NAME = re.compile(r"(?i)(^|[-_])((api)?key|secret|password|authorization|headers|(?<!os_)token|bearer)$")
_KEY_VALUE = re.compile(r"(?i)\bsk-[\w-]{16,}|\bbearer\s+\S{8,}")
_HARMLESS = ("prompt_cache_key",)


def holds_key(value: Any, variable: str) -> bool:
    """Say whether a setting holds, at any depth, the key in the environment `variable` or a look-alike."""
    if isinstance(value, dict):
        is_named = any(name not in _HARMLESS and _KEY_NAME.search(str(name)) for name in value)
        return is_named or holds_key(list(value.values()), variable)
    if isinstance(value, list):
        return any(holds_key(item, variable) for item in value)
    key = os.environ.get(variable, "").strip()
    return bool(_KEY_VALUE.search(str(value))) or (len(key) >= _SHORTEST_KEY and key in str(value))


def without_key(text: str, variable: str) -> str:
    """Return a server's words without the key in the environment `variable`, which they may repeat."""
    key = os.environ.get(variable, "").strip()
    return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text
