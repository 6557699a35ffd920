"""Putting needed work into the queue as dependent arrays, within the site's limits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from tsbatch.config.cluster import Profile
from tsbatch.schedule import slurm
from tsbatch.schedule.board import Board, Task
from tsbatch.schedule.ledger import Goal, Job
from tsbatch.schedule.needs import Needs
from tsbatch.schedule.sbatch import QueueFull, Submission, afterany
from tsbatch.stages.survey import STAGES, Unit
from tsbatch.store.run import Run

ADVANCE_AT_THE_LATEST = "now+15minutes"


@dataclass
class Submitted:
    jobs: list[Job] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    """Of a dry run."""
    already_queued: int = 0
    left_over: int = 0
    """Tasks that did not fit the site's limit on queued jobs; the advance job submits them later."""
    given_up: list[Unit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        lines = list(self.notes)
        for job in self.jobs:
            model = job.tasks[0]["model"]
            lines.append(
                f"Job {job.job_id}: {job.stage}{f' {model}' if model else ''}, {len(job.tasks)} task(s)"
            )
        if self.already_queued:
            lines.append(f"{self.already_queued} task(s) were in the queue already.")
        if self.left_over:
            lines.append(f"{self.left_over} task(s) exceed the site's limit on queued jobs, and will follow.")
        if self.given_up:
            lines.append(
                f"{len(self.given_up)} task(s) keep failing and are not tried again; see `tsbatch status`."
            )
        return "\n".join(lines) or "Nothing to submit."


class Submitter:
    def __init__(self, run: Run, profile: Profile, session: str, dry: bool = False) -> None:
        self.run, self.profile, self.session, self.dry = run, profile, session, dry
        self.result = Submitted()
        self.queued: Counter[tuple[str, str, str | None]] = Counter()
        """Live tasks by (job id, stage, model)."""

    def submit(self, needs: Needs, board: Board, goal: Goal, **memory: Any) -> Submitted:
        """`memory` is handed on to the advance job."""
        self.result.already_queued, self.result.given_up = len(needs.kept), needs.given_up
        self.queued.update((str(task.job.job_id), task.job.stage, task.model) for task in needs.kept)
        if not self.dry:
            withdraw(needs.withdrawn)
        if not needs.batches and not needs.kept:
            return self.result
        # First, to have its place in a queue that may fill, and to mend a submission that is cut short.
        advance, is_new = self._advance_job(board, goal, memory, must_replace=bool(needs.batches))
        self._submit_batches(needs.batches)
        after = list(dict.fromkeys(job_id for job_id, _, _ in self.queued))
        if after and not self.dry:
            with suppress(slurm.SlurmUnavailable):  # it then starts by the clock
                slurm.call("scontrol", "update", f"JobId={advance.job_id}", f"Dependency={afterany(after)}")
                slurm.call("scontrol", "update", f"JobId={advance.job_id}", "StartTime=now")
        if is_new:
            self.result.jobs.append(self.result.jobs.pop(0))
            self.result.scripts = self.result.scripts[1:] + self.result.scripts[:1]
        return self.result

    def _advance_job(
        self, board: Board, goal: Goal, memory: dict[str, Any], must_replace: bool
    ) -> tuple[Job, bool]:
        waiting = [task for task in board.live if task.job.stage == "advance" and task.is_pending]
        for task in waiting:
            goal = goal.joined(task.job.goal)
        last = waiting[-1] if waiting else None
        is_sound = last and last.job.job_id and last.entry and not last.entry.is_stuck
        if last and is_sound and last.job.goal == goal and not must_replace:
            return last.job, False
        if not self.dry:
            withdraw(waiting)
        try:
            unit = Unit("advance", "advance")
            return self.submit_job([unit], [], asdict(goal) | memory, begin=ADVANCE_AT_THE_LATEST), True
        except QueueFull as error:
            raise slurm.SlurmUnavailable(
                f"Slurm takes no more jobs from you now ({error}). Run `tsbatch resubmit` later."
            ) from None

    def _submit_batches(self, batches: Sequence[list[Unit]]) -> None:
        self.result.left_over = sum(map(len, batches))
        size = self.profile.max_array or (slurm.max_array_size() if batches else 1)
        for units in batches:
            while units:
                array = units[:size]
                try:
                    self.submit_job(array, self._dependencies(array))
                except QueueFull:
                    if len(array) == 1:
                        return
                    size = len(array) // 2
                else:
                    units = units[len(array) :]
                    self.result.left_over -= len(array)

    def _dependencies(self, units: list[Unit]) -> list[str]:
        stage, model = units[0].stage, units[0].model
        earlier = STAGES[: STAGES.index(stage)]
        inputs = [job for job, kind, of in self.queued if kind in earlier and model in (of, None)]
        # Slurm throttles each array alone. Arrays that would together exceed `parallel` take turns, each at
        # full width: sharing the width out would leave most of it idle once the quickest model has ended.
        rivals = {
            key[0]: tasks
            for key, tasks in self.queued.items()
            if key[1] == stage and (stage == "generate" or key[2] == model)
        }
        return inputs + (
            list(rivals) if sum(rivals.values()) + len(units) > self.profile.parallel(stage) else []
        )

    def submit_job(
        self, units: list[Unit], after: list[str], details: dict[str, Any] | None = None, **options: Any
    ) -> Job:
        stage, model = units[0].stage, units[0].model
        resources = self.profile.resources(stage, model)
        section = self.profile.section(stage, model)
        job = Job.new(
            self.run,
            stage,
            units,
            gpus=resources.gpus,
            time_limit=resources.seconds if resources.time else None,
            session=self.session,
            details={"section": section, "mem": resources.mem, "gres": resources.gres, **(details or {})},
        )
        submission = Submission(job, resources, after, self.profile.parallel(stage), **options)
        if self.dry:
            self.result.scripts.append(submission.script())
            job.job_id = f"JOB{len(self.result.scripts) - 1 or '_ADVANCE'}"
        else:
            submission.submit()
        self.result.jobs.append(job)
        if stage != "advance":
            self.queued[str(job.job_id), stage, model] += len(units)
        return job


def withdraw(tasks: Sequence[Task]) -> None:
    """Cancel tasks that we are replacing, so that they do not count as failures."""
    by_job: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_job[task.job.name].append(task)
    for group in by_job.values():
        job = group[0].job
        job.details["withdrawn"] = [*job.details.get("withdrawn", ()), *(task.index for task in group)]
        job.save()
    cancel_tasks(tasks)


def cancel_tasks(tasks: Sequence[Task]) -> None:
    """Last stage first: cancelling an array releases the jobs that wait for it."""
    order = ["advance", "command", *reversed(STAGES)]
    by_job: dict[str, list[Task]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: (order.index(task.job.stage), -int(task.job.job_id or 0))):
        if task.entry and not task.job.is_local:
            by_job[task.entry.job_id].append(task)
    for job_id, group in by_job.items():
        is_whole = len(group) == len(group[0].job.tasks)
        slurm.cancel([job_id] if is_whole else [task.entry.id for task in group if task.entry])
