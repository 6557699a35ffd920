"""launch, resubmit and advance: the same computation, each time under the run's lock."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tsbatch.config.cluster import Profile, Resources
from tsbatch.config.document import Document
from tsbatch.config.sweep import Config
from tsbatch.errors import WorkError
from tsbatch.names import digest
from tsbatch.schedule.board import Board
from tsbatch.schedule.clusters import check_cluster, likely_slips, overlong
from tsbatch.schedule.ledger import Goal, Job, read_profile, stop_marker, write_profile
from tsbatch.schedule.listener import Listener
from tsbatch.schedule.local_engines import check_local_engines
from tsbatch.schedule.needs import Needs, find_needs
from tsbatch.schedule.sbatch import check_path
from tsbatch.schedule.submit import Submitted, Submitter
from tsbatch.schedule.withdraw import clear_away
from tsbatch.stages.prepare import Prepared, prepare
from tsbatch.stages.survey import STAGES, Survey, Unit
from tsbatch.stages.tidy import tidy
from tsbatch.store.files import DamagedFile
from tsbatch.store.lock import LOCAL_LOCK, SUBMIT_LOCK, is_locked, locked
from tsbatch.store.results import read_index
from tsbatch.store.run import Run

MOST_IDLE_ROUNDS = 8


@dataclass
class Started:
    run: Run
    submitted: Submitted | None = None
    """None if the work ran here, and has ended."""
    failures: list[str] = field(default_factory=list)


def _preparing(
    config: Config, document: Document, run_dir: Path, profile: Profile | None
) -> Callable[..., Prepared]:
    def time_limit(model: str) -> int:
        return (profile.resources("generate", model) if profile else Resources()).seconds

    return lambda **flags: prepare(config, document, run_dir, time_limit, **flags)


def rehearse(
    config: Config, document: Document, run_dir: Path, profile: Profile | None, goal: Goal
) -> tuple[Survey, Submitted | None]:
    """What `launch` would do, without fetching, writing or submitting anything."""
    if profile:
        check_path(run_dir)
    run = _preparing(config, document, run_dir, profile)(dry=True).run
    board = Board(run, tolerant=True)
    survey = Survey(run, goal.pilot)
    if profile is None:
        return survey, None
    submitted = Submitter(run, profile, "", dry=True).submit(
        find_needs(board, survey, goal, "dry", profile), board, goal
    )
    submitted.notes += likely_slips(profile, [model.label for model in config.models])
    return survey, submitted


def launch(
    config: Config, document: Document, run_dir: Path, profile: Profile | None, goal: Goal, listener: Listener
) -> Started:
    models = [model.label for model in config.models]
    if profile:
        check_cluster(profile, run_dir, models)
        for note in likely_slips(profile, models):
            listener.say(note)
    elif not Run.exists(run_dir):  # before any model is downloaded
        check_local_engines(config.models)

    def is_busy() -> bool:
        return Run.exists(run_dir) and bool(Board(Run.open(run_dir)).live)

    preparing, was_busy = _preparing(config, document, run_dir, profile), is_busy()
    prepared = preparing(busy=was_busy)  # before the lock: it may download for an hour, or refuse
    with locked(run_dir, SUBMIT_LOCK):
        if (is_busy() and not was_busy) or not prepared.is_current():
            prepared = preparing(busy=is_busy())
        if prepared.before:
            _check_alone(Board(prepared.before), profile)
        run = prepared.commit()
    for note in prepared.notes():
        listener.say(note)
    return resume(run, profile, goal, listener)


def resume(
    run: Run, profile: Profile | None, goal: Goal, listener: Listener, partial: bool = False
) -> Started:
    """Get `goal` done: submit what it needs, or with no profile run that here."""
    from tsbatch.schedule.local import run_locally  # with numpy and h5py, which a dry run does without

    samples = "generate" in goal.stages
    if profile is None and samples:
        lacking = {unit.model for unit in Survey(run).unfinished("generate")}
        check_local_engines(model for model in run.config.models if model.label in lacking)
    if profile is None and not samples:
        with suppress(PermissionError):
            _tidy(run, listener.say)
        return Started(run, None, run_locally(run, goal, listener, partial))
    with locked(run.path, SUBMIT_LOCK):
        run = Run.open(run.path)
        board = Board(run)
        if samples:
            _check_alone(board, profile)
        if samples or read_profile(run) is None:
            write_profile(run, profile)
        stop_marker(run).unlink(missing_ok=True)
        _tidy(run, listener.say)
        if profile:
            submitted = _submit(board, profile, goal)
            if submitted.jobs:
                submitted.notes += overlong(profile, [model.label for model in run.config.models])
            return Started(run, submitted)
    return Started(run, None, run_locally(run, goal, listener))


def _check_alone(board: Board, profile: Profile | None) -> None:
    """Two runners that do not see each other would draw every trace twice."""
    path = board.run.path
    if is_locked(path, LOCAL_LOCK):
        raise WorkError(f"{path} is being sampled by a local tsbatch. Wait for it, or run `tsbatch cancel`.")
    if profile is None and board.live:
        raise WorkError(f"{path} has jobs in the queue. Wait for them, or run `tsbatch cancel` first.")


def _tidy(run: Run, say: Callable[[str], None]) -> None:
    for file in tidy(run):
        say(f"{file.path} is damaged, and was renamed to end in .bad.")


def _submit(board: Board, profile: Profile, goal: Goal, advance: Job | None = None) -> Submitted:
    """`board` was read before the disk is, so a task that ends in between is seen in one or the other."""
    session, memory = (advance.session, advance.details) if advance else (secrets.token_hex(4), {})
    survey = Survey(board.run, goal.pilot)
    needs = find_needs(board, survey, goal, session, None if advance else profile)
    clear_away(board)
    if "aggregate" in goal.stages:
        _join_finished(survey, needs)
    state = _state(board, survey)
    idle = memory["idle"] if memory.get("state") == state and not needs.kept else 0
    if idle >= MOST_IDLE_ROUNDS:
        return Submitted(notes=[f"No progress in {idle} rounds, so none more is submitted."])
    # A round in which the site's queue had no room is not held against the run.
    has_tried = advance is None or board.jobs[-1].name != advance.name
    submitter = Submitter(board.run, profile, session, python=memory.get("python", sys.executable))
    return submitter.submit(needs, board, goal, state=state, idle=idle + has_tried)


def _join_finished(survey: Survey, needs: Needs) -> None:
    """So that the tables of a finished model do not wait for the report, which waits for every model."""
    from tsbatch.stages.results import join_tables

    is_reporting = any(task.job.stage == "report" and not task.is_pending for task in needs.kept)
    has_rows = any(progress.has_rows("aggregate") for progress in survey.progress.values())
    if not is_reporting and (has_rows or not (needs.batches or needs.kept)):
        with suppress(DamagedFile):
            if read_index(survey.run).get("tables") != survey.results_digest:
                join_tables(survey)


def _state(board: Board, survey: Survey) -> str:
    """Changes with any progress, be it only a part that an unfinished task has saved."""

    def saves(unit: Unit) -> int:
        attempts = (attempt for task in board.history(unit) if not task.is_live for attempt in task.attempts)
        return sum(attempt.notes.get("saves", 0) for attempt in attempts if attempt.outcome != "waiting")

    return digest([[u.name, u.traces, saves(u)] for stage in STAGES for u in survey.unfinished(stage)])


def advance(run: Run, job: Job) -> Submitted:
    """`resubmit`, run by Slurm after the jobs before it."""
    with locked(run.path, SUBMIT_LOCK):
        run = Run.open(run.path)
        if stop_marker(run).exists() or (profile := read_profile(run)) is None:
            return Submitted(notes=["The run was cancelled, or has moved off the cluster."])
        board = Board(run)
        others = (task.job for task in board.live if task.job.stage == "advance" and not task.is_dead_end)
        if any(other.session != job.session and other.folder.name > job.folder.name for other in others):
            return Submitted(notes=["A later command has taken over."])
        _tidy(run, print)
        return _submit(board, profile, job.goal, job)


def submit_command(run: Run, profile: Profile, arguments: list[str]) -> Job:
    """Run a tsbatch command line as one CPU job."""
    check_cluster(profile, run.path, [])
    with locked(run.path, SUBMIT_LOCK):
        return Submitter(run, profile, "").submit_job(
            [Unit("command", arguments[0])], [], {"arguments": arguments}
        )
