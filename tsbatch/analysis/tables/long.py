"""Holds a table that has a row for each question. A million rows would not fit in memory as dicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

LONG_TABLES = ("questions", "exits")
BLOCK_ROWS = 4096

Columns = dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class LongTable(Sequence[dict[str, Any]]):
    """A long table reads as a list of rows. It is made in blocks, each with a list for every column."""

    blocks: tuple[Callable[[], Columns], ...]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for block in self.blocks:
            columns = block()
            yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return next(islice(self, range(self.length)[index], None))

    def __add__(self, other: "LongTable") -> "LongTable":
        return LongTable(self.blocks + other.blocks, self.length + other.length)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
