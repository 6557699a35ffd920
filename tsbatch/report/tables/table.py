"""Holds a table of text, and spells it in Markdown and LaTeX. Its text stays text in both.

Both have one line for each row, in which `tables.js` finds the cells to put in the reader's K and order.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tsbatch.report.latex import latex_text
from tsbatch.report.words import one_line, shortened
from tsbatch.store.files import FORMAT

ROWS_A_FLOAT = 40
"""A longer table is split in LaTeX, where a float cannot run over a page."""
WIDEST_COLUMN, LONGEST_CELL = 45, 1500
"""The characters past which LaTeX wraps a column, and past which a cell loses its middle to fit a page."""


@dataclass(frozen=True)
class Table:
    """A table has a title, a header, rows of text and a note, whatever it is shown in."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1
    """How many columns, from the first, hold text and are set left."""
    marks: Sequence[Sequence[str]] = ()
    """The names of each row's marks. It may be empty if no row has any."""
    title_marks: Sequence[str] = ()
    """The marks that bear on the whole table. They stand beside its title, in every form of it."""
    brief: Sequence[int] = ()
    """The rows that the terminal prints without --full, if it does not print all."""
    folded: bool = False
    """The page shows it on a click."""
    k: int = 0
    """The K at which `rows` stand, if the page lets its reader choose another."""
    by_k: Mapping[int, Sequence[Sequence[str]]] = field(default_factory=dict)
    """For each column that depends on K, the text of each row at K = 1, 2, 3, ... as far as it reaches."""
    name: str = ""
    """The name of its Markdown and LaTeX files, if that is not to follow from its view and its title."""
    label: str = ""
    """What stands before its title in the page and the terminal, such as `Table 1`."""
    places: Sequence[str] = ()
    """The place in the page that each row links to. A row of a model and a data set needs none."""

    @property
    def marked_title(self) -> str:
        return f"{self.title} ({'; '.join(self.title_marks)})" if self.title_marks else self.title

    @property
    def flat(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows, with the marks as a last column."""
        if not any(self.marks):
            return list(self.header), [list(row) for row in self.rows]
        rows = [[*row, ", ".join(marks)] for row, marks in zip(self.rows, self.marks, strict=True)]
        return [*self.header, "Marks"], rows


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", one_line(text))


def markdown(table: Table) -> str:
    """Spell a table in Markdown."""
    header, rows = table.flat
    rule = "|".join(":--" if column < table.text_columns else "--:" for column in range(len(header)))
    head, *body = (f"| {' | '.join(map(_markdown_text, row))} |" for row in (header, *rows))
    title, note = _markdown_text(table.marked_title), _markdown_text(table.note)
    lines = [f"<!-- tsbatch, format {FORMAT} -->", f"**{title}**", "", head, f"|{rule}|", *body, "", note, ""]
    return "\n".join(lines)


def latex(table: Table) -> str:
    """Spell a table in LaTeX, for the packages booktabs and graphicx. It shrinks to the width of the text."""
    header, rows = table.flat
    head, *body = (
        " & ".join(latex_text(shortened(cell, LONGEST_CELL)) for cell in row) + r" \\"
        for row in (header, *rows)
    )
    columns = ["l" if column < table.text_columns else "r" for column in range(len(header))]
    for column in range(table.text_columns):
        if any(len(row[column]) > WIDEST_COLUMN and " " in row[column] for row in rows):
            columns[column] = r"p{0.6\linewidth}"
    lines = [rf"% tsbatch, format {FORMAT}. Needs \usepackage{{booktabs,graphicx}}."]
    for start in range(0, max(len(body), 1), ROWS_A_FLOAT):
        lines += [
            r"\begin{table}[tp]\centering\small",
            rf"\caption{{{latex_text(table.marked_title)}{' (continued)' if start else ''}.}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(columns)}}}",
            *(r"\toprule", head, r"\midrule", *body[start : start + ROWS_A_FLOAT], r"\bottomrule"),
            r"\end{tabular}}\par\smallskip",
            rf"\parbox{{\linewidth}}{{\footnotesize {latex_text(table.note)}}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])
