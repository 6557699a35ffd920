"""The whole state of one pair, on which every command stands.

Its source finds the pair's traces. The files that are derived from them are named here, each by a digest of
its inputs, which tells which of them are up to date.
"""

from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.config.pairs import Pair
from tsbatch.fields import score_column
from tsbatch.names import digest
from tsbatch.region import ANY_SAMPLE, Block, Region, span_mask
from tsbatch.state.graded import GradedTraces
from tsbatch.state.imported import Imported
from tsbatch.state.launched import Launched
from tsbatch.state.score_columns import ScoreColumn, ScorerColumn, imported_columns
from tsbatch.state.source import Source
from tsbatch.state.waves import Waves
from tsbatch.store.files import has_bytes, listing
from tsbatch.store.judgements import reply_files
from tsbatch.store.run import Run
from tsbatch.store.samples.names import SampleFile, Totals
from tsbatch.store.upgrades import former_judges
from tsbatch.store.verdicts import Sources

ANALYSIS_VERSION = 5
"""Raise it whenever a pool or a table could change: those of older runs are then made again."""
_QUESTIONS_A_SLICE = 100_000


@dataclass(frozen=True)
class Slice:
    """A slice is questions `start` to `stop - 1` over all arms, which one array task verifies."""

    start: int
    stop: int
    rules_path: Path
    """What `verify` writes. The name holds a digest of the inputs, so a stale file is not this one."""
    sources: Sources
    grader: str | None = None
    """The identity of the model that grades after the rules, if the data set has one."""

    @property
    def path(self) -> Path:
        """Return the file of the verdicts that count: the rules' own, or those after the model has graded."""
        return self.rules_path.with_suffix(f".{self.grader}.h5") if self.grader else self.rules_path

    @property
    def window(self) -> Block:
        return Block(0, ANY_SAMPLE, span_mask(self.start, self.stop))


class PairState:
    """This is a snapshot of all of one pair's files: its samples, its verdicts, its pool and its rows.

    It never changes. `after_work` gives one that knows of the files that have been derived from it.
    """

    def __init__(self, run: Run, pair: Pair, source: Source | None = None) -> None:
        self.run, self.pair = run, pair
        self.source = source = source or (Imported if run.manifest.imported else Launched)(run, pair)
        self.record, self.questions, self.raises = source.record, source.questions, source.raises
        self.origin, self.arm_folder, self.list_files = source.origin, source.arm_folder, source.list_files

    def after_work(self) -> "PairState":
        """Look at the derived files again, but not at the samples, of which more may have come since."""
        return PairState(self.run, self.pair, self.source.after_replay())

    @property
    def arms(self) -> list[str]:
        return self.source.arms

    @property
    def files(self) -> dict[str, list[SampleFile]]:
        return self.source.files

    @property
    def spent_parts(self) -> list[SampleFile]:
        return self.source.spent_parts

    @property
    def totals(self) -> Totals:
        return self.source.totals

    @property
    def waves(self) -> Waves | None:
        return self.source.waves

    @property
    def graded(self) -> GradedTraces:
        return self.source.graded

    @property
    def absent(self) -> dict[str, Region]:
        return self.source.absent

    @property
    def absent_traces(self) -> int:
        return self.source.absent_traces

    @property
    def grader_digest(self) -> str:
        return self.source.grader_digest

    @property
    def is_sampled(self) -> bool:
        """Say whether every wanted trace is in a sample file, or at least in a verdict file."""
        return not self.source.lacking

    @property
    def token_limit(self) -> int | None:
        """Return the limit on tokens that the pair's figures stand on, if the config gives it."""
        return min(filter(None, (self.source.max_tokens, self.run.config.analysis.max_tokens)), default=None)

    @cached_property
    def slices(self) -> list[Slice]:
        """Cut the questions evenly into slices, and name each one's file by a digest of its inputs."""
        count, traces = self.record.count, self.source.most_traces
        by_traces = ceil(traces / self.source.task_facts.traces_per_slice)
        pieces = min(count, max(by_traces, ceil(count / _QUESTIONS_A_SLICE)))
        files = [(file.block.questions, file.stamp) for files in self.files.values() for file in files]
        return [
            self._slice(start, stop, [stamp for questions, stamp in files if questions & asked])
            for start, stop in pairwise(count * i // pieces for i in range(pieces + 1))
            if (asked := span_mask(start, stop) & self.questions)
        ]

    def _slice(self, start: int, stop: int, stamps: list[str]) -> Slice:
        asked = span_mask(start, stop) & self.questions
        grading = [self.grader_digest, self.record.digest, f"{asked:x}", self.arms]
        if retries := self.run.manifest.retries.get(self.pair.dataset.label):
            grading.append(f"retry {retries}")
        lost = [file.stamp for file in self.source.lost_files if file.arm in self.absent]
        sources = Sources(self.source.answers_digest, digest(*grading), stamps + lost)
        absent = [
            [arm, block.start, block.stop, f"{block.questions:x}"]
            for arm, region in sorted(self.absent.items())
            for block in region.within(Block(0, ANY_SAMPLE, asked))
        ]
        grader = self.pair.dataset.grader.identity if self.pair.dataset.grader else None
        # A verdict file stays up to date if some of the sample files that it was made from go away.
        for file in self.graded.holding_all(start, stop, asked) if absent else ():
            made_from = file.contents.sources
            if made_from and made_from.grading == sources.grading and set(made_from.stamps) >= set(stamps):
                return Slice(start, stop, file.path, made_from, grader)
        # Raises and absent traces enter only where there are any, so that stored verdicts keep their names.
        name = f"q{start}-{stop}.{digest(*grading, stamps, *range(self.raises), *absent)}.h5"
        return Slice(start, stop, self.run.folder("verdicts", self.pair) / name, sources, grader)

    def is_sampled_for(self, slice_: Slice) -> bool:
        return not any(left.within(slice_.window) for left in self.source.lacking.values())

    @cached_property
    def _derived(self) -> set[str]:
        folders = (self.run.folder(kind, self.pair) for kind in ("verdicts", "pools"))
        return {name for folder in folders for name in listing(folder) if has_bytes(folder / name)}

    @property
    def is_verified(self) -> bool:
        """Say whether every slice has its verdict file."""
        return all(self.has(slice_.path) for slice_ in self.slices)

    def has(self, derived: Path) -> bool:
        return derived.name in self._derived

    @cached_property
    def scores(self) -> dict[str, ScoreColumn]:
        """Return the pair's columns of scores by name: those that were imported, and one for each scorer."""
        own = {score_column(name): column for name, column in self.scorers.items()}
        return dict(sorted((imported_columns(self.run, self.pair) | own).items()))

    @cached_property
    def scorers(self) -> dict[str, ScorerColumn]:
        """Return the column of each of the config's scorers, by the scorer's name."""
        return {name: ScorerColumn(self.source, name) for name in self.run.config.scorers}

    @cached_property
    def _pool_digest(self) -> str:
        config = self.run.config
        wanted = [
            [start, stop, f"{mask:x}"]
            for region in self.source.wanted.values()
            for start, stop, mask in region
        ]
        judge = self.pair.judge
        judging = judge and [
            judge.model,
            former_judges(judge),
            judge.prompt,
            judge.max_rate,
            judge.scope,
            reply_files(self.run),
        ]
        return digest(
            ANALYSIS_VERSION,
            [slice_.path.name for slice_ in self.slices],
            [
                wanted,
                self.pair.counts,
                self.is_sampled,
                self.waves and self.waves.basis,
                astuple(config.settled_rule),
                [drawing.model_dump() for drawing in self.source.drawings.values()],
            ],
            [config.analysis.model_dump(), list(config.mixes.items())],
            [self.pair.settings.base_temperature, self.pair.settings.seed],
            judging,
            {name: column.is_whole and column.file_names for name, column in self.scores.items()},
        )

    @property
    def pool_path(self) -> Path:
        return self.run.folder("pools", self.pair) / f"pool.{self._pool_digest}.h5"

    def rows_path(self, stage: Stage) -> Path:
        """Return the file of the pair's rows of the tables that `aggregate`, `vote` or `report` makes."""
        voting = [self.run.voting.model_dump(), self.run.manifest.rounds_floor]
        inputs = digest(self._pool_digest, None if stage == Stage.AGGREGATE else voting)
        return self.run.folder("pools", self.pair) / f"{stage}.{inputs}.rows"

    def has_rows(self, stage: Stage) -> bool:
        return self.has(self.pool_path) and self.has(self.rows_path(stage))
