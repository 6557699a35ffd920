"""Reads chat messages, in the shapes that data sets and logs give them."""

from typing import Any

from tsbatch.formats.parquet import Messages
from tsbatch.formats.row import Row, shown, valid_unicode

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def chat_in(row: Row, *names: str) -> Messages | None:
    """Return the messages in a column, each with a `role` and a text as its `content`.

    The result is None if the column holds something else, such as plain text.
    """
    value = row.get(*names)
    if isinstance(value, str) and value.lstrip().startswith("[{"):
        value = row.structured(*names)
    if not (isinstance(value, list) and value and all(map(_is_message, value))):
        return None
    messages = []
    for item in value:
        role = str(item.get("role") or item.get("from")).lower()
        content = item.get("content", item.get("value"))
        if other := next((part for part in _parts(content) if not isinstance(part.get("text"), str)), None):
            kind = shown(other.get("type", other))
            raise row.error(f"a chat message holds a part of the type {kind}. tsbatch can send only text.")
        messages.append({"role": _ROLES.get(role, role), "content": text_of(content)})
    return messages


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a text or a list of parts."""
    return valid_unicode("\n".join(p["text"] for p in _parts(content) if isinstance(p.get("text"), str)))


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and ({"role", "content"} <= item.keys() or {"from", "value"} <= item.keys())


def _parts(content: Any) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"text": str(part)} for part in parts]
