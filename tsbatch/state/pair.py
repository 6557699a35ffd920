"""This module gives the whole state of one pair, on which every command stands.

`missing.py` and `absent.py` find the pair's traces. This one names the files that are derived from them, each
by a digest of its inputs, and so knows which of them are up to date.
"""

from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.names import digest
from tsbatch.pool import Pool
from tsbatch.region import ANY_SAMPLE, Block, members, span_mask
from tsbatch.state.absent import GradedState
from tsbatch.store.files import has_bytes, listing
from tsbatch.store.judgements import reply_files
from tsbatch.store.verdicts import Sources

ANALYSIS_VERSION = 4
"""Raise it whenever a pool or a table could change: those of older runs are then made again."""


@dataclass(frozen=True)
class Slice:
    """A slice is questions `start` to `stop - 1` over all arms, which one array task verifies."""

    start: int
    stop: int
    path: Path
    """Its verdict file. The name holds a digest of the inputs, so a stale file is simply not this one."""
    sources: Sources

    @property
    def window(self) -> Block:
        return Block(0, ANY_SAMPLE, span_mask(self.start, self.stop))


class PairState(GradedState):
    """This is a snapshot of all of one pair's files: its samples, its verdicts, its pool and its rows."""

    @property
    def token_limit(self) -> int | None:
        """Return the limit on tokens that the pair's figures stand on, if the config gives it."""
        run, own = self.run, self.pair.settings.max_tokens
        limits = None if run.manifest.imported or own == "auto" else own, run.config.analysis.max_tokens
        return min(filter(None, limits), default=None)

    @cached_property
    def slices(self) -> list[Slice]:
        """Cut the questions evenly into slices, and name each one's file by a digest of its inputs."""
        count = self.record.count
        traces = count * sum(self.pair.counts.values())
        if self.run.manifest.imported:
            traces = self.totals.traces + self.absent_traces
        pieces = min(count, max(1, ceil(traces / self.task_facts.traces_per_slice)))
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
        lost = [file.stamp for file in self.lost_files if file.folder.name[1:] in self.absent]
        sources = Sources(self.answers_digest, digest(*grading), stamps + lost)
        absent = [
            [arm, block.start, block.stop, f"{block.questions:x}"]
            for arm, region in sorted(self.absent.items())
            for block in region.within(Block(0, ANY_SAMPLE, asked))
        ]
        # The file that was made before some of its sample files went away is as good as it was.
        for file in self.graded.holding_all(start, stop, asked) if absent else ():
            made_from = file.contents.sources
            if made_from and made_from.grading == sources.grading and set(made_from.stamps) >= set(stamps):
                return Slice(start, stop, file.path, made_from)
        name = f"q{start}-{stop}.{digest(*grading, stamps, *range(self.raises), *absent)}.h5"
        return Slice(start, stop, self.run.folder("verdicts", self.pair) / name, sources)

    def is_sampled_for(self, slice_: Slice) -> bool:
        return not any(left.within(slice_.window) for left in self.lacking.values())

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

    def wrote(self, derived: Path) -> None:
        """Keep the snapshot in step with a derived file that was made from it."""
        self._derived.add(derived.name)

    def replay_waves(self, pool: Pool) -> None:
        """Replay the rule of early exit on all graded traces, and keep the snapshot in step."""
        assert self.waves
        self.waves.replay(pool, members(self.questions))
        for stale in ("waves", "wanted", "missing", "open_cells", "_pool_digest"):
            self.__dict__.pop(stale, None)

    @cached_property
    def _pool_digest(self) -> str:
        config = self.run.config
        wanted = [
            [start, stop, f"{mask:x}"] for region in self.wanted.values() for start, stop, mask in region
        ]
        marks = self.run.manifest.marks_of(self.pair.model.label, self.pair.dataset.label)
        judge = self.pair.judge
        judging = judge and [
            judge.model,
            judge.former_models,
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
                *(f"{arm} {marks[arm]}" for arm in sorted(marks)),
            ],
            [config.analysis.model_dump(), list(config.mixes.items())],
            [self.pair.settings.base_temperature, self.pair.settings.seed],
            judging,
        )

    @property
    def pool_path(self) -> Path:
        return self.run.folder("pools", self.pair) / f"pool.{self._pool_digest}.h5"

    def rows_path(self, stage: Stage) -> Path:
        """Return the file of the pair's rows of the tables that `aggregate`, `vote` or `report` makes."""
        inputs = digest(self._pool_digest, None if stage == Stage.AGGREGATE else self.run.voting.model_dump())
        return self.run.folder("pools", self.pair) / f"{stage}.{inputs}.json"

    def has_rows(self, stage: Stage) -> bool:
        return self.has(self.pool_path) and self.has(self.rows_path(stage))
