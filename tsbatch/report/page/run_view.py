"""Lays out the summary of a run of several pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.difficulty import Accuracy
from tsbatch.analysis.ranking import Entrant, Ranking, rank
from tsbatch.analysis.selection import counts_only
from tsbatch.analysis.tables.columns import Row
from tsbatch.names import slug
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.compare import differences
from tsbatch.report.compare.differences import Match, Side
from tsbatch.report.figures.chart import Chart
from tsbatch.report.figures.charts import arms, models
from tsbatch.report.figures.charts.checkpoints import charts as training_charts
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.of_run import PairResult, run_findings
from tsbatch.report.page.pair_view import MIXING, PICKING, settings_topic
from tsbatch.report.page.views import SUMMARY, PageView, Topic
from tsbatch.report.pair import ReportedPair, Tables
from tsbatch.report.tables import leading, of_run, picks
from tsbatch.report.tables.checkpoints import checkpoints
from tsbatch.report.tables.settings import Settings, facts
from tsbatch.report.tables.table import Table


@dataclass
class Kept:
    """This is what the summary needs of each pair, once its pool has been let go."""

    results: list[PairResult] = field(default_factory=list)
    settings: list[Settings] = field(default_factory=list)
    sides: list[Side] = field(default_factory=list)
    accuracies: dict[str, dict[str, Accuracy]] = field(default_factory=dict)

    def add(
        self, pair: ReportedPair, found: Findings, settings: Settings, analyses: PairAnalyses | None
    ) -> None:
        self.settings.append(settings)
        self.results.append(PairResult.of(analyses, found) if analyses else PairResult(pair, found))
        if analyses:
            self.sides.append(Side(counts_only(analyses.pool), pair.base_temperature, pair.mark_names))
            if analyses.accuracy:
                self.accuracies.setdefault(pair.model, {})[pair.marked(pair.dataset)] = analyses.accuracy

    def rankings(self) -> list[Ranking]:
        by_dataset: dict[str, list[Entrant]] = {}
        for entrant in filter(None, (result.entrant for result in self.results)):
            by_dataset.setdefault(entrant.dataset, []).append(entrant)
        return list(filter(None, map(rank, by_dataset.values())))

    def marks_on(self, *datasets: str) -> list[str]:
        """List the marks that any model has on these data sets."""
        return list(
            dict.fromkeys(mark for side in self.sides if side.pool.dataset in datasets for mark in side.marks)
        )

    def matches(self) -> list[Match]:
        """Compare each model with the reference, which on each data set is the first model that has it."""
        references = {side.pool.dataset: side for side in reversed(self.sides)}
        pairings = [(side, references[side.pool.dataset]) for side in self.sides]
        return differences.matches_and_mixes([pair for pair in pairings if pair[0] is not pair[1]])[0]


def run_view(kept: Kept, matches: Sequence[Match], trainings: Sequence[Training], tables: Tables) -> PageView:
    """Lay out the summary: the checkpoints or the models side by side, and all else folded under them."""
    pairs, rankings = [result.pair for result in kept.results], kept.rankings()
    pictures = _ranking_pictures(rankings, kept)
    leading_tables = [replace(table, name="overview") for table in leading.models(kept.results, rankings)]
    if trainings:
        topics = [Topic("ranking", "The models side by side", "Ranked by Pass@1", pictures, leading_tables)]
        pictures = _training_pictures(trainings, kept)
        leading_tables = [_linked(checkpoints(training), training, kept) for training in trainings]
        topics.insert(
            0, Topic("training", "Through training", "Every checkpoint's curve, and entropy", pictures[1:])
        )
    else:
        topics = [Topic("curves", "Each data set", "The models' Pass@K against K", pictures[1:])]
    picking = list(picks.methods_by_pair([pair.slow for pair in pairs if pair.slow]))
    topics += [
        Topic("picks", *PICKING, tables=picking),
        _mixing(kept, [*tables.get("equal_budget", ()), *tables.get("overall", ())]),
        _temperatures(kept),
        _reference(matches),
    ]
    return PageView(
        SUMMARY,
        facts(pairs, kept.settings),
        run_findings(kept.results, rankings, trainings, tables.get("overall", ())),
        pictures[:1],
        leading_tables or [of_run.solved(pairs)],
        [
            *(topic for topic in topics if topic.pictures or topic.tables),
            settings_topic(pairs, kept.settings),
        ],
    )


def _training_pictures(trainings: Sequence[Training], kept: Kept) -> list[Picture]:
    return [
        Picture(chart, f"figures/checkpoints/{slug(dataset)}", {"dataset": dataset}, kept.marks_on(dataset))
        for training in trainings
        for dataset in [training.reference.dataset]
        for chart in training_charts(training)
    ]


def _linked(table: Table, training: Training, kept: Kept) -> Table:
    """Link each row of a training's table to its checkpoint's view, and have the table saved."""
    dataset = training.reference.dataset
    places = {
        result.pair.model: result.pair.folder for result in kept.results if result.pair.dataset == dataset
    }
    return replace(table, places=[places[row[0]] for row in table.rows], name=f"checkpoints-{slug(dataset)}")


def _of_run(charts: Iterable[Chart], marks: Sequence[str] = ()) -> list[Picture]:
    return [Picture(chart, "figures", {}, marks) for chart in charts]


def _ranking_pictures(rankings: Sequence[Ranking], kept: Kept) -> list[Picture]:
    """Draw all data sets in one figure if there are several, and then the models' curves on each."""
    order = list(dict.fromkeys(result.pair.model for result in kept.results))
    pictures = _of_run(models.by_dataset(rankings, order), kept.marks_on(*(r.dataset for r in rankings)))
    for ranking in rankings if len(order) > 1 else ():
        dataset, chart = ranking.dataset, models.side_by_side(ranking, order)
        pictures.append(
            Picture(
                chart, f"figures/all-models/{slug(dataset)}", {"dataset": dataset}, kept.marks_on(dataset)
            )
        )
    return pictures


def _mixing(kept: Kept, rows: Sequence[Row]) -> Topic:
    gains = {result.pair.marked(result.pair.name): result.mixing for result in kept.results if result.mixing}
    return Topic("mixing", *MIXING, _of_run(models.gains(gains)), list(of_run.mixes(rows)))


def _temperatures(kept: Kept) -> Topic:
    pictures = [
        Picture(
            replace(chart, title=f"{chart.title}: {model}"), f"figures/{slug(model)}", {"model": model}, []
        )
        for model, accuracies in kept.accuracies.items()
        if len(accuracies) > 1
        for chart in arms.average(accuracies)
    ]
    return Topic(
        "datasets", "Temperature across data sets", "Each model's accuracy against temperature", pictures
    )


def _reference(matches: Sequence[Match]) -> Topic:
    overall = differences.overall_matches(matches)
    tables = [
        differences.overall_table(overall),
        differences.differences_table(matches),
        differences.rerun_table([*matches, *overall]),
        differences.overlap_table(matches, 12),
    ]
    return Topic(
        "models",
        "Against the first model",
        "Paired differences, and who solves what",
        list(differences.pictures_of(matches, "figures")),
        [table for table in tables if table.rows],
        "The reference is the config's first model. The command compare takes any other, and other runs too.",
    )
