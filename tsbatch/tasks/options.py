"""Checks the keys and numbers of a data set's `grading:` section, for every task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats.row import shown


def check_option_names(options: Mapping[str, Any], task: str, known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            raise InputError(
                f"grading: the {task} task has no option {shown(name)}. {did_you_mean(str(name), known)}"
            )


def number_option(options: Mapping[str, Any], name: str, default: float, low: float, high: float) -> float:
    """Return an option's number, or raise InputError if it is no number from `low` to `high`."""
    value = options.get(name, default)
    try:
        number = float(str(value))  # YAML reads 1e-6 as text
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        bounds = "" if math.isinf(high) else f" from {low} to {high}"
        raise InputError(f"grading.{name} is {shown(value)}. Write a number{bounds}.")
    return number
