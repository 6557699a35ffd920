"""Reads CSV and TSV.

It finds the separator and the header in the file's head, then streams the rest.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from tsbatch.formats import limits
from tsbatch.formats.findings import doubt, fault
from tsbatch.formats.row import Row, RowFile, column_name, shown
from tsbatch.formats.spreadsheet import unguard

_SEPARATORS = ",\t;|"
_SEPARATOR_LINE = re.compile(r'\s*"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_BROKEN_QUOTES = (
    'Put a cell that holds a quote, a line break or the separator in quotes, and double each " in it.'
)
_MMLU_COLUMNS = ["question", "A", "B", "C", "D", "answer"]
SHIFTED = "A separator inside a cell may have shifted the columns. Put such a cell in quotes."


@dataclass(frozen=True)
class _Layout:
    """A layout is one guess at a file's separator and header, with a score of how well it fits."""

    separator: str
    records_ahead: int
    """The number of records ahead of the rows: the header, and any title above it."""
    header: list[str]
    usual_width: int
    """The number of cells that most records have."""
    fit: tuple[int, ...]


def delimited_rows(text: IO[str], head: str, name: str, known: frozenset[str]) -> Iterator[Row]:
    if not head.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    declared = _SEPARATOR_LINE.match(head)
    layouts = [
        _layout(head, separator, known, declared is not None)
        for separator in (declared[1] if declared else _SEPARATORS)
    ]
    layout = max(layouts, key=lambda candidate: candidate.fit)
    source = RowFile(name, decimal_comma=layout.separator == ";", separator=layout.separator)
    lines = _Lines(text)
    # Title lines are read leniently, as they were when the header was found.
    header_reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    list(islice(header_reader, layout.records_ahead))
    offset = header_reader.line_num
    columns = find_columns(layout.header, known, source, offset)
    reader = csv.reader(lines, strict=True, **_dialect(head, layout, offset))
    width, names = len(layout.header), list(columns)
    every_cell_named = len(names) == width
    line = offset + 1
    try:
        for cells in reader:
            first_line, line = line, offset + reader.line_num + 1
            lines.characters = 0
            if not any(map(str.strip, cells)) or _is_furniture(cells, layout.header):
                continue
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    counts = f"the row has {len(cells)} cells, but the header has {width}"
                    fault(source.error(first_line, f"{counts}. {_BROKEN_QUOTES}"))
                    continue
                if len(cells) > max(width, layout.usual_width) and cells[width - 1].strip():
                    doubt(SHIFTED, f"{name}, line {first_line}: the row has more cells than the header")
                cells = cells[:width] + [""] * (width - len(cells))
            texts = [(unguard(cell) if cell[0] == "'" else cell) if cell else None for cell in cells]
            named = texts if every_cell_named else [texts[index] for index in columns.values()]
            written = zip(layout.header, texts, strict=False)
            yield Row(dict(zip(names, named, strict=False)), source, first_line, written)
    except _RowTooLong:
        raise source.error(line, f"{limits.TOO_LONG} Or a quote is never closed.") from None
    except csv.Error as error:
        cause = "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"
        raise source.error(line, f"{cause}. {_BROKEN_QUOTES}") from None


class _RowTooLong(Exception):
    """A row has more characters than the limit allows."""


class _Lines:
    """This class yields a file's lines, and bounds the characters read since `characters` was last reset."""

    def __init__(self, text: IO[str]) -> None:
        self.text = text
        self.characters = 0

    def __iter__(self) -> Iterator[str]:
        readline, most = self.text.readline, limits.MAX_ROW_CHARACTERS
        while line := readline(most + 1):
            self.characters += len(line)
            if self.characters > most:
                raise _RowTooLong
            if line != "\x1a":  # DOS ends a file with this.
                yield line


def _layout(head: str, separator: str, known: frozenset[str], declared: bool) -> _Layout:
    """Find where the header would be with this separator, and how well that fits."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    records = list(islice(reader, 2 * limits.MAX_TITLE_LINES))
    filled = [(index, cells) for index, cells in enumerate(records) if any(map(str.strip, cells))]
    filled = filled[declared:] or [(len(records), [])]
    widths = Counter(len(cells) for _, cells in filled)
    usual = max(widths, key=lambda width: (width > 1, widths[width]))
    candidates = [record for record in filled if record[0] <= limits.MAX_TITLE_LINES] or filled
    index, header = max(candidates, key=lambda record: header_likeness(record[1], known, usual))
    fit = (len(_names(header) & known), usual > 1, widths[usual] * 100 // len(filled), usual)
    if implied := _header_of_mmlu(filled, known):
        return _Layout(separator, *implied, usual, (len(_MMLU_COLUMNS), *fit[1:]))
    return _Layout(separator, index + 1, header, usual, fit)


def _header_of_mmlu(
    records: list[tuple[int, list[str]]], known: frozenset[str]
) -> tuple[int, list[str]] | None:
    """Recognise MMLU's own files, which have no header: a question, four choices and the right letter.

    `records` come with their indices. Return the index of the first row, and a header for it.
    """
    rows = [(index, cells, [cell for cell in map(str.strip, cells) if cell]) for index, cells in records]
    rows = [row for row in rows if len(row[2]) > 2]  # Narrower ones are titles.
    fits = [len(filled) == len(_MMLU_COLUMNS) and filled[-1] in ("A", "B", "C", "D") for *_, filled in rows]
    if not (known.issuperset(["question", "answer"]) and rows and fits[0] and 2 * sum(fits) > len(fits)):
        return None
    (index, cells, filled), names = rows[0], iter(_MMLU_COLUMNS)
    if column_name(filled[0]) in known:
        return None
    return index, [next(names) if cell.strip() else "" for cell in cells]


def header_likeness(cells: list[str], known: frozenset[str], width: int) -> tuple[int, bool, bool]:
    """Score a record as the header of a table that is `width` cells wide. The first of the best wins.

    A row of data may spell names too, as the choices `A` and `B` or `input` and `target` do. So a single
    letter does not count, and two names count as much as more.
    """
    names = _names(cells)
    return min(sum(len(name) > 1 for name in names & known), 2), len(cells) >= width, 2 * len(names) > width


def _names(cells: list[str]) -> set[str]:
    return {column_name(cell) for cell in cells if len(cell) < 200} - {""}


def _dialect(head: str, layout: _Layout, header_lines: int) -> dict[str, Any]:
    """Choose the way of quoting under which the head of the file has no broken row; the standard's if it will
    do.
    """
    lines = io.StringIO(head, newline="").readlines()
    padded = f"{layout.separator} " in "".join(lines[header_lines - 1 : header_lines])
    standard = {"delimiter": layout.separator, "skipinitialspace": padded}
    others: list[dict[str, Any]] = [{"escapechar": "\\", "doublequote": False}] if '\\"' in head else []
    if layout.separator == "\t":
        others.append({"quoting": csv.QUOTE_NONE})
    body = lines[header_lines:]
    if not others or _parses(body, standard, None):
        return standard
    fitting = (standard | other for other in others if _parses(body, standard | other, len(layout.header)))
    return next(fitting, standard)


def _parses(lines: Iterable[str], dialect: dict[str, Any], width: int | None) -> bool:
    records: list[list[str]] = []
    try:
        records.extend(csv.reader(lines, strict=True, **dialect))
    except csv.Error as error:
        # The head may end inside a cell.
        if "end of data" not in str(error):
            return False
    return width is None or all(len(cells) in (0, width) for cells in records[:-1])


def find_columns(header: list[str], known: frozenset[str], source: RowFile, line: int) -> dict[str, int]:
    """Return the position of each column that has a name."""
    columns: dict[str, int] = {}
    for index, name in enumerate(map(column_name, header)):
        if name in columns and (name in known or not known):
            raise source.error(line, f"two columns are called {shown(name)}. Rename or remove one.")
        if name:
            columns.setdefault(name, index)
    return columns


def _is_furniture(cells: list[str], header: list[str]) -> bool:
    """Say whether a row is the end of a Markdown code block, or the header again, as in files joined with
    `cat`.
    """
    if len(cells) == 1:
        return len(header) > 1 and cells[0].strip() == "```"
    return cells[-1] == header[-1] and [cells[0].lstrip("\ufeff"), *cells[1:]] == header
