"""Gathers all that a report shows, and writes nothing.

It holds one pool at a time, and of the others only their counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tsbatch.analysis.checkpoints import Training, trainings
from tsbatch.analysis.suspects import from_rows
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.compare.differences import Match, Side, matches_and_mixes
from tsbatch.report.findings.of_run import PairResult
from tsbatch.report.page.pair_view import missing_view, pair_view
from tsbatch.report.page.paper import paper_topic
from tsbatch.report.page.run_view import run_view
from tsbatch.report.page.views import SUMMARY, PageView
from tsbatch.report.pair import ReportedPair, Tables, marks_of_row
from tsbatch.report.slow_rows import SlowRows
from tsbatch.state.pair import PairState
from tsbatch.store.pools import read_pool


@dataclass(frozen=True)
class ReportContents:
    """The contents of a report are its views, the summary first, and the comparisons of its models."""

    views: list[PageView]
    matches: list[Match]
    trainings: list[Training]


def gather(
    pair_states: Sequence[PairState],
    tables: Tables,
    on_view: Callable[[PageView], None] = lambda view: None,
) -> ReportContents:
    """Analyse every pair. `on_view` gets each view as soon as its pictures are known.

    The view of a run's only pair is also its summary. On each data set, the first model is the reference.
    """
    pairs = [_reported(pair_state, tables) for pair_state in pair_states]
    views, results, sides = [], [], []
    for pair in pairs:
        key = SUMMARY if len(pairs) == 1 else pair.folder
        if pair.summary:
            analyses = PairAnalyses(pair, read_pool(pair.pair_state.pool_path))
            views.append(pair_view(analyses, key))
            sides.append(Side.of(analyses.pool, pair.pair_state.pair))
            results.append(PairResult.of(analyses, views[-1].findings, sides[-1].entrant))
        else:
            views.append(missing_view(pair, key))
            results.append(PairResult(pair, views[-1].findings))
        on_view(views[-1])
    references = {side.pool.dataset: side for side in reversed(sides)}
    pairings = [(side, references[side.pool.dataset]) for side in sides]
    matches, _ = matches_and_mixes([both for both in pairings if both[0] is not both[1]])
    trained = trainings([side.entrant for side in sides], from_earliest=True)
    if len(views) > 1:
        views.insert(0, run_view(results, matches, trained, tables))
        on_view(views[0])
    paper = paper_topic(pairs, [picture for view in [*views[1:], views[0]] for picture in view.all_pictures])
    views[0] = replace(views[0], topics=[*views[0].topics, paper])
    return ReportContents(views, matches, trained)


def _reported(pair_state: PairState, tables: Tables) -> ReportedPair:
    names = pair_state.pair.model.label, pair_state.pair.dataset.label
    summaries, votings, suspects = (
        [row for row in tables.get(name, ()) if (row["model"], row["dataset"]) == names]
        for name in ("summary", "voting", "suspects")
    )
    summary, voting = next(iter(summaries), {}), next(iter(votings), {})
    slow = SlowRows.of(tables, summary, marks_of_row(summary)) if summary else None
    return ReportedPair(pair_state, summary, voting, from_rows(suspects), slow)
