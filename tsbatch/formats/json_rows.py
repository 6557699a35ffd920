"""Reads rows in JSON: one to a line, in a list, or in an object that wraps them."""

import re
from collections.abc import Iterator
from typing import IO, Any

import jiter

from tsbatch.errors import InputError
from tsbatch.formats import limits
from tsbatch.formats.json_scanner import DECODER, RepeatingObject, Scanner
from tsbatch.formats.row import Row, RowFile, column_name, shown

# A list under one of these names is streamed. Under any other it is read whole, as it may be part of a row.
_WRAPPERS = frozenset(
    {"data", "rows", "records", "items", "questions", "problems", "examples", "results", "samples", "traces"}
)
_Found = Iterator[tuple[int, Any]]


def json_rows(text: IO[str], head: str, name: str, known: frozenset[str]) -> Iterator[Row]:
    about: dict[str, Any] = {}
    source = RowFile(name, about=about)
    one_to_a_line = re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", head)
    found = _lines(text, source) if one_to_a_line else _document(Scanner(text, source), known, about)
    normal: set[str] = set()
    for line, values in found:
        if type(values) is RepeatingObject:
            for repeated in known.intersection(map(column_name, values.repeated)):
                raise _given_twice(repeated, source, line)
        elif type(values) is not dict:
            if values is None:
                continue
            raise source.error(line, f'a row must be an object such as {{"id": 1}}, not {shown(values)}.')
        written = values
        if not normal.issuperset(values):
            values = _renamed(values, known, source, line)
            if len(normal) < 1000:
                normal.update(name for name in values if column_name(name) == name)
        for value in values.values():
            if value is not None:
                yield Row(values, source, line, written)
                break


def _renamed(values: dict[str, Any], known: frozenset[str], source: RowFile, line: int) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, value in zip(map(column_name, values), values.values(), strict=True):
        if name in renamed and name in known and renamed[name] != value:
            raise _given_twice(name, source, line)
        renamed.setdefault(name, value)
    return renamed


def _given_twice(name: str, source: RowFile, line: int) -> InputError:
    return source.error(line, f"two fields are called {shown(name)}. Rename or remove one.")


def _lines(text: IO[str], source: RowFile) -> _Found:
    most, number = limits.MAX_ROW_CHARACTERS, 0
    while line := text.readline(most + 1):
        number += 1
        if len(line) > most:
            raise source.error(number, limits.TOO_LONG)
        try:
            try:
                value = jiter.from_json(line.encode(), cache_mode="keys", catch_duplicate_keys=True)
            except ValueError:
                value = DECODER.decode(line)
        except (ValueError, RecursionError):
            if line.isspace():
                continue
            # The slower scanner takes comments and rows over several lines, and explains what it cannot take.
            yield from _values(Scanner(text, source, line, number))
            return
        yield number, value


def _values(scanner: Scanner) -> _Found:
    """Yield rows, or lists of rows, one after another to the end of the file."""
    while scanner.peek():
        if scanner.take("["):
            for line in scanner.items("]"):
                yield line, scanner.value()
        else:
            yield scanner.line, scanner.value()
        scanner.take(",")


def _document(scanner: Scanner, known: frozenset[str], about: dict[str, Any]) -> _Found:
    if scanner.take("{"):
        yield from _first_object(scanner, known, about)
    yield from _values(scanner)


def _first_object(scanner: Scanner, known: frozenset[str], about: dict[str, Any]) -> _Found:
    """Read the rows that the file's first object wraps, or else that object itself.

    The fields beside a wrapped list go into `about`. A streamed list has only those that stand ahead of it.
    """
    start, streamed = scanner.line, False
    fields: dict[str, Any] = {}
    lines: dict[str, list[int]] = {}
    for _ in scanner.items("}"):
        key = scanner.value()
        if not isinstance(key, str) or not scanner.take(":"):
            raise scanner.error('this is not valid JSON. A field is written as "name": value.')
        if not scanner.take("["):
            value = scanner.value()
            if key in fields and fields[key] != value and column_name(key) in known:
                raise _given_twice(key, scanner.source, scanner.line)
            fields.setdefault(key, value)
            continue
        items = ((line, scanner.value()) for line in scanner.items("]"))
        wraps = column_name(key) in _WRAPPERS and not streamed and scanner.peek() == "{"
        is_of_a_log = key == "samples" and _is_inspect_log(fields) and "plan" in fields
        if wraps and (is_of_a_log or not (_is_row(fields, known) or column_name(key) in known)):
            streamed = True
            about.update(fields)
            yield from items
        else:
            pairs = list(items)
            lines[key], fields[key] = [line for line, _ in pairs], [value for _, value in pairs]
    scanner.take(",")
    tables = [key for key in lines if fields[key] and all(isinstance(item, dict) for item in fields[key])]
    if streamed:
        tables = [key for key in tables if _is_row(fields[key][0], known)]
    elif _is_inspect_log(fields) and "samples" in tables:
        tables = ["samples"]
    elif scanner.peek():
        yield start, fields
        return
    elif by_column := _from_columns(fields, known):
        yield from ((start, values) for values in by_column)
        return
    elif _is_row(fields, known):
        yield start, fields
        return
    if len(tables) > 1:
        tables = [key for key in tables if _is_row(fields[key][0], known)] or tables
    if len(tables) + streamed > 1:
        names = ", ".join(map(shown, tables[:5]))
        raise scanner.error(f"the file holds more than one list of rows (see {names}). Keep only one.")
    if tables:
        about.update(fields)
        yield from zip(lines[tables[0]], fields[tables[0]], strict=True)
    elif not streamed and fields and all(isinstance(value, dict) for value in fields.values()):
        yield from ((start, {"id": key} | values) for key, values in fields.items())
    elif not streamed and any(value != [] for value in fields.values()):
        yield start, fields


def _is_inspect_log(fields: dict[str, Any]) -> bool:
    return isinstance(fields.get("eval"), dict)


def _is_row(fields: dict[str, Any], known: frozenset[str]) -> bool:
    return len(known.intersection(map(column_name, fields))) >= 2


def _from_columns(fields: dict[str, Any], known: frozenset[str]) -> list[dict[str, Any]]:
    """Return the rows of a table saved column by column, as pandas and `datasets` do.

    The result is empty if it is no such table.
    """
    columns = list(fields.values())
    if not _is_row(fields, known):
        return []
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[key] for name, column in fields.items()} for key in columns[0]]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(fields, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return []
