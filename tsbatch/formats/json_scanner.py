"""Reads JSON text a value at a time, so that a list of any length needs little memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tsbatch.errors import InputError
from tsbatch.formats import limits
from tsbatch.formats.row import RowFile


class RepeatingObject(dict):
    """This is a JSON object that gives some of its fields twice, with different values."""

    repeated: list[str]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields = RepeatingObject(fields)
        fields.repeated = [name for name, value in pairs if fields[name] != value]
    return fields


# Not strict: a tab or line break typed inside a string can mean only itself.
DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)
_CHUNK = 2**18
_TRAILING_COMMA = re.compile(r",\s*[]}]")
# Each costs another pass over the row.
_MAX_TRAILING_COMMAS = 50
_BLANK = re.compile(r"(?:[\s\ufeff\x1a]++|(?://|#|```)[^\r\n]*+)*+")


def _syntax_problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return limits.TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return "a number has thousands of digits. Put it in quotes."
    if "escape" in error.msg:
        fix = "Write each backslash twice, as in \\\\sqrt."
    elif "Unterminated" in error.msg or error.pos >= len(error.doc.rstrip()):
        fix = "The row seems cut short: complete or remove it."
    else:
        fix = "JSON needs double quotes around names and text, and commas only between items."
    near = error.doc[max(error.pos - 15, 0) : error.pos + 15].strip()
    return f"this is not valid JSON ({error.msg.removesuffix(' at')} near {near!r}). {fix}"


class Scanner:
    """A scanner steps through JSON text, and keeps count of the line that it is on."""

    def __init__(self, text: IO[str], source: RowFile, start: str = "", line: int = 1) -> None:
        self._text, self.source = text, source
        self._buffer, self._at = start, 0
        self._line, self._counted = line, 0

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def error(self, message: str) -> InputError:
        return self.source.error(self.line, message)

    def peek(self) -> str:
        """Return the next character that is not blank or in a comment; empty at the end of the file."""
        while True:
            blank = _BLANK.match(self._buffer, self._at)
            assert blank
            if blank.end() < len(self._buffer) - 1 or not self._read_more():
                self._at = blank.end()
                return self._buffer[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        commas_dropped = 0
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = "Unterminated" in error.msg or error.pos > len(self._buffer) - 16
                if cut and self._read_more():
                    continue
                if commas_dropped < _MAX_TRAILING_COMMAS and self._drop_trailing_comma(error.pos):
                    commas_dropped += 1
                    continue
                start, self._at = self.line, error.pos
                where = f" The row starts on line {start}." if start != self.line else ""
                raise self.error(_syntax_problem(error) + where) from None
            except (ValueError, RecursionError) as error:
                raise self.error(_syntax_problem(error)) from None
            # A number near the buffer's end may go on.
            if end < len(self._buffer) - 2 or not self._read_more():
                self._at = end
                return value

    def items(self, closer: str) -> Iterator[int]:
        """Step through a list or object just opened. Yields each item's line; the caller reads the item."""
        while not self.take(closer):
            if self.peek():
                yield self.line
            if not self.take(",") and self.peek() != closer:
                if self.peek():
                    raise self.error(f"this is not valid JSON. Add the missing ',' or '{closer}'.")
                raise self.error(
                    f"the file ends before its closing '{closer}'. It seems cut short: copy it again."
                )

    def _drop_trailing_comma(self, near: int) -> bool:
        comma = self._buffer.rfind(",", self._at, near + 1)
        found = _TRAILING_COMMA.match(self._buffer, comma) if comma >= 0 else None
        if not found or found.end() <= near:
            return False
        self._buffer = f"{self._buffer[:comma]} {self._buffer[comma + 1 :]}"
        return True

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > limits.MAX_ROW_CHARACTERS:
            raise self.error(limits.TOO_LONG)
        more = self._text.read(min(max(_CHUNK, 3 * held), limits.MAX_ROW_CHARACTERS + 16 - held))
        if more:
            self._line, self._counted = self.line, 0
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
