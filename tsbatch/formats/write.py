"""Writes rows as JSONL, CSV, TSV or Parquet. The file appears whole or not at all."""

import math
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import IO, Any

from tsbatch.errors import InputError
from tsbatch.formats.json_text import json_bytes, json_items, parse_json
from tsbatch.formats.parquet import arrow_batch, arrow_schema, write_parquet
from tsbatch.formats.row import valid_unicode
from tsbatch.formats.spreadsheet import guard
from tsbatch.text import printable

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
JSONL, PARQUET = ".jsonl", ".parquet"
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_BATCH_ROWS = 1024
# Any separator that a spreadsheet might split on, or what follows it could start a formula.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')

Batch = Sequence[Sequence[Any]]
"""Some rows, as a list of plain Python values for each column. None is a missing value."""


def write_rows(path: Path | str, rows: Iterable[Mapping[str, Any]], columns: Mapping[str, Any]) -> int:
    """Stream `rows` to `path` in the format of its extension, and return how many there were.

    `columns` maps names to str, int, float, bool, list[int] or list[float]. numpy values are converted. A
    value that is left out, None or NaN is written as missing.
    """
    return write_batches(path, _batches(iter(rows), columns), columns)


def write_table(path: Path, rows: Iterable[Mapping[str, Any]], columns: Mapping[str, Any]) -> None:
    """Write rows that people will read, perhaps with `cat`. Control characters in them are spelled out."""
    write_batches(path, map(for_reading, _batches(iter(rows), columns), repeat(columns)), columns)


def for_reading(batch: Batch, columns: Mapping[str, Any]) -> Batch:
    """Spell out the control characters in a batch's texts."""
    return [
        _each_once(printable, values, None) if kind is str else values
        for values, kind in zip(batch, columns.values(), strict=True)
    ]


def _batches(rows: Iterator[Mapping[str, Any]], columns: Mapping[str, Any]) -> Iterator[Batch]:
    while some := list(islice(rows, _BATCH_ROWS)):
        yield [plain([row.get(name) for row in some], kind) for name, kind in columns.items()]


def plain(values: Iterable[Any], kind: Any) -> list[Any]:
    """Convert values to one of the types that `write_rows` takes."""
    convert = _CONVERTERS[kind]
    return [v if v is None or (type(v) is kind and v == v) else convert(v) for v in values]


def write_batches(path: Path | str, batches: Iterable[Batch], columns: Mapping[str, Any]) -> int:
    """Do what `write_rows` does for rows that come by column. A type may also be Messages, or Arrow's."""
    sizes: list[int] = []

    def counted() -> Iterator[Batch]:
        for batch in batches:
            sizes.append(len(batch[0]))
            if sizes[-1]:
                yield batch

    with writing(path) as (stream, suffix):
        if suffix == PARQUET:
            schema = arrow_schema(columns)
            write_parquet(stream, map(arrow_batch, counted(), repeat(schema)), schema)
        elif suffix == JSONL:
            for batch in counted():
                write_lines(stream, _json_lines(batch, columns))
        else:
            _write_delimited(stream, [[name] for name in columns], [str] * len(columns), _SEPARATORS[suffix])
            for batch in counted():
                _write_delimited(stream, batch, columns.values(), _SEPARATORS[suffix])
    return sum(sizes)


def format_of(path: Path | str) -> tuple[str, str]:
    """Return the extensions that name a file's format and its compression. Raises InputError for none."""
    path = Path(path)
    # A path spells s3://bucket as s3:/bucket.
    if re.match(r"[a-zA-Z][\w+.-]+:/", str(path)) and not Path(path.parts[0]).is_dir():
        url = str(path).replace(":/", "://", 1)
        raise InputError(
            f"{url} is a URL, and tsbatch writes only files. Name a file, and upload it afterwards."
        )
    name = Path(path.name.lower())
    compression = name.suffix if name.suffix in COMPRESSIONS else ""
    suffix, known = Path(name.name.removesuffix(compression)).suffix, [JSONL, *_SEPARATORS, PARQUET]
    if suffix not in known:
        raise InputError(
            f"{path}: cannot tell the format. End the name in {', '.join(known)}, or add .gz to one."
        )
    return suffix, compression


@contextmanager
def writing(path: Path | str) -> Iterator[tuple[IO[bytes], str]]:
    """Give the stream of a file that appears once it is whole, and the extension of its format."""
    path, (suffix, compression) = Path(path), format_of(path)
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is a folder or a device. Give the name of a file.")
        file = temporary.open("xb", buffering=2**20)
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror}. Choose another place.") from None
    try:
        with file:
            with _compressing(file, compression) as stream:
                yield stream, suffix
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _compressing(file: IO[bytes], suffix: str) -> AbstractContextManager[IO[bytes]]:
    if not suffix:
        return nullcontext(file)
    from xopen import xopen

    return xopen(file, "wb", compresslevel=4, threads=0, format=suffix.removeprefix("."))


def _float(value: Any) -> float | None:
    number = float(value)
    return None if math.isnan(number) else number


def _int(value: Any) -> int | None:
    return None if value != value else int(value)


def _list(convert: Callable[[Any], Any], values: Any) -> list[Any]:
    return list(map(convert, values.tolist() if hasattr(values, "tolist") else values))


_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    str: str,
    int: _int,
    float: _float,
    bool: bool,
    list[int]: partial(_list, int),
    list[float]: partial(_list, _float),
}


def _json_lines(batch: Batch, columns: Mapping[str, Any]) -> Iterable[bytes]:
    """Spell rows a column at a time. What is the same in all of them is spelled once."""
    fields, varying = [], []
    for (name, kind), values in zip(columns.items(), batch, strict=True):
        is_plain = kind in (str, int, float, bool)
        if not is_plain or values[0] != values[-1] or values.count(values[0]) < len(values):
            varying.append(json_items(values) if is_plain else map(json_bytes, values))
            fields.append(json_bytes(name).replace(b"%", b"%%") + b":%b")
        else:
            fields.append(json_bytes({name: values[0]})[1:-1].replace(b"%", b"%%"))
    rows = zip(*varying, strict=True) if varying else [()] * len(batch[0])
    return map((b"{" + b",".join(fields) + b"}").__mod__, rows)


def write_lines(stream: IO[bytes], rows: Iterable[bytes]) -> None:
    """Write rows of JSON."""
    lines = b"\n".join([*rows, b""])
    # A reader that uses str.splitlines would break a row at these.
    for character in () if lines.isascii() else "\x85\u2028\u2029":
        lines = lines.replace(character.encode(), b"\\u%04x" % ord(character))
    stream.write(lines)


def _write_delimited(stream: IO[bytes], batch: Batch, kinds: Iterable[Any], separator: str) -> None:
    lines = map(separator.join, zip(*map(_cells, batch, kinds), strict=True))
    stream.write(valid_unicode("\n".join([*lines, ""])).encode())


def _cells(values: Sequence[Any], kind: Any) -> list[str]:
    if kind in (str, int, bool):
        return _each_once(_cell if kind is str else str, values, "")
    spell = repr if kind is float else _cell
    return ["" if value is None else spell(value) for value in values]


def _each_once(spell: Callable[[Any], str], values: Sequence[Any], missing: Any) -> list[Any]:
    """Spell each distinct value once, as a table has the same ones in row after row."""
    spelled = {value: missing if value is None else spell(value) for value in set(values)}
    return list(map(spelled.__getitem__, values))


def _cell(value: Any) -> str:
    text = as_text(value)
    text = guard(text) if isinstance(value, str) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def as_text(value: Any) -> str:
    """Spell a value of any type for a column of text. Lists and objects become JSON."""
    if isinstance(value, str):
        return value
    text = json_bytes(value)
    return parse_json(text) if text.startswith(b'"') else text.decode()
