"""Gives a row's values by column name, and names the place of a value that is wrong."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tsbatch.errors import InputError
from tsbatch.formats.limits import MAX_NESTING, TOO_DEEP
from tsbatch.formats.numbers import parse_number, with_decimal_point

_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Python's parser needs some hundred bytes of memory for each character.
_MAX_PYTHON_LITERAL = 2**21


@lru_cache(maxsize=4096)
def column_name(header: str) -> str:
    """Spell a header in one way: `Question ID`, ` question-id ` and `questionId` are all `question_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", header))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower() or header.strip()


def valid_unicode(text: str) -> str:
    """Replace half a surrogate pair, which JSON can spell but no UTF-8 file can hold."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text)
    return text


def shown(value: object) -> str:
    """Spell a value for a message: short, and with no control character."""
    text = repr(value[:80] if isinstance(value, str) else value)
    return text if len(text) <= 60 else text[:57] + "..."


@dataclass(frozen=True)
class RowFile:
    """This class describes the file that rows come from: its name, and how it counts and writes numbers."""

    name: str
    unit: str = "line"
    decimal_comma: bool = False
    separator: str = ""
    """What divides the cells of a CSV or TSV file. It is empty for any other format."""
    about: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """What the file says beside its rows, as a log says which model it is of."""

    def error(self, position: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {position}: {message}")


class Row:
    """A row holds the values of one record, and converts them on request.

    Every getter takes a column's names in order of preference, and gives None if none has a value.

    An empty cell of a CSV is None. A value of the wrong kind raises InputError.
    """

    __slots__ = ("position", "source", "values", "written")

    def __init__(self, values: dict[str, Any], source: RowFile, position: int, written: Any = None) -> None:
        self.values = values
        """By `column_name`. A CSV's are all text."""
        self.written = values if written is None else written
        """The values under the file's own names, as `dict` takes them. They can be read only once."""
        self.source = source
        self.position = position

    @property
    def place(self) -> str:
        return f"{self.source.name}, {self.source.unit} {self.position}"

    def error(self, message: str) -> InputError:
        return self.source.error(self.position, message)

    def missing(self, *names: str, fix: str = "") -> InputError:
        """Return the error for a value that is needed and not there."""
        if name := self.column(*names):
            return self.error(f"{shown(name)} is empty. Fill it in, or remove the row.")
        found = ", ".join(map(shown, list(self.values)[:20]))
        others = f" (or {', '.join(names[1:])})" if names[1:] else ""
        return self.error(
            f"there is no column '{names[0]}'{others}. The columns are: {found}. {fix or 'Add or rename it.'}"
        )

    def column(self, *names: str) -> str | None:
        """Return the first of these columns that the row has, with a value or without."""
        return next((name for name in map(column_name, names) if name in self.values), None)

    def get(self, *names: str) -> Any:
        for name in names:
            value = self.values.get(column_name(name))
            if value is not None:
                return value
        return None

    def text(self, *names: str) -> str | None:
        """Return text exactly as it stands, or a number or truth value spelled out."""
        value = self.get(*names)
        if value is None or (type(value) is str and value.isascii()):
            return value
        return str(value) if type(value) is int else self.as_text(value, *names)

    def answer(self, *names: str) -> str | None:
        """Return what `text` does, but give a decimal comma a point. To a grader, `0,5` is a list of two."""
        text = self.text(*names)
        return with_decimal_point(text) if text and self.source.decimal_comma else text

    def as_text(self, value: Any, *names: str) -> str | None:
        """Do what `text` does for a value found inside one of these columns, such as an item of a list."""
        if isinstance(value, str):
            return valid_unicode(value)
        if isinstance(value, list | dict):
            raise self._bad(names, "holds a list or an object. Give one piece of text")
        if isinstance(value, float) and math.isfinite(value):
            return format(Decimal(repr(value)), "f").removesuffix(".0")
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        # A NaN is how pandas writes a missing value.
        return None if value is None or value != value else str(value)

    def id(self, *names: str) -> str | None:
        """Return an id as text: 1, "1", " 1 ", 1.0 and "1.0" are all "1". "01" is another id."""
        text = (self.text(*names) or "").strip()
        if text.endswith((".0", ",0")) and (whole := _WHOLE_WITH_POINT.fullmatch(text)):
            return whole[1]
        return text or None

    def number(self, *names: str) -> float | None:
        """Return a finite number, or None for NaN, NA and the like."""
        return self._number(self.get(*names), names, whole=False)

    def integer(self, *names: str) -> int | None:
        value = self.get(*names)
        if value is None or type(value) is int:
            return value
        if type(value) is str and len(value) < 30 and value.removeprefix("-").isdecimal():
            return int(value)
        number = self._number(value, names, whole=True)
        if number is not None and not number.is_integer():
            raise self._bad(names, f"is {shown(value)}. Write a whole number")
        return None if number is None else int(number)

    def structured(self, *names: str) -> Any:
        """Return a list or dict, also from JSON or Python text as a CSV holds it.

        Other values come as they are.
        """
        value = self.get(*names)
        try:
            if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
                value = _parse_structure(value)
        except RecursionError:
            raise self.error(TOO_DEEP) from None
        if isinstance(value, list | dict) and _nested_too_deep(value):
            raise self.error(TOO_DEEP)
        return value

    def _number(self, value: Any, names: tuple[str, ...], whole: bool) -> float | None:
        if value is None:
            return None
        if not whole and type(value) in (float, str):
            try:
                if math.isfinite(number := float(value)):
                    return number
            except ValueError:
                pass
        text = self.as_text(value, *names) or ""
        try:
            return parse_number(text, self.source.decimal_comma, whole)
        except ValueError as error:
            raise self._bad(names, f"is {shown(value)}, which {error}") from None

    def _bad(self, names: tuple[str, ...], problem: str) -> InputError:
        name = next((name for name in names if self.get(name) is not None), "a value")
        return self.error(f"{shown(name)} {problem}.")


def _parse_structure(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        # In numpy's ['a' 'b'] Python would see one string.
        if len(text) > _MAX_PYTHON_LITERAL or re.search(r"""[^\\,:\[{\s]['"]\s+['"]""", text):
            return text
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text.strip())
        return json.loads(json.dumps(value)) if isinstance(value, list | dict) else text
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return text


def _nested_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, (list, dict))
        ]
        if not level:
            return False
    return True
