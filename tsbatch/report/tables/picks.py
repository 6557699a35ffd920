"""Tabulates picking one answer, and the diversity of answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import ADAPTIVE, MAJORITY, VOTING
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.report.slow_rows import SlowRows, method_name, shared_k
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, interval, number, percent, points

_ADAPTIVE_NOTE = "Adaptive stops drawing once one answer leads clearly."
_MOST_DIVERSITY_ROWS = 24


def _at(rows: Sequence[Row], k: int) -> dict[str, Row]:
    """Return the rows of one arm or mix at K, by method."""
    return {row["method"]: row for row in rows if row["k"] == k and row["method"] != VOTING}


def _against_majority(row: Row) -> list[str]:
    return [points(row["delta"]), interval(row["delta_ci_low"], row["delta_ci_high"])]


def methods(found: SlowRows) -> Iterator[Table]:
    """Tabulate every method at the base temperature and for the mix, at the largest K that both have."""
    labels = [label for label in found.shown(found.picks) if label in (found.base, MIXED)]
    if not labels or (k := shared_k([found.picks[label] for label in labels])) == 1:
        return
    chosen = [row for label in labels for row in _at(found.picks[label], k).values()]
    votes = [row for row in found.picks.get(MIXED, ()) if row["method"] == VOTING]
    cost = "tokens" if chosen[0]["tokens"] else "samples"
    spent = list(dict.fromkeys(["samples", cost]))
    rows = [
        [
            arm_name(found.base if found.is_one_temperature else row["temperature"]),
            method_name(row["method"]),
            percent(row["accuracy"]),
            *(number(row[unit], ",.1f" if unit == "samples" else ",.0f") for unit in spent),
            *_against_majority(row),
        ]
        for row in [*chosen, *votes]
    ]
    header = ["From", "Method", "Right", *map(str.capitalize, spent), "Minus majority", "95% interval"]
    note = (
        f"How often the one picked answer is right, in %, {found.standing_on}. The cost is a mean for each "
        f"question, and the difference is from a majority that spends as many {cost}. {_ADAPTIVE_NOTE}"
    )
    if any(row["method"].startswith("best_") for row in chosen):
        note += (
            " Best by a signal takes the one trace that it ranks first, and weighted lets it weigh the votes."
        )
    if votes:
        note += " Two-stage voting may draw all samples, and takes their majority if they never agree."
    note += found.score_note
    yield Table(f"Picking one answer from {k:,} samples, without a verifier", header, rows, note, 2)


def methods_by_arm(found: SlowRows) -> Iterator[Table]:
    """Tabulate the accuracy of every method at each arm and mix, if there are several."""
    by_label = found.shown(found.picks)
    if len(by_label) < 2 or (k := shared_k(list(by_label.values()))) == 1:
        return
    at_k = {label: own for label, every in by_label.items() if (own := _at(every, k))}
    names = list(dict.fromkeys(method for own in at_k.values() for method in own))
    rows = [
        [arm_name(label), *(percent(own[name]["accuracy"]) if name in own else NONE for name in names)]
        for label, own in at_k.items()
    ]
    header = ["From", *(method_name(name).capitalize() for name in names)]
    note = f"How often the picked answer is right, in %, {found.standing_on}. picks.csv has every K."
    note += found.score_note
    yield Table(f"Picking from {k:,} samples at each temperature", header, rows, note, folded=True)


def methods_by_pair(pairs: Sequence[SlowRows]) -> Iterator[Table]:
    """Tabulate the main methods at each pair's base temperature, with a row for each pair."""
    pairs = [found for found in pairs if found.picks]
    rows = []
    for found in pairs:
        k = shared_k([each.picks[each.base] for each in pairs if each.dataset == found.dataset])
        if k == 1 or not (by_method := _at(found.picks[found.base], k)):
            continue
        majority, adaptive = by_method.pop(MAJORITY), by_method.pop(ADAPTIVE)
        cost = "tokens" if majority["tokens"] else "samples"
        best = max(by_method.values(), key=lambda row: row["accuracy"], default=None)
        rows.append(
            [
                found.model,
                found.dataset,
                number(majority["questions"]),
                number(k),
                percent(found.picks[found.base][0]["accuracy"]),
                percent(majority["accuracy"]),
                percent(adaptive["accuracy"]),
                percent(1 - adaptive[cost] / majority[cost]),
                *([f"{percent(best['accuracy'])} {method_name(best['method'])}"] if best else [NONE]),
            ]
        )
    header = ["Model", "Data set", "Questions", "K", "One sample", "Majority", "Adaptive", "It saves"]
    note = (
        f"How often the answer picked from K samples at the base temperature is right, in %. "
        f"{_ADAPTIVE_NOTE} It saves that share of the tokens, or else of the samples."
    )
    if any(stopping_of(found.picks[found.base][0]).fair_part for found in pairs):
        note += " These figures use only each cell's first wave, so one sample can differ from Pass@1."
    if any(row[-1] != NONE for row in rows):
        header.append("Best with a signal")
        note += " The best method with a signal was chosen on these questions: picks.csv has its interval."
        note += "".join({found.score_note for found in pairs})
    if rows:
        yield Table(
            "Picking one answer, without a verifier", header, [row[: len(header)] for row in rows], note, 2
        )


def diversity(found: SlowRows) -> Iterator[Table]:
    """Tabulate how varied and how reliable each arm's answers are, at the largest K that all have."""
    by_label = found.shown(found.diversity)
    if not by_label or (k := shared_k(list(by_label.values()))) == 1:
        return
    rows = [
        [
            arm_name(label),
            number(row["distinct_answers"], ",.2f"),
            number(row["answer_entropy"], ".2f"),
            percent(row["pass_hat_k"]),
        ]
        for label, every in by_label.items()
        for row in every
        if row["k"] == k
    ]
    header = ["From", f"Distinct answers in {k:,}", "Entropy of the answers", f"pass^{k}"]
    note = (
        f"Means {found.standing_on}. The entropy is in nats, over all of a question's answers. pass^{k} is "
        f"the chance that all {k:,} samples are right, in %."
    )
    yield Table("How varied the answers are", header, rows, note)


def diversity_by_pair(pairs: Sequence[SlowRows]) -> Iterator[Table]:
    """Yield the `diversity` of each pair that has several arms, if all of them fit on a screen."""
    tables = [(found, table) for found in pairs for table in diversity(found) if len(table.rows) > 1]
    if sum(len(table.rows) for _, table in tables) <= _MOST_DIVERSITY_ROWS:
        for found, table in tables:
            subject = f": {found.model} on {found.dataset}" if len(pairs) > 1 else ""
            yield replace(table, title=table.title + subject)
