"""Presents models against a reference: their differences, who solves what, and the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tsbatch.analysis.checkpoints import Training, trainings
from tsbatch.analysis.compare import (
    Comparison,
    ModelMix,
    Overlap,
    compare,
    corrected,
    mix_of_models,
    over_datasets,
    overlap,
)
from tsbatch.analysis.ranking import Entrant
from tsbatch.analysis.selection import mixed_arms
from tsbatch.marks import IN_DOUBT
from tsbatch.names import slug
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import Chart
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.sentences import roughly
from tsbatch.report.folder import Folder
from tsbatch.report.tables.table import Table
from tsbatch.report.words import (
    NONE,
    TWO_INTERVALS,
    arm_name,
    interval,
    number,
    outcome,
    p_value,
    percent,
    points,
)
from tsbatch.text import counted, listed

_METRICS = {"avg": "Avg@N", "pass_at_k": "Pass@{k}", "mixed": "Mixed Pass@{k}", "pass_all": "Pass@All"}


@dataclass(frozen=True)
class Side:
    """A side is one model's results on one data set, ready to be compared."""

    pool: Pool
    """Only its counts are used, so it may be a `CountedPool`."""
    base_temperature: float | None
    marks: Sequence[str]
    checkpoint: Entrant | None = None
    """What `trainings_of` needs of it."""


@dataclass(frozen=True)
class MarkedComparisons:
    """These are comparisons with the marks that bear on them: all that the tables of differences need."""

    comparisons: list[Comparison]
    marks: list[str]

    @property
    def is_in_doubt(self) -> bool:
        return any(IN_DOUBT in mark for mark in self.marks)


def _marks(sides: Sequence[Side], reference: Side) -> list[str]:
    """List the marks of all sides, with the reference's labelled as such."""
    ours = dict.fromkeys(mark for side in sides for mark in side.marks)
    return [*ours, *(f"reference: {mark}" for mark in reference.marks)]


@dataclass(frozen=True)
class Match(MarkedComparisons):
    """A match holds all comparisons of one model with the reference, on one data set."""

    side: Side
    reference: Side
    overlap: Overlap | None

    @classmethod
    def of(cls, side: Side, reference: Side) -> "Match":
        found = compare(side.pool, reference.pool, side.base_temperature, reference.base_temperature)
        return cls(found, _marks([side], reference), side, reference, overlap(side.pool, reference.pool))

    def charts(self) -> Iterator[Chart]:
        """Yield both sides' curves, and K against T if one side samples a single temperature."""
        from tsbatch.report.figures.charts import mixing, models

        sides = self.side, self.reference
        yield from models.against_reference(
            self.side.pool, self.reference.pool, (sides[0].base_temperature, sides[1].base_temperature)
        )
        for swept, control in (sides, sides[::-1]):
            if len(mixed_arms(control.pool)) == 1:
                yield from mixing.k_against_t(swept.pool, control.base_temperature, control.pool)


@dataclass(frozen=True)
class MixMatch(MarkedComparisons):
    """A mix match holds the comparisons of an even mix of models with the reference, on one data set."""

    mix: ModelMix
    dataset: str

    @classmethod
    def of(cls, members: Sequence[Side], reference: Side) -> "MixMatch":
        *ours, theirs = ((side.pool, side.base_temperature) for side in (*members, reference))
        mix = mix_of_models(ours, theirs)
        return cls(mix.comparisons, _marks(members, reference), mix, reference.pool.dataset)

    def save_figures(self, folder: Folder) -> list[Picture]:
        """Save the chart of the mix beside its models, and return its picture."""
        from tsbatch.report.figures.charts import models

        place = f"./{slug(self.mix.name)}/{slug(self.dataset)}"
        about = {"model": self.mix.name, "dataset": self.dataset}
        return [
            folder.save(chart, place, about, self.marks) for chart in models.model_mix(self.mix, self.dataset)
        ]


def matches_and_mixes(
    pairings: Sequence[tuple[Side, Side]], mixes: Sequence[MixMatch] = ()
) -> tuple[list[Match], list[MixMatch]]:
    """Compare each (side, reference), and correct these comparisons and those of `mixes` as one family."""
    found = [Match.of(*sides) for sides in pairings]
    family = iter(corrected([comparison for match in (*found, *mixes) for comparison in match.comparisons]))
    return (
        [replace(match, comparisons=[next(family) for _ in match.comparisons]) for match in found],
        [replace(match, comparisons=[next(family) for _ in match.comparisons]) for match in mixes],
    )


def overall_matches(found: Sequence[MarkedComparisons]) -> list[MarkedComparisons]:
    """Pool each model's comparisons over its data sets. These are corrected as a family of their own."""
    marks: dict[str, dict[str, None]] = {}
    for match in found:
        for comparison in match.comparisons:
            marks.setdefault(comparison.model, {}).update(dict.fromkeys(match.marks))
    pooled = corrected(over_datasets([comparison for match in found for comparison in match.comparisons]))
    return [MarkedComparisons([comparison], list(marks[comparison.model])) for comparison in pooled]


def trainings_of(found: Sequence[Match]) -> list[Training]:
    """Line up the compared checkpoints with the reference, on each data set that has any."""
    references = dict.fromkeys(match.reference.checkpoint for match in found)
    of_both = [match.side.checkpoint for match in found if match.reference.checkpoint]
    return trainings([*references, *of_both])


def _setting(comparison: Comparison) -> str:
    if comparison.metric == "pass_all":
        return f"{number(comparison.k)} / {number(comparison.reference_k)} samples"
    return " / ".join(
        dict.fromkeys(map(arm_name, (comparison.temperature, comparison.reference_temperature)))
    )


def _start(comparison: Comparison, k: float) -> list[str]:
    return [comparison.model, comparison.dataset, _METRICS[comparison.metric].format(k=number(k))]


def _table(
    title: str,
    header: Sequence[str],
    rows: Sequence[tuple[MarkedComparisons, list[str]]],
    note: str,
    text_columns: int,
) -> Table:
    texts, marks = [row for _, row in rows], [match.marks for match, _ in rows]
    return Table(
        title, ["Model", "Data set", *header], texts, note, text_columns, marks, folded=len(rows) > 12
    )


def _differences_row(comparison: Comparison, is_in_doubt: bool) -> list[str]:
    difference = comparison.difference
    return [
        *_start(comparison, comparison.k),
        _setting(comparison),
        number(difference.questions),
        *map(percent, (comparison.value, comparison.reference_value)),
        points(difference.delta),
        interval(difference.low, difference.high),
        p_value(comparison.p_holm),
        outcome(comparison.outcome, None, is_in_doubt),
    ]


def differences_table(found: Sequence[MarkedComparisons]) -> Table:
    """Build the table of paired differences, with a row for each comparison."""
    rows = [(match, _differences_row(one, match.is_in_doubt)) for match in found for one in match.comparisons]
    header = ["Metric", "At", "Questions", "Value", "Reference", "Difference", "95% interval", "Holm p"]
    note = (
        "In %, on the questions that both have. Each interval holds alone; the p-values and the last column "
        f"are corrected by Holm's method for all {counted(len(rows), 'comparison')}. Pass@All may set "
        "unequal budgets against each other."
    )
    references = listed(list(dict.fromkeys(one.reference for match in found for one in match.comparisons)))
    return _table(f"Paired differences from {references}", [*header, "Model is"], rows, note, 4)


def overall_table(found: Sequence[MarkedComparisons]) -> Table:
    """Build the table of paired differences over all of each model's data sets."""
    table = differences_table(found)
    note = (
        "In %, at the largest K that all data sets have. Every question counts once. The p-values and the "
        f"last column are corrected by Holm's method for these {counted(len(table.rows), 'comparison')}."
    )
    return replace(table, title=f"{table.title}, over all data sets", note=note)


def rerun_table(found: Sequence[MarkedComparisons]) -> Table:
    """Build the table of rerun intervals. Each is at the largest K that has one, which its metric names."""
    rows = [
        (
            match,
            [
                *_start(comparison, sharp.k),
                number(difference.questions),
                points(difference.delta),
                interval(difference.rerun_low, difference.rerun_high),
                outcome(difference.rerun_outcome or NONE, None, match.is_in_doubt),
                roughly(difference.samples_needed) if difference.samples_needed else NONE,
            ],
        )
        for match in found
        for comparison in match.comparisons
        if (sharp := comparison.sharpest) and (sharp.k > 1 or comparison.metric != "pass_at_k")
        for difference in [sharp.difference]
    ]
    header = ["Metric", "Questions", "Difference", "Rerun interval", "On these", "Samples needed"]
    note = (
        f"{TWO_INTERVALS} It is given at the largest K that has one, and holds alone. So many samples in "
        "each cell would decide an open one in four runs of five, if the difference seen is the true one."
    )
    return _table("On these very questions", header, rows, note, 3)


def overlap_table(found: Sequence[Match], most: int) -> Table:
    """Build the table of who solves what. Each list in it names up to `most` questions."""
    rows = []
    for match in found:
        if split := match.overlap:
            only = (
                f"{len(ids):,}: {listed(ids, most)}" if ids else "0"
                for ids in (split.only_model, split.only_reference)
            )
            counts = len(split.both), len(split.neither), sum(map(len, vars(split).values()))
            rows.append(
                (match, [match.side.pool.model, match.side.pool.dataset, *only, *map(number, counts)])
            )
    header = ["Only the model", "Only the reference", "Both", "Neither", "Questions"]
    return _table("Who solves what", header, rows, "Questions with a correct trace at any temperature.", 4)


def _rerun_values(comparison: Comparison) -> dict[str, Any]:
    difference, sharp = comparison.difference, comparison.sharpest
    return {
        "rerun_ci_low": difference.rerun_low,
        "rerun_ci_high": difference.rerun_high,
        "questions_needed": difference.questions_needed,
        "sharp_k": sharp and sharp.k,
        "sharp_delta": sharp and sharp.difference.delta,
        "sharp_ci_low": sharp and sharp.difference.rerun_low,
        "sharp_ci_high": sharp and sharp.difference.rerun_high,
        "sharp_outcome": sharp and sharp.difference.rerun_outcome,
        "samples_needed": sharp and sharp.difference.samples_needed,
    }


def difference_rows(found: Sequence[MarkedComparisons]) -> list[dict[str, Any]]:
    """Build the CSV rows of the paired differences."""
    rows = []
    for match in found:
        for comparison in match.comparisons:
            d = comparison.difference
            row = {
                name: value
                for name, value in vars(comparison).items()
                if name not in ("difference", "p_holm", "by_k")
            }
            row |= {
                "delta": d.delta,
                "ci_low": d.low,
                "ci_high": d.high,
                "p": d.p,
                "p_holm": comparison.p_holm,
            }
            row |= {"outcome": comparison.outcome, "questions": d.questions, "carriers": d.carrying_questions}
            rows.append(row | {"marks": "; ".join(match.marks) or None} | _rerun_values(comparison))
    return rows


def overlap_rows(match: Match) -> list[dict[str, Any]]:
    """Build a CSV row for each shared question, which says who solves it."""
    pool = match.side.pool
    source = {"model": pool.model, "reference": match.reference.pool.model, "dataset": pool.dataset}
    return [
        source | {"question_id": question_id, "solved_by": group, "marks": "; ".join(match.marks) or None}
        for group, ids in (vars(match.overlap) if match.overlap else {}).items()
        for question_id in ids
    ]


def save_figures(found: Sequence[Match], folder: Folder, place: str) -> list[Picture]:
    """Save each match's charts and its list of questions under `place`, and return the pictures."""
    save_overlaps(found, folder, place)
    return [folder.save(p.chart, p.place, p.subject, p.subject_marks) for p in pictures_of(found, place)]


def save_training_figures(
    found: Sequence[Match], lined_up: Sequence[Training], folder: Folder
) -> list[Picture]:
    """Save the charts of each training, with the marks of the matches on its data set."""
    from tsbatch.report.figures.charts.checkpoints import charts

    pictures = []
    for training in lined_up:
        dataset = training.reference.dataset
        marks = list(dict.fromkeys(mark for m in found if m.side.pool.dataset == dataset for mark in m.marks))
        place = f"checkpoints/{slug(dataset)}"
        pictures += [folder.save(chart, place, {"dataset": dataset}, marks) for chart in charts(training)]
    return pictures


def pictures_of(found: Sequence[Match], place: str) -> Iterator[Picture]:
    """Yield each match's charts, with their files under `place`."""
    for match in found:
        subject = {"model": match.side.pool.model, "dataset": match.side.pool.dataset}
        for chart in match.charts():
            yield Picture(chart, _folder_of(match, place), subject, match.marks)


def save_overlaps(found: Sequence[Match], folder: Folder, place: str) -> None:
    """Save each match's list of who solves which question, beside its charts."""
    for match in found:
        if rows := overlap_rows(match):
            folder.write_csv(f"{_folder_of(match, place)}/against-reference-questions.csv", rows)


def _folder_of(match: Match, place: str) -> str:
    return f"{place}/{slug(match.side.pool.model)}/{slug(match.side.pool.dataset)}"
