"""Holds a table of text, and spells it in Markdown and LaTeX. Its text stays text in both."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tsbatch.report.words import latex_text, one_line
from tsbatch.store.files import FORMAT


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
    folded: bool = False
    """The page shows it on a click."""
    k: int = 0
    """The K at which `rows` stand, if the page lets its reader choose another."""
    by_k: Mapping[int, Sequence[Sequence[str]]] = field(default_factory=dict)
    """For each column that depends on K, the text of each row at K = 1, 2, 3, ... as far as it reaches."""
    name: str = ""
    """If it has one, it is also saved under that name, in Markdown and LaTeX."""
    label: str = ""
    """What stands before its title in the page and the terminal, such as `Table 1`."""
    places: Sequence[str] = ()
    """The place in the page that each row links to. A row of a model and a data set needs none."""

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
    rule = [":--" if column < table.text_columns else "--:" for column in range(len(header))]
    cells = [list(map(_markdown_text, row)) for row in (header, *rows)]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (cells[0], rule, *cells[1:]))
    title, note = _markdown_text(table.title), _markdown_text(table.note)
    return f"<!-- tsbatch, format {FORMAT} -->\n**{title}**\n\n{lines}\n{note}\n"


def latex(table: Table) -> str:
    """Spell a table in LaTeX, for the packages booktabs and graphicx."""
    header, rows = table.flat
    lines = [" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows)]
    columns = "l" * table.text_columns + "r" * (len(header) - table.text_columns)
    return "\n".join(
        [
            rf"% tsbatch, format {FORMAT}. Needs \usepackage{{booktabs,graphicx}}.",
            r"\begin{table}[t]",
            r"\centering",
            rf"\caption{{{latex_text(table.title)}. {latex_text(table.note)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )
