"""Cut the wanted traces into shards, one for each array task. No file is touched."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from math import ceil
from typing import Any

from tsbatch.names import slug
from tsbatch.region import Block, Region, mask_of, members
from tsbatch.store.samples.names import Totals

ASSUMED_TOKENS_PER_SECOND = 5000
"""Only sizes the first shards; `launch --pilot` measures the real rate."""
FASTEST_TOKENS_PER_SECOND = 100_000
"""A small model comes near this on traces of up to `_SHORT_TRACE` tokens. Twice their length halves it."""
_SHORT_TRACE = 200
SHORTEST_TASK_SECONDS = 600
"""An engine takes up to a minute to start, so it should then sample for at least this long."""
_TOKENS_THAT_SHOW_A_PACE = 50_000
FEWEST_SAMPLES = 128
"""Past this, shards are split by question instead, so that a cached prompt still serves many samples."""
FULLER_IN_WAVES = 2
"""A shard in waves holds this many times `shard_traces`, as most of its cells stop long before their end."""
PILOT_TRACES = (128, 2048)
"""The pilot of a model aims at a tenth of its traces, within these bounds."""


@dataclass(frozen=True)
class Shard:
    """A shard is the traces of one model and one arm that one array task draws."""

    name: str
    model: str
    arm: str
    regions: Mapping[str, Region]
    """By data set; none is empty."""
    in_waves: bool = False
    """With early exit, the task takes each of these cells to its stop. `regions` is the most it draws."""

    @cached_property
    def traces(self) -> int:
        return sum(region.traces for region in self.regions.values())

    @property
    def is_pilot(self) -> bool:
        return self.name.endswith("_pilot")

    def minus(self, taken: Mapping[str, Region]) -> "Shard":
        if not taken:
            return self
        left = {
            name: region - taken[name] if name in taken else region for name, region in self.regions.items()
        }
        return replace(self, regions={name: region for name, region in left.items() if region})

    def to_json(self) -> dict[str, Any]:
        regions = {
            name: [[start, stop, f"{questions:x}"] for start, stop, questions in region]
            for name, region in self.regions.items()
        }
        names = {"name": self.name, "model": self.model, "arm": self.arm}
        return {**names, "regions": regions, "in_waves": self.in_waves}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Shard":
        regions = {
            name: Region.of(Block(start, stop, int(questions, 16)) for start, stop, questions in blocks)
            for name, blocks in data["regions"].items()
        }
        return cls(data["name"], data["model"], data["arm"], regions, data.get("in_waves", False))


def traces_per_shard(time_limit: float, trace_tokens: float) -> int:
    """Count the traces that fill half of a time limit in seconds, at the assumed rate.

    Where the fastest engine would be through with those too soon to be worth its start, count more.
    """
    fastest = FASTEST_TOKENS_PER_SECOND * min(1, _SHORT_TRACE / trace_tokens)
    tokens = max(time_limit / 2 * ASSUMED_TOKENS_PER_SECOND, _shortest_task(time_limit) * fastest)
    return max(1, int(tokens / trace_tokens))


def _shortest_task(time_limit: float) -> float:
    return min(SHORTEST_TASK_SECONDS, time_limit / 2)


def shards_per_engine(traces: int, drawn: Iterable[Totals], time_limit: float) -> int:
    """Count the shards of so many traces that an engine draws in the least time that is worth its start.

    `drawn` has the totals so far for each arm and data set of the model, and the slowest sets the pace.
    Until they show one, the answer is 1.
    """
    timed = [totals for totals in drawn if totals.traces and totals.milliseconds]
    if sum(totals.tokens for totals in timed) < _TOKENS_THAT_SHOW_A_PACE:
        return 1
    seconds = traces * max(totals.milliseconds / totals.traces for totals in timed) / 1000
    return max(1, int(_shortest_task(time_limit) / seconds))


class ShardCutter:
    """This cuts one model's arms into shards. The cuts depend on the config alone, not on what is done."""

    def __init__(
        self, model: str, questions: Mapping[str, int], shard_traces: int, shard_samples: int | None = None
    ) -> None:
        """`questions` holds the mask of each data set's questions."""
        self._model = model
        self._questions = [(name, number) for name, mask in questions.items() for number in members(mask)]
        self._shard_traces = shard_traces
        self._shard_samples = shard_samples
        self._groups: dict[int, list[dict[str, int]]] = {}

    def shards(self, arm: str, wanted: Mapping[str, Region]) -> Iterator[Shard]:
        """Yield shards that hold each wanted trace once."""
        samples = max((region.blocks[-1].stop for region in wanted.values() if region), default=0)
        for start, stop in self._sample_ranges(samples):
            groups = self._question_groups(
                ceil(len(self._questions) / max(1, self._shard_traces // (stop - start)))
            )
            for number, group in enumerate(groups):
                regions = {
                    name: region
                    for name, mask in group.items()
                    if name in wanted and (region := wanted[name].within(Block(start, stop, mask)))
                }
                if regions:
                    name = f"{slug(self._model)}_T{slug(arm)}_s{start}-{stop}"
                    yield Shard(name + (f"_g{number}" if len(groups) > 1 else ""), self._model, arm, regions)

    def shards_in_waves(self, counts: Mapping[str, int]) -> Iterator[Shard]:
        """Yield shards of whole cells, for arms that stop together. Those of one task share their name."""
        traces = len(self._questions) * sum(counts.values())
        groups = self._question_groups(ceil(traces / (FULLER_IN_WAVES * self._shard_traces)))
        arms = f"_T{slug(next(iter(counts)))}" if len(counts) == 1 else ""
        for number, group in enumerate(groups):
            name = f"{slug(self._model)}{arms}_waves" + (f"_g{number}" if len(groups) > 1 else "")
            for arm, count in counts.items():
                regions = {dataset: Region((Block(0, count, mask),)) for dataset, mask in group.items()}
                yield Shard(name, self._model, arm, regions, in_waves=True)

    def _sample_ranges(self, samples: int) -> Iterator[tuple[int, int]]:
        step = self._shard_samples
        if step is None:
            most = max(self._shard_traces // len(self._questions), min(FEWEST_SAMPLES, self._shard_traces))
            step = ceil(samples / ceil(samples / most)) if samples else 1
        return ((start, min(start + step, samples)) for start in range(0, samples, step))

    def _question_groups(self, count: int) -> list[dict[str, int]]:
        """Cut the questions evenly into `count` groups, or into single ones if there are fewer."""
        if count not in self._groups:
            total = len(self._questions)
            edges = sorted({total * i // count for i in range(count + 1)})
            self._groups[count] = [_masks(self._questions[start:stop]) for start, stop in pairwise(edges)]
        return self._groups[count]


def _masks(questions: Sequence[tuple[str, int]]) -> dict[str, int]:
    by_dataset = groupby(questions, key=lambda question: question[0])
    return {name: mask_of(number for _, number in group) for name, group in by_dataset}


def pilot_shards(model: str, wanted: Mapping[str, Mapping[str, Region]]) -> list[Shard]:
    """Choose the first few samples at every arm and data set, by which `wanted` is keyed.

    Lengths differ most between questions, so the pilot takes as many as it can. Where it cannot take all,
    each arm gets different ones, spread evenly, as files are often sorted by difficulty.
    """
    regions = [region for by_dataset in wanted.values() for region in by_dataset.values() if region]
    first_round = sum(region.blocks[0].questions.bit_count() for region in regions)
    deepest = max(region.blocks[-1].stop for region in regions)
    fewest, most = PILOT_TRACES
    traces = min(most, max(fewest, sum(region.traces for region in regions) // 10))
    # Two samples of a question are the fewest that show how much they vary, and how they compress.
    samples = max(2, min(ceil(traces / first_round), deepest // 4))
    share = min(1, traces / (first_round * min(2, deepest)))
    shards = []
    for number, (arm, by_dataset) in enumerate(wanted.items()):
        first = {}
        for name, region in by_dataset.items():
            if region:
                questions = members(region.blocks[0].questions)
                count = min(len(questions), max(4, round(share * len(questions))))
                places = (
                    int((i + (number + 0.5) / len(wanted)) * len(questions) / count) for i in range(count)
                )
                first[name] = region.within(Block(0, samples, mask_of(questions[at] for at in places)))
        if first:
            shards.append(Shard(f"{slug(model)}_T{slug(arm)}_pilot", model, arm, first))
    return shards
