"""Writes and reads HDF5: never in place, without locks, and with text as bytes plus offsets."""

import errno
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tsbatch.store.files import FORMAT, DamagedFile, check_format, publish, temporary, writing_in
from tsbatch.version import __version__

_CHUNK_BYTES = 1 << 18


class _DeferringFile(io.FileIO):
    """This file holds back a failed write until HDF5 has let go of it, as the library can crash on one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        done = 0
        try:
            while self.failure is None and done < len(view):
                done += super().write(view[done:])
        except OSError as error:
            self.failure = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def creating(path: Path, kind: str) -> Iterator[h5py.File]:
    with _DeferringFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", libver=("v110", "v110")) as file:
                file.attrs.update(format=FORMAT, kind=np.bytes_(kind), tsbatch=np.bytes_(__version__))
                yield file
        finally:
            if raw.failure:
                raise raw.failure


@contextmanager
def opening(path: Path) -> Iterator[h5py.File]:
    with h5py.File(path, "r", locking=False) as file:
        check_format(file.attrs["format"], path)
        yield file


@contextmanager
def replacing(path: Path, kind: str) -> Iterator[h5py.File]:
    """Write a derived file."""
    with temporary(path.parent) as written:
        with creating(written, kind) as file:
            yield file
        publish(written, path)


@contextmanager
def opening_derived(path: Path) -> Iterator[h5py.File]:
    """Read a derived file. One that fails its checksums is deleted, and so made again."""
    try:
        with opening(path) as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        # An error of the system, such as a stale NFS handle, says nothing about the file's bytes.
        if getattr(error, "errno", None) not in (None, errno.ENOENT):
            raise
        with writing_in(path.parent):
            path.unlink(missing_ok=True)
        raise DamagedFile(f"{path} is damaged or gone. Run `tsbatch resubmit` to make it again.") from error


def put(group: h5py.Group, name: str, values: np.ndarray) -> None:
    """Store an array, compressed and with checksums, in chunks of whole rows."""
    if not values.size:
        group[name] = values
        return
    rows = min(len(values), max(1, 4 * _CHUNK_BYTES // values[:1].nbytes))
    filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True, "fletcher32": True}
    group.create_dataset(name, data=values, chunks=(rows, *values.shape[1:]), **filters)


def put_raw(group: h5py.Group, name: str, values: np.ndarray) -> None:
    """Store an array without compression, which is several times as quick to write and to read.

    32-bit integers are stored in 16 bits where they fit. `get_raw` gives them back as they were.
    """
    is_narrow = (
        values.dtype == np.int32 and -(2**15) <= values.min(initial=0) <= values.max(initial=0) < 2**15
    )
    values = np.ascontiguousarray(values, np.int16 if is_narrow else None)
    group.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)


def get_raw(group: h5py.Group, name: str) -> np.ndarray:
    values = group[name][:]
    if zlib.crc32(values.data) != group[name].attrs["crc32"]:
        raise OSError(f"{name} fails its checksum")
    return values.astype(np.int32) if values.dtype == np.int16 else values


class RaggedWriter:
    """This streams rows of unequal length into one compressed array `name`, and `name_offsets`."""

    def __init__(self, group: h5py.Group, name: str, dtype: type, level: int = 6) -> None:
        self._group, self._name, self._dtype = group, name, np.dtype(dtype)
        self._values = group.create_dataset(
            name,
            shape=(0,),
            maxshape=(None,),
            dtype=dtype,
            chunks=(_CHUNK_BYTES // self._dtype.itemsize,),
            compression="gzip",
            compression_opts=level,
            shuffle=self._dtype.itemsize > 1,
        )
        self._lengths = [0]
        self._waiting = bytearray()

    def add(self, row: str | Sequence[float]) -> None:
        data = encode(row) if isinstance(row, str) else np.asarray(row, self._dtype).tobytes()
        self._lengths.append(len(data) // self._dtype.itemsize)
        self._waiting += data
        if len(self._waiting) >= _CHUNK_BYTES:
            self._flush(len(self._waiting) // _CHUNK_BYTES * _CHUNK_BYTES)

    def finish(self) -> None:
        self._flush(len(self._waiting))
        put(self._group, f"{self._name}_offsets", np.cumsum(self._lengths, dtype=np.int64))

    def _flush(self, size: int) -> None:
        values = np.frombuffer(bytes(self._waiting[:size]), self._dtype)
        del self._waiting[:size]
        start = len(self._values)
        self._values.resize((start + len(values),))
        self._values[start:] = values


def read_ragged(group: h5py.Group, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """Yield rows `start` to `stop - 1` as arrays, reading a chunk at a time."""
    values = group[name]
    offsets = group[f"{name}_offsets"][start : None if stop is None else stop + 1].tolist()
    step = _CHUNK_BYTES // values.dtype.itemsize
    held, first = np.empty(0, values.dtype), offsets[0]
    for begin, end in pairwise(offsets):
        if end > first + len(held):
            fresh = values[first + len(held) : min(offsets[-1], -(-end // step) * step)]
            held, first = np.concatenate([held[begin - first :], fresh]), begin
        yield held[begin - first : end - first]


def encode(text: str) -> bytes:
    return text.encode(errors="replace")  # only a lone surrogate, which no UTF-8 file can hold, is replaced
