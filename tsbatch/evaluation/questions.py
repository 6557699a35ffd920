"""Turns the `questions` and the `grader` of `evaluate` into entries of `datasets`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError
from tsbatch.evaluation.values import plain
from tsbatch.plugins import named
from tsbatch.tasks import Task
from tsbatch.tasks.function import task_in_this_process


def dataset_entries(questions: Any, keys: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    """Describe the data sets, each with these `keys` of the config. Rows in memory are written to `file`."""
    items = _items(questions)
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
            print(json.dumps(plain(row), default=str), file=lines)
    return [{"path": str(file), **keys}]


def _items(questions: Any) -> list[Any]:
    """List the rows or the data sets. Columns, as of a data frame or a slice of a Dataset, become rows."""
    if hasattr(questions, "to_pylist"):  # a table of Arrow's
        return list(questions.to_pylist())
    if hasattr(questions, "keys"):
        columns = plain(dict(questions))
        if not all(isinstance(column, list) for column in columns.values()):
            return [columns]
        if len(set(map(len, columns.values()))) > 1:
            sizes = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise InputError(f"The columns of questions differ in length: {sizes}. Give a list of dicts.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    is_many = isinstance(questions, Iterable) or hasattr(questions, "__getitem__")  # as torch's Dataset has
    return list(questions) if is_many and not isinstance(questions, str) else [questions]


def _names_a_dataset(item: Any) -> bool:
    if isinstance(item, Mapping):
        return bool({"name", "path", "hub"} & set(item)) and set(item) <= set(DatasetConfig.model_fields)
    return isinstance(item, str | PathLike)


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
