"""Gathers all that a report shows, and writes nothing.

It holds one pool at a time, and of the others only their counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tsbatch.analysis.checkpoints import Training, trainings
from tsbatch.analysis.suspects import from_rows
from tsbatch.marks import MISSING
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.compare.differences import Match
from tsbatch.report.page.pair_view import missing_view, pair_view
from tsbatch.report.page.paper import paper_topic
from tsbatch.report.page.run_view import Kept, run_view
from tsbatch.report.page.views import SUMMARY, PageView
from tsbatch.report.pair import ReportedPair, Tables, marks_of
from tsbatch.report.slow_rows import SlowRows
from tsbatch.report.tables.settings import settings_of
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

    The view of a run's only pair is also its summary.
    """
    kept, views = Kept(), []
    for pair_state in pair_states:
        views.append(_pair_view(pair_state, tables, kept, is_alone=len(pair_states) == 1))
        on_view(views[-1])
    matches, trained = kept.matches(), trainings([one.entrant for one in kept.results], from_earliest=True)
    if len(views) > 1:
        views.insert(0, run_view(kept, matches, trained, tables))
        on_view(views[0])
    pictures = [picture for view in [*views[1:], views[0]] for picture in view.all_pictures]
    paper = paper_topic([result.pair for result in kept.results], pictures)
    views[0] = replace(views[0], topics=[*views[0].topics, paper])
    return ReportContents(views, matches, trained)


def _pair_view(pair_state: PairState, tables: Tables, kept: Kept, is_alone: bool) -> PageView:
    """Analyse one pair, and add what the summary needs of it to `kept`."""
    names = pair_state.pair.model.label, pair_state.pair.dataset.label
    own = {
        name: [row for row in tables.get(name, ()) if (row["model"], row["dataset"]) == names]
        for name in ("summary", "voting", "suspects")
    }
    summary, voting = (next(iter(own[name]), {}) for name in ("summary", "voting"))
    pool = read_pool(pair_state.pool_path) if summary else None
    marks = marks_of(pool) if pool else [MISSING]
    gap = "" if pair_state.is_sampled else pair_state.source.gap
    slow = SlowRows.of(tables, summary, [mark.name for mark in marks]) if summary else None
    pair = ReportedPair(pair_state, summary, voting, marks, from_rows(own["suspects"]), slow, gap)
    key, settings = SUMMARY if is_alone else pair.folder, settings_of(pair)
    analyses = PairAnalyses(pair, pool) if pool else None
    view = pair_view(analyses, key, settings) if analyses else missing_view(pair, key, settings)
    kept.add(pair, view.findings, settings, analyses)
    return view
