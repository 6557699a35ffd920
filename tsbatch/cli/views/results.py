"""Prints results in the terminal: a report's first screen, or the tables of earlier stages."""

import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.suspects import from_rows
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.cli.output import say, show_table
from tsbatch.report import evidence
from tsbatch.report.findings.doubts import is_in_doubt, spelt
from tsbatch.report.overview import Overview
from tsbatch.report.pair import marks_of_row
from tsbatch.report.tables import of_run
from tsbatch.report.tables.table import Table
from tsbatch.report.words import percent
from tsbatch.text import counted

_MOST_CURVE_TABLES = 4
_MOST_K_COLUMNS = 8
_WIDEST_TEXT = 110
_WARNINGS = "Warnings, worst first"
_FAILURES = {
    "truncated": "cut off by max_tokens",
    "no_answer": "without an answer",
    "timeout": "out of time in grading",
    "grader_error": "on which the grader failed",
}


def show_overview(overview: Overview) -> None:
    """Print what the report's first screen says. The advice comes last, nearest to the prompt."""
    say(f"\n{overview.question}")
    _paragraph(", ".join(overview.facts))
    for table in overview.tables:
        _show(table)
    say()
    for sentence in overview.answer:
        _paragraph(sentence)
    _show_list(_WARNINGS, overview.warnings)
    _show_list("What to do next", overview.advice[:1])
    if overview.config:
        say(textwrap.indent(overview.config.strip(), "      "))
    for text in overview.advice[1:]:
        _paragraph(text, "- ")


def _show_list(heading: str, texts: Sequence[str]) -> None:
    if texts:
        say(f"\n{heading}")
    for text in texts:
        _paragraph(text, "- ")


def _paragraph(text: str, bullet: str = "") -> None:
    """Print a text, wrapped between words on a terminal. In a pipe or a log it stays on one line."""
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT) if sys.stdout.isatty() else sys.maxsize
    indent = " " * len(bullet)
    say(textwrap.fill(bullet + text, width, subsequent_indent=indent, break_on_hyphens=False))


def show_results(tables: dict[str, list[Row]]) -> None:
    """Print the result tables that `tables` holds by name, and notes on what bears on their figures."""
    if are_few := len(tables["summary"]) <= _MOST_CURVE_TABLES:
        _show_curves(tables.get("pass_at_k", []))
    summary = [_marked(row) for row in tables["summary"]]
    suspects = from_rows(tables.get("suspects", ()))
    doubted = {(one.model, one.dataset) for one in suspects if is_in_doubt([one])}
    _show(of_run.table_1(summary), "Table 1: ", doubted)
    compared = tables.get("equal_budget", []) + tables.get("overall", [])
    if rows := [row for row in compared if row["outcome"] != "identical"]:
        _show(of_run.mixes(rows, "The mix against the base temperature at equal samples"), "", doubted)
    if "voting" in tables:
        _show(of_run.table_2([_marked(row) for row in tables["voting"]]), "Table 2: ", doubted)
        first_check = min(row["min_rounds"] or 0 for row in tables["voting"])
        if first_check > max(row["last_round"] for row in tables["exits"]):
            say("No question can exit, as none has that many rounds.")
    notes = [note for row in tables["summary"] for note in _notes(row, are_few)]
    notes += () if are_few else evidence.settled_savings(tables["summary"])
    if notes := notes + list(evidence.overall_verdicts(tables.get("overall", []))):
        say("\n" + "\n".join(notes))
    _show_list(_WARNINGS, spelt(suspects))


def _marked(row: Row) -> of_run.MarkedRow:
    return of_run.MarkedRow(row["model"], row["dataset"], row, [mark.name for mark in marks_of_row(row)])


def _with_marks(name: str, marks: Sequence[str]) -> str:
    """The page shows a mark as a badge. A terminal has none, so there it stands in capitals."""
    return name + "".join(f" ({mark.upper()})" for mark in marks)


def _show(table: Table, prefix: str = "", doubted: Container[tuple[str, ...]] = ()) -> None:
    """Print a table. A row that begins with one of the `doubted` pairs is marked as in doubt."""
    marked = min(table.text_columns, 2) - 1
    rows = [list(row) for row in table.rows]
    for row, marks in zip(rows, table.marks, strict=False):
        row[marked] = _with_marks(row[marked], [*marks, "in doubt"] if tuple(row[:2]) in doubted else marks)
    show_table(prefix + table.title, table.header, rows, table.text_columns)
    _paragraph(table.note)


def _show_curves(rows: list[Row]) -> None:
    curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        if row["pass_at_k_shared"] is not None:
            name = f"{row['model']} on {counted(row['shared_questions'], 'question')} of {row['dataset']}"
            curves[_with_marks(name, _marked(row).marks)][row["temperature"]][row["k"]] = row[
                "pass_at_k_shared"
            ]
    for title, by_arm in curves.items():
        if by_arm.get(MIXED) in [curve for arm, curve in by_arm.items() if arm != MIXED]:
            del by_arm[MIXED]  # a mix of one temperature is that temperature again
        largest = {max(curve) for curve in by_arm.values()}
        ks = sorted({k for curve in by_arm.values() for k in curve})
        if len(ks) > _MOST_K_COLUMNS:
            ks = [k for k in ks if k in (1, 8, 64, 512)] + sorted(largest - {1, 8, 64, 512})[-4:]
            ks.sort()
        lines = (
            [arm, *(percent(curve[k]) if k in curve else "" for k in ks)] for arm, curve in by_arm.items()
        )
        show_table(f"Pass@K (%) of {title}", ["temperature", *(f"K={k}" for k in ks)], lines)


def _base_and_all(row: Row, variant: str) -> str:
    return f"Base is {percent(row[f'base_{variant}'])} and Pass@All {percent(row[f'pass_all_{variant}'])}"


def _notes(row: Row, is_one_of_few: bool) -> Iterator[str]:
    subject = f"{row['model']} on {row['dataset']}"
    if found := [f"{row[key]:,} {words}" for key, words in _FAILURES.items() if row[key]]:
        yield f"{subject}: of {row['samples']:,} traces, {', '.join(found)}."
    if row["questions"] != row["questions_total"]:
        yield f"{subject}: the figures stand on {row['questions']} of {row['questions_total']} questions."
    if row["pass_all_final"] is not None:
        yield f"{subject}: by the final answer alone, {_base_and_all(row, 'final')}."
    if row["unjudged"]:
        yield f"{subject}: {row['unjudged']:,} correct trace(s) await `tsbatch judge`."
    elif row["pass_all_judged"] is not None:
        yield f"{subject}: after judging, {_base_and_all(row, 'judged')}."
    further = (evidence.what_would_decide, evidence.settled_saving) if is_one_of_few else ()
    for sentences in (evidence.left_out, *further):
        if text := " ".join(sentences(row)):
            yield f"{subject}: {text}"
    if (stopping := stopping_of(row)).is_biased:
        yield f"{subject}: {stopping.cause}, which biases Pass@K, so the figures that it spoils are withheld."
