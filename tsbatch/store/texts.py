"""Holds many short texts as one byte array plus offsets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsbatch.store.hdf5 import encode, put, texts_between


@dataclass(frozen=True, eq=False, repr=False)
class Texts(Sequence[str]):
    """This is a sequence of texts, each of which is decoded only when it is asked for."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        encoded = list(map(encode, texts))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), _offsets(list(map(len, encoded))))

    @classmethod
    def joined(cls, parts: Sequence["Texts"]) -> "Texts":
        data = np.concatenate([texts.data[texts.offsets[0] : texts.offsets[-1]] for texts in parts])
        return cls(data, _offsets(np.concatenate([np.diff(texts.offsets) for texts in parts])))

    @classmethod
    def read(cls, group: Any, name: str) -> "Texts":
        return cls(group[name][:], group[f"{name}_offsets"][:])

    def write(self, group: Any, name: str) -> None:
        put(group, name, self.data)
        put(group, f"{name}_offsets", self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        # Only `take` can leave half a character.
        return str(self.data[self.offsets[row] : self.offsets[row + 1]].data, "utf-8", "ignore")

    def __iter__(self) -> Iterator[str]:
        return iter(self.at(np.arange(len(self))))

    def at(self, rows: np.ndarray) -> list[str]:
        """Decode many texts at once."""
        return texts_between(self.data.data, self.offsets[rows], self.offsets[rows + 1])

    def __repr__(self) -> str:
        return f"Texts({self[:5]}{', ...' if len(self) > 5 else ''})"

    def take(self, rows: np.ndarray, most_bytes: int) -> "Texts":
        starts = self.offsets[rows]
        lengths = np.minimum(self.offsets[rows + 1] - starts, most_bytes)
        offsets = _offsets(lengths)
        return Texts(self.data[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)


@dataclass(frozen=True, eq=False)
class TextGroups(Sequence[Sequence[str]]):
    """These are groups of texts, such as each question's answers. Group i starts at the text `first[i]`."""

    texts: Texts
    first: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[Sequence[str]]) -> "TextGroups":
        if isinstance(groups, TextGroups):
            return groups
        return cls.sized(Texts.of(text for group in groups for text in group), list(map(len, groups)))

    @classmethod
    def sized(cls, texts: Texts, sizes: Any) -> "TextGroups":
        return cls(texts, _offsets(sizes))

    def __len__(self) -> int:
        return len(self.first) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[group] for group in range(len(self))[index]]
        group = range(len(self))[index]
        return Texts(self.texts.data, self.texts.offsets[self.first[group] : self.first[group + 1] + 1])


def _offsets(lengths: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
