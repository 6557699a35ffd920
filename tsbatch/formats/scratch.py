"""Keeps a long list on disk, so that memory holds only 8 bytes for each of its items."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Generic, TypeVar

from tsbatch.errors import InputError

T = TypeVar("T")
_BLOCK_BYTES = 2**17


class ScratchList(Generic[T]):
    """A scratch list keeps its items in a file that has no name, so that no kill leaves it behind."""

    def __init__(self, folder: Path | None = None) -> None:
        """The default folder is the system's temporary one."""
        self._folder = folder
        self._offsets, self._waiting = array("q", [0]), bytearray()
        self._block, self._block_start = b"", 0
        """What was read last."""

    @cached_property
    def _file(self) -> IO[bytes]:
        """Open the file, which a short list never needs."""
        file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, item: T) -> None:
        self._waiting += (packed := pickle.dumps(item))
        self._offsets.append(self._offsets[-1] + len(packed))
        if len(self._waiting) > _BLOCK_BYTES:
            self._flush()

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __getitem__(self, number: int) -> T:
        number = range(len(self._offsets) - 1)[number]
        start, size = self._offsets[number], self._offsets[number + 1] - self._offsets[number]
        if (place := start - self._offsets[-1] + len(self._waiting)) >= 0:
            return pickle.loads(self._waiting[place : place + size])
        place = start - self._block_start
        if not 0 <= place <= len(self._block) - size:
            ahead = _BLOCK_BYTES if 0 <= place <= len(self._block) else 0  # as items are being read in order
            self._block, self._block_start, place = (
                os.pread(self._file.fileno(), size + ahead, start),
                start,
                0,
            )
        return pickle.loads(self._block[place : place + size])

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    @property
    def offsets(self) -> memoryview:
        """Return where each item starts in the file, and where the last one ends."""
        return memoryview(self._offsets)

    def _flush(self) -> None:
        try:
            while self._waiting:
                del self._waiting[: self._file.write(self._waiting)]
        except OSError as error:
            if self._folder:
                raise
            raise InputError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
