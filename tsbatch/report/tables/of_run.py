"""Builds the tables with a row for each pair, for the page, its files and the terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.report.evidence import TWO_INTERVALS, headlines, outcome
from tsbatch.report.pair import ReportedPair, marks_of_row
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, interval, number, percent, points

Columns = Mapping[str, Callable[[Row], str]]
"""For each heading, the function that spells its text from a row of a result table."""


class MarkedRow(NamedTuple):
    """A marked row is one pair's row of `summary` or `voting`, with the names of the pair's marks."""

    model: str
    dataset: str
    values: Row
    """Empty if the pair has no such row yet."""
    marks: Sequence[str]


def _table(title: str, note: str, rows: Sequence[MarkedRow], columns: Columns) -> Table:
    texts = [
        [row.model, row.dataset, *(spell(row.values) if row.values else NONE for spell in columns.values())]
        for row in rows
    ]
    header = ["Model", "Data set", *columns]
    return Table(title, header, texts, note, text_columns=2, marks=[row.marks for row in rows])


def _if_any(rows: Sequence[MarkedRow], columns: Columns) -> Columns:
    """Keep the columns in which some row has a value."""
    filled = [row.values for row in rows if row.values]
    return {name: spell for name, spell in columns.items() if any(spell(row) != NONE for row in filled)}


def table_1(rows: Sequence[MarkedRow]) -> Table:
    """Build the paper's Table 1 from rows of `summary`: what more temperatures solve."""
    columns: Columns = {
        "Questions": lambda row: number(row["questions"]),
        "Base T": lambda row: number(row["base_temperature"], ""),
        "Base": lambda row: percent(row["base"]),
        "+T": lambda row: percent(row["pass_all"]),
        "Δ": lambda row: points(row["delta"]),
        "Δ by chance": lambda row: points(row["delta_null"]),
    }
    judged: Columns = {
        "Base, judged": lambda row: percent(row["base_judged"]),
        "+T, judged": lambda row: percent(row["pass_all_judged"]),
        "Δ, judged": lambda row: points(row["delta_judged"]),
    }
    note = (
        "Questions solved, in %. Base uses all samples of the base temperature, and +T (Pass@All) those of "
        "every temperature. Δ by chance is what the larger budget gains when temperatures are shuffled "
        "within each question."
    )
    return _table("Temperature scaling", note, rows, {**columns, **_if_any(rows, judged)})


def table_2(rows: Sequence[MarkedRow]) -> Table:
    """Build the paper's Table 2 from rows of `voting`: what two-stage voting saves and loses."""
    columns: Columns = {
        "Base": lambda row: percent(row["base"]),
        "+T": lambda row: percent(row["pass_all"]),
        "+Ours (coverage)": lambda row: percent(row["ours"]),
        "Vote is right": lambda row: percent(row["vote_accuracy"]),
        "Samples saved": lambda row: percent(row["samples_saved"]),
        "Tokens saved": lambda row: percent(row["tokens_saved"]),
        "Exits": lambda row: number(row["exited"]),
        "Wrong exits": lambda row: number(row["exited_wrong"]),
    }
    optional = _if_any(
        rows,
        {
            "+Ours (coverage), judged": lambda row: percent(row["ours_judged"]),
            "Samples really saved": lambda row: percent(row["samples_really_saved"]),
            "Tokens really saved": lambda row: percent(row["tokens_really_saved"]),
        },
    )
    note = (
        "Questions solved and savings, in %. +Ours is coverage, not the vote's accuracy: a correct trace "
        "among those drawn before the question exits, which takes a verifier to find. Savings are of all "
        "samples at temperatures above 0, and include the temperatures that do not vote. A wrong exit is a "
        "question that exits on a wrong answer."
    )
    note = f"{note} {_voting_rules(row.values for row in rows)}".strip()
    if "Samples really saved" in optional:
        note += " Real savings are what early exit left undrawn; their tokens are an estimate."
    if any(stopping_of(row.values).is_corrected and row.values["undecided"] for row in rows):
        note += " A settled run's vote is withheld, as its cells stopped before the rounds that voting needs."
    return _table("Two-stage voting", note, rows, {**columns, **optional})


def _voting_rules(rows: Iterable[Row]) -> str:
    """Write one sentence for each distinct rule behind rows of `voting`."""
    sentences = []
    for row in rows:
        if not row.get("voting_temperatures"):
            continue
        first = f"round {row['min_rounds']}" if row["min_rounds"] else "each question's default round"
        sentences.append(
            f"Voting at T = {row['voting_temperatures'].replace(' ', ', ')} with thresholds "
            f"{row['tau_intra']:g} within and {row['tau_cross']:g} across temperatures, from {first}."
        )
    return " ".join(dict.fromkeys(sentences))


def mixes(rows: Sequence[Row], title: str) -> Table:
    """Tabulate rows of `equal_budget` or `overall`: the largest K, and the largest with a rerun interval."""
    shown = [
        row
        for last, sharp in headlines(rows)
        for row in ([last, sharp] if sharp and sharp is not last else [last])
    ]
    texts = [
        [
            row["model"],
            row.get("dataset", "all"),
            row["mix"],
            number(row["questions"]),
            number(row["k"]),
            points(row["delta"]),
            interval(row["ci_low"], row["ci_high"]),
            interval(row["rerun_ci_low"], row["rerun_ci_high"]),
            outcome(row["outcome"], row["rerun_outcome"]),
        ]
        for row in shown
    ]
    header = [
        "Model",
        "Data set",
        "Mix",
        "Questions",
        "K",
        "Minus base",
        "95% interval",
        "Rerun interval",
        "Mix is",
    ]
    note = f"Points of Pass@K with K samples on either side, each row taken alone. {TWO_INTERVALS}"
    if any(sharp is None for _, sharp in headlines(rows)):
        note += " A mix has no rerun interval if one of its cells holds too few traces."
    marks = [[mark.name for mark in marks_of_row(row)] for row in shown]
    return Table(title, header, texts, note, text_columns=3, marks=marks)


def solved(pairs: Sequence[ReportedPair]) -> Table:
    """Tabulate what each pair's traces solve, for a run that has no Pass@K to compare."""
    rows = [
        MarkedRow(pair.model, pair.dataset, pair.summary and pair.voting | pair.summary, pair.mark_names)
        for pair in pairs
    ]
    columns: Columns = {
        "Questions": lambda row: number(row["questions"]),
        "Solved": lambda row: percent(row.get("ours") if row["pass_all"] is None else row["pass_all"]),
        "Samples saved": lambda row: percent(row.get("samples_really_saved")),
        "Tokens saved": lambda row: percent(row.get("tokens_really_saved")),
    }
    note = "In %. A question is solved if any of its traces is correct."
    return _table("What was solved", note, rows, _if_any(rows, columns))
