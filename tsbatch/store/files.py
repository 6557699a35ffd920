"""Writes files so that each is whole or not there, and carries the version of its format."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from tsbatch.errors import InputError, WorkError

FORMAT = 3
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_RIGHT = (errno.EACCES, errno.EPERM, errno.EROFS)
_ABANDONED_AFTER = 24 * 3600


class DamagedFile(WorkError):
    """A file failed its check and is now out of the way, so the work that made it counts as not done."""


class DiskFull(WorkError):
    """A write failed for lack of room. Nothing that was saved before is lost."""


class NotWritable(WorkError, PermissionError):
    """A write failed because the run is read-only, or another user's."""


def check_format(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, but this tsbatch reads formats up to {FORMAT}. Upgrade tsbatch."
        )


def listing(folder: Path) -> list[str]:
    """List the names in a folder that may not exist. On NFS, this also reveals another node's files."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    except FileNotFoundError:
        return []


def has_bytes(path: Path) -> bool:
    """Say whether a file exists and is not empty, as a crash or a copy to a full disk can leave it."""
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turn a full or read-only disk into a message that names the folder and the way out."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise DiskFull(
                f"{folder}: the disk or its quota is full ({error.strerror}). All that was saved before is "
                "safe. Free some space, then run the command again, or for a job `tsbatch resubmit`."
            ) from error
        nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.exists(place))  # noqa: PTH110
        if error.errno in _NO_RIGHT and not os.access(nearest, os.W_OK):
            raise NotWritable(
                f"You cannot write in {nearest} ({error.strerror}), and this command needs to. Run it on a "
                "copy, which can leave out samples/, or have the owner let you write there."
            ) from error
        raise


@contextmanager
def temporary(folder: Path) -> Iterator[Path]:
    """Give a hidden name for a file or a folder. It is gone afterwards, whether or not it was published."""
    path = folder / f".{secrets.token_hex(8)}.tmp"
    try:
        with writing_in(folder):
            folder.mkdir(parents=True, exist_ok=True)
            yield path
    finally:
        with suppress(OSError):
            _delete(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def publish(written: Path, path: Path) -> None:
    """Give a finished file its name, in a way that survives a crash."""
    sync(written)
    rename(written, path)


def rename(written: Path, path: Path) -> None:
    """Move a file that is safely on disk already, in a way that survives a crash."""
    written.replace(path)
    with suppress(OSError):  # some network file systems cannot sync a folder
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_abandoned(folder: Path) -> None:
    """Delete what killed writers left under temporary names."""
    for path in folder.glob(".*.tmp"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                _delete(path)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    with temporary(path.parent) as written:
        with written.open("w", encoding="utf-8", newline="") as file:
            file.writelines(pieces)
        publish(written, path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_json_lines(path, [content])


def read_json(path: Path) -> dict[str, Any] | None:
    """Read a file that `write_json` wrote. Return None if it is not there or unreadable."""
    try:
        content = json.loads(path.read_bytes())
        check_format(content.pop("format"), path)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return content


def write_json_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_text(path, map(json_line, rows))


def json_line(row: dict[str, Any]) -> str:
    """Spell a row as one line of JSON. An `array` in it is written as a list."""
    return _encode({"format": FORMAT, **row}) + "\n"


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, array):
        raise TypeError(f"A {type(value).__name__} cannot be stored as JSON.")
    return value.tolist()


_encode = json.JSONEncoder(default=_as_list).encode


def checksum(file: Path | BinaryIO) -> str:
    """Return a file's size and digest, as run.yaml records them. An open file is left at its start."""
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as opened:
        found, size = hashlib.file_digest(cast(Any, opened), "sha256").hexdigest()[:16], opened.tell()
        opened.seek(0)
    return f"{size}-{found}"
