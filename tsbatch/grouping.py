"""Sorts items into groups, and deals them out again in turns."""

from collections.abc import Callable, Iterable
from itertools import chain, zip_longest
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Gather the items that have the same key, wherever they stand. Groups and items keep their order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def in_turns(groups: Iterable[Iterable[Item]]) -> list[Item]:
    """Take the first item of every group, then the second of every group, and so on."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]
