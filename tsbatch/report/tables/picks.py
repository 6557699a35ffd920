"""Tabulates picking one answer, and how well the scorers rank."""

from collections.abc import Iterator, Sequence

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import ADAPTIVE, MAJORITY, VOTING
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.report.slow_rows import SlowRows, at_base, at_k, better_than_majority, method_name, shared_k
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, interval, joined, number, percent, points

_ADAPTIVE_NOTE = "Adaptive stops drawing once one answer leads clearly."
_AUC_NOTE = (
    "The chance, in %, that a correct trace scores above a wrong one of the same question: 50 is guessing. "
    "It is a mean over the questions that have both."
)


def _shown_rows(rows: Sequence[Row], k: int) -> Iterator[Row]:
    """Yield each method's row at K. One that outspends every majority also gets its last that does not."""
    for method, row in at_k(rows, k).items():
        matched = [one for one in rows if one["method"] == method and one["delta"] is not None]
        if row["delta"] is None and matched and matched[-1]["k"] > 1:
            yield matched[-1]
        yield row


def methods(found: SlowRows) -> Iterator[Table]:
    """Tabulate every method at the base temperature and for the mix, and then how well the scorers rank."""
    labels = [label for label in found.shown(found.picks) if label in (found.base, MIXED)]
    if not labels or (k := shared_k([found.picks[label] for label in labels])) == 1:
        return
    chosen = [row for label in labels for row in _shown_rows(found.picks[label], k)]
    chosen += [row for row in found.picks.get(MIXED, ()) if row["method"] == VOTING]
    has_votes = any(row["method"] == MAJORITY for row in chosen)
    cost = "tokens" if chosen[0]["tokens"] else "samples"
    spent = list(dict.fromkeys(["samples", cost]))
    header = ["From", "Method", "Right", "Pass@K", *map(str.capitalize, spent)]
    header += ["Majority at that cost", "Gain", "95% interval"] if has_votes else []
    rows = [
        [
            arm_name(found.base if found.is_one_temperature else row["temperature"]),
            method_name(row["method"]),
            percent(row["accuracy"]),
            percent(row["pass_at_k"]),
            *(number(row[unit], ",.1f" if unit == "samples" else ",.0f") for unit in spent),
            *_against_majority(row),
        ][: len(header)]
        for row in chosen
    ]
    note = " ".join(_notes(found, chosen, cost, has_votes))
    yield Table(f"Picking one answer from {k:,} samples", header, rows, note, 2)
    yield from _ranking(found)


def _against_majority(row: Row) -> list[str]:
    if row["delta"] is None:
        return [NONE] * 3
    majority, bounds = row["accuracy"] - row["delta"], interval(row["delta_ci_low"], row["delta_ci_high"])
    return [percent(majority), points(row["delta"]), bounds]


def _notes(found: SlowRows, rows: Sequence[Row], cost: str, has_votes: bool) -> Iterator[str]:
    yield (
        f"How often the answer that is picked without the gold is right, in %, {found.standing_on}. No "
        "method can beat Pass@K. The cost is a mean for each question."
    )
    if any(row["scorer_tokens"] for row in rows):
        yield (
            "A scorer's cost includes the tokens that it read."
            if cost == "tokens"
            else "Each trace that a scorer reads costs as much as one more sample."
        )
    counted = {row["method"].partition("_")[2] for row in rows if row["scorer_tokens"] is not None}
    if uncounted := [name for name in found.scorer_names if name not in counted]:
        yield f"What the imported scores ({joined(uncounted)}) cost is unknown, and not counted."
    if any(row["method"].startswith("best_") for row in rows):
        weighted = ", and weighted lets it weigh the votes" if has_votes else ""
        yield f"Best by a signal or a scorer takes the trace that it ranks first{weighted}."
    yield _ADAPTIVE_NOTE if has_votes else NO_VOTE
    if has_votes and any(row["delta"] is None and row["method"] != MAJORITY for row in rows):
        yield f"There is no gain where the run has too few samples for a majority with as many {cost}."
    if any(row["method"] == VOTING for row in rows):
        yield "Two-stage voting may draw all samples, and takes their majority if they never agree."


def _auc(row: Row) -> list[str]:
    bounds = NONE if row["auc"] is None else f"{percent(row['ci_low'])} to {percent(row['ci_high'])}"
    return [percent(row["auc"]), bounds, number(row["questions"]), percent(row["unscored"])]


def _ranking(found: SlowRows) -> Iterator[Table]:
    """Tabulate how well each scorer ranks correct above wrong traces, at each arm and mix."""
    rows = [
        [name, arm_name(label), *_auc(row)]
        for name in found.scorer_names
        for label, own in found.shown(found.scorers).items()
        for row in own
        if row["scorer"] == name and row["questions"]
    ]
    if rows:
        header = ["Scorer", "From", "Ranks right", "95% interval", "Questions", "Unscored"]
        mixed = (
            " A mix also compares traces of different temperatures."
            if len(rows) > len(found.scorer_names)
            else ""
        )
        yield Table("How well each scorer ranks", header, rows, _AUC_NOTE + mixed, 2)


def methods_by_pair(pairs: Sequence[SlowRows]) -> Iterator[Table]:
    """Tabulate the majority, and then each scorer, at each pair's base temperature."""
    yield from _majority_by_pair([(found, own) for found, own in at_base(pairs) if MAJORITY in own])
    yield from _scorers_by_pair(pairs)


def _majority_by_pair(pairs: Sequence[tuple[SlowRows, dict[str, Row]]]) -> Iterator[Table]:
    rows = []
    for found, by_method in pairs:
        majority, adaptive, one = by_method[MAJORITY], by_method[ADAPTIVE], found.picks[found.base][0]
        cost = "tokens" if majority["tokens"] else "samples"
        best = better_than_majority(by_method.values(), majority)
        rows.append(
            [
                found.model,
                found.dataset,
                number(majority["questions"]),
                number(majority["k"]),
                percent(one["accuracy"]),
                percent(majority["accuracy"]),
                points(majority["accuracy"] - one["accuracy"]),
                percent(adaptive["accuracy"]),
                percent(1 - adaptive[cost] / majority[cost]),
                f"{percent(best['accuracy'])} {method_name(best['method'])}" if best else NONE,
            ]
        )
    header = ["Model", "Data set", "Questions", "K", "One sample", "Majority", "Gain", "Adaptive", "It saves"]
    note = (
        f"How often the answer picked from K samples at the base temperature is right, in %. "
        f"{_ADAPTIVE_NOTE} It saves that share of the tokens, or else of the samples."
    )
    if any(stopping_of(by_method[MAJORITY]).fair_part for _, by_method in pairs):
        note += " These figures use only each cell's first wave, so one sample can differ from Pass@1."
    if any(row[-1] != NONE for row in rows):
        header.append("Clearly better")
        note += " A better method was chosen on these questions: picks.csv has its interval."
    if rows:
        rows, marks = [row[: len(header)] for row in rows], [found.marks for found, _ in pairs]
        yield Table("Picking one answer", header, rows, note, 2, marks=marks)


def _scorers_by_pair(pairs: Sequence[SlowRows]) -> Iterator[Table]:
    """Tabulate each scorer at each pair's base temperature, in one line."""
    rows, marks = [], []
    for found, by_method in at_base(pairs):
        for ranked in found.scorers.get(found.base, ()):
            if best := by_method.get(f"best_{ranked['scorer']}"):
                votes = (by_method.get(name, {}) for name in (f"weighted_{ranked['scorer']}", MAJORITY))
                shares = [best["accuracy"], *(row.get("accuracy") for row in votes), best["pass_at_k"]]
                names = [found.model, found.dataset, ranked["scorer"]]
                rows.append([*names, number(best["k"]), *map(percent, shares), percent(ranked["auc"])])
                marks.append(found.marks)
    header = ["Model", "Data set", "Scorer", "K", "Best", "Weighted", "Majority", "Pass@K", "Ranks right"]
    note = (
        "In %, at the base temperature, before the cost of scoring: picks.csv has the majority of equal "
        "cost. Ranks right is the chance that a correct trace scores above a wrong one of its question."
    )
    if rows:
        yield Table("Picking one answer with a scorer", header, rows, note, 3, marks=marks)
