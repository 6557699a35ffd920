"""Reads nested columns, which are named by a path such as `choices[].message.content`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tsbatch.formats.row import Row, column_name

_EVERY = "[]"
_STEP = re.compile(r"\[\*?\]|[^.\[\]]+")


def steps_of(path: str) -> list[str]:
    """Split a path into the names of fields, the positions in lists, and `[]` for every item of a list."""
    return [_EVERY if step[0] == "[" else column_name(step) for step in _STEP.findall(path)]


def with_nested_columns(rows: Iterable[Row], names: Iterable[str]) -> Iterator[Row]:
    """Give each row a plain column for each of the names that is a path into it."""
    paths: dict[str, dict[str, list[str]]] = {}
    for name in names:
        root, *steps = steps_of(name) or [""]
        if steps:
            paths.setdefault(root, {})[column_name(name)] = steps
    for row in rows:
        for root in paths:
            if root in row.values:
                inside = row.structured(root)
                for name, steps in paths[root].items():
                    if name not in row.values and (value := _follow(inside, steps)) is not None:
                        row.values = row.values | {name: value}  # a copy, as `written` may be the same
        yield row


def nested(value: Any, path: str) -> Any:
    """Return what a path leads to inside `value`, or None if it leads nowhere."""
    return _follow(value, steps_of(path))


def _follow(value: Any, steps: list[str]) -> Any:
    for number, step in enumerate(steps):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step == _EVERY:
            items = [_follow(item, steps[number + 1 :]) for item in value]
            return items if any(item is not None for item in items) else None
        elif isinstance(value, list) and step.isdecimal() and len(step) < 10:
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, dict):
            value = next((item for key, item in value.items() if column_name(str(key)) == step), None)
        else:
            return None
    return value
