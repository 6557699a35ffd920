"""Decides what to submit: the work that is neither on disk nor in the queue.

`read_situation` gathers the facts. `decide` works on those alone, and touches neither the disk nor Slurm.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from math import ceil
from typing import TypeVar

from tsbatch.chain import CHAIN, GPU_SECTIONS, Stage
from tsbatch.config.profile import Profile
from tsbatch.runners.failures import Try, is_hopeless, read_try
from tsbatch.runners.gpu_hours import is_capped
from tsbatch.runners.jobs import Goal
from tsbatch.runners.queue import NAME_SEPARATOR, ArrayTask, Claims, Queue
from tsbatch.state.results import why_results_stay
from tsbatch.state.run import RunState, WorkItem
from tsbatch.state.shards import shards_per_engine
from tsbatch.store.results import read_index
from tsbatch.store.samples.names import Totals

Item = TypeVar("Item")

FOLLOW_UPS = CHAIN[1:-1]
"""These stages follow the sampling. The report is not one of them: it shows whatever results there are."""
_MAY_COME_FROM_A_PROMPT = ("error", "gpu_memory", "host_memory", "hang")


@dataclass(frozen=True)
class Situation:
    """A situation holds every fact about a run that bears on what to submit."""

    models: Sequence[str]
    """Their labels, in the order of the config."""
    pairs: Set[tuple[str, str]]
    unfinished: Sequence[WorkItem] = ()
    """The work items that are not done, from generate to vote."""
    open_to_more: Sequence[WorkItem] = ()
    """The work items that are done, but are to be done again if an optional input of theirs grows."""
    live: Sequence[ArrayTask] = ()
    """The array tasks that are running or pending."""
    tries: Mapping[tuple[Stage, str], Sequence[Try]] = field(default_factory=dict)
    """The ended tries of each work item, oldest first, by its stage and name."""
    lost_pairs: Set[tuple[str, str]] = frozenset()
    """The pairs that have lost imported samples, which no job can bring back."""
    is_report_behind: bool = False
    """There are results that the report does not show yet."""
    shards: Mapping[str, int] = field(default_factory=dict)
    """How many work items each model's generate tasks take, where that is not one."""
    closed_sections: Set[str] = frozenset()
    """The sections of the profile whose work is not to be submitted: it waits for the user."""


@dataclass
class Needs:
    """Needs are the changes to the queue that would get a goal done."""

    batches: list[list[WorkItem]] = field(default_factory=list)
    """The work to submit. A batch is of one stage, model and kind. It comes after those that it waits for."""
    withdrawn: list[ArrayTask] = field(default_factory=list)
    """The tasks to cancel: they can never start, or would start before their new inputs are there."""
    kept: list[ArrayTask] = field(default_factory=list)
    """The tasks that stay in the queue."""
    given_up: list[WorkItem] = field(default_factory=list)
    """The work that keeps failing, and is not submitted again."""
    outdated: int = 0
    """How many tasks are withdrawn because they ask for other resources than the profile now does."""
    closed_sections: set[str] = field(default_factory=set)
    """Those of the situation's closed sections that hold some work back."""


_REPORT = WorkItem(Stage.REPORT, Stage.REPORT)


def find_needs(
    queue: Queue, run_state: RunState, goal: Goal, session: str, profile: Profile, replaces: bool = True
) -> Needs:
    """Read the run's situation, and decide what it needs. Only if it `replaces` do outdated tasks go."""
    situation = read_situation(queue, run_state, goal, session)
    shards = {model: shards_per_task(run_state, model, profile) for model in situation.models}
    closed = set(GPU_SECTIONS if is_capped(queue.run, queue.jobs) else ())
    closed |= {"network"} if profile.network.login else set()
    situation = replace(situation, shards=shards, closed_sections=closed)
    return decide(situation, goal, session, profile if replaces else None)


def shards_per_task(run_state: RunState, model: str, profile: Profile) -> int:
    """Count a generate task's work items: one for each engine, or more if they are known to be quick."""
    resources = profile.resources("generate", model)
    items = [item for item in run_state.unfinished(Stage.GENERATE) if item.model == model]
    drawn = [
        sum((file.totals for file in files), Totals())
        for pair_state in run_state.of_model(model).values()
        for files in pair_state.files.values()
    ]
    largest = max((item.traces for item in items), default=1)
    return resources.engines * shards_per_engine(largest, drawn, resources.seconds)


def read_situation(queue: Queue, run_state: RunState, goal: Goal, session: str) -> Situation:
    """Gather from the queue and the disk what `decide` needs for this goal."""
    # Missing samples hold back the later stages, even if the goal is not to draw them.
    stages = [Stage.GENERATE, *(stage for stage in FOLLOW_UPS if stage in goal.stages)]
    unfinished = [item for stage in stages for item in run_state.to_do(stage, goal.samples)]
    has_results = (
        Stage.REPORT in goal.stages
        and any(pair_state.has_rows(Stage.VOTE) for pair_state in run_state.pairs.values())
        and not why_results_stay(run_state)
    )
    return Situation(
        models=[model.label for model in run_state.run.config.models],
        pairs=set(run_state.pairs),
        unfinished=unfinished,
        open_to_more=[
            item
            for stage in stages
            if stage.follows - stage.needs
            for item in run_state.work_items(stage)
            if item.done and item not in unfinished
        ],
        live=queue.live,
        tries={
            (item.stage, item.name): [read_try(t, session) for t in queue.history(item) if not t.is_live]
            for item in [*unfinished, _REPORT]
        },
        lost_pairs={
            names
            for names, pair_state in run_state.pairs.items()
            if pair_state.source.lost_files and not pair_state.is_sampled
        },
        is_report_behind=has_results and read_index(run_state.run).get("report") != run_state.results_digest,
    )


def decide(situation: Situation, goal: Goal, session: str, profile: Profile | None = None) -> Needs:
    """Decide what to submit, withdraw, keep and give up.

    Only failures in this `session` can make us give up. With a `profile`, pending tasks that ask for other
    resources are replaced.
    """
    decision = _Decision(situation, goal, session)
    decision.keep_or_withdraw(profile)
    needs = decision.needs
    needs.batches = [batch for batch in decision.sampling().values() if batch]
    for stage in FOLLOW_UPS:
        for model in (*situation.models, None) if stage in goal.stages else ():
            needs.batches += decision.follow_ups(stage, model)
    needs.batches = _by_urgency(needs.batches, situation.models)
    if decision.needs_report():
        needs.batches.append([_REPORT])
    return needs


def _by_urgency(batches: list[list[WorkItem]], models: Sequence[str | None]) -> list[list[WorkItem]]:
    """Put first the work that can start at once, then the sampling, and last the work that waits for it.

    The site's queue may be too small for everything. So one model's stages also stay together.
    """
    sampled = {batch[0].model for batch in batches if batch[0].shards}
    if any(batch[0].model is None for batch in batches):  # it stands between the stages of every model
        return batches
    return sorted(
        batches,
        key=lambda b: (1 if b[0].shards else 2 if b[0].model in sampled else 0, models.index(b[0].model)),
    )


def bundled(items: Sequence[WorkItem], shards: int) -> list[WorkItem]:
    """Join generate work items of one model, so that each array task has up to `shards` of them.

    A shard is sized for one engine. Joining them only now keeps the cuts the same whatever the profile is.
    """
    return [
        replace(
            bundle[0],
            name=NAME_SEPARATOR.join(item.name for item in bundle),
            shards=tuple(shard for item in bundle for shard in item.shards),
        )
        for bundle in in_bundles(items, shards)
    ]


def in_bundles(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Cut a list evenly into the fewest bundles of at most `most` items."""
    count = ceil(len(items) / most)
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def by_dataset(item: WorkItem) -> list[WorkItem]:
    """Cut a generate work item into one piece for each of its data sets. The pieces keep its name."""
    pieces = []
    for name in _datasets_of(item):
        shards = (replace(s, regions={name: s.regions[name]}) for s in item.shards if name in s.regions)
        pieces.append(replace(item, shards=tuple(shards)))
    return pieces


def _datasets_of(item: WorkItem) -> list[str]:
    return list(dict.fromkeys(name for shard in item.shards for name in shard.regions))


class _Decision:
    """This holds the steps of `decide`, and what each step leaves for the next."""

    def __init__(self, situation: Situation, goal: Goal, session: str) -> None:
        self.situation, self.goal, self.session = situation, goal, session
        self.needs = Needs()
        self.blocked: dict[Stage, set[tuple[str, str]]] = defaultdict(set)
        """By stage, the pairs for which it cannot finish. The stages that need it are not submitted."""
        self.blocked[Stage.GENERATE] |= situation.lost_pairs

    def keep_or_withdraw(self, profile: Profile | None) -> None:
        """Keep the live tasks that can still do their work as the profile asks, and withdraw the rest."""
        tasks = [task for task in self.situation.live if task.job.stage in CHAIN and not task.job.is_local]
        outdated_jobs, closed = set(), self.situation.closed_sections
        if profile and not self.goal.pilot:
            one_of_each = {task.job.name: task for task in tasks if task.job.stage in self.goal.stages}
            outdated_jobs = {name for name, task in one_of_each.items() if task.is_outdated(profile)}
        for task in tasks:
            if task.is_pending and task.job.name in outdated_jobs:
                self.needs.outdated += 1
                self.needs.withdrawn.append(task)
            elif task.is_dead_end or (task.is_pending and task.job.kind.section in closed):
                self.needs.withdrawn.append(task)
            else:
                self.needs.kept.append(task)

    def sampling(self) -> dict[str, list[WorkItem]]:
        """Return, by model, the work items for the missing traces that no kept task is going to draw."""
        claims = Claims(task for task in self.needs.kept if task.job.stage == Stage.GENERATE)
        sampling: dict[str, list[WorkItem]] = {model: [] for model in self.situation.models}
        for model, items in sampling.items():
            suspects: list[WorkItem] = []
            unclaimed = map(claims.rest_of, self._unfinished(Stage.GENERATE, model))
            for piece in (piece for item in unclaimed if item.shards for piece in self._pieces(item)):
                if self.goal.samples and self._is_worth_a_try(piece):
                    (suspects if self._may_break_an_engine(piece) else items).append(piece)
                else:
                    self.blocked[Stage.GENERATE] |= {(model, name) for name in _datasets_of(piece)}
            # A suspect stays alone, so that its failures count against no other work.
            items[:] = suspects + bundled(items, self.situation.shards.get(model, 1))
        return sampling

    def follow_ups(self, stage: Stage, model: str | None) -> list[list[WorkItem]]:
        """Return the batches of one stage for a model, or with None for the run as a whole."""
        coming = [
            item
            for batch in self.needs.batches
            if batch[0].stage in stage.follows and batch[0].is_of(model)
            for item in batch
        ]
        optional = [item for item in coming if item.stage not in stage.needs]
        again = [
            item
            for item in self.situation.open_to_more
            if (item.stage, item.model) == (stage, model)
            and any(new.is_of(model, item.dataset) for new in optional)
        ]
        queued, open_pairs = self._still_queued(stage, model, bool(coming)), self._open_pairs(stage)
        batches = defaultdict(list)
        for item in [*self._unfinished(stage, model), *again]:
            pairs = {names for names in open_pairs if item.is_of(*names)}
            if pairs and item.name not in queued:
                if self._is_worth_a_try(item):
                    batches[item.kind].append(item)
                else:
                    self.blocked[stage] |= pairs
        return list(batches.values())

    def _open_pairs(self, stage: Stage) -> set[tuple[str, str]]:
        """Return the pairs for which all that a stage needs can still finish."""
        return set(self.situation.pairs).difference(*(self.blocked[needed] for needed in stage.needs))

    def needs_report(self) -> bool:
        """Say whether to submit a report: none is queued, and there is or will be something new to show."""
        if Stage.REPORT not in self.goal.stages:
            return False
        if self._still_queued(Stage.REPORT, None, has_new_input=bool(self.needs.batches)):
            return False
        can_finish = bool(self._open_pairs(Stage.REPORT))
        will_have_results = can_finish and bool(self.needs.batches or self.needs.kept)
        return (self.situation.is_report_behind or will_have_results) and self._is_worth_a_try(_REPORT)

    def _unfinished(self, stage: Stage, model: str | None) -> list[WorkItem]:
        return [item for item in self.situation.unfinished if item.stage == stage and item.model == model]

    def _tries(self, item: WorkItem) -> list[Try]:
        """List the tries of a work item. For a piece of a shard, those are the tries of its data sets."""
        if not (tries := self.situation.tries.get((item.stage, item.name))):
            return []
        datasets = _datasets_of(item)
        return [tried for tried in tries if not datasets or tried.datasets.intersection(datasets)]

    def _is_worth_a_try(self, item: WorkItem) -> bool:
        """Say whether to submit a work item. If it keeps failing, it is noted as given up."""
        if item.kind.section in self.situation.closed_sections:
            self.needs.closed_sections.add(item.kind.section)
            return False
        if is_hopeless(self._tries(item), self.session):
            self.needs.given_up.append(item)
            return False
        return True

    def _pieces(self, item: WorkItem) -> list[WorkItem]:
        """Split a shard by data set if the prompts of one of them may be what broke the engine."""
        return by_dataset(item) if self._may_break_an_engine(item) else [item]

    def _may_break_an_engine(self, item: WorkItem) -> bool:
        failures = [tried.failure for tried in self._tries(item) if tried.session == self.session]
        return any(failure and failure.kind in _MAY_COME_FROM_A_PROMPT for failure in failures)

    def _still_queued(self, stage: Stage, model: str | None, has_new_input: bool) -> set[str]:
        """Return the names of the work items that kept tasks will see to.

        No task in the queue waits for new input. So if there is any, none counts, and the pending ones are
        withdrawn.
        """
        tasks = [task for task in self.needs.kept if task.job.stage == stage and task.model == model]
        if not has_new_input:
            return {task.name for task in tasks}
        pending = {task for task in tasks if task.is_pending}
        self.needs.withdrawn += [task for task in tasks if task in pending]
        self.needs.kept = [task for task in self.needs.kept if task not in pending]
        return set()
