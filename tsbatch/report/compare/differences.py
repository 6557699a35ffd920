"""Presents models against a reference: their differences, who solves what, and the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tsbatch.analysis import compare as comparing
from tsbatch.analysis.checkpoints import Training, trainings
from tsbatch.analysis.compare import Comparison, ModelMix, Overlap, corrected
from tsbatch.analysis.ranking import Entrant, Ranking, rank
from tsbatch.analysis.selection import counts_only, mixed_arms
from tsbatch.analysis.tables.equal_budget import sharp_values
from tsbatch.config.pairs import Pair
from tsbatch.marks import IN_DOUBT
from tsbatch.names import slug
from tsbatch.pool import Pool
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.sentences import roughly
from tsbatch.report.folder import Folder
from tsbatch.report.pair import marks_of
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, TWO_INTERVALS, arm_name, interval, number, p_value, percent, points
from tsbatch.text import counted, listed

_METRICS = {"avg": "Avg@N", "pass_at_k": "Pass@{k}", "mixed": "Mixed Pass@{k}", "pass_all": "Pass@All"}


@dataclass(frozen=True)
class Side:
    """A side is one model's counts on one data set, ready to be compared."""

    pool: Pool
    base_temperature: float | None
    marks: Sequence[str]
    entrant: Entrant | None

    @classmethod
    def of(cls, pool: Pool, pair: Pair, series: str | None = None) -> "Side":
        """Keep what is needed of a pair's pool. `series` replaces the model's own."""
        base, marks = pair.settings.base_temperature, [mark.name for mark in marks_of(pool)]
        entrant = Entrant.of(pool, base, pair.model.step, series or pair.model.series, marks)
        return cls(counts_only(pool), base, marks, entrant)


@dataclass(frozen=True)
class MarkedComparisons:
    """These are comparisons with the marks that bear on them: all that the tables of differences need."""

    comparisons: list[Comparison]
    marks: list[str]

    def verdict(self, outcome: str) -> str:
        """Spell an outcome for a table. Figures that are in doubt have none."""
        return IN_DOUBT if any(IN_DOUBT in mark for mark in self.marks) else outcome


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
    def of(cls, side: Side, reference: Side, ranking: Ranking | None) -> "Match":
        pools = side.pool, reference.pool
        if ranking and not (side.entrant and {pool.model for pool in pools} <= ranking.curves.keys()):
            ranking = None
        found = comparing.compare(*pools, side.base_temperature, reference.base_temperature, ranking)
        return cls(found, _marks([side], reference), side, reference, comparing.overlap(*pools))

    def folder(self, place: str) -> str:
        return f"{place}/{slug(self.side.pool.model)}/{slug(self.side.pool.dataset)}"

    def pictures(self, place: str) -> list[Picture]:
        """Draw both sides' curves, and K against T if one side samples a single temperature."""
        from tsbatch.report.figures.charts import mixing, models  # matplotlib is slow to import

        ours, theirs = self.side, self.reference
        bases = ours.base_temperature, theirs.base_temperature
        charts = list(models.against_reference(ours.pool, theirs.pool, bases))
        for swept, control in ((ours, theirs), (theirs, ours)):
            if len(mixed_arms(control.pool)) == 1:
                charts += mixing.k_against_t(swept.pool, control.base_temperature, control.pool)
        subject = {"model": ours.pool.model, "dataset": ours.pool.dataset}
        return [Picture(chart, self.folder(place), subject, self.marks) for chart in charts]


@dataclass(frozen=True)
class MixMatch(MarkedComparisons):
    """A mix match holds the comparisons of an even mix of models with the reference, on one data set."""

    mix: ModelMix
    dataset: str

    @classmethod
    def of(cls, members: Sequence[Side], reference: Side) -> "MixMatch":
        *ours, theirs = ((side.pool, side.base_temperature) for side in (*members, reference))
        mix = comparing.mix_of_models(ours, theirs)
        return cls(mix.comparisons, _marks(members, reference), mix, reference.pool.dataset)

    def pictures(self, place: str) -> list[Picture]:
        """Draw the mix beside its models."""
        from tsbatch.report.figures.charts.models import model_mix

        place += f"/{slug(self.mix.name)}/{slug(self.dataset)}"
        subject = {"model": self.mix.name, "dataset": self.dataset}
        return [Picture(chart, place, subject, self.marks) for chart in model_mix(self.mix, self.dataset)]


def matches_and_mixes(
    pairings: Sequence[tuple[Side, Side]], mixes: Sequence[MixMatch] = ()
) -> tuple[list[Match], list[MixMatch]]:
    """Compare each (side, reference), and correct these comparisons and those of `mixes` as one family."""
    references = {reference.pool.dataset: reference for _, reference in pairings}
    rankings = {name: _ranking_with(reference, pairings) for name, reference in references.items()}
    found = [Match.of(side, reference, rankings[reference.pool.dataset]) for side, reference in pairings]
    family = iter(corrected([comparison for match in (*found, *mixes) for comparison in match.comparisons]))
    return (
        [replace(match, comparisons=[next(family) for _ in match.comparisons]) for match in found],
        [replace(match, comparisons=[next(family) for _ in match.comparisons]) for match in mixes],
    )


def _ranking_with(reference: Side, pairings: Sequence[tuple[Side, Side]]) -> Ranking | None:
    """Rank the reference with all that are compared with it, so that it has one value beside each of them.

    It is None if they list different questions, as models of several runs may.
    """
    sides = [reference, *(side for side, _ in pairings if side.pool.dataset == reference.pool.dataset)]
    entrants = [side.entrant for side in sides if side.entrant]
    are_alike = all(each.question_ids == entrants[0].question_ids for each in entrants)
    return rank(entrants) if entrants and are_alike else None


def overall_matches(found: Sequence[MarkedComparisons]) -> list[MarkedComparisons]:
    """Pool each model's comparisons over its data sets. These are corrected as a family of their own."""
    marks: dict[str, dict[str, None]] = {}
    for match in found:
        for comparison in match.comparisons:
            marks.setdefault(comparison.model, {}).update(dict.fromkeys(match.marks))
    pooled = corrected(comparing.over_datasets([one for match in found for one in match.comparisons]))
    return [MarkedComparisons([comparison], list(marks[comparison.model])) for comparison in pooled]


def trainings_of(found: Sequence[Match]) -> list[Training]:
    """Line up the compared checkpoints with the reference, on each data set that has any."""
    references = dict.fromkeys(match.reference.entrant for match in found)
    return trainings([*references, *(match.side.entrant for match in found if match.reference.entrant)])


def _table(title: str, header: list[str], rows: list[tuple[list[str], list[str]]], note: str) -> Table:
    """Lay out rows of (marks, texts) that start with a model and a data set."""
    header, marks = ["Model", "Data set", *header], [marks for marks, _ in rows]
    return Table(title, header, [texts for _, texts in rows], note, 4, marks, folded=len(rows) > 12)


def _metric(comparison: Comparison, k: float) -> list[str]:
    """Spell who is compared by which metric at K, and at which temperatures or budgets."""
    labels = dict.fromkeys(map(arm_name, (comparison.temperature, comparison.reference_temperature)))
    at = " / ".join(labels)
    if comparison.metric == "pass_all":
        at = f"{number(comparison.k)} / {number(comparison.reference_k)} samples"
    return [comparison.model, comparison.dataset, _METRICS[comparison.metric].format(k=number(k)), at]


def _differences(found: Sequence[MarkedComparisons], where: str, note: str) -> Table:
    rows = []
    for match in found:
        for one in match.comparisons:
            gap = one.difference
            values = (
                number(gap.questions),
                percent(one.value),
                percent(one.reference_value),
                points(gap.delta),
            )
            sureness = interval(gap.low, gap.high), p_value(one.p_holm), match.verdict(one.outcome)
            rows.append((match.marks, [*_metric(one, one.k), *values, *sureness]))
    header = ["Metric", "At", "Questions", "Value", "Reference", "Difference", "95% interval", "Holm p"]
    note += (
        " Each interval holds alone; the p-values and the last column are corrected by Holm's method for all "
        f"{counted(len(rows), 'comparison')}."
    )
    references = listed(list(dict.fromkeys(one.reference for match in found for one in match.comparisons)))
    return _table(f"Paired differences from {references}{where}", [*header, "Model is"], rows, note)


def _reruns(found: Sequence[MarkedComparisons]) -> Table:
    rows = []
    for match in found:
        for one in match.comparisons:
            # Pass@1 would repeat the row of Avg@N.
            if (sharp := one.sharpest) and (sharp.k > 1 or one.metric != "pass_at_k"):
                gap = sharp.difference
                values = number(gap.questions), points(gap.delta), interval(gap.rerun_low, gap.rerun_high)
                needed = roughly(gap.samples_needed) if gap.samples_needed else NONE
                verdict = match.verdict(gap.rerun_outcome or NONE)
                rows.append((match.marks, [*_metric(one, sharp.k), *values, verdict, needed]))
    header = ["Metric", "At", "Questions", "Difference", "Rerun interval", "On these", "Samples needed"]
    note = (
        f"{TWO_INTERVALS} It is given at the largest K that has one, and holds alone. So many samples in "
        "each cell would decide an open one in four runs of five, if the difference seen is the true one."
    )
    return _table("On these very questions", header, rows, note)


def difference_tables(found: Sequence[MarkedComparisons]) -> Iterator[Table]:
    """Tabulate the paired differences, those over each model's data sets, and the rerun intervals."""
    yield _differences(found, "", "In %, on the questions that both have. Pass@All may have unequal budgets.")
    if overall := overall_matches(found):
        note = "In %, at the largest K that all data sets have. Every question counts once."
        yield _differences(overall, ", over all data sets", note)
    if (reruns := _reruns([*found, *overall])).rows:
        yield reruns


def overlap_table(found: Sequence[Match], most: int) -> Table:
    """Build the table of who solves what. Each list in it names up to `most` questions."""

    def named(ids: list[str]) -> str:
        return f"{len(ids):,}: {listed(ids, most)}" if ids else "0"

    rows = []
    for match in found:
        if split := match.overlap:
            names = match.side.pool.model, match.side.pool.dataset
            counts = map(number, (len(split.both), len(split.neither), sum(map(len, vars(split).values()))))
            rows.append(
                (match.marks, [*names, named(split.only_model), named(split.only_reference), *counts])
            )
    header = ["Only the model", "Only the reference", "Both", "Neither", "Questions"]
    return _table("Who solves what", header, rows, "Questions with a correct trace at any temperature.")


def _csv_row(comparison: Comparison, marks: Sequence[str]) -> dict[str, Any]:
    gap, sharp = comparison.difference, comparison.sharpest
    left_out = "difference", "p_holm", "by_k"
    return {name: value for name, value in vars(comparison).items() if name not in left_out} | {
        "delta": gap.delta,
        "ci_low": gap.low,
        "ci_high": gap.high,
        "p": gap.p,
        "p_holm": comparison.p_holm,
        "outcome": comparison.outcome,
        "questions": gap.questions,
        "carriers": gap.carrying_questions,
        "marks": "; ".join(marks) or None,
        "rerun_ci_low": gap.rerun_low,
        "rerun_ci_high": gap.rerun_high,
        "questions_needed": gap.questions_needed,
        **sharp_values(sharp and sharp.k, sharp and sharp.difference),
    }


def difference_rows(found: Sequence[MarkedComparisons]) -> list[dict[str, Any]]:
    """Build the CSV rows of the paired differences."""
    return [_csv_row(comparison, match.marks) for match in found for comparison in match.comparisons]


def save_overlaps(found: Sequence[Match], folder: Folder, place: str) -> None:
    """Save each match's list of who solves which question, beside its charts."""
    for match in found:
        pool, marks = match.side.pool, "; ".join(match.marks) or None
        source = {"model": pool.model, "reference": match.reference.pool.model, "dataset": pool.dataset}
        rows = [
            source | {"question_id": question_id, "solved_by": group, "marks": marks}
            for group, ids in (vars(match.overlap) if match.overlap else {}).items()
            for question_id in ids
        ]
        if rows:
            folder.write_csv(f"{match.folder(place)}/against-reference-questions.csv", rows)
