"""Puts needed work into the queue as dependent arrays, within the site's limits."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tsbatch.chain import CHAIN, GPU_SECTIONS, PILOT, Stage
from tsbatch.config.profile import Profile, seconds
from tsbatch.errors import InputError
from tsbatch.runners.jobs import Goal, Job, JobDetails
from tsbatch.runners.missing import Needs
from tsbatch.runners.queue import ArrayTask, Queue, by_job
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.profile_checks import with_accepted_advance
from tsbatch.runners.slurm.programs import SlurmUnavailable
from tsbatch.runners.slurm.sbatch import NotNow, QueueFull, Submission, room_for
from tsbatch.runners.slurm.site import read_site
from tsbatch.runners.slurm.squeue import queue_entry
from tsbatch.runners.slurm.throttle import Array, is_cramped, open_arrays, share_out
from tsbatch.runners.slurm.withdraw import withdraw
from tsbatch.state.run import WorkItem
from tsbatch.store.run import Run


@dataclass
class Submitted:
    """This tells the user what a command submitted, and what it left out."""

    jobs: list[Job] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    """The sbatch scripts that a dry run would have submitted."""
    already_queued: int = 0
    left_over: int = 0
    """How many tasks did not fit the site's limit on queued jobs. The advance job submits them later."""
    refusal: str | None = None
    """Why Slurm did not take some of the work. The advance job tries that again."""
    given_up: list[WorkItem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        lines = list(self.notes)
        for job in self.jobs:
            subject = f"{job.stage} {job.model}" if job.model else job.stage
            lines.append(f"Job {job.job_id}: {subject}, {len(job.tasks)} task(s)")
        if self.already_queued:
            lines.append(f"{self.already_queued} task(s) were in the queue already.")
        if self.left_over:
            lines.append(f"{self.left_over} task(s) exceed the site's limit on queued jobs, and will follow.")
        if self.refusal:
            lines.append(f"{self.refusal} The advance job will try again.")
        if self.given_up:
            lines.append(
                f"{len(self.given_up)} task(s) keep failing and are not tried again; see `tsbatch status`."
            )
        return "\n".join(lines) or "Nothing to submit."


class Submitter:
    """A submitter turns `Needs` into Slurm jobs, with an advance job to follow them up."""

    def __init__(
        self, run: Run, profile: Profile, session: str, dry: bool = False, python: str = sys.executable
    ) -> None:
        """`python` is that of the user's command. It runs the jobs for which the profile names none."""
        self.run, self.profile, self.session, self.dry, self.python = run, profile, session, dry, python
        if not dry:
            self.profile = with_accepted_advance(profile)
        self.site = read_site(profile.cluster)
        self.result, self.is_pilot = Submitted(), False
        self.queued: list[Array] = []
        """The run's arrays in the queue, oldest first. Advance jobs are not among them."""
        self.replaced: list[ArrayTask] = []
        """The tasks that are yet to be withdrawn. They stay until Slurm has taken what replaces them."""

    def submit(
        self,
        needs: Needs,
        queue: Queue,
        goal: Goal,
        state: str | None = None,
        idle: int = 0,
        is_advance: bool = False,
    ) -> Submitted:
        """Withdraw and submit as `needs` says.

        `state` and `idle` are left with the advance job, which tells from them whether the run is stuck.
        If this `is_advance` job, nobody is there to correct the profile, so no refusal ends the retries.
        """
        self.result.already_queued, self.result.given_up = len(needs.kept), needs.given_up
        if needs.outdated:
            self.result.notes.append(f"{needs.outdated} waiting task(s) had other resources: replaced.")
        if needs.closed_sections & set(GPU_SECTIONS):
            self.result.notes.append(
                "The run has reached its max_gpu_hours, so no work on GPUs is submitted."
            )
        if "network" in needs.closed_sections:
            self.result.notes.append(
                "No job calls a server. Use --wait, or type `tsbatch resubmit` when `status` asks for it."
            )
        self.queued = list(_arrays_of(needs.kept))
        advances = [task for task in queue.live if task.job.stage == Stage.ADVANCE]
        # A command such as `verify` may come with another profile or Python. The sampling keeps its own.
        is_sampling, self.is_pilot = goal.samples, goal.pilot
        python = self.python
        for task in advances:
            goal = goal.joined(task.job.goal)
            if not is_sampling:
                python = task.job.details.python or python
        waiting = [task for task in advances if task.is_pending]
        keeps_advance = bool(needs.kept) and not needs.batches and self._will_do(waiting, goal)
        self.replaced = [] if self.dry else needs.withdrawn + ([] if keeps_advance else waiting)
        if not needs.batches and not needs.kept:
            self._withdraw_replaced()
            return self.result
        # The advance job goes first. So it has its place before the queue fills, and can submit the rest if
        # this command is killed.
        advance = waiting[0].job if keeps_advance else self._submit_advance(goal, python, state, idle)
        try:
            self._submit_batches(needs.batches, advance, is_advance)
        except InputError:
            taken = {(job.stage, job.model) for job in self.result.jobs if job is not advance}
            # With nothing new in the queue, the earlier advance job will do. Alone, it would be refused too.
            if not taken and (not self.queued or set(waiting) & set(self.replaced)):
                self.queued, self.replaced = [], [_first_task(advance)]
            else:
                self.replaced = [t for t in self.replaced if t in waiting or (t.job.stage, t.model) in taken]
            raise
        finally:
            self._withdraw_replaced()
            if self.queued and not self.dry:
                self._chain(advance, is_sampling)
        if not keeps_advance:  # it is listed last, as it runs last
            self.result.jobs.append(self.result.jobs.pop(0))
            self.result.scripts = self.result.scripts[1:] + self.result.scripts[:1]
        return self.result

    def _withdraw_replaced(self) -> bool:
        """Withdraw the tasks that are being replaced, and say whether that has made room in the queue."""
        tasks, self.replaced = self.replaced, []
        withdraw(tasks)
        return bool(tasks)

    def _will_do(self, waiting: Sequence[ArrayTask], goal: Goal) -> bool:
        """Say whether the advance job in the queue is as good as a new one."""
        return len(waiting) == 1 and all(
            task.job.goal == goal and not task.is_dead_end and not task.is_outdated(self.profile)
            for task in waiting
        )

    def _submit_advance(self, goal: Goal, python: str, state: str | None, idle: int) -> Job:
        every = seconds(self.profile.advance_every)
        details = JobDetails(
            stages=list(goal.stages),
            pilot=goal.pilot,
            python=python,
            every=every,
            due=time.time() + every,
            state=state,
            idle=idle,
        )
        try:
            return self.submit_job([WorkItem(Stage.ADVANCE, "advance")], [], details, begin=f"now+{every}")
        except NotNow as error:
            if isinstance(error, QueueFull) and self._withdraw_replaced():
                return self._submit_advance(goal, python, state, idle)
            raise SlurmUnavailable(f"{error} Run the command again later.") from None

    def _chain(self, advance: Job, is_sampling: bool) -> None:
        """Start the advance job as soon as it may have something to do, instead of by the clock."""
        models = [model.label for model in self.run.config.models]
        rank: dict[str | None, int] = {model: number for number, model in enumerate(models)}
        sampling = sorted(self._of_stage(Stage.GENERATE), key=lambda a: rank.get(a.job.model, len(models)))
        parallel = self.profile.parallel("generate")
        if is_sampling:
            share_out(sampling, parallel)
        # It has something to do when the last array of any model ends, or an array that leaves room unused.
        by_stage = sorted(self.queued, key=lambda array: CHAIN.index(array.job.stage))
        last_of_model = {array.job.model: array.id for array in by_stage if array.job.model}
        ends = list(last_of_model.values())
        if self.result.left_over or is_cramped(sampling, parallel):
            ends += [array.id for array in open_arrays(sampling) if array.id not in ends]
        after = programs.after_any(ends) if len(ends) > 1 else programs.after_all([a.id for a in self.queued])
        with suppress(SlurmUnavailable):  # it then starts by the clock
            programs.update(advance, Dependency=after)
            programs.update(advance, StartTime="now")

    def _of_stage(self, stage: Stage) -> list[Array]:
        return [array for array in self.queued if array.job.stage == stage]

    def _submit_batches(self, batches: Sequence[list[WorkItem]], advance: Job, is_advance: bool) -> None:
        """Submit the batches in order until the site's queue is full. A refusal holds back only its model."""
        refused: set[str | None] = set()
        for number, items in enumerate(batches):
            if refused and items[0].model in (None, *refused):  # it would wait for the refused work
                continue
            try:
                if left_over := self._submit_batch(items):
                    self.result.left_over = left_over + sum(map(len, batches[number + 1 :]))
                    return
            except (NotNow, InputError) as error:
                if isinstance(error, InputError) and not is_advance:
                    raise
                if isinstance(error, InputError) and not refused:  # so that it is not tried for ever
                    advance.details.idle += 1
                refused.add(items[0].model)
                self.result.refusal = advance.details.refusal = str(error)
                advance.save()

    def _submit_batch(self, items: list[WorkItem]) -> int:
        """Submit a batch, cut into arrays that the site accepts. Return how many tasks found no room."""
        resources = self.profile.resources(*items[0].kind)
        size = self.profile.max_array or self.site.max_array
        is_pilot = self.is_pilot and items[0].stage in PILOT
        while items:
            array = items[:size]
            if not self.dry and len(array) > 1:
                room = room_for(resources, len(array), self.profile.cluster)
                if room < len(array) and self._withdraw_replaced():
                    continue
                array = array[: room or 1]
            try:
                self.submit_job(array, self._dependencies(array), JobDetails(pilot=is_pilot))
            except QueueFull:
                if self._withdraw_replaced():
                    continue
                if len(array) == 1:
                    break
                size = len(array) // 2
            else:
                items = items[len(array) :]
        return len(items)

    def _dependencies(self, items: list[WorkItem]) -> list[str]:
        """Return the ids of the jobs to wait for, because they make the input or use up `parallel`."""
        first, section = items[0], items[0].kind.section
        inputs = [
            a.id for a in self.queued if a.job.stage in first.stage.follows and first.is_of(a.job.model)
        ]
        # GPUs are limited for the whole run, and other jobs for each model.
        same_limit = [a for a in self._of_stage(first.stage) if a.job.kind.section == section]
        same_limit = [a for a in same_limit if section in GPU_SECTIONS or a.job.model == first.model]
        must_wait = sum(array.tasks for array in same_limit) + len(items) > self.profile.parallel(section)
        return inputs + [array.id for array in same_limit] if must_wait else inputs

    def submit_job(
        self,
        items: list[WorkItem],
        after: list[str],
        details: JobDetails | None = None,
        begin: str | None = None,
    ) -> Job:
        """Submit work items of one stage and model as one job, to start after the jobs in `after`."""
        stage, kind = items[0].stage, items[0].kind
        resources, parallel = self.profile.resources(*kind), self.profile.parallel(kind.section)
        details = replace(
            details or JobDetails(),
            section=self.profile.place_of(*kind),
            resources=resources.digest,
            mem=resources.mem,
            mem_per_cpu=(resources.sbatch or {}).get("mem_per_cpu"),
            gres=resources.gres,
            cluster=self.profile.cluster,
            cluster_name=self.site.name,
            throttle=min(parallel, len(items)),
            after=after,
        )
        job = Job.new(
            self.run,
            stage,
            items,
            gpus=resources.gpu_count,
            gpus_per_engine=resources.gpus_per_engine if resources.gpu_count else None,
            time_limit=resources.seconds if resources.time else None,
            session=self.session,
            details=details,
        )
        if not resources.python and not resources.apptainer:
            resources = resources.model_copy(update={"python": self.python})
        submission = Submission(job, resources, after, parallel, begin)
        if self.dry:
            # Later scripts need an id to depend on. The advance job comes first, so the rest count from 1.
            job.job_id = "JOB_ADVANCE" if stage == Stage.ADVANCE else f"JOB{len(self.result.scripts)}"
            self.result.scripts.append(submission.script())
        else:
            submission.submit()
        self.result.jobs.append(job)
        if stage in CHAIN:
            self.queued.append(Array(job, running=0, pending=len(items)))
        return job


def _first_task(job: Job) -> ArrayTask:
    return ArrayTask(job, 0, queue_entry(str(job.job_id), 0, "PENDING", ""))


def _arrays_of(tasks: Sequence[ArrayTask]) -> Iterator[Array]:
    for group in by_job(tasks):
        pending = [task.entry for task in group if task.entry and task.is_pending]
        is_parked = bool(pending) and all(entry.is_parked for entry in pending)
        yield Array(group[0].job, len(group) - len(pending), len(pending), is_parked)
