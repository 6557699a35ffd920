"""Parses and spells JSON with compiled libraries, which are three times as fast as Python's own.

Python's takes over for what they refuse, such as half a surrogate pair.
"""

import json
from collections.abc import Sequence
from typing import Any

import jiter
import pydantic_core

from tsbatch.formats.row import valid_unicode


def parse_json(text: bytes) -> Any:
    try:
        return jiter.from_json(text, cache_mode="keys")
    except ValueError:
        return json.loads(text)


def json_bytes(value: Any) -> bytes:
    """Spell a value as JSON on one line, in UTF-8. Bytes become base64, and dates become text."""
    try:
        return pydantic_core.to_json(value, bytes_mode="base64", serialize_unknown=True)
    except ValueError:
        return valid_unicode(
            json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
        ).encode()


def json_items(values: Sequence[str | float | None]) -> list[bytes]:
    """Spell one or more texts, numbers or truth values with a single call."""
    try:
        return pydantic_core.to_json(values, indent=0)[2:-2].split(b",\n")
    except ValueError:
        return list(map(json_bytes, values))
