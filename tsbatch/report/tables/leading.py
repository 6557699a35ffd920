"""Builds the tables of a first screen: the arms of a pair, or the models of a run, side by side.

In the page, their Pass@K follows the K that the reader chooses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import Curve
from tsbatch.analysis.ranking import RankedModel, Ranking
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.figures.charts.arms import FAILURES
from tsbatch.report.figures.charts.common import distinct, standing_on
from tsbatch.report.findings.doubts import is_in_doubt
from tsbatch.report.findings.of_run import PairResult
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, interval, number, percent, points
from tsbatch.text import counted

LARGEST_K = 16_384
"""The page offers no K beyond this."""
LARGEST_K_OF_MIX = 512
"""A mix reaches further than its arms. The page follows it to this K, or else as far as the arms go."""
_AT_ONCE = 200_000
"""Estimates, over cells and K, that are held in memory together."""
_AGAINST_THE_BEST = ("Gap to the best", "Its interval", "Clearly behind")
_PASS_AT = (
    "Pass@1 is the share of traces that are correct. Pass@K is the share of questions that at least one of K "
    "samples solves, which is what you get if you can check answers."
)


def at_every_k(cells: Cells, largest: int) -> list[str]:
    """Spell the mean Pass@K of cells at K = 1, 2, ... `largest`."""
    ks, solved = (
        np.arange(1, min(largest, LARGEST_K) + 1),
        cells.of(np.flatnonzero(cells.counted.any(axis=1))),
    )
    step = max(1, _AT_ONCE // max(solved.n.size, 1))
    sums = [solved.pass_at_k(ks[start : start + step]).sum(axis=0) for start in range(0, len(ks), step)]
    return [percent(total / len(cells.n)) for total in np.concatenate(sums).tolist()]


def _pass_at_1(curve: Curve | None) -> list[str]:
    if curve is None:
        return [NONE, NONE]
    return [percent(curve.mean[0]), f"{percent(curve.low[0])} to {percent(curve.high[0])}"]


def arms(analyses: PairAnalyses) -> Iterator[Table]:
    """Tabulate the accuracy of each arm and mix, and each arm's lost traces."""
    pool, curves = analyses.pool, distinct(analyses.curves)
    if not curves:
        return
    reaches = sorted(int(curve.ks[-1]) for label, curve in curves.items() if label in pool.arms)
    k, largest = reaches[len(reaches) // 2], max(reaches[-1], LARGEST_K_OF_MIX)
    lost, cells = {rates.label: rates for rates in analyses.failure_rates}, cells_of(pool)
    headings = FAILURES | {"doubtful": "Doubtful"}
    kinds = [kind for kind in headings if any(rates.counts[kind] for rates in lost.values())]
    rows, by_k = [], []
    for label in dict.fromkeys([*lost, *curves]):
        curve, rates = curves.get(label), lost.get(label)
        by_k.append(
            at_every_k(cells.at(curve.arms).of(curve.questions), min(int(curve.ks[-1]), largest))
            if curve
            else []
        )
        rows.append(
            [
                arm_name(label),
                *_pass_at_1(curve),
                *(percent(rates.rates[kind]) if rates else NONE for kind in kinds),
                number(rates.traces if rates else None),
            ]
        )
    header = [
        "Sampled at",
        "Pass@1",
        "95% interval",
        *(headings[kind] for kind in kinds),
        "Traces",
    ]
    note = f"In %, {standing_on(len(next(iter(curves.values())).questions), pool)}. {_PASS_AT}"
    if len(curves) > len(reaches):
        note += " A mix splits its K samples evenly over its temperatures."
    if "doubtful" in kinds:
        note += " The rules may have misread the answer of a doubtful trace, which changes no verdict."
    if part := pool.stopping.fair_part:
        note += f" Traces, and their shares, are those of {part}."
    yield with_k(Table("Each temperature", header, rows, note), 3, k, by_k)


def models(results: Sequence[PairResult], rankings: Sequence[Ranking]) -> Iterator[Table]:
    """Tabulate the models of each data set, the best first, and after them the pairs that have no place."""
    if not rankings:
        return
    unplaced = {(result.pair.model, result.pair.dataset): result for result in results}
    places = [(unplaced.pop((p.model, ranking.dataset)), p) for ranking in rankings for p in ranking.places]
    shown = [*(result for result, _ in places), *unplaced.values()]
    k, arms = min(ranking.k for ranking in rankings), {place.arm for _, place in places}
    by_k = [at_every_k(place.cells, int(place.curve.ks[-1])) for _, place in places]
    rows = [_row(place) for _, place in places]
    compares_models = any(len(ranking.places) > 1 for ranking in rankings)
    names = {"Model": [one.pair.model for one in shown], "Data set": [one.pair.dataset for one in shown]}
    names = {heading: texts for heading, texts in names.items() if len(set(texts)) > 1}
    unused = [*(["At"] if len(arms) == 1 else ()), *(() if compares_models else _AGAINST_THE_BEST)]
    columns = [heading for heading in rows[0] if heading not in unused]
    texts = [
        [*(column[number] for column in names.values()), *(row.get(heading, NONE) for heading in columns)]
        for number, row in enumerate([*rows, *({} for _ in unplaced)])
    ]
    sizes = [f"{ranking.questions:,} of {ranking.dataset}" for ranking in rankings]
    on = counted(rankings[0].questions, "question") if len(sizes) == 1 else f"questions: {', '.join(sizes)}"
    note = f"In %, at {arm_name(*arms) if len(arms) == 1 else 'the base temperatures'}, on {on}. {_PASS_AT}"
    if compares_models:
        note += " The gap is in Pass@1. The last column also allows for the number of models."
    if unplaced:
        note += " A row is empty if it lacks more than a tenth of the questions, or stopped early."
    table = Table(
        "The models side by side" if compares_models else "Each data set",
        [*names, *columns],
        texts,
        note,
        len(names),
        [one.pair.mark_names + (["in doubt"] if is_in_doubt(one.warnings) else []) for one in shown],
        places=[one.pair.folder for one in shown],
    )
    yield with_k(table, len(names) + columns.index("95% interval") + 1, k, [*by_k, *([] for _ in unplaced)])


def _row(place: RankedModel) -> dict[str, str]:
    """Spell a model's figures by their headings. `with_k` adds Pass@K."""
    gap = place.gap
    against = [NONE, NONE, NONE]
    if gap:
        against = [points(gap.delta), interval(gap.low, gap.high), "yes" if place.is_behind else "no"]
    return {
        "At": arm_name(place.arm),
        **dict(zip(("Pass@1", "95% interval"), _pass_at_1(place.curve), strict=True)),
        **dict(zip(_AGAINST_THE_BEST, against, strict=True)),
    }


def with_k(table: Table, column: int, k: int, by_k: Sequence[Sequence[str]]) -> Table:
    """Insert a column of Pass@K that follows the reader's K, and starts at `k`.

    `by_k` has each row's texts at K = 1, 2, ... The column never just repeats Pass@1.
    """
    if (largest := max(map(len, by_k))) == 1:
        return table
    k = min(k, largest) if k > 1 else largest
    texts = [f"Pass@{k:,}", *(own[k - 1] if k <= len(own) else NONE for own in by_k)]
    header, *rows = (
        [*row[:column], text, *row[column:]]
        for row, text in zip((table.header, *table.rows), texts, strict=True)
    )
    return replace(table, header=header, rows=rows, k=k, by_k={column: by_k})
