"""Writes rows as JSONL, CSV, TSV or Parquet. The file appears whole or not at all."""

import json
import math
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from tsbatch.errors import InputError
from tsbatch.formats.parquet import Messages, write_parquet
from tsbatch.formats.row import valid_unicode
from tsbatch.formats.spreadsheet import guard
from tsbatch.text import printable

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
# Any separator that a spreadsheet might split on, or what follows it could start a formula.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def write_rows(path: Path | str, rows: Iterable[Mapping[str, Any]], columns: Mapping[str, Any]) -> int:
    """Stream `rows` to `path` in the format of its extension, and return how many there were.

    `columns` maps names to str, int, float, bool, list[int], list[float] or Messages. numpy values are
    converted. A value that is left out, None or NaN is written as missing.
    """
    path = Path(path)
    # A path spells s3://bucket as s3:/bucket.
    if re.match(r"[a-zA-Z][\w+.-]+:/", str(path)) and not Path(path.parts[0]).is_dir():
        url = str(path).replace(":/", "://", 1)
        raise InputError(
            f"{url} is a URL, and tsbatch writes only files. Name a file, and upload it afterwards."
        )
    name = Path(path.name.lower())
    compression = name.suffix if name.suffix in COMPRESSIONS else ""
    write = _WRITERS.get(Path(name.name.removesuffix(compression)).suffix)
    if write is None:
        raise InputError(
            f"{path}: cannot tell the format. End the name in {', '.join(_WRITERS)}, or add .gz to one."
        )
    converters = [(column, kind, _CONVERTERS[kind]) for column, kind in columns.items()]
    count = 0

    def cells() -> Iterator[list[Any]]:
        nonlocal count
        for row in rows:
            count += 1
            yield [
                value
                if (value := row.get(key)) is None or (type(value) is kind and value == value)
                else convert(value)
                for key, kind, convert in converters
            ]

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
                write(stream, cells(), columns)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return count


def _compressing(file: IO[bytes], suffix: str) -> AbstractContextManager[IO[bytes]]:
    if not suffix:
        return nullcontext(file)
    from xopen import xopen

    return xopen(file, "wb", compresslevel=4, threads=0, format=suffix.removeprefix("."))


def write_table(path: Path, rows: Iterable[Mapping[str, Any]], columns: Mapping[str, Any]) -> None:
    """Write rows that people will read, perhaps with `cat`. Control characters in them are spelled out."""
    texts = [name for name, kind in columns.items() if kind is str]

    def shown(row: Mapping[str, Any]) -> Mapping[str, Any]:
        for name in texts:
            if isinstance(text := row.get(name), str) and not text.isprintable():
                row = {**row, name: printable(text)}
        return row

    write_rows(path, map(shown, rows), columns)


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
    Messages: partial(_list, lambda message: {key: valid_unicode(text) for key, text in message.items()}),
}


def _write_lines(stream: IO[bytes], lines: Iterable[str]) -> None:
    for line in lines:
        try:
            stream.write(line.encode())
        except UnicodeEncodeError:
            stream.write(valid_unicode(line).encode())


def _write_jsonl(stream: IO[bytes], rows: Iterable[list[Any]], columns: Mapping[str, Any]) -> None:
    def line(cells: list[Any]) -> str:
        text = _encode_json(dict(zip(columns, cells, strict=False)))
        if text.isascii():
            return text + "\n"
        # A reader that uses str.splitlines would break the row at these.
        return (
            text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"
        )

    _write_lines(stream, map(line, rows))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _text_cell(text: str) -> str:
    return _repeated_cell(text) if len(text) < 100 else _quoted(guard(text))


@lru_cache(maxsize=4096)
def _repeated_cell(text: str) -> str:
    """Spell a short text once, as a table has the same names in row after row."""
    return _quoted(guard(text))


def _write_delimited(
    separator: str, stream: IO[bytes], rows: Iterable[list[Any]], columns: Mapping[str, Any]
) -> None:
    spellings: dict[Any, Callable[[Any], str]] = {str: _text_cell, int: str, float: repr, bool: str}
    spell = [spellings.get(kind, lambda items: _quoted(_encode_json(items))) for kind in columns.values()]

    def line(cells: list[Any]) -> str:
        texts = ["" if cell is None else as_text(cell) for as_text, cell in zip(spell, cells, strict=False)]
        return separator.join(texts) + "\n"

    _write_lines(stream, [separator.join(map(_text_cell, columns)) + "\n"])
    _write_lines(stream, map(line, rows))


_WRITERS: dict[str, Callable[..., None]] = {
    ".jsonl": _write_jsonl,
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": write_parquet,
}
