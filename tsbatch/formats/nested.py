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
    paths = {column_name(name): steps for name in names if len(steps := steps_of(name)) > 1}
    roots = {steps[0] for steps in paths.values()}
    for row in rows:
        if not roots.isdisjoint(row.values):
            for name, (root, *steps) in paths.items():
                if name not in row.values and (value := _follow(row.structured(root), steps)) is not None:
                    row.values[name] = value
        yield row


def nested(value: Any, path: str) -> Any:
    """Return what a path leads to inside `value`, or None if it leads nowhere."""
    return _follow(value, steps_of(path))


def _follow(value: Any, steps: list[str]) -> Any:
    for number, step in enumerate(steps):
        if isinstance(value, list) and step == _EVERY:
            items = [_follow(item, steps[number + 1 :]) for item in value]
            return items if any(item is not None for item in items) else None
        if isinstance(value, list) and step.isdecimal() and len(step) < 10:
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, dict):
            spelled = (item for key, item in value.items() if column_name(str(key)) == step)
            value = value[step] if step in value else next(spelled, None)
        else:
            return None
    return value
