"""Lists the work items of the stages. One is done only if all that it stands on is done too."""

from itertools import groupby

from tsbatch.chain import Stage
from tsbatch.control import NotReady, Setup
from tsbatch.names import slug
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState, WorkItem, pair_name, slice_name
from tsbatch.state.shards import pilot_shards
from tsbatch.store.results import read_index


def shard_items(run_state: RunState) -> list[WorkItem]:
    if run_state.pilot:
        models = [model.label for model in run_state.run.config.models]
        groups = [(f"{slug(m)}_pilot", m, pilot_shards(m, run_state.wanted_of(m))) for m in models]
    else:
        by_name = groupby(run_state.shards, key=lambda shard: (shard.name, shard.model))
        groups = [(name, model, list(shards)) for (name, model), shards in by_name]
    items = []
    for name, model, shards in groups:
        missing = tuple(left for left in map(run_state.missing_of, shards) if left.regions)
        items.append(WorkItem(Stage.GENERATE, name, model, None, missing, done=not missing))
    return items


def slice_items(run_state: RunState) -> list[WorkItem]:
    return [
        WorkItem(Stage.VERIFY, slice_name(p, s), *names, done=p.has(s.rules_path) and p.is_sampled_for(s))
        for names, p in run_state.pairs.items()
        for s in p.slices
    ]


def grade_items(run_state: RunState) -> list[WorkItem]:
    return [
        WorkItem(Stage.GRADE, pair_name(p), *names, done=p.is_sampled and p.is_verified)
        for names, p in run_state.pairs.items()
        if p.pair.dataset.grader
    ]


def pool_items(run_state: RunState, stage: Stage = Stage.AGGREGATE) -> list[WorkItem]:
    return [
        WorkItem(stage, pair_name(p), *names, done=p.is_sampled and p.has_rows(stage))
        for names, p in run_state.pairs.items()
    ]


def vote_items(run_state: RunState) -> list[WorkItem]:
    return pool_items(run_state, Stage.VOTE)


def report_items(run_state: RunState) -> list[WorkItem]:
    is_current = read_index(run_state.run).get("report") == run_state.results_digest
    return [WorkItem(Stage.REPORT, "report", done=is_current and not run_state.unfinished(Stage.VOTE))]


def sampled_pair(run_state: RunState, item: WorkItem, setup: Setup) -> PairState:
    """Return the state of an item's pair. Raises NotReady if the work is to wait for more of its samples."""
    pair_state = run_state.pairs[item.model or "", item.dataset or ""]
    if not (setup.partial or pair_state.is_sampled):
        raise NotReady(f"{pair_state.source.gap}.")
    return pair_state
