"""Builds the tables of a first screen: the arms of a pair, or the models of a run, side by side.

In the page, their Pass@K follows the K that the reader chooses.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tsbatch.analysis.difficulty import PassRates
from tsbatch.analysis.figure import Figure
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.passk.means import rates_by_rules
from tsbatch.analysis.ranking import Ranking
from tsbatch.analysis.tally import count, failure_counts
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.figures.charts.common import standing_on
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, interval, number, percent, points, span
from tsbatch.text import counted

LARGEST_K = 16_384
"""The page offers no K beyond this."""
LARGEST_K_OF_MIX = 512
"""A mix reaches further than its arms. The page follows it to this K, or else as far as the arms go."""
BRIEF_ARMS, BRIEF_MODELS = 6, 12
"""The rows that the terminal prints without --full."""
_AT_ONCE = 200_000
"""Estimates, over cells and K, that are held in memory together."""
_SHARES = {
    "truncated": "Truncated",
    "forced": "Forced",
    "no_answer": "No answer",
    "timeout": "Grader timeout",
    "grader_error": "Grader error",
    "doubtful": "Doubtful",
}
_NOTES = {
    "Pass@1": "Pass@1 is the share of traces that are correct. Pass@K is the share of questions that at "
    "least one of K samples solves, which is what you get if you can check answers.",
    "Rules alone": "Rules alone is Pass@1 without the model as grader.",
    "Forced": "A forced trace had its thinking ended by its budget.",
    "Doubtful": "The rules may have misread the answer of a doubtful trace.",
    "Gap to the best": "The gap is in Pass@1. The last column also allows for the number of models, "
    "for doubts, and for truncated traces.",
}


def at_every_k(cells: Cells, largest: int) -> list[str]:
    """Spell the mean Pass@K of cells at K = 1, 2, ... `largest`."""
    ks = np.arange(1, min(largest, LARGEST_K) + 1)
    solved = cells.of(np.flatnonzero(cells.counted.any(axis=1)))
    step = max(1, _AT_ONCE // max(solved.n.size, 1))
    sums = [solved.pass_at_k(ks[start : start + step]).sum(axis=0) for start in range(0, len(ks), step)]
    return [percent(total / len(cells.n)) for total in np.concatenate(sums).tolist()]


def _pass_at_1(figure: Figure, by_rules: float) -> dict[str, str]:
    ends = " to ".join(map(percent, figure.interval))
    return {"Pass@1": percent(figure.value), "95% interval": ends, "Rules alone": percent(by_rules)}


def _table(title: str, rows: Sequence[Mapping[str, str]], note: str, text_columns: int = 1) -> Table:
    """Lay out rows of texts by heading. Leave out a column without any value, and explain the others."""
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    header = [name for name in names if any(row.get(name, NONE) != NONE for row in rows)]
    texts = [[row.get(name, NONE) for name in header] for row in rows]
    note = " ".join([note, *(_NOTES[name] for name in header if name in _NOTES)])
    return Table(title, header, texts, note, text_columns)


def brief(rows: Sequence[int], needed: Iterable[int], most: int) -> list[int]:
    """Choose the `needed` rows, and others that are spread evenly over `rows`, up to `most` in all."""
    kept = set(needed)
    others = [row for row in rows if row not in kept]
    places = np.linspace(0, len(others) - 1, min(max(most - len(kept), 0), len(others))).round().astype(int)
    return sorted([*kept, *(others[place] for place in places)])


def arms(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the accuracy of each arm and mix, and each arm's lost traces."""
    pool, curves = analyses.pool, analyses.curves
    if not curves or not (fair := pool.fair_part()):
        return
    counts = failure_counts(fair) | {"forced": count(fair.signal("forced") > 0)}
    counts = {name: counts[kind].sum(axis=0) for kind, name in _SHARES.items() if counts[kind].any()}
    traces, by_rules = fair.n.sum(axis=0), rates_by_rules(pool)
    arms = {label: arm for arm, label in enumerate(pool.arms) if traces[arm]}
    largest = max(LARGEST_K_OF_MIX, *(curve.k for curve in curves.values() if len(curve.arms) == 1))
    labels, rows, by_k = list(arms | curves), [], []
    for label in labels:
        row, curve = {"Sampled at": arm_name(label)}, curves.get(label)
        if curve:
            row |= _pass_at_1(curve.at(1), by_rules[np.ix_(curve.questions, curve.arms)].mean())
        if (arm := arms.get(label)) is not None:
            row |= {name: percent(lost[arm] / traces[arm]) for name, lost in counts.items()}
            row["Traces"] = number(traces[arm])
        rows.append(row)
        by_k.append(at_every_k(curve.cells, min(curve.k, largest)) if curve else [])
    note = f"In %, {standing_on(len(analyses.base_curve.questions), pool)}."
    note += f" Traces, and their shares, are those of {pool.stopping.fair_part or 'all questions'}."
    if curves.keys() - arms:
        note += " A mix splits its K samples evenly over its temperatures."
    named = {analyses.base_curve.label, MIXED, *(contest.leader.name for contest in analyses.contests)}
    shown = brief(list(map(labels.index, curves)), map(labels.index, named & curves.keys()), BRIEF_ARMS)
    yield replace(with_k(_table("Each temperature", rows, note), analyses.k, by_k), brief=shown)


def pass_rates(found: PassRates) -> Table:
    """Tabulate the histogram of the questions' pass rates."""
    note = f"A pass rate is the share of a question's {span(found.samples, number)} traces that are correct."
    counts = ["Questions", *map(number, found.counts.tolist())]
    return Table("Questions by pass rate", ["Pass rate", *found.names], [counts], note)


def models(reported: Sequence[ReportedPair], rankings: Sequence[Ranking]) -> Iterator[Table]:
    """Tabulate the models of each data set, the best first, and after them the pairs that have no place."""
    if not rankings:
        return
    placed = {(one.model, one.dataset): (ranking, one) for ranking in rankings for one in ranking.entrants}
    pairs = {(pair.model, pair.dataset): pair for pair in reported}
    keys, bases = list(dict.fromkeys([*placed, *pairs])), {one.arm for _, one in placed.values()}
    names = {at: name for at, name in enumerate(("Model", "Data set")) if len({key[at] for key in keys}) > 1}
    rows, by_k = [{name: key[at] for at, name in names.items()} for key in keys], []
    for row, (ranking, entrant) in zip(rows, placed.values(), strict=False):
        contest = ranking.contest
        figure = next(figure for figure in contest.figures if figure.name == entrant.model)
        row["At"] = arm_name(entrant.arm) if len(bases) > 1 else NONE
        row |= _pass_at_1(figure, entrant.by_rules.mean())
        row["Gap to the best"] = "0.0" if contest.others else NONE
        if gap := contest.gaps.get(figure):
            row["Gap to the best"], row["Its interval"] = points(gap.delta), interval(gap.low, gap.high)
            row["Clearly behind"] = "no" if figure in contest.rivals else "yes"
        by_k.append(at_every_k(entrant.cells, ranking.curves[entrant.model].k))
    sizes = [f"{ranking.questions:,} of {ranking.dataset}" for ranking in rankings]
    on = counted(rankings[0].questions, "question") if len(sizes) == 1 else f"questions: {', '.join(sizes)}"
    note = f"In %, at {arm_name(*bases) if len(bases) == 1 else 'the base temperatures'}, on {on}."
    if len(pairs) > len(placed):
        note += " A row is empty if it lacks more than a tenth of the questions, or stopped early."
    has_contest = any(ranking.contest.others for ranking in rankings)
    table = _table("The models side by side" if has_contest else "Each data set", rows, note, len(names))
    places = [ranking.entrants.index(entrant) for ranking, entrant in placed.values()]
    best_first = sorted(range(len(keys)), key=lambda row: places[row] if row < len(places) else len(keys))
    yield replace(
        with_k(table, min(ranking.k for ranking in rankings), [*by_k, *([] for _ in keys[len(placed) :])]),
        marks=[pairs[key].mark_names for key in keys],
        places=[pairs[key].folder for key in keys],
        brief=sorted(best_first[:BRIEF_MODELS]),
    )


def with_k(table: Table, k: int, by_k: Sequence[Sequence[str]]) -> Table:
    """Insert a column of Pass@K after those of Pass@1. It follows the reader's K, and starts at `k`.

    `by_k` has each row's texts at K = 1, 2, ... The column never just repeats Pass@1.
    """
    if (largest := max(map(len, by_k))) == 1:
        return table
    k, column = min(k, largest) if k > 1 else largest, table.header.index("Pass@1") + 1
    while table.header[column : column + 1] in (["95% interval"], ["Rules alone"]):
        column += 1
    texts = [f"Pass@{k:,}", *(own[k - 1] if k <= len(own) else NONE for own in by_k)]
    header, *rows = (
        [*row[:column], text, *row[column:]]
        for row, text in zip((table.header, *table.rows), texts, strict=True)
    )
    return replace(table, header=header, rows=rows, k=k, by_k={column: by_k})
