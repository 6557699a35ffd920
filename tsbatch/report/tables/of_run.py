"""Builds the tables with a row for each pair, for the page, its files and the terminal."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.grouping import grouped
from tsbatch.report.pair import ReportedPair, marks_of_row
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, TWO_INTERVALS, interval, number, outcome, percent, points

Columns = Mapping[str, Callable[[Row], str]]
"""For each heading, the function that spells its text from a row of a result table."""


def _text(spell: Callable[[Row], str], row: Row) -> str:
    return spell(defaultdict(lambda: None, row))


def _table(title: str, note: str, rows: Sequence[Row], columns: Columns) -> Table:
    """Lay out a row for each pair. One that has only the pair's names stands for missing results."""
    texts = [
        [row["model"], row["dataset"], *(_text(spell, row) for spell in columns.values())] for row in rows
    ]
    return Table(title, ["Model", "Data set", *columns], texts, note, 2, list(map(marks_of_row, rows)))


def _if_any(rows: Sequence[Row], columns: Columns) -> Columns:
    """Keep the columns in which some row has a value."""
    return {name: spell for name, spell in columns.items() if any(_text(spell, row) != NONE for row in rows)}


def table_1(rows: Sequence[Row]) -> Table:
    """Build the paper's Table 1 from rows of `summary`: what more temperatures solve."""
    columns: Columns = {
        "Questions": lambda row: number(row["questions"]),
        "Base T": lambda row: number(row["base_temperature"], ""),
        "Base": lambda row: percent(row["base"]),
        "+T": lambda row: percent(row["pass_all"]),
        "Δ": lambda row: points(row["delta"]),
        "Δ by chance": lambda row: points(row["delta_null"]),
    }
    optional: Columns = {
        "+T, rules alone": lambda row: percent(row["pass_all_by_rules"]),
        "Base, judged": lambda row: percent(row["base_judged"]),
        "+T, judged": lambda row: percent(row["pass_all_judged"]),
        "Δ, judged": lambda row: points(row["delta_judged"]),
    }
    note = (
        "Questions solved, in %. Base uses all samples of the base temperature, and +T (Pass@All) those of "
        "every temperature. Δ by chance is what the larger budget gains when temperatures are shuffled "
        "within each question."
    )
    table = _table("Temperature scaling", note, rows, {**columns, **_if_any(rows, optional)})
    return replace(table, name="table-1", label="Table 1")


def table_2(rows: Sequence[Row]) -> Table:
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
    note = f"{note} {_voting_rules(rows)}".strip()
    if "Samples really saved" in optional:
        note += " Real savings are what early exit left undrawn; their tokens are an estimate."
    withheld = [
        row for row in rows if row.get("voting_temperatures") and row["ours"] is None and row["questions"]
    ]
    if any(stopping_of(row).is_corrected and row["undecided"] for row in withheld):
        note += " A settled run's vote is withheld, as its cells stopped before the rounds that voting needs."
    if any(stopping_of(row).is_in_full for row in withheld):
        note += f" A dash: {NO_VOTE}"
    return replace(
        _table("Two-stage voting", note, rows, {**columns, **optional}), name="table-2", label="Table 2"
    )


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


def mixes(rows: Sequence[Row]) -> Iterator[Table]:
    """Tabulate rows of `equal_budget` or `overall`: the largest K, and the largest with a rerun interval."""
    groups = grouped(rows, lambda row: (row["model"], row.get("dataset"), row["mix"]))
    shown = []
    for *smaller, last in groups.values():
        sharp = [] if last["rerun_outcome"] else [row for row in smaller if row["rerun_outcome"]]
        shown += [last, *sharp[-1:]]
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
            outcome(row["outcome"], row["rerun_outcome"], bool(row["in_doubt"])),
        ]
        for row in shown
    ]
    header = ["Model", "Data set", "Mix", "Questions", "K", "Minus base", "95% interval", "Rerun interval"]
    title = "The mix against the base temperature at equal samples"
    note = f"Points of Pass@K with K samples on either side, each row taken alone. {TWO_INTERVALS}"
    if shown:
        yield Table(title, [*header, "Mix is"], texts, note, 3, list(map(marks_of_row, shown)))


def solved(pairs: Sequence[ReportedPair]) -> Table:
    """Tabulate what each pair's traces solve, for a run that has no Pass@K to compare."""
    rows = [pair.row for pair in pairs]
    columns: Columns = {
        "Questions": lambda row: number(row["questions"]),
        "Solved": lambda row: percent(row["ours"] if row["pass_all"] is None else row["pass_all"]),
        "Samples saved": lambda row: percent(row["samples_really_saved"]),
        "Tokens saved": lambda row: percent(row["tokens_really_saved"]),
    }
    note = "In %. A question is solved if any of its traces is correct."
    return _table("What was solved", note, rows, _if_any(rows, columns))
