"""Open a file of rows. Its content tells its format, as names often lie."""

import codecs
import gzip
import io
import json
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from tsbatch.errors import InputError
from tsbatch.formats.archives import archive_rows
from tsbatch.formats.delimited import delimited_rows
from tsbatch.formats.json_rows import json_rows
from tsbatch.formats.nested import steps_of, with_nested_columns
from tsbatch.formats.parquet import arrow_rows, parquet_rows
from tsbatch.formats.row import Row, column_name, shown

_HEAD = 2**18
_SAVE_AS = "Save it as JSONL, JSON, CSV, TSV, Parquet, Arrow or .xlsx."
_BINARY_FORMATS = {
    b"PAR1": parquet_rows,
    b"ARROW1": arrow_rows,
    b"\xff\xff\xff\xff": arrow_rows,
    b"PK\x03\x04": archive_rows,
}
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked Excel workbook. Save the sheet as CSV or .xlsx.",
    b"\x89HDF": f"an HDF5 file. {_SAVE_AS}",
    b"%PDF": f"a PDF. {_SAVE_AS}",
    b"{\\rtf": "rich text. Save it as plain text.",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`.",
}
# After any comments or code fences, JSON opens an object or a list. A header such as `[id],x` does not.
_STARTS_AS_JSON = re.compile(
    r"""\s*((#|//|```)[^\r\n]*[\r\n]\s*)*(\{\s*(["'}/]|\w+\s*:|$)|\[\s*([\[\]{"/]|$))"""
)
_labels: dict[str, str] = {}
"""The label of each stand-in file, by its path."""
# The mark of UTF-32 begins as that of UTF-16 does, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_USUAL_ENCODINGS = "cp1252 (Western Windows), cp1251 (Cyrillic), shift_jis, gbk or mac_roman"


def read_rows(path: Path | str, expected: Iterable[str] = (), encoding: str | None = None) -> Iterator[Row]:
    """Yield the rows of a JSONL, JSON, CSV, TSV, Parquet, Arrow or Excel file, perhaps compressed.

    `expected` holds every column name that the caller knows. They tell a header from title lines, and a
    row from an object that wraps the rows. A name that is a path, such as `doc.id`, becomes a column of
    the rows that have it. Empty rows are skipped. All failures are InputError.

    Text is decoded as its byte-order mark says. Without one it has this `encoding`, or else is UTF-8.
    """
    names = list(expected)
    roots = (steps[0] for name in names if len(steps := steps_of(name)) > 1)
    known = frozenset([*map(column_name, names), *roots])
    return with_nested_columns(_rows(path, known, encoding and checked_encoding(encoding)), names)


def checked_encoding(name: str) -> str:
    """Return Python's name for a text encoding. Raises InputError if it knows none by this name."""
    try:
        io.TextIOWrapper(io.BytesIO(), name).read()
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise InputError(f"{shown(name)} is not an encoding. Give one such as {_USUAL_ENCODINGS}.") from None


def _rows(path: Path | str, known: frozenset[str], encoding: str | None) -> Iterator[Row]:
    name = file_label(path)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(Path(path).open("rb"))
            stream = _unpacked(file if file.seekable() else _spooled(file, stack), stack)
            head = stream.read(64)
            stream.seek(0)
            if read := next(
                (read for start, read in _BINARY_FORMATS.items() if head.startswith(start)), None
            ):
                plain = isinstance(getattr(stream, "raw", None), io.FileIO)
                yield from read(stream if plain else _spooled(stream, stack), name, known)
            else:
                yield from _decoded_rows(stream, head, name, known, encoding)
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{name}: this is a folder. Name a file in it.") from None
    except _damage_errors() as error:
        raise InputError(f"{name}: the file is cut short or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror or error}.") from None


def file_label(path: Path | str) -> str:
    """Return what messages call a file: its path, unless it is a stand-in."""
    return _labels.get(str(path), str(path))


@contextmanager
def stand_in_file(label: str, lines: Iterable[bytes]) -> Iterator[Path]:
    """Make a temporary file for a reader that takes only a path. Messages about its rows call it `label`."""
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(lines)
        file.flush()
        _labels[file.name] = label
        try:
            yield Path(file.name)
        finally:
            del _labels[file.name]


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """Spell rows as a JSONL file. It has a byte-order mark, so that no `encoding` of the user's applies."""
    yield codecs.BOM_UTF8
    yield from (json.dumps(row, default=str).encode() + b"\n" for row in rows)


def _unpacked(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Undo any compression. xopen gets the file without its name, so that it goes by the content."""
    from xopen import xopen

    nameless = stack.enter_context(open(file.fileno(), "rb", closefd=False))  # noqa: SIM115
    return stack.enter_context(xopen(nameless, "rb", threads=0))


def _damage_errors() -> tuple[type[Exception], ...]:
    """List what is raised for a file that is cut short or damaged. Each of xopen's libraries has its own."""
    import xopen

    names = {"isal_zlib": "error", "zlib_ng": "error", "zstd": "ZstdError"}
    own = (
        getattr(library, error) for name, error in names.items() if (library := getattr(xopen, name, None))
    )
    return (EOFError, UnicodeError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, *own)


def _spooled(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _decoded_rows(
    stream: IO[bytes], head: bytes, name: str, known: frozenset[str], encoding: str | None
) -> Iterator[Row]:
    for start, what in _OTHER_FORMATS.items():
        if head.startswith(start):
            raise InputError(f"{name}: this file is {what}")
    marked = next((codec for mark, codec in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    with io.TextIOWrapper(stream, marked or encoding or "utf-8", newline="") as text:
        try:
            yield from _text_rows(text, name, known)
        except UnicodeDecodeError as error:
            if marked:
                raise
            raise InputError(
                f"{name}, line {_line_of(error, stream)}: this is not {(encoding or 'utf-8').upper()} text "
                f"(it has the byte 0x{error.object[error.start]:02X}). Save the file as UTF-8 (in Excel, as "
                f"'CSV UTF-8'), or {_naming('NAME')}. Usual ones are {_USUAL_ENCODINGS}."
            ) from None


def _naming(encoding: str) -> str:
    return (
        f"name its encoding with `encoding: {encoding}` in the data set (for `import`, --encoding {encoding})"
    )


def _line_of(error: UnicodeDecodeError, stream: IO[bytes]) -> int:
    """Find the line of the byte that could not be decoded. The error holds the bytes that were read last."""
    left, line = stream.tell() - len(error.object) + error.start, 1
    stream.seek(0)
    while left > 0 and (chunk := stream.read(min(left, _HEAD))):
        left, line = left - len(chunk), line + chunk.count(b"\n")
    return line


def _text_rows(text: IO[str], name: str, known: frozenset[str]) -> Iterator[Row]:
    start = text.tell()
    head = text.read(_HEAD).lstrip("\ufeff")
    text.seek(start)
    if "\0" in head[:4] or (
        re.match(r"[^\r\n]*[\0-\x08\x0e-\x19]", head) and not _STARTS_AS_JSON.match(head)
    ):
        raise InputError(
            f"{name}: this file is not text, or is UTF-16 with no byte-order mark. {_SAVE_AS} "
            f"If it is text, {_naming('utf-16-le')}."
        )
    if _STARTS_AS_JSON.match(head):
        return json_rows(text, head, name, known)
    if re.match(r"\s*<(!doctype|html|\?xml)", head, re.IGNORECASE):
        raise InputError(f"{name}: this file is a web page or XML. {_SAVE_AS}")
    return delimited_rows(text, head, name, known)
