"""Prints results in the terminal: a report's summary, or the tables of earlier stages."""

import re
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.suspects import Suspect, from_rows
from tsbatch.analysis.tables.columns import Row
from tsbatch.analysis.tables.slow import SLOW_TABLES
from tsbatch.chain import Stage
from tsbatch.cli.output import console, say, show_table, table, warn
from tsbatch.marks import IN_DOUBT
from tsbatch.report.findings.doubts import of_summary, spelt
from tsbatch.report.findings.sentences import savings
from tsbatch.report.overview import Overview, read_overview
from tsbatch.report.pair import marks_of_row
from tsbatch.report.tables import of_run
from tsbatch.report.tables.table import Table
from tsbatch.report.words import for_run, percent
from tsbatch.runners.jobs import Goal
from tsbatch.stages.results import current_tables
from tsbatch.state.results import why_results_stay
from tsbatch.state.run import RunState
from tsbatch.store.results import PAGE, read_index
from tsbatch.text import counted

_MOST_CURVE_TABLES = 4
_MOST_K_COLUMNS = 8
_WIDEST_TEXT = 110
_BRIEF_ITEMS = 3
"""The warnings, and the pieces of advice, that are printed without --full."""
_DETAIL_COLUMNS = ("Its interval", "Doubtful", "Traces")
"""Only --full prints these."""
_SPARE_COLUMNS = ("Gap to the best", "95% interval")
"""These give way, one after the other, where a narrow terminal would break the names."""
_FAILURES = {
    "truncated": "cut off by max_tokens",
    "no_answer": "without an answer",
    "timeout": "out of time in grading",
    "grader_error": "on which the grader failed",
}


def show_outcome(run_state: RunState, goal: Goal, full: bool) -> None:
    """Print the report's summary if it is up to date, or else the tables, and then where the files are."""
    run = run_state.run
    index, folder = read_index(run), _as_typed(run.path)
    # With --partial, more samples may have landed since the tables were made; the files then still stand.
    is_reported = Stage.REPORT in goal.stages and index.get("report") == run_state.results_digest
    if is_reported and (overview := read_overview(run)):
        (_show_in_full if full else _show_briefly)(overview, folder)
        command = f"tsbatch report RUN --full{' --partial' if run_state.gaps() else ''}"
        say(f"\nReport: {run.results / PAGE}" + ("" if full else for_run(f", or `{command}`", folder)))
        return
    if tables := current_tables(run_state, without=["questions"]):
        show_results(tables, folder)
    if why_results_stay(run_state):
        return
    if index.get("files"):
        say(f"\nTables: {run.results}")
    if index.get("report") and (index["report"] == index.get("tables") or Stage.REPORT in goal.stages):
        say(f"Report: {run.results / PAGE}")
    elif (run.results / PAGE).exists():
        outdated = "".join(f"{name}.csv, " for name in SLOW_TABLES) + "report.html, figures/ and tables/"
        warn(for_run(f"{outdated} are now out of date. `tsbatch report RUN` writes them again.", folder))


def _as_typed(folder: Path) -> Path:
    """Shorten a folder that lies in the working directory, unless it would then read as an option."""
    short = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return folder if str(short).startswith("-") else short


def _show_briefly(overview: Overview, run: Path) -> None:
    """Print the answer, one table, the worst warnings and the first advice."""
    _paragraphs([f"\n{overview.question}", *overview.answer], run)
    if overview.has_leading_table:
        _show_chief_cells(overview.tables[0], run)
    warnings, advice = overview.chief_warnings, overview.advice[:_BRIEF_ITEMS]
    if len(warnings) > _BRIEF_ITEMS:
        warnings = [*warnings[:_BRIEF_ITEMS], f"The report has {len(warnings) - _BRIEF_ITEMS} more kinds."]
    if warnings or advice:
        say()
    _paragraphs(warnings, run, "Warning: ")
    _paragraphs(advice, run, "Next: ")


def _show_chief_cells(whole: Table, run: Path) -> None:
    rows = _marked_rows(whole)
    shown = [rows[number] for number in whole.brief] or rows
    columns = {
        texts[0]: texts for texts in zip(whole.header, *shown, strict=True) if texts[0] not in _DETAIL_COLUMNS
    }
    for name in _SPARE_COLUMNS:
        if sum(max(map(len, texts)) + 2 for texts in columns.values()) - 2 > console().width:
            columns.pop(name, None)
    header, *texts = zip(*columns.values(), strict=True)
    say()
    console().print(table(header, texts, whole.text_columns))
    note = re.split(r"(?<=\.) (?=[A-Z])", whole.note)[0]  # its first sentence says what the table stands on
    note += f" These are {len(shown)} of {len(rows)} rows." if len(shown) < len(rows) else ""
    _paragraphs([_with_marks(note, whole.title_marks)], run)


def _show_in_full(overview: Overview, run: Path) -> None:
    _paragraphs(
        [f"\n{overview.question}", ", ".join(overview.facts), "", *overview.answer, *overview.evidence], run
    )
    for one in overview.tables:
        _show(one, run)
    _show_list("Warnings, worst first", overview.warnings, run)
    _show_list("What to do next", overview.advice, run)


def _show_list(heading: str, texts: Sequence[str], run: Path) -> None:
    if texts:
        say(f"\n{heading}")
    _paragraphs(texts, run, "- ")


def _paragraphs(texts: Iterable[str], run: Path, bullet: str = "") -> None:
    """Print texts, wrapped on a terminal but never within a command. A pipe gets each on one line."""
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(
        width,
        subsequent_indent="  ",
        replace_whitespace=False,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for text in texts:
        unbroken = re.sub(r"`[^`]*`| = ", lambda found: found[0].replace(" ", "\ue000"), for_run(text, run))
        say(wrapper.fill(bullet + unbroken).replace("\ue000", " "))


def show_results(tables: dict[str, list[Row]], run: Path) -> None:
    """Print the result tables that `tables` holds by name, and notes on what bears on their figures."""
    summary = tables["summary"]
    if len(summary) <= _MOST_CURVE_TABLES:
        _show_curves(tables.get("pass_at_k", []))
    _show(of_run.table_1(summary), run)
    for mixes in of_run.mixes([*tables.get("equal_budget", ()), *tables.get("overall", ())]):
        _show(mixes, run)
    if "voting" in tables:
        _show(of_run.table_2(tables["voting"]), run)
        first_check = min(row["min_rounds"] or 0 for row in tables["voting"])
        if first_check > max(row["last_round"] for row in tables["exits"]):
            say("No question can exit, as none has that many rounds.")
    if notes := [*(note for row in summary for note in _notes(row)), *savings(summary)]:
        say("\n" + "\n".join(notes))
    warnings = [Suspect(row["model"], row["dataset"], *found) for row in summary for found in of_summary(row)]
    _show_list("Warnings, worst first", spelt([*from_rows(tables.get("suspects", ())), *warnings]), run)


def _with_marks(name: str, marks: Sequence[str]) -> str:
    """Add marks to a name. A terminal has no badges, so they stand in capitals, without their cause."""
    words = (re.sub(f"(?<={IN_DOUBT}):.*", "", mark) for mark in marks)
    return name + "".join(f" ({word.upper()})" for word in words)


def _marked_rows(shown: Table) -> list[list[str]]:
    marked, rows = max(min(shown.text_columns, 2) - 1, 0), [list(row) for row in shown.rows]
    for row, marks in zip(rows, shown.marks, strict=False):
        row[marked] = _with_marks(row[marked], marks)
    return rows


def _show(shown: Table, run: Path) -> None:
    title = _with_marks(f"{shown.label}: {shown.title}" if shown.label else shown.title, shown.title_marks)
    show_table(title, shown.header, _marked_rows(shown), shown.text_columns)
    _paragraphs(filter(None, [shown.note]), run)


def _show_curves(rows: list[Row]) -> None:
    curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        if (value := row["pass_at_k_shared"]) is not None:
            name = f"{row['model']} on {counted(row['shared_questions'], 'question')} of {row['dataset']}"
            curves[_with_marks(name, marks_of_row(row))][row["temperature"]][row["k"]] = value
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


def _notes(row: Row) -> Iterator[str]:
    subject = f"{row['model']} on {row['dataset']}"
    if found := [f"{row[key]:,} {words}" for key, words in _FAILURES.items() if row[key]]:
        yield f"{subject}: of {row['samples']:,} traces, {', '.join(found)}."
    if row["questions"] != row["questions_total"]:
        yield f"{subject}: the figures stand on {row['questions']} of {row['questions_total']} questions."
    if row["pass_all_final"] is not None:
        both = f"Base is {percent(row['base_final'])} and Pass@All {percent(row['pass_all_final'])}"
        yield f"{subject}: by the final answer alone, {both}."
    if (by_rules := row["avg_by_rules"]) is not None:
        yield f"{subject}: Avg@N is {percent(row['avg'])}, and by the rules alone {percent(by_rules)}."
