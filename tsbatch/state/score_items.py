"""Lists the work items of the score stage, and says how far each scorer has come."""

from math import ceil

from tsbatch.chain import Stage
from tsbatch.control import Progress
from tsbatch.names import slug
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState, WorkItem, pair_name
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.scores import ScoreFile
from tsbatch.text import counted

TRACES_AN_ITEM = 50_000


def shares(pair_state: PairState, scorer: str) -> dict[str, list[SampleFile]]:
    """Deal a pair's sample files out to a scorer's work items, and list those that each has yet to score.

    The items' names follow from the config, as they are submitted before any sample file exists.
    """
    column, count = pair_state.scorers[scorer], max(1, ceil(pair_state.source.most_traces / TRACES_AN_ITEM))
    return {
        f"{slug(scorer)}_{pair_name(pair_state)}_{number}": [
            file for file in column.wanted[number::count] if file.stamp not in column.scored
        ]
        for number in range(count)
    }


def score_items(run_state: RunState) -> list[WorkItem]:
    return [
        WorkItem(
            Stage.SCORE,
            name,
            *names,
            done=not unscored and _has_its_samples(run_state, names),
            scorer=scorer,
            section="cpu" if settings.function else None,
        )
        for scorer, settings in run_state.run.config.scorers.items()
        for names, pair_state in run_state.pairs.items()
        for name, unscored in shares(pair_state, scorer).items()
    ]


def _has_its_samples(run_state: RunState, names: tuple[str, str]) -> bool:
    if run_state.pilot:
        return not any(item.is_of(*names) for item in run_state.unfinished(Stage.GENERATE))
    return run_state.pairs[names].is_sampled


def score_progress(run_state: RunState) -> list[Progress]:
    return [_progress(run_state, scorer) for scorer in run_state.run.config.scorers]


def _progress(run_state: RunState, scorer: str) -> Progress:
    files: list[ScoreFile] = []
    wanted = 0
    for pair_state in run_state.pairs.values():
        column = pair_state.scorers[scorer]
        stamps = {file.stamp for file in column.wanted}
        by_size = sorted(column.files, key=lambda file: file.traces)
        parts = {file.stamp: file for file in by_size if not file.is_whole and file.stamp in stamps}
        files += (parts | column.scored).values()
        on_disk = sum(file.totals.traces for file in column.wanted)
        wanted += on_disk if pair_state.is_sampled else max(on_disk, pair_state.source.most_traces)
    too_long, seconds = sum(f.too_long for f in files), sum(f.milliseconds for f in files) / 1000
    note = f"{counted(too_long, 'trace')} too long for it" if too_long else ""
    return Progress(scorer, sum(file.traces for file in files), wanted, seconds=seconds, note=note)
