"""Spots what spreadsheets, JSON and stray commas do to the rows of a question file."""

import re
from collections.abc import Iterable

from tsbatch.formats import Row
from tsbatch.formats.delimited import SHIFTED
from tsbatch.formats.findings import doubt
from tsbatch.formats.numbers import with_decimal_point
from tsbatch.formats.row import shown

_MONTH = (
    "(?:jan|janv|ene|gen|feb|fév|févr|fev|mar|mär|mrz|mars|mrt|apr|avr|abr|may|mai|mag|mei|jun|juin|giu|jul|"
    "juil|lug|aug|août|ago|sep|sept|set|oct|okt|ott|out|nov|dec|dez|déc|dic|янв|фев|мар|апр|май|июн|июл|авг|"
    r"сен|окт|ноя|дек)\.?"
)
_MADE_BY_SPREADSHEET = re.compile(
    rf"""
    \d\d? (?:-|\.\ ?) {_MONTH} (?:[-\ ]\d{{2,4}})?              # 2-Jan, 02. Jan
    | {_MONTH} [-.] \d{{2,4}}                                   # Jan-32
    | \d\d? 月 \d\d? 日
    | \#(?:NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|N/A|\#\#+) | Err:5\d\d
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DATE_OR_TIME = re.compile(
    r"""
    (?: (?:19|20)\d\d ([-/.]) \d\d? \1 \d\d? | \d\d? ([-/.]) \d\d? \2 (?:19|20)\d\d | \d\d?/\d\d?/\d\d )
    (?: [\ T] \d\d? :\d\d (?::\d\d)? (?:\.0+)? )?               # 2026-01-02 or 1/2/2026, perhaps with a time
    | \d\d? :\d\d :00 (?:\ [AP]M)?                              # the ratio 1:2, as 1:02:00
    """,
    re.VERBOSE,
)
# JSON reads the start of \frac, \boxed, \times, \right and \neq as a control character.
_LOST_BACKSLASH = re.compile(
    r"[\a\b\v\f][a-z]{2}"
    r"|\t(?:imes|heta|ext\w*\{|frac|riangle|ilde|herefore|an[h ]?[\\({^])"
    r"|\r(?:ight|ho\b|angle|floor|ceil)"
    r"|\n(?:eq|abla|otin|leq|geq)\b(?! *=)"
)
_LOST_BACKSLASH_IN_ANSWER = re.compile(r"\n(?:e|u|ot|eg|mid|i)\b|\t(?:o|an|au|op)\b")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")

_DATE = (
    "A spreadsheet may have turned these into dates, times or errors, as it does with 1/2 and 1:2. "
    "Format the column as text, and type them again."
)
_BACKSLASH = (
    "A backslash seems lost, as JSON reads \\f, \\t and \\n as control characters. Write \\\\frac for \\frac."
)


def check_texts(identity: str, row: Row, texts: Iterable[object]) -> None:
    """Report a text of a question, such as a choice, that was damaged on its way into the file."""
    for text in texts:
        if not isinstance(text, str):
            continue
        if _MADE_BY_SPREADSHEET.fullmatch(text.strip()):
            doubt(_DATE, f"{row.place}: {shown(text)}", identity)
        elif found := _LOST_BACKSLASH.search(text):
            around = text[max(found.start() - 10, 0) : found.end() + 15]
            doubt(_BACKSLASH, f"{row.place}: {shown(around)}", identity)


def check_gold(identity: str, row: Row, written: str) -> None:
    """Report a closed-form gold answer that was probably changed. `written` is its cell as it stands."""
    check_texts(identity, row, [written])
    gold = written.strip()
    place = f"{row.place}: the answer {shown(gold)}"
    if _DATE_OR_TIME.fullmatch(gold):
        doubt(_DATE, place, identity)
    elif len(gold) < 80 and _LOST_BACKSLASH_IN_ANSWER.search(written):
        doubt(_BACKSLASH, place, identity)
    elif re.fullmatch(r"-?\d[.,]\d+E\+\d\d", gold):
        doubt(
            "A spreadsheet seems to have rounded these numbers. Format the column as text.", place, identity
        )
    elif re.fullmatch(r"'[^']+", gold):
        doubt("A spreadsheet's apostrophe has stayed in the answer. Remove it.", place, identity)
    elif row.source.decimal_comma and with_decimal_point(gold) != gold:
        cause = "In a file with semicolons, a comma is a decimal mark. In a list, put a space after it."
        doubt(cause, f"{place} is read as {with_decimal_point(gold)}", identity)
    elif row.source.decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", gold):
        cause = "In a file with semicolons, a point may group thousands. If it does here, remove it."
        doubt(cause, f"{place} is not read as {gold.replace('.', '')}", identity)
    elif re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", gold) and row.source.separator:
        doubt("These are not read as a decimal number. If one is, write it with a point.", place, identity)


class ShiftWatch:
    """This watches a CSV's gold answers for a comma that has pushed part of a cell into the next column.

    It shows only in a file with a spare column. In any other, the row has too many cells, and is refused.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._split_numbers: list[tuple[str, str, str]] = []

    def see(self, identity: str, row: Row, column: str) -> None:
        names = list(row.values)
        if row.source.separator != "," or column == names[-1]:
            return
        self._rows += 1
        gold, following = (row.values[name] or "" for name in (column, names[names.index(column) + 1]))
        place = f"{row.place}: the answer {shown(gold)} is followed by {shown(following)}"
        if _NUMBER.fullmatch(gold) and _NUMBER.fullmatch(following.strip()):
            self._split_numbers.append((identity, place, following))
        elif following and re.fullmatch(r" [a-z]+ \w.*[?.]", gold, re.DOTALL):  # the end of a sentence
            doubt(SHIFTED, place, identity)

    def finish(self) -> None:
        """Report the numbers that are followed by a number, unless that is usual in this file."""
        is_unusual = 2 * len(self._split_numbers) <= self._rows
        for identity, place, following in self._split_numbers:
            if is_unusual or (following == "000" and self._rows == 1):
                doubt(SHIFTED, place, identity)
