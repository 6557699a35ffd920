"""Settings are saved in the run directory, which gets shared, so no key may stand in one."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

_KEY_NAME = re.compile(r"(?i)(^|[-_])((api)?key|secret|password|authorization|headers|(?<!os_)token|bearer)$")
_KEY_VALUE = re.compile(r"(?i)\bsk-[\w-]{16,}|\bbearer\s+\S{8,}")
_SHORTEST_KEY = 8


def holds_key(value: Any, variable: str) -> bool:
    """Whether a setting has, at any depth, the key in the environment `variable` or something like a key."""
    if isinstance(value, dict):
        return any(_KEY_NAME.search(str(name)) or holds_key(item, variable) for name, item in value.items())
    if isinstance(value, list):
        return any(holds_key(item, variable) for item in value)
    key = os.environ.get(variable, "").strip()
    return bool(_KEY_VALUE.search(str(value))) or (len(key) >= _SHORTEST_KEY and key in str(value))


def url_fault(url: str, variable: str) -> str | None:
    """What is wrong with a server's address, in words that do not repeat it."""
    if re.search(r"[@?#]", url) or holds_key(url, variable):
        return f"has a password, a query or a key, and would be saved. Put the key in ${variable} instead."
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return None
    except ValueError:
        pass
    return "is not a web address. Write one such as http://127.0.0.1:8000/v1."
