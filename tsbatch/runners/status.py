"""Works out what `tsbatch status` shows, from the queue and one listing of the run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from tsbatch.chain import CHAIN, GPU_SECTIONS, Stage
from tsbatch.control import Progress
from tsbatch.grouping import grouped
from tsbatch.runners.failures import Failure, failure_of
from tsbatch.runners.gpu_hours import gpu_hours, is_capped
from tsbatch.runners.jobs import read_profile, stop_marker
from tsbatch.runners.preview import Shares, cut_off_warnings, notes_on, preview
from tsbatch.runners.queue import NAME_SEPARATOR, ArrayTask, Claims, Queue
from tsbatch.runners.slurm.fixes import fix_for
from tsbatch.runners.slurm.squeue import accounted_failures
from tsbatch.state.outlook import Outlook, outlook_of
from tsbatch.state.pair import PairState
from tsbatch.state.results import stored_tables
from tsbatch.state.run import RunState, WorkItem
from tsbatch.store.files import FORMAT
from tsbatch.store.questions import lost_question_files
from tsbatch.store.samples import tokens_a_step
from tsbatch.store.samples.names import Kind, Totals
from tsbatch.text import rough_number, three_digits

STATES = ("done", "running", "pending", "failed")


@dataclass(frozen=True)
class Failed:
    """This joins an unfinished work item to the array task that last tried it, and to its failure."""

    item: WorkItem
    task: ArrayTask
    failure: Failure


class Status:
    """A status says of every work item whether it is done, running, pending or failed, and sums up."""

    def __init__(self, queue: Queue) -> None:
        self.queue, self.run = queue, queue.run
        self.run_state = RunState(queue.run)
        self.profile = read_profile(self.run)
        self.is_cancelled = stop_marker(self.run).exists()
        self.failed: list[Failed] = []
        in_use = (stage for stage in CHAIN if stage == Stage.GENERATE or self.run_state.work_items(stage))
        self.states = {stage: list(self._states(stage)) for stage in in_use}
        self._add_failed_advance()
        self._ask_accounting()

    def _add_failed_advance(self) -> None:
        """Add the failure of the last advance job, while the run still needs one."""
        task = next((task for task in reversed(self.queue.tasks) if task.job.stage == Stage.ADVANCE), None)
        matters = not (self.complete or self.is_cancelled or self.queue.queue_error)
        if task and matters and not task.is_live and (failure := failure_of(task)):
            self.failed.append(Failed(task.job.work_item(task.index), task, failure))

    def _states(self, stage: Stage) -> Iterator[tuple[WorkItem, str]]:
        live = [task for task in self.queue.live if task.job.stage == stage]
        running = [task for task in live if not task.is_pending]
        # By traces and not by name, as the config may have been cut anew since the tasks were submitted.
        claims = (
            {"running": Claims(running), "pending": Claims(live)} if stage == Stage.GENERATE and live else {}
        )
        names = {task.name: "pending" for task in live} | {task.name: "running" for task in running}
        for item in self.run_state.work_items(stage):
            claimed = (state for state, claim in claims.items() if claim.rest_of(item).traces < item.traces)
            if item.done:
                yield item, "done"
            else:
                yield item, names.get(item.name) or next(claimed, None) or self._ended(item)

    def _ended(self, item: WorkItem) -> str:
        """Return the state of unfinished work that has no live task, and note its failure if any.

        If the queue could not be read, no Slurm task is known to have failed.
        """
        history = self.queue.history(item)
        if not history or (self.queue.queue_error and not history[-1].job.is_local):
            return "pending"
        if failure := failure_of(history[-1]):
            self.failed.append(Failed(item, history[-1], failure))
        return "failed" if failure else "pending"

    def _ask_accounting(self) -> None:
        """Ask Slurm's accounting about tasks that died without a word and have since been forgotten."""

        def is_unexplained(failed: Failed) -> bool:
            task = failed.task
            is_vague = failed.failure.kind in ("killed", "cancelled") and not self.is_cancelled
            return is_vague and not task.entry and not task.job.is_local and task.job.belongs_to(self.run)

        if jobs := [failed.task.job for failed in self.failed if is_unexplained(failed)]:
            kinds = accounted_failures(jobs)
            for number, failed in enumerate(self.failed):
                kind = kinds.get(failed.task.job.task_id(failed.task.index))
                if kind and (failure := failure_of(failed.task, kind)):
                    self.failed[number] = Failed(failed.item, failed.task, failure)

    @property
    def complete(self) -> bool:
        is_done = all(state == "done" for states in self.states.values() for _, state in states)
        return is_done and self.run_state.is_whole

    def counts(self, stage: Stage) -> dict[str, int]:
        found = Counter(state for _, state in self.states[stage])
        return {"total": len(self.states[stage])} | {state: found[state] for state in STATES}

    @cached_property
    def _outlooks(self) -> dict[tuple[str, str], Outlook]:
        """Estimate, for each pair with early exit, how many traces it will want in the end."""
        return {names: outlook_of(state) for names, state in self.run_state.in_waves.items()}

    def _saved_and_wanted(self, pair_state: PairState, arm: str) -> tuple[int, int]:
        if outlook := self._outlooks.get((pair_state.pair.model.label, pair_state.pair.dataset.label)):
            return outlook.saved[arm], outlook.saved[arm] + outlook.left[arm]
        return pair_state.source.saved_and_wanted(arm)

    @cached_property
    def grid(self) -> dict[str, dict[str, dict[str, int]]]:
        """Count, by model and arm, the traces that are `saved` and `wanted`, and the tasks in each state."""
        grid: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
        for (model, _), pair_state in self.run_state.pairs.items():
            for arm in pair_state.arms:
                cell = grid[model].setdefault(arm, dict.fromkeys(("saved", "wanted", *STATES), 0))
                saved, wanted = self._saved_and_wanted(pair_state, arm)
                cell["saved"] += saved
                cell["wanted"] += wanted
        states = {item.name: state for item, state in self.states[Stage.GENERATE]}
        for shard in self.run_state.shards:
            grid[shard.model][shard.arm][states[shard.name]] += 1
        return grid

    def _totals(self, model: str | None = None) -> Totals:
        return sum(
            (p.totals for (name, _), p in self.run_state.pairs.items() if model in (None, name)), Totals()
        )

    @cached_property
    def progress(self) -> dict[Stage, list[Progress]]:
        return {
            stage: found for stage in self.states if (found := stage.function("progress")(self.run_state))
        }

    @cached_property
    def _sampling_left(self) -> float | None:
        """Estimate the GPU seconds that the missing traces will take, or None if nothing shows the pace.

        An arm's traces are as long as those of its finished shards, and a token takes what it has taken the
        model so far. What is not known yet of an arm or a model is taken from all that is saved.
        """
        seconds = 0.0
        for (model, _), pair_state in self.run_state.pairs.items():
            pace = self._totals(model) if self._totals(model).traces else self._totals()
            for arm, files in pair_state.files.items():
                saved, wanted = self._saved_and_wanted(pair_state, arm)
                if wanted <= saved:
                    continue
                if not pace.traces:
                    return None
                own = sum((file.totals for file in files if file.kind is Kind.WHOLE), Totals())
                share = own.tokens / own.traces / pace.tokens if own.tokens else 1 / pace.traces
                seconds += (wanted - saved) * share * pace.milliseconds / 1000
        return seconds

    @property
    def gpu_hours_expected(self) -> float | None:
        """Estimate the GPU hours of the finished run, or return None if nothing shows the pace.

        A scorer counts only once it has scored something.
        """
        if (left := self._sampling_left) is None:
            return None
        jobs = [job for job in self.queue.jobs if job.stage == Stage.GENERATE and not job.is_local]
        if attempts := [(job, attempt) for job in jobs for attempt, _ in job.gpu_attempts]:
            # Each task that is yet to start will lose as much to loading and idle GPUs as the others have.
            lost = max(0, 3600 * gpu_hours(jobs) - self._totals().milliseconds / 1000)
            shards = sum(
                len(job.tasks[attempt.index]["name"].split(NAME_SEPARATOR)) for job, attempt in attempts
            )
            counts = self.counts(Stage.GENERATE)
            left += lost / shards * (counts["pending"] + counts["failed"])
        for stage, found in self.progress.items():
            on_gpus = {
                item.scorer for item in self.run_state.unfinished(stage) if item.kind.section in GPU_SECTIONS
            }
            left += sum(each.seconds_left or 0 for each in found if each.name in on_gpus)
        return gpu_hours(self.queue.jobs) + left / 3600

    @property
    def seconds_left(self) -> float | None:
        """Estimate how long sampling will yet take on as many GPUs as are at work now, if that is known."""
        if not (work := self._sampling_left):
            return work
        running = (t for t in self.queue.live if t.job.stage == Stage.GENERATE and not t.is_pending)
        # All tasks of a local job share one attempt, and so count once.
        at_work = {task.attempts[-1].path: task for task in running if task.attempts}
        gpus = sum(task.job.layout(task.attempts[-1]).at_work for task in at_work.values())
        return work / gpus if gpus else None

    @property
    def waiting_for(self) -> dict[str, int]:
        """Count the pending tasks by Slurm's reason for holding them back."""
        return Counter(task.entry.reason for task in self.queue.live if task.entry and task.is_pending)

    @property
    def refusal(self) -> str | None:
        """Say why Slurm did not take some of the work that was last submitted, if that still matters."""
        advances = [job for job in self.queue.jobs if job.stage == Stage.ADVANCE]
        return advances[-1].details.refusal if advances and not (self.complete or self.is_cancelled) else None

    @property
    def is_capped(self) -> bool:
        items = (item for stage in self.states for item in self.run_state.unfinished(stage))
        return any(item.kind.section in GPU_SECTIONS for item in items) and is_capped(
            self.run, self.queue.jobs
        )

    @property
    def stages_for_the_login_node(self) -> list[Stage]:
        return self.run_state.ready_for_network() if self.profile and self.profile.network.login else []

    def as_json(self, seconds_to_grade: float = 3) -> dict[str, Any]:
        """Return the status as plain data. For the accuracy, finished shards are graded for about so long."""
        by_arm = preview(self.run_state, seconds_to_grade, runs_programs=self.profile is None)
        by_model = {model: Shares.joined(list(arms.values())) for model, arms in by_arm.items()}
        totals = self._totals()
        cells = [cell for arms in self.grid.values() for cell in arms.values()]
        entries = [task.entry for task in self.queue.live if task.entry]
        return {
            "format": FORMAT,
            "complete": self.complete,
            "stages": {stage: self.counts(stage) for stage in self.states},
            "grid": self.grid,
            "cluster": "slurm" if self.profile else "local",
            "cancelled": self.is_cancelled,
            "queued_tasks": None if self.queue.queue_error else len(self.queue.live),
            "queue_error": self.queue.queue_error,
            "waiting_for": self.waiting_for,
            "beyond_limits": list(dict.fromkeys(entry.reason for entry in entries if entry.is_beyond_limits)),
            "stuck_tasks": sum(entry.is_stuck for entry in entries),
            "refusal": self.refusal,
            "traces": sum(cell["saved"] for cell in cells),
            "traces_wanted": sum(cell["wanted"] for cell in cells),
            "traces_absent": sum(pair_state.absent_traces for pair_state in self.run_state.pairs.values()),
            "lost_questions": list(map(str, lost_question_files(self.run))),
            "traces_restarted": totals.restarted,
            "tokens": totals.tokens,
            "tokens_per_second": 1000 * totals.tokens / totals.milliseconds if totals.milliseconds else None,
            "tokens_a_step": self._tokens_a_step(),
            "sampling_hours": totals.milliseconds / 3.6e6,
            "gpu_hours": gpu_hours(self.queue.jobs),
            "gpus_assumed": any(
                not job.gpus_held(attempt) for job in self.queue.jobs for attempt, _ in job.gpu_attempts
            ),
            "gpu_hours_expected": self.gpu_hours_expected,
            "max_gpu_hours": self.run.config.max_gpu_hours,
            "capped": self.is_capped,
            "for_the_login_node": self.stages_for_the_login_node,
            "accuracy": {model: shares.accuracy for model, shares in by_model.items()},
            "truncated": {model: shares.truncated for model, shares in by_model.items()},
            "finished": {
                model: {arm: shares._asdict() for arm, shares in arms.items()}
                for model, arms in by_arm.items()
            },
            "notes_on_accuracy": list(notes_on(self.run_state)),
            "warnings": list(cut_off_warnings(self.run_state, set())),
            "progress": {stage: list(map(asdict, found)) for stage, found in self.progress.items()},
            "seconds_left": self.seconds_left,
            "early_exit": self._early_exit(),
            "damaged_files": [
                str(file.path) for p in self.run_state.pairs.values() for file in p.source.cut_files
            ],
            "failures": [
                {
                    "stage": failed.item.stage,
                    "task": failed.item.name,
                    "job": None if failed.task.job.is_local else failed.task.job.task_id(failed.task.index),
                    "cause": failed.failure.cause,
                    "fix": fix_for(failed.failure, failed.task.job, self.run.path),
                    "log": str(failed.task.job.log(failed.task.index)),
                }
                for failed in self.failed
            ],
        }

    def _tokens_a_step(self) -> dict[str, float]:
        """Return the tokens that a trace gains in a step, for each model whose engine says."""
        found = {}
        for model in self.grid:
            arms = (
                files for pair in self.run_state.of_model(model).values() for files in pair.files.values()
            )
            if value := tokens_a_step(file for files in arms for file in files):
                found[model] = value
        return found

    def _early_exit(self) -> dict[str, Any] | None:
        """Sum up what early exit has spared, or until the end, what it is expected to spare."""
        if not self._outlooks:
            return None
        spared = [_spared(self.run_state.pairs[names], outlook) for names, outlook in self._outlooks.items()]
        planned, traces, tokens, milliseconds = map(sum, zip(*spared, strict=True))
        return {
            "mode": self.run.config.early_exit,
            "final": all(state == "done" for _, state in self.states[Stage.AGGREGATE]),
            "at_most": any(outlook.is_upper_bound for outlook in self._outlooks.values()),
            "samples_planned": planned,
            "samples_saved": traces,
            "tokens_saved": round(tokens),
            "gpu_hours_saved": milliseconds / 3.6e6,
        }


def _spared(pair_state: PairState, outlook: Outlook) -> tuple[int, int, float, float]:
    """Return the traces of the full run, those left out, and an estimate of their tokens and milliseconds."""
    planned = sum(pair_state.pair.counts.values()) * pair_state.questions.bit_count()
    drawn = pair_state.totals
    spared = max(0, planned - sum(outlook.saved.values()) - sum(outlook.left.values()))
    share = spared / max(1, drawn.traces)
    # The table's estimate goes by each question's own traces: those that exit are easy, and so short.
    assert pair_state.waves
    stage, table, column = pair_state.waves.rule.saved_tokens
    tables = stored_tables(pair_state, stage) if pair_state.has_rows(stage) else None
    if tables and spared and (saved := tables[table][0].get(column)) is not None:
        # It stands on the traces that count, and a model as grader may have had more drawn.
        counted = sum(region.traces for region in pair_state.source.wanted.values())
        share = max(0, counted / (1 - saved) - sum(outlook.saved.values())) / max(1, drawn.traces)
    return planned, spared, share * drawn.tokens, share * drawn.milliseconds


def pause_lines(state: dict[str, Any], folder: str) -> list[str]:
    """Say what a status is waiting for the user to do."""
    lines = []
    if state["capped"]:
        cap, used = state["max_gpu_hours"], state["gpu_hours"]
        needed = three_digits(1.5 * max(cap, state["gpu_hours_expected"] or 0))
        sampling = state["stages"][Stage.GENERATE]
        command = "score" if sampling["done"] == sampling["total"] else "resubmit"
        lines.append(
            f"Stopped at max_gpu_hours: {rough_number(used)} of {cap:g} GPU hours are used, and all work so "
            f"far is kept. To go on: tsbatch {command} {folder} --set max_gpu_hours={needed:g}"
        )
    if stages := state["for_the_login_node"]:
        lines.append(f"`{'` and `'.join(stages)}` can go ahead on the login node: tsbatch resubmit {folder}")
    return lines


def failure_lines(failures: list[dict[str, Any]]) -> list[str]:
    """Describe the failures of a status. Array tasks that failed alike are listed together."""
    lines = []
    for (cause, fix), group in grouped(failures, lambda each: (each["cause"], each["fix"])).items():
        stage = ", ".join(dict.fromkeys(failure["stage"] for failure in group))
        names = ", ".join(failure["task"] for failure in group[:3]) + (", ..." if len(group) > 3 else "")
        lines += [f"\n{len(group)} {stage} task(s) failed: {cause}", f"  tasks: {names}", f"  fix:   {fix}"]
    return lines
