"""Puts together the forecast of each model, and of the whole run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from statistics import fmean

from tsbatch.analysis.tables.judging import FILLING_MARGIN
from tsbatch.chain import Stage
from tsbatch.config.profile import Profile, Resources
from tsbatch.errors import InputError
from tsbatch.forecast.disk import derived_bytes, sample_bytes
from tsbatch.forecast.estimate import Estimate, share_of, sum_over
from tsbatch.forecast.pilot import ArmPilot, graded_cells, length, read_pilot, shards_left
from tsbatch.forecast.settling import DrawnShare, drawn_shares
from tsbatch.forecast.timing import PilotPace, makespan
from tsbatch.grouping import grouped
from tsbatch.region import Block
from tsbatch.runners.gpus import GpuLayout
from tsbatch.runners.missing import in_bundles, shards_per_task
from tsbatch.state.run import RunState
from tsbatch.state.shards import Shard
from tsbatch.store.run import Run
from tsbatch.store.samples import read_provenance, tokens_a_step

_USUAL_BATCH = 512
"""For an engine that does not say. A batch size moves only the optimistic end of a range."""
_ALL = DrawnShare(Estimate.exactly(1), Estimate.exactly(1))


@dataclass(frozen=True)
class Cost:
    """A cost covers the whole run, the pilot included. Only `wall_seconds` counts from now."""

    traces: int
    tokens: Estimate
    cut_off: Estimate
    """The share of traces that reach `max_tokens`."""
    gpu_hours: Estimate
    """If the model ran without a GPU, these are hours of the machine."""
    wall_seconds: Estimate
    """The time for loading and sampling, with no wait in the queue."""
    sample_bytes: Estimate
    disk_bytes: Estimate
    """The samples, and all else in the run directory."""


@dataclass(frozen=True)
class ModelForecast:
    """This holds one model's cost, what its pilot showed, and advice on the size of its shards."""

    cost: Cost
    """The cost if the model had the cluster to itself, and no cell stopped early."""
    settled: Cost | None
    """The same with `early_exit: settled`. None if another early exit is on, or the pilot has no verdicts."""
    pilot_traces: int
    device: str | None
    tokens_a_step: float | None
    """The tokens that a trace gained in a step of the pilot, if the engine says."""
    load_seconds: float
    time_limit: int
    shards: int
    longest_shard_seconds: float
    shard_traces: int
    """So many traces of the slowest arm fill half the time limit."""


@dataclass(frozen=True)
class Forecast:
    """A forecast holds the cost of each model, and of the run."""

    models: dict[str, ModelForecast]
    total: Cost
    """The cost if no cell stops early."""
    settled: Cost | None
    """The cost with `early_exit: settled`, whether or not it is on, if every model has that forecast."""
    is_upper_bound: bool
    """Early exit is on, so `total` is the most that the run can cost."""
    not_graded: list[str]
    """For each model whose pilot could not be graded here, the reason."""
    scoring_hours: dict[str, float | None] = field(default_factory=dict)
    """By reward model, the hours on one device for all traces of `total`. None if it scored no pilot."""

    @property
    def expected(self) -> Cost:
        """Return the cost of the run as its config stands, or the most that it can be."""
        return (self.is_upper_bound and self.settled) or self.total


def forecast(
    run: Run,
    profile: Profile | None,
    attempts: Mapping[str, Sequence[float]],
    layouts: Mapping[str, GpuLayout] | None = None,
) -> Forecast:
    """Forecast the run. `attempts` holds, by model, the seconds of each attempt to generate so far.

    `layouts` holds how each model's pilot used its GPUs. By default that is as the profile says.
    """
    run_state, mode = RunState(run), run.config.early_exit or None
    can_settle = not run.config.stopping.is_biased
    left = shards_left(run, None if can_settle else mode)
    left_if_settled = shards_left(run, "settled") if can_settle else []
    models, in_full, if_settled, not_graded = {}, [], [], []
    for label in (model.label for model in run.config.models):
        pilots, seconds = list(read_pilot(run_state, label)), attempts.get(label, ())
        layout = (layouts or {}).get(label)
        per_task = shards_per_task(run_state, label, profile) if profile else 1
        shards = [shard for shard in left if shard.model == label]
        full, settled = _Model(pilots, shards, per_task, profile, seconds, layout), None
        in_full.append(full)
        try:
            if can_settle:
                shards = [shard for shard in left_if_settled if shard.model == label]
                settled = _Model(
                    pilots, shards, per_task, profile, seconds, layout, _drawn_if_settled(run, pilots)
                )
                if_settled.append(settled)
        except InputError as error:
            not_graded.append(f"{label}: {error}")
        models[label] = (settled if mode and settled else full).forecast(
            full.cost, settled.cost if settled else None
        )
    total_if_settled = _total(run, if_settled, profile) if len(if_settled) == len(in_full) else None
    total = _total(run, in_full, profile)
    scoring = {
        each.name: each.seconds / each.done * total.traces / 3600 if each.done else None
        for each in Stage.SCORE.function("progress")(run_state)
        if run.config.scorers[each.name].model
    }
    return Forecast(models, total, total_if_settled, bool(mode), not_graded, scoring)


def _by_pair(pilots: Sequence[ArmPilot]) -> list[list[ArmPilot]]:
    return list(grouped(pilots, lambda pilot: pilot.pair_state).values())


def _drawn_if_settled(run: Run, pilots: Sequence[ArmPilot]) -> dict[ArmPilot, DrawnShare]:
    shares: dict[ArmPilot, DrawnShare] = {}
    for of_pair in _by_pair(pilots):
        judge = of_pair[0].pair_state.pair.judge
        filled_below = FILLING_MARGIN * judge.max_rate if judge else 0
        shares |= zip(
            of_pair, drawn_shares(run.config.settled_rule, graded_cells(of_pair), filled_below), strict=True
        )
    return shares


def _total(run: Run, models: Sequence["_Model"], profile: Profile | None) -> Cost:
    costs = [model.cost for model in models]
    traces = sum(cost.traces for cost in costs)
    questions = sum(path.stat().st_size for path in (run.path / "questions").rglob("*") if path.is_file())
    return Cost(
        traces=traces,
        tokens=Estimate.total(cost.tokens for cost in costs),
        cut_off=Estimate.total(cost.cut_off * (cost.traces / traces) for cost in costs),
        gpu_hours=Estimate.total(cost.gpu_hours for cost in costs),
        wall_seconds=_wall_seconds([task for model in models for task in model.tasks], profile),
        sample_bytes=Estimate.total(cost.sample_bytes for cost in costs),
        disk_bytes=Estimate.total(cost.disk_bytes for cost in costs) + Estimate.exactly(questions),
    )


def _wall_seconds(tasks: Sequence[Estimate], profile: Profile | None) -> Estimate:
    return makespan(tasks, profile.parallel("generate") if profile else 1)


class _Model:
    """This works out one model's forecast, from its pilot and the shards that are left."""

    def __init__(
        self,
        pilots: list[ArmPilot],
        shards: list[Shard],
        per_task: int,
        profile: Profile | None,
        attempts: Sequence[float],
        of_pilot: GpuLayout | None,
        drawn: Mapping[ArmPilot, DrawnShare] | None = None,
    ) -> None:
        """If cells stop early, `drawn` holds the share of each arm that will be drawn, the pilot included."""
        self.pilots, self.shards, self.profile = pilots, shards, profile
        self.per_task = per_task
        """The shards that one array task takes."""
        self.model = pilots[0].pair_state.pair.model
        self.resources = profile.resources("generate", self.model.label) if profile else Resources()
        gpus = self.resources.gpu_count
        self.layout = GpuLayout(max(1, gpus), self.resources.gpus_per_engine if gpus else None, max(1, gpus))
        self.of_pilot = of_pilot or self.layout
        if not profile or replace(self.layout, held=self.of_pilot.held) == self.of_pilot:
            self.layout = self.of_pilot  # the same request will get the same GPUs again
        self.provenance = read_provenance(pilots[0].files[0])
        self.lengths = {
            (pilot.pair_state.pair.dataset.label, pilot.arm): pilot.mean(length) for pilot in pilots
        }
        self.blocks: dict[tuple[str, str], list[Block]] = {names: [] for names in self.lengths}
        for shard in shards:
            for dataset, region in shard.regions.items():
                self.blocks[dataset, shard.arm] += region
        self.left = [sum(block.traces for block in blocks) for blocks in self.blocks.values()]
        self.shares = {
            names: _of_the_rest(drawn[pilot], len(pilot.rows), left) if drawn else _ALL
            for names, pilot, left in zip(self.blocks, pilots, self.left, strict=True)
        }
        """The share of the traces left that will be drawn, by data set and arm."""
        self.new_tokens = self._new_tokens()
        milliseconds = sum(file.totals.milliseconds for pilot in pilots for file in pilot.files)
        self.pilot_tokens = sum(pilot.drawn_tokens for pilot in pilots)
        self.pace = PilotPace(  # of one engine
            tokens=self.pilot_tokens / self.of_pilot.engines,
            seconds=max(1, milliseconds) / 1000 / self.of_pilot.at_work,
            longest=max(length(row) for pilot in pilots for row in pilot.rows),
            batch=int(self.provenance.get("batch_size", _USUAL_BATCH)),
        )
        self.load = max(0, sum(attempts) - self.pace.seconds) / max(1, len(attempts))
        self.spent = max(sum(attempts), self.pace.seconds)
        self.tasks = self._tasks()

    def _new_tokens(self) -> Estimate:
        means = list(zip(self.left, self.lengths.values(), strict=True))
        most = sum_over(means)
        weights = [left * mean.value / max(1, most.value) for left, mean in means]
        return most * Estimate.total(s.tokens * w for s, w in zip(self.shares.values(), weights, strict=True))

    def _tasks(self) -> list[Estimate]:
        """Forecast the seconds of each array task that is left."""
        tokens: dict[str, float] = defaultdict(float)
        for shard in self.shards:
            for dataset, region in shard.regions.items():
                names = dataset, shard.arm
                tokens[shard.name] += (
                    region.traces * self.shares[names].tokens.value * self.lengths[names].value
                )
        if self.profile:
            bundles = in_bundles(list(tokens.values()), self.per_task)
            return [self._with_loads(self._seconds(sum(bundle))) for bundle in bundles]
        # Here the model is loaded once, and all shards share its batches.
        return [Estimate.exactly(self.load) + self._seconds(sum(tokens.values()))] if tokens else []

    def _seconds(self, tokens: float) -> Estimate:
        """Forecast how long one task's engines take for these tokens together."""
        return self.pace.seconds_for(tokens / self.layout.engines) * (
            self.new_tokens * (1 / self.new_tokens.value)
        )

    def _with_loads(self, sampling: Estimate) -> Estimate:
        """Add the time to load the model, once for each attempt that the time limit makes necessary."""
        useful = max(self.resources.seconds - self.load, self.resources.seconds / 10)
        return Estimate(*(seconds + self.load * max(1, ceil(seconds / useful)) for seconds in sampling))

    def _shard_traces(self) -> int:
        by_arm = defaultdict(list)
        for pilot, mean in zip(self.pilots, self.lengths.values(), strict=True):
            by_arm[pilot.arm].append((mean.value, pilot.pair_state.questions.bit_count()))
        slowest = max(fmean(*zip(*means, strict=True)) for means in by_arm.values())
        limit = self.resources.seconds
        return max(1, int(self.pace.tokens_in(max(limit / 2 - self.load, limit / 10)) / slowest))

    def _sample_bytes(self, pilot: ArmPilot, names: tuple[str, str]) -> Estimate:
        share = self.shares[names].traces
        blocks = [
            b._replace(stop=b.start + ceil(share.value * (b.stop - b.start))) for b in self.blocks[names]
        ]
        return sample_bytes(pilot, blocks) * (share * (1 / share.value))

    @cached_property
    def cost(self) -> Cost:
        pilots = self.pilots
        traces = {
            pilot: sum(file.totals.traces for file in pilot.files) + round(left * share.traces.value)
            for pilot, left, share in zip(pilots, self.left, self.shares.values(), strict=True)
        }
        cut_off = [(traces[pilot], pilot.mean(lambda row: row.finish_reason == "length")) for pilot in pilots]
        samples = Estimate.total(map(self._sample_bytes, pilots, self.blocks))
        derived = Estimate.total(
            derived_bytes(of_pair, [traces[pilot] for pilot in of_pair]) for of_pair in _by_pair(pilots)
        )
        gpu_seconds = Estimate.total(self.tasks) * self.layout.held + Estimate.exactly(
            self.spent * self.of_pilot.held
        )
        return Cost(
            traces=sum(traces.values()),
            tokens=self.new_tokens + Estimate.exactly(self.pilot_tokens),
            cut_off=share_of(cut_off, sum(len(pilot.rows) for pilot in pilots)),
            gpu_hours=gpu_seconds * (1 / 3600),
            wall_seconds=_wall_seconds(self.tasks, self.profile),
            sample_bytes=samples,
            disk_bytes=samples + derived,
        )

    def forecast(self, in_full: Cost, if_settled: Cost | None) -> ModelForecast:
        """Put the model's two costs together with what holds for its shards as they are cut now."""
        return ModelForecast(
            cost=in_full,
            settled=if_settled,
            pilot_traces=sum(len(pilot.rows) for pilot in self.pilots),
            device=self.provenance.get("device"),
            tokens_a_step=tokens_a_step(file for pilot in self.pilots for file in pilot.files),
            load_seconds=self.load,
            time_limit=self.resources.seconds,
            shards=len({shard.name for shard in self.shards}),
            longest_shard_seconds=max((seconds.value for seconds in self.tasks), default=0),
            shard_traces=self._shard_traces(),
        )


def _of_the_rest(drawn: DrawnShare, in_pilot: int, left: int) -> DrawnShare:
    """Turn the shares of an arm's traces into shares of those that are left after the pilot."""

    def rest(share: float) -> float:
        return max(1, share * (in_pilot + left) - in_pilot) / max(1, left)

    return DrawnShare(*(Estimate(*map(rest, share)) for share in drawn)) if left else _ALL
