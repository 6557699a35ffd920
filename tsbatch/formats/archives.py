"""Reads the two kinds of zip archive that hold rows: Excel workbooks, and inspect_ai's logs."""

import json
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import IO, Any

from tsbatch.errors import InputError, first_line
from tsbatch.formats import limits
from tsbatch.formats.cells import cell_text
from tsbatch.formats.delimited import find_columns, header_likeness
from tsbatch.formats.findings import doubt
from tsbatch.formats.row import Row, RowFile, column_name, shown

_INSPECT_HEADERS = ("header.json", "_journal/start.json")
"""A log that is still being written has only the second."""


def archive_rows(stream: IO[bytes], name: str, known: frozenset[str]) -> Iterator[Row]:
    # inspect_ai compresses with zstd, which the standard library knows from Python 3.14 on.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    try:
        with zipfile.ZipFile(stream) as archive:
            # Of two members with one name, the later is a sample that was run again.
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            if "xl/workbook.xml" in sizes:
                if sum(sizes.values()) > limits.MAX_WORKBOOK_BYTES:
                    raise InputError(f"{name}: {limits.WORKBOOK_TOO_LARGE}")
                yield from _workbook_rows(stream, name, known)
            elif header := next((member for member in _INSPECT_HEADERS if member in sizes), None):
                yield from _inspect_rows(archive, name, header, sizes)
            else:
                raise InputError(
                    f"{name}: this zip archive is neither an .xlsx workbook nor a log of inspect_ai. "
                    "Save the sheet as CSV or .xlsx, or unpack the archive."
                )
    except (zipfile.BadZipFile, ZstdError, NotImplementedError, RuntimeError) as error:
        raise InputError(
            f"{name}: the archive is cut short, damaged or locked ({first_line(error)}). "
            "Copy it again. Save the sheet as CSV if it is a workbook."
        ) from None


def _inspect_rows(archive: Any, name: str, header: str, sizes: dict[str, int]) -> Iterator[Row]:
    def read(member: str) -> dict[str, Any]:
        if sizes[member] > limits.MAX_ROW_CHARACTERS:
            raise InputError(f"{name}, {shown(member)}: {limits.TOO_LONG}")
        try:
            with archive.open(member) as file:
                content = json.loads(file.read(sizes[member] + 1))
        except RecursionError:
            raise InputError(f"{name}, {shown(member)}: {limits.TOO_DEEP}") from None
        except ValueError:
            content = None
        if not isinstance(content, dict):
            raise InputError(f"{name}, {shown(member)}: this is not a JSON object. Copy the log again.")
        return content

    source = RowFile(name, unit="sample", about=read(header))
    samples = (member for member in sizes if member.startswith("samples/") and member.endswith(".json"))
    for number, member in enumerate(samples, 1):
        yield Row(read(member), source, number)


def _workbook_rows(stream: IO[bytes], name: str, known: frozenset[str]) -> Iterator[Row]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet, line, header = _table_of(book, name, known)
            source = RowFile(f"{name}, sheet {shown(sheet.title)}", unit="row")
            columns = find_columns(header, known, source, line)
            for number, cells in enumerate(islice(_records(sheet), line, None), line + 1):
                if any(map(str.strip, cells)) and cells != header:
                    texts = [cell or None for cell in cells] + [None] * (len(header) - len(cells))
                    values = {key: texts[index] for key, index in columns.items()}
                    yield Row(values, source, number, zip(header, texts, strict=False))
    except (SyntaxError, ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
        raise InputError(
            f"{name}: cannot read the workbook ({first_line(error)}). Save the sheet as CSV."
        ) from None


def _table_of(book: Any, name: str, known: frozenset[str]) -> tuple[Any, int, list[str]]:
    """Return the first visible sheet that has columns which we know, with its header's line and cells."""
    tables = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state a wrong size
        head = enumerate(islice(_records(sheet), limits.MAX_TITLE_LINES + 1), 1)
        filled = [(line, cells) for line, cells in head if any(map(str.strip, cells))]
        if filled and sheet.sheet_state == "visible":
            width = max(len(cells) for _, cells in filled)
            line, header = max(filled, key=lambda record: header_likeness(record[1], known, width))
            tables.append((min(len(known.intersection(map(column_name, header))), 2), sheet, line, header))
    if not tables:
        raise InputError(f"{name}: every sheet of the workbook is empty. Check the path.")
    _, sheet, line, header = max(tables, key=lambda table: table[0])
    for matches, other, *_ in tables:
        if matches == 2 and other is not sheet:
            doubt(
                "Only the first sheet with a table is read. Save any other as a file of its own.",
                f"{name}: the sheet {shown(other.title)} is left out",
            )
    return sheet, line, header


def _records(sheet: Any) -> Iterable[list[str]]:
    for row in islice(sheet.iter_rows(), limits.MAX_SHEET_ROWS):
        cells = [cell_text(cell.value, cell.number_format) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        yield cells
