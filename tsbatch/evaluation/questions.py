"""Turns the `questions` and the `grader` of `evaluate` into entries of `datasets`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError
from tsbatch.plugins import named
from tsbatch.tasks import Task
from tsbatch.tasks.function import task_in_this_process


def dataset_entries(questions: Any, keys: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    """Describe the data sets, each with these `keys` of the config. Rows in memory are written to `file`."""
    is_one = isinstance(questions, str | PathLike | Mapping) or not isinstance(questions, Iterable)
    items = [questions] if is_one else list(questions)
    if not items:
        raise InputError("There are no questions. Give at least one.")
    if all(map(_names_a_dataset, items)):
        given = (item if isinstance(item, Mapping) else DatasetConfig.from_short_form(item) for item in items)
        return [{**entry, **keys} for entry in given]
    with file.open("w") as lines:
        for number, row in enumerate(items):
            if not isinstance(row, Mapping):
                raise InputError(
                    f"questions[{number}] is a {type(row).__name__}. Give a list of dicts, such as "
                    '[{"question": "1 + 1?", "answer": "2"}], or a data set as a config names it.'
                )
            print(json.dumps(dict(row), default=_plain), file=lines)
    return [{"path": str(file), **keys}]


def _names_a_dataset(item: Any) -> bool:
    if isinstance(item, Mapping):
        return bool({"name", "path", "hub"} & set(item)) and set(item) <= set(DatasetConfig.model_fields)
    return isinstance(item, str | PathLike)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # numpy's and torch's have `tolist`


def grader_keys(grader: Any, names: ExitStack) -> dict[str, Any]:
    """Return the keys of a data set that choose this grader. An object has its name while `names` is open."""
    if grader is None:
        return {}
    if isinstance(grader, str):
        return {"task": grader}
    if isinstance(grader, Mapping):
        return {"grader": dict(grader)}
    if not callable(grader):
        raise InputError(
            f"The grader is a {type(grader).__name__}. Give a task's name, a subclass of tsbatch.Task, or a "
            "function of (question, trace, gold)."
        )
    is_task = isinstance(grader, type) and issubclass(grader, Task)
    return {"task": names.enter_context(named(grader if is_task else task_in_this_process(grader)))}
