"""Writes and reads HDF5: never in place, without locks, and with text as bytes plus offsets."""

import errno
import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from zlib_ng import zlib_ng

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
        self._group, self._name, self._dtype, self._level = group, name, np.dtype(dtype), level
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
        """In bytes."""
        self._waiting = bytearray()

    def extend(self, rows: Iterable[str | Sequence[float]]) -> None:
        packed = [
            encode(row) if isinstance(row, str) else np.asarray(row, self._dtype).tobytes() for row in rows
        ]
        self._lengths += map(len, packed)
        self._waiting += b"".join(packed)
        while len(self._waiting) >= _CHUNK_BYTES:
            self._write_chunk()

    def finish(self) -> None:
        if self._waiting:
            self._write_chunk()
        offsets = np.cumsum(self._lengths, dtype=np.int64) // self._dtype.itemsize
        put(self._group, f"{self._name}_offsets", offsets)

    def _write_chunk(self) -> None:
        """Shuffle and compress a chunk as HDF5 would. zlib-ng is over twice as fast as its zlib."""
        data, size, start = self._waiting[:_CHUNK_BYTES], self._dtype.itemsize, len(self._values)
        del self._waiting[:_CHUNK_BYTES]
        self._values.resize((start + len(data) // size,))
        shuffled = np.frombuffer(data.ljust(_CHUNK_BYTES, b"\0"), np.uint8).reshape(-1, size).T.tobytes()
        self._values.id.write_direct_chunk((start,), zlib_ng.compress(shuffled, self._level))


def _pieces(group: h5py.Group, name: str, start: int, stop: int | None) -> Iterator[tuple[bytes, np.ndarray]]:
    """Yield rows `start` to `stop - 1`, about a chunk at a time, as bytes and the rows' offsets into them."""
    values = group[name]
    size, (step,), dataset = values.dtype.itemsize, values.chunks, values.id
    offsets = group[f"{name}_offsets"][start : None if stop is None else stop + 1]

    @lru_cache(maxsize=1)
    def chunk(first: int) -> bytes:
        try:
            data = zlib_ng.decompress(dataset.read_direct_chunk((first,))[1], bufsize=step * size)
        except zlib_ng.error as error:  # type: ignore[misc]
            raise OSError(f"{name} cannot be unpacked: {error}") from error
        return np.frombuffer(data, np.uint8).reshape(size, -1).T.tobytes()

    edges = np.flatnonzero(np.diff(offsets[:-1] // step)) + 1
    for first, end in pairwise([0, *edges.tolist(), len(offsets) - 1]):
        begin = int(offsets[first]) // step * step
        chunks = range(begin, offsets[end], step) if offsets[end] > offsets[first] else ()
        yield b"".join(map(chunk, chunks)), (offsets[first : end + 1] - begin) * size


def read_ragged(group: h5py.Group, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """Yield rows `start` to `stop - 1` as arrays."""
    dtype = group[name].dtype
    for data, offsets in _pieces(group, name, start, stop):
        yield from (np.frombuffer(data[begin:end], dtype) for begin, end in pairwise(offsets.tolist()))


def read_texts(group: h5py.Group, name: str, start: int, stop: int) -> Iterator[str]:
    """Yield rows `start` to `stop - 1` as texts."""
    pieces = _pieces(group, name, start, stop)
    return chain.from_iterable(texts_between(data, ends[:-1], ends[1:]) for data, ends in pieces)


def texts_between(data: bytes | memoryview, starts: np.ndarray, stops: np.ndarray) -> list[str]:
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return [str(data[start:stop], "utf-8", "ignore") if start < stop else "" for start, stop in spans]


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")  # only a lone surrogate, which no UTF-8 file can hold, is replaced
