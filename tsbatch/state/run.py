"""Lists every work item of a run and says whether it is done, from one listing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tsbatch.chain import CHAIN, Stage
from tsbatch.config.profile import JobKind
from tsbatch.names import digest, slug
from tsbatch.region import Region
from tsbatch.state.pair import PairState, Slice
from tsbatch.state.shards import Shard, ShardCutter
from tsbatch.store.questions import lost_question_files
from tsbatch.store.run import Run


@dataclass(frozen=True)
class WorkItem:
    """A work item is the work of one array task."""

    stage: Stage
    name: str
    """Unique within its stage, safe in a file name, and the same for as long as the config is."""
    model: str | None = None
    dataset: str | None = None
    shards: tuple[Shard, ...] = ()
    """The traces that an item of `generate` still lacks, with a shard for each arm."""
    done: bool = False
    scorer: str | None = None
    section: str | None = None
    """The section of the profile that has its resources, if that is not the section of its stage."""

    @property
    def kind(self) -> JobKind:
        """Say which resources it runs on. Only work items of one kind share an array."""
        return JobKind(self.section or self.stage.line.section, self.scorer or self.model)

    def is_of(self, model: str | None, dataset: str | None = None) -> bool:
        """Say whether it bears on this model or pair. On either side, None stands for all."""
        return all(
            None in names or names[0] == names[1] for names in ((self.model, model), (self.dataset, dataset))
        )

    @property
    def traces(self) -> int:
        return sum(shard.traces for shard in self.shards)

    def to_json(self) -> dict[str, Any]:
        shards = [shard.to_json() for shard in self.shards]
        rare = {key: value for key in ("scorer", "section") if (value := getattr(self, key))}
        return {"name": self.name, "model": self.model, "dataset": self.dataset, "shards": shards} | rare

    @classmethod
    def from_json(cls, stage: str, data: Mapping[str, Any]) -> "WorkItem":
        shards = tuple(map(Shard.from_json, data["shards"]))
        rare = {key: data[key] for key in ("scorer", "section") if key in data}
        return cls(Stage(stage), data["name"], data["model"], data["dataset"], shards, **rare)


def pair_name(pair_state: PairState) -> str:
    return f"{slug(pair_state.pair.model.label)}_{slug(pair_state.pair.dataset.label)}"


def slice_name(pair_state: PairState, slice_: Slice) -> str:
    return f"{pair_name(pair_state)}_q{slice_.start}-{slice_.stop}"


class RunState:
    """This is a snapshot of a whole run.

    Read the queue before making one, or an array task that ends in between will seem lost.
    """

    def __init__(self, run: Run, pilot: bool = False) -> None:
        """In the state of a `pilot`, the work items of `generate` hold only the pilot's traces."""
        self.run, self.pilot = run, pilot
        self.pairs = {(pair.model.label, pair.dataset.label): PairState(run, pair) for pair in run.pairs}
        self._items: dict[Stage, list[WorkItem]] = {}

    def after_work(self) -> "RunState":
        """Return a snapshot of the same samples that knows of the files derived from them since."""
        later = RunState(self.run, self.pilot)
        later.pairs = {names: pair_state.after_work() for names, pair_state in self.pairs.items()}
        return later

    def of_model(self, model: str) -> dict[str, PairState]:
        """Return the states of one model's pairs, by data set."""
        return {dataset: pair_state for (name, dataset), pair_state in self.pairs.items() if name == model}

    @cached_property
    def shards(self) -> list[Shard]:
        """List every shard that is wanted, done or not."""
        return [shard for model in self.run.config.models for shard in self._shards_of(model.label)]

    def _shards_of(self, model: str) -> Iterator[Shard]:
        datasets = self.of_model(model)
        first = next(iter(datasets.values()))
        cutter = ShardCutter(
            model,
            {name: pair_state.questions for name, pair_state in datasets.items()},
            first.pair.settings.shard_traces or self.run.manifest.models[model].shard_traces,
            first.pair.settings.shard_samples,
        )
        if first.waves is None:
            for arm, wanted in self.wanted_of(model).items():
                yield from cutter.shards(arm, wanted)
        elif first.waves.rule.stops_cells_alone:
            for arm, count in first.waves.rule.counts.items():
                yield from cutter.shards_in_waves({arm: count})
        else:
            yield from cutter.shards_in_waves(first.waves.rule.counts)

    def wanted_of(self, model: str) -> dict[str, dict[str, Region]]:
        """Return a model's wanted traces, by arm and data set."""
        datasets = self.of_model(model)
        arms = next(iter(datasets.values())).source.wanted
        return {
            arm: {name: pair_state.source.wanted[arm] for name, pair_state in datasets.items()}
            for arm in arms
        }

    def missing_of(self, shard: Shard) -> Shard:
        """Cut a shard down to the wanted traces that no whole file has. It may be from an older config."""
        regions = {}
        for dataset, region in shard.regions.items() if self._can_draw(shard.model) else ():
            pair_state = self.pairs.get((shard.model, dataset))
            missing = pair_state and (
                pair_state.source.open_cells if shard.in_waves else pair_state.source.missing
            )
            if missing and shard.arm in missing and (left := region & missing[shard.arm]):
                regions[dataset] = left
        return Shard(shard.name, shard.model, shard.arm, regions, shard.in_waves and bool(self.in_waves))

    @cached_property
    def in_waves(self) -> dict[tuple[str, str], PairState]:
        """Return the pairs whose cells are drawn in waves."""
        return {names: pair_state for names, pair_state in self.pairs.items() if pair_state.waves}

    @property
    def to_replay(self) -> dict[tuple[str, str], PairState]:
        """Return the pairs in which `aggregate` may yet find that some cells need more traces."""
        return {names: p for names, p in self.in_waves.items() if not p.has_rows(Stage.AGGREGATE)}

    def _can_draw(self, model: str) -> bool:
        """Say whether to draw a model's missing traces. Without its weights, absent ones must stay so."""
        record = self.run.manifest.models.get(model)
        return (
            not record or record.has_weights or not all(p.is_sampled for p in self.of_model(model).values())
        )

    @property
    def to_redraw(self) -> dict[tuple[str, str], PairState]:
        """Return the pairs whose absent traces a launch or a `resubmit` would draw again."""
        return {
            names: p
            for names, p in self.pairs.items()
            if p.source.missing and p.absent_traces and self._can_draw(names[0])
        }

    def work_items(self, stage: Stage) -> list[WorkItem]:
        """List a stage's work items. One is done only if all that it stands on is done too."""
        if stage not in self._items:
            self._items[stage] = Stage(stage).function("items")(self)
        return self._items[stage]

    def unfinished(self, stage: Stage) -> list[WorkItem]:
        return [item for item in self.work_items(stage) if not item.done]

    def ready_for_network(self) -> list[Stage]:
        """List the stages that call a server, and have the inputs for some of their unfinished work."""

        def is_ready(item: WorkItem) -> bool:
            awaited = (other for stage in item.stage.line.inputs for other in self.unfinished(stage))
            return not any(other.is_of(item.model, item.dataset) for other in awaited)

        stages = (stage for stage in CHAIN if stage.line.section == "network")
        return [stage for stage in stages if any(map(is_ready, self.unfinished(stage)))]

    def to_do(self, stage: Stage, will_sample: bool) -> list[WorkItem]:
        """List a stage's work for a command that will draw the missing traces, or for one that will not.

        Absent traces hold nothing back. But once they are drawn again, their pair's later stages follow.
        """
        if stage == Stage.GENERATE:
            lacking = {model for (model, _), pair_state in self.pairs.items() if not pair_state.is_sampled}
            return [item for item in self.unfinished(stage) if will_sample or item.model in lacking]
        redrawn = self.to_redraw if will_sample else {}
        return [i for i in self.work_items(stage) if not i.done or (i.model, i.dataset) in redrawn]

    @property
    def complete(self) -> bool:
        return self.is_whole and not any(map(self.unfinished, CHAIN))

    @property
    def is_whole(self) -> bool:
        """Say whether the run still has its questions, and the samples of all that it has graded."""
        return not (self.absences() or lost_question_files(self.run))

    @property
    def results_digest(self) -> str:
        """Return a digest of the rows that there are to join now."""
        return digest(
            [
                [*names, pair_state.rows_path(stage).name if pair_state.has_rows(stage) else None]
                for names, pair_state in self.pairs.items()
                for stage in (Stage.AGGREGATE, Stage.VOTE)
            ],
            # The report follows a training by these, though no row holds them.
            *([model.step, model.series] for model in self.run.config.models if model.step is not None),
        )

    def gaps(self) -> list[str]:
        """Write a line for each pair that lacks samples."""
        return [pair_state.source.gap for pair_state in self.pairs.values() if not pair_state.is_sampled]

    def absences(self) -> list[str]:
        """Write a line for each pair that has absent traces."""
        return [
            describe_absence(pair_state) for pair_state in self.pairs.values() if pair_state.absent_traces
        ]


def describe_absence(pair_state: PairState) -> str:
    return (
        f"{pair_state.absent_traces:,} traces of {pair_state.pair} are absent from samples/. "
        "Their verdicts are here, so only their text is gone"
    )
