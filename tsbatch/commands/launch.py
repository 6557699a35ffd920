"""These functions start a run's missing work, on Slurm or here: `launch`, `resubmit` and the dry run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tsbatch.chain import CHAIN, PILOT, Stage
from tsbatch.commands import waiting
from tsbatch.config.load import changed_config, checked_config
from tsbatch.config.profile import JobKind, Profile
from tsbatch.config.schema import Config, ModelConfig
from tsbatch.config.yaml_document import Document
from tsbatch.control import Listener
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.gpus import GpuChoice, GpuGroup
from tsbatch.runners.jobs import Goal, read_jobs, read_profile, stop_marker, write_profile
from tsbatch.runners.missing import find_needs
from tsbatch.runners.profiles import choose_gpus, choose_profile, split_assignments
from tsbatch.runners.queue import Queue
from tsbatch.runners.slurm.profile_checks import (
    check_cluster,
    check_same_cluster,
    kinds_on_gpus,
    likely_slips,
    site_notes,
)
from tsbatch.runners.slurm.resubmit import set_aside_damaged, submit_missing
from tsbatch.runners.slurm.sbatch import check_path
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.slurm.submit import Submitted, Submitter
from tsbatch.stages.prepare.weights import finished_without_folder
from tsbatch.state.run import RunState, describe_absence
from tsbatch.store.changes import undoable
from tsbatch.store.files import writing_in
from tsbatch.store.lock import LOCAL_LOCK, SUBMIT_LOCK, is_locked, locked
from tsbatch.store.questions import check_question_files
from tsbatch.store.run import Run

if TYPE_CHECKING:
    from tsbatch.stages.prepare.run import Prepared


@dataclass
class Started:
    """A command returns this once it has submitted its work to Slurm, or has run it here."""

    run: Run
    goal: Goal
    submitted: Submitted | None = None
    """None if the work ran here, and has ended."""
    failures: list[str] = field(default_factory=list)
    """A line for each failure of work that ran here."""
    partial: bool = False
    """Whether the user asked for results from the samples that there are."""

    @property
    def is_queued(self) -> bool:
        """Whether Slurm has jobs that are working towards the goal."""
        return bool(self.submitted and (self.submitted.jobs or self.submitted.already_queued))

    @property
    def accepts_gaps(self) -> bool:
        """Whether the work counts as done even if some wanted traces are missing."""
        return self.partial and not self.failures


def read_settings(
    document: Document, run_dir: Path, cluster: str | None, assignments: Sequence[str]
) -> tuple[Config, Document, Profile | None]:
    """Check a config and choose its profile, with the `--set` options applied to each."""
    of_config, of_profile = split_assignments(assignments)
    config, document = checked_config(document, of_config, finished_without_folder(run_dir))
    return config, document, choose_profile(cluster, run_dir, of_profile)


def launch_goal(pilot: bool) -> Goal:
    """Return the goal of a launch: the whole chain, or for a pilot only its few samples."""
    return Goal(PILOT, pilot=True) if pilot else Goal()


def _prepare(
    config: Config, document: Document, run_dir: Path, profile: Profile | None, **flags: bool
) -> "Prepared":
    from tsbatch.stages.prepare.run import prepare  # The stages after `generate` start quicker without it.

    return prepare(config, document, run_dir, (profile or Profile()).time_to_sample, **flags)


def rehearse(
    config: Config, document: Document, run_dir: Path, profile: Profile | None, goal: Goal
) -> tuple[RunState, Submitted | None]:
    """Find what `launch` would do, without fetching, writing or submitting anything."""
    if profile:
        check_path(run_dir)
    run = _prepare(config, document, run_dir, profile, dry=True).run
    queue = read_queue(run, tolerant=True)
    run_state = RunState(run, goal.pilot)
    if profile is None:
        return run_state, None
    submitted = Submitter(run, profile, "", dry=True).submit(
        find_needs(queue, run_state, goal, "dry", profile), queue, goal
    )
    submitted.notes += likely_slips(profile, kinds_on_gpus(config))
    return run_state, submitted


def launch(
    config: Config,
    document: Document,
    run_dir: Path,
    profile: Profile | None,
    goal: Goal,
    listener: Listener,
    gpus: GpuChoice | None = None,
) -> Started:
    """Make the run, or bring it in line with `config`, and start the work that `goal` needs."""
    if profile:
        check_cluster(profile, run_dir, kinds_on_gpus(config))
        for note in likely_slips(profile, kinds_on_gpus(config)):
            listener.say(note)
    elif not Run.exists(run_dir):  # before any model is downloaded
        _check_engines(config.models)

    def is_busy() -> bool:
        return Run.exists(run_dir) and bool(read_queue(Run.open(run_dir)).live)

    was_busy = is_busy()
    # This comes before the lock, because it may download for an hour, or refuse the config.
    prepared = _prepare(config, document, run_dir, profile, busy=was_busy)
    with locked(run_dir, SUBMIT_LOCK):
        if (is_busy() and not was_busy) or not prepared.is_current():
            prepared = _prepare(config, document, run_dir, profile, busy=is_busy())
        _check_stages(prepared.run, goal)
        if prepared.before:
            _check_alone(read_queue(prepared.before), profile)
        if profile:
            started = _commit_and_submit(prepared, profile, goal, listener)
        else:
            _local_gpu_groups(prepared.run, gpus)  # now, so that a refusal changes nothing
            prepared.commit()
    for note in prepared.notes():
        listener.say(note)
    if profile and not _for_the_login_node(prepared.run, profile, goal):
        return started
    return resume(prepared.run, profile, goal, listener, gpus=gpus)


def _commit_and_submit(prepared: "Prepared", profile: Profile, goal: Goal, listener: Listener) -> Started:
    """Write the prepared run and submit its work. If Slurm takes none of it, undo the writing."""
    path = prepared.run.path
    earlier_jobs = {job.name for job in read_jobs(prepared.run)}
    with undoable(path, ["questions", "jobs/cluster.json", "jobs/cancelled.json"]) as undo:
        run = prepared.commit()
        try:
            _announce_sampling(run, listener)
            return Started(run, goal, _hand_over(run, profile, goal, listener))
        except (InputError, WorkError):
            # A job that sbatch refused leaves no record. An advance job works on whatever config it finds.
            new_jobs = [job for job in read_jobs(run) if job.name not in earlier_jobs]
            if all(job.stage == Stage.ADVANCE and job.job_id for job in new_jobs):
                undo()
                listener.say(f"No work was submitted, so {path} is as it was before this launch.")
            raise


def resubmit(
    run_dir: Path,
    cluster: str | None,
    assignments: Sequence[str],
    listener: Listener,
    gpus: GpuChoice | None = None,
) -> Started:
    """Start whatever the run lacks and has no job for. If `--set` changes the config, this is a launch."""
    run = Run.open(run_dir)
    of_config, of_profile = split_assignments(assignments)
    profile = choose_profile(cluster, run_dir, of_profile)
    gpus = choose_gpus(gpus, cluster, run_dir, profile)
    if of_config:
        config, document = changed_config(run.config, of_config)
        return launch(config, document, run_dir, profile, Goal(), listener, gpus)
    if profile:
        check_cluster(profile, run_dir, _kinds_on_gpus(run))
    return resume(run, profile, Goal(), listener, gpus=gpus)


def resume(
    run: Run,
    profile: Profile | None,
    goal: Goal,
    listener: Listener,
    partial: bool = False,
    gpus: GpuChoice | None = None,
) -> Started:
    """Get `goal` done: submit what it needs, or with no profile run that here."""
    from tsbatch.runners.local import run_locally  # with numpy and h5py, which a dry run does without

    _check_stages(run, goal)
    will_sample, groups = goal.samples, []
    if will_sample:
        _announce_sampling(run, listener)
    if profile is None and will_sample:
        groups = _local_gpu_groups(run, gpus)
    if profile is None and not will_sample:
        with suppress(PermissionError), writing_in(run.path):
            set_aside_damaged(run, listener.say)
        return Started(run, goal, failures=run_locally(run, goal, listener, partial), partial=partial)
    here = _for_the_login_node(run, profile, goal)
    failures = run_locally(run, Goal(here), listener) if here else []
    with locked(run.path, SUBMIT_LOCK):
        run = Run.open(run.path)
        submitted = _hand_over(run, profile, goal, listener, gpus)
    if submitted:
        return Started(run, goal, submitted, failures)
    return Started(run, goal, failures=run_locally(run, goal, listener, gpus=groups))


def _check_stages(run: Run, goal: Goal) -> None:
    """Raise InputError now, and not after days of sampling, if a stage that the results need would fail."""
    run_state = RunState(run)
    for stage in goal.stages:
        if stage in Stage.REPORT.needs and stage.line.check and run_state.unfinished(stage):
            stage.function("check")(run.config, True)


def _for_the_login_node(run: Run, profile: Profile | None, goal: Goal) -> tuple[Stage, ...]:
    """List the stages that can go ahead now, and need a network that only this machine has."""
    if not (profile and profile.network.login):
        return ()
    return tuple(stage for stage in RunState(run).ready_for_network() if stage in goal.stages)


def wait_for(
    started: Started, listener: Listener, on_look: Callable[[Queue], None] = lambda queue: None
) -> None:
    """Return once the work has ended. Meanwhile, do here what only the login node can do."""
    while True:
        waiting.wait(started.run, on_look)
        run = Run.open(started.run.path)
        profile, is_over = read_profile(run), started.failures or stop_marker(run).exists()
        if is_over or not _for_the_login_node(run, profile, started.goal):
            return
        if not (started := resume(run, profile, started.goal, listener)).is_queued:
            return


def _kinds_on_gpus(run: Run) -> list[JobKind]:
    """List the kinds of job on GPUs that a run can have. One that draws no traces has only its scorers'."""
    is_drawn = any(pair_state.source.wanted for pair_state in RunState(run).pairs.values())
    return kinds_on_gpus(run.config, CHAIN if is_drawn else [Stage.SCORE])


def _announce_sampling(run: Run, listener: Listener) -> None:
    check_question_files(run)
    for absence in map(describe_absence, RunState(run).to_redraw.values()):
        listener.say(f"{absence}. They are now drawn again, though `tsbatch report` does not need them.")


def _hand_over(
    run: Run, profile: Profile | None, goal: Goal, listener: Listener, gpus: GpuChoice | None = None
) -> Submitted | None:
    """Make a runner the run's own, and if it is Slurm, submit. The caller must hold the run's lock."""
    queue, will_sample = read_queue(run), goal.samples
    if profile:
        check_same_cluster(queue, profile)
    if will_sample:
        _check_alone(queue, profile)
    if will_sample or (last := read_profile(run)) is None:
        write_profile(run, profile, gpus)
    elif profile and Stage.SCORE in goal.stages:  # its retries go by the run's profile
        write_profile(run, Profile.model_validate(last.as_written() | profile.as_written()))
    stop_marker(run).unlink(missing_ok=True)
    set_aside_damaged(run, listener.say)
    if profile is None:
        return None
    submitted = submit_missing(queue, profile, goal)
    if submitted.jobs:
        submitted.notes += site_notes(profile, _kinds_on_gpus(run))
    return submitted


def _local_gpu_groups(run: Run, gpus: GpuChoice | None) -> list[GpuGroup]:
    """Return the GPUs of each engine that is to run here. Raises InputError if this machine cannot sample."""
    run_state = RunState(run)
    to_sample = {item.model for item in run_state.unfinished(Stage.GENERATE)}
    _check_engines(model for model in run.config.models if model.label in to_sample)
    return gpus.groups() if gpus and (to_sample or run_state.to_replay) else []


def _check_engines(models: Iterable[ModelConfig]) -> None:
    """Refuse to sample here without the engine: the base install has no torch and no vLLM."""
    for model in models:
        extra = model.engine_class.extra
        if extra and not find_spec(extra):
            raise InputError(
                f"Sampling {model.label} on this machine needs {extra}, which this Python lacks. Install "
                f"tsbatch with its [{extra}] extra, or send the jobs to a cluster with --cluster PROFILE."
            )


def _check_alone(queue: Queue, profile: Profile | None) -> None:
    """Refuse to start beside the other kind of runner, as the two would draw every trace twice."""
    path = queue.run.path
    if is_locked(path, LOCAL_LOCK):
        raise WorkError(f"{path} is being sampled by a local tsbatch. Wait for it, or run `tsbatch cancel`.")
    if profile is None and queue.live:
        raise WorkError(f"{path} has jobs in the queue. Wait for them, or run `tsbatch cancel` first.")
