"""Holds many short texts as one byte array plus offsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsbatch.store.hdf5 import encode, put


@dataclass(frozen=True, eq=False, repr=False)
class Texts(Sequence[str]):
    """This is a sequence of texts, each of which is decoded only when it is asked for."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        encoded = [encode(text) for text in texts]
        return cls(
            np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        )

    @classmethod
    def joined(cls, groups: Iterable[Sequence[str]]) -> "Texts":
        packed = [group if isinstance(group, Texts) else cls.of(group) for group in groups]
        data = np.concatenate([texts.data[texts.offsets[0] : texts.offsets[-1]] for texts in packed])
        return cls(data, np.concatenate([[0], *(np.diff(texts.offsets) for texts in packed)]).cumsum())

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
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().decode(errors="ignore")

    def __repr__(self) -> str:
        return f"Texts({self[:5]}{', ...' if len(self) > 5 else ''})"

    def view(self, start: int, stop: int) -> "Texts":
        return Texts(self.data, self.offsets[start : stop + 1])

    def take(self, rows: np.ndarray, most_bytes: int) -> "Texts":
        starts = self.offsets[rows]
        lengths = np.minimum(self.offsets[rows + 1] - starts, most_bytes)
        offsets = np.concatenate([[0], lengths.cumsum()])
        return Texts(self.data[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)
