"""Lays out the summary of a run of several pairs."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.difficulty import Accuracy
from tsbatch.analysis.ranking import Ranking, rankings_of
from tsbatch.names import slug
from tsbatch.report.compare import differences
from tsbatch.report.figures.charts import arms, models
from tsbatch.report.figures.charts.checkpoints import training_pictures
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.of_run import PairResult, run_findings
from tsbatch.report.page.pair_view import MIXING, PICKING, settings_topic
from tsbatch.report.page.views import SUMMARY, PageView, Topic
from tsbatch.report.pair import Tables
from tsbatch.report.tables import leading, of_run, picks
from tsbatch.report.tables.checkpoints import checkpoints
from tsbatch.report.tables.settings import facts
from tsbatch.report.tables.table import Table
from tsbatch.report.words import marks_among


def run_view(
    results: Sequence[PairResult],
    matches: Sequence[differences.Match],
    trainings: Sequence[Training],
    tables: Tables,
) -> PageView:
    """Lay out the summary: the checkpoints or the models side by side, and all else folded under them."""
    pairs, rankings = [one.pair for one in results], rankings_of(one.entrant for one in results)
    pictures = list(_ranking_pictures(rankings, list(dict.fromkeys(pair.model for pair in pairs))))
    first_tables = [replace(table, name="overview") for table in leading.models(pairs, rankings)]
    if trainings:
        ranked = Topic("ranking", "The models side by side", "Ranked by Pass@1", pictures, first_tables)
        pictures = [picture for training in trainings for picture in training_pictures(training, "figures")]
        first_tables = [_linked(training, results) for training in trainings]
        topics = [Topic("training", "Through training", "Every curve, and entropy", pictures[1:]), ranked]
    else:
        topics = [Topic("curves", "Each data set", "The models' Pass@K against K", pictures[1:])]
    mixes = of_run.mixes([*tables.get("equal_budget", ()), *tables.get("overall", ())])
    topics += [
        Topic("picks", *PICKING, tables=list(picks.methods_by_pair([p.slow for p in pairs if p.slow]))),
        Topic("mixing", *MIXING, tables=list(mixes)),
        _temperatures(results),
        _reference(matches),
    ]
    topics = [*(topic for topic in topics if topic.pictures or topic.tables), settings_topic(pairs)]
    findings = run_findings(results, rankings, trainings, tables.get("overall", ()))
    return PageView(
        SUMMARY, facts(pairs), findings, pictures[:1], first_tables or [of_run.solved(pairs)], topics
    )


def _linked(training: Training, results: Sequence[PairResult]) -> Table:
    """Tabulate a training, and link each row to its checkpoint's view."""
    folders = {(one.pair.model, one.pair.dataset): one.pair.folder for one in results}
    places = [folders[each.model, each.dataset] for each in training.everyone]
    return replace(
        checkpoints(training), places=places, name=f"checkpoints-{slug(training.reference.dataset)}"
    )


def _ranking_pictures(rankings: Sequence[Ranking], order: Sequence[str]) -> Iterator[Picture]:
    """Draw all data sets in one figure if there are several, and then the models' curves on each."""
    for chart in models.by_dataset(rankings, order):
        yield Picture(chart, "figures", {}, marks_among(one for each in rankings for one in each.entrants))
    for ranking in rankings if len(order) > 1 else ():
        chart, place = models.side_by_side(ranking, order), f"figures/all-models/{slug(ranking.dataset)}"
        yield Picture(chart, place, {"dataset": ranking.dataset}, marks_among(ranking.entrants))


def _temperatures(results: Sequence[PairResult]) -> Topic:
    by_model: dict[str, dict[str, Accuracy]] = {}
    for result in results:
        if result.accuracy:
            by_model.setdefault(result.pair.model, {})[result.pair.marked(result.pair.dataset)] = (
                result.accuracy
            )
    pictures = [
        Picture(replace(chart, title=f"{chart.title}: {name}"), f"figures/{slug(name)}", {"model": name}, [])
        for name, accuracies in by_model.items()
        if len(accuracies) > 1
        for chart in arms.average(accuracies)
    ]
    return Topic("datasets", "Temperature across data sets", "Accuracy against temperature", pictures)


def _reference(matches: Sequence[differences.Match]) -> Topic:
    tables = [*differences.difference_tables(matches), differences.overlap_table(matches, 12)]
    other = matches[-1].side.pool.model if matches else ""
    command = f"tsbatch compare RUN --reference {shlex.quote(other)}"
    return Topic(
        "models",
        "Against the first model",
        "Paired differences, and who solves what",
        [picture for match in matches for picture in match.pictures("figures")],
        [table for table in tables if table.rows],
        f"The reference is the config's first model. For another, run `{command}`.",
    )
