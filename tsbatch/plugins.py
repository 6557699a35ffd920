"""Loads the classes and functions that a config names.

A built-in goes by its short name, and a user's by `module:Class`. An object in memory can be given a name
for a while, which only this process knows.
"""

import importlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tsbatch.errors import InputError, did_you_mean

_named: dict[str, Any] = {}


@contextmanager
def named(plugin: type) -> Iterator[str]:
    """Give a class a name that a config can hold, until the block ends."""
    name = f"{plugin.__name__}:{secrets.token_hex(4)}"
    _named[name] = plugin
    try:
        yield name
    finally:
        del _named[name]


def load_plugin(name: str, built_in: Mapping[str, str], kind: str) -> Any:
    """Import the class or function that `name` stands for. `built_in` maps short names to `module:Class`."""
    if name in _named:
        return _named[name]
    module, _, attribute = built_in.get(name, name).partition(":")
    if not attribute:
        raise InputError(f"Unknown {kind} '{name}'. {did_you_mean(name, built_in)} Or give module:Class.")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        if name in built_in:
            raise
        raise InputError(
            f"Cannot load the {kind} '{name}': {type(error).__name__}: {error}. "
            "Install its module or add its folder to PYTHONPATH."
        ) from error
