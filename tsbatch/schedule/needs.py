"""What to submit: the work that is neither on disk nor in the queue. Pure, given a board and a survey."""

from dataclasses import dataclass, field, replace

from tsbatch.config.cluster import Profile
from tsbatch.schedule.board import Board, Claims, Task
from tsbatch.schedule.failures import failure_of, is_hopeless
from tsbatch.schedule.ledger import Goal
from tsbatch.stages.survey import STAGES, Survey, Unit
from tsbatch.store.results import read_index

FOLLOW_UPS = ("verify", "aggregate", "vote")
_MAY_COME_FROM_A_PROMPT = ("error", "gpu_memory", "host_memory", "hang")


@dataclass
class Needs:
    batches: list[list[Unit]] = field(default_factory=list)
    """Each of one stage and one model, after all that it depends on."""
    withdrawn: list[Task] = field(default_factory=list)
    """Queued tasks to cancel: they can never start, or would start before their new inputs are there."""
    kept: list[Task] = field(default_factory=list)
    given_up: list[Unit] = field(default_factory=list)
    outdated: int = 0
    """How many are withdrawn because they ask for other resources than the profile now does."""


def find_needs(
    board: Board, survey: Survey, goal: Goal, session: str, profile: Profile | None = None
) -> Needs:
    """With a `profile`, tasks that wait with other resources are replaced."""
    return _Search(board, survey, goal, session, profile).needs


def by_dataset(unit: Unit) -> list[Unit]:
    """A generate unit, cut into one for each of its data sets. They keep its name."""
    pieces = []
    for name in dict.fromkeys(name for shard in unit.shards for name in shard.regions):
        shards = (replace(s, regions={name: s.regions[name]}) for s in unit.shards if name in s.regions)
        pieces.append(replace(unit, shards=tuple(shards)))
    return pieces


class _Search:
    def __init__(
        self, board: Board, survey: Survey, goal: Goal, session: str, profile: Profile | None
    ) -> None:
        self.board, self.survey, self.goal, self.session = board, survey, goal, session
        self.needs = Needs()
        outdated: dict[str, bool] = {}
        for task in (task for task in board.live if task.job.stage in STAGES and not task.job.is_local):
            if task.job.name not in outdated:
                is_asked = task.job.stage in goal.stages and not goal.pilot
                outdated[task.job.name] = bool(profile and is_asked and task.is_outdated(profile))
            is_outdated = task.is_pending and outdated[task.job.name]
            self.needs.outdated += is_outdated
            (self.needs.withdrawn if is_outdated or task.is_dead_end else self.needs.kept).append(task)
        self.claims = Claims(task for task in self.needs.kept if task.job.stage == "generate")
        self.blocked = {names for names, progress in survey.progress.items() if progress.lost_imports}
        """(model, dataset) that cannot finish as things stand."""
        models = [model.label for model in survey.run.config.models]
        fresh = {model: self._generate(model) for model in models}
        follow_ups = {model: self._follow_ups(model, bool(fresh[model])) for model in models}
        # Should the queue be too small for everything: first what is ready, then the GPUs, then the rest.
        batches = [batch for model in models if not fresh[model] for batch in follow_ups[model]]
        batches += [fresh[model] for model in models]
        batches += [batch for model in models if fresh[model] for batch in follow_ups[model]]
        self.needs.batches = list(filter(None, batches))
        self._report()

    def _is_worth_a_try(self, unit: Unit) -> bool:
        if is_hopeless([task for task in self.board.history(unit) if not task.is_live], self.session):
            self.needs.given_up.append(unit)
            return False
        return True

    def _generate(self, model: str) -> list[Unit]:
        units = []
        for whole in self.survey.unfinished("generate"):
            if whole.model == model and (rest := self.claims.rest_of(whole)).shards:
                for unit in self._pieces(rest):
                    if "generate" in self.goal.stages and self._is_worth_a_try(unit):
                        units.append(unit)
                    else:
                        self.blocked |= {(model, name) for shard in unit.shards for name in shard.regions}
        return units

    def _pieces(self, unit: Unit) -> list[Unit]:
        """If the prompts of one data set may be what broke the engine, each is retried by itself."""
        tries = [task for task in self.board.history(unit) if task.job.session == self.session]
        if tries and len(pieces := by_dataset(unit)) > 1:
            failures = (failure_of(task) for task in tries if not task.is_live)
            if any(failure and failure.kind in _MAY_COME_FROM_A_PROMPT for failure in failures):
                return pieces
        return [unit]

    def _queued(self, stage: str, model: str | None, is_stale: bool) -> set[str]:
        """The names of the units that queued tasks will see to."""
        tasks = [task for task in self.needs.kept if task.job.stage == stage and task.model == model]
        if not is_stale:
            return {task.name for task in tasks}
        pending = {task for task in tasks if task.is_pending}
        self.needs.withdrawn += [task for task in tasks if task in pending]
        self.needs.kept = [task for task in self.needs.kept if task not in pending]
        return set()

    def _follow_ups(self, model: str, is_stale: bool) -> list[list[Unit]]:
        batches = []
        for stage in (stage for stage in FOLLOW_UPS if stage in self.goal.stages):
            queued, units = self._queued(stage, model, is_stale), []
            for unit in self.survey.unfinished(stage):
                if (
                    unit.model == model
                    and unit.name not in queued
                    and (model, unit.dataset) not in self.blocked
                ):
                    if self._is_worth_a_try(unit):
                        units.append(unit)
                    else:
                        self.blocked.add((model, unit.dataset or ""))
            batches.append(units)
            is_stale = is_stale or bool(units)
        return batches

    def _report(self) -> None:
        if "report" not in self.goal.stages:
            return
        queued = self._queued("report", None, is_stale=bool(self.needs.batches))
        (unit,) = self.survey.units("report")
        has_results = any(progress.has_rows("vote") for progress in self.survey.progress.values())
        is_behind = has_results and read_index(self.survey.run).get("report") != self.survey.results_digest
        is_coming = bool(self.needs.batches or self.needs.kept) and len(self.blocked) < len(
            self.survey.progress
        )
        if not queued and (is_behind or is_coming) and self._is_worth_a_try(unit):
            self.needs.batches.append([unit])
