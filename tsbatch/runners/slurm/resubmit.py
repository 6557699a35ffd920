"""Finds a run's missing work and submits it, for a command or for an advance job."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress

from tsbatch.chain import CHAIN, Stage
from tsbatch.config.profile import Profile
from tsbatch.names import digest
from tsbatch.runners.jobs import Goal, Job, read_profile, stop_marker
from tsbatch.runners.missing import Needs, find_needs
from tsbatch.runners.queue import Queue
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.slurm.submit import Submitted, Submitter
from tsbatch.runners.slurm.withdraw import clear_away
from tsbatch.state.run import RunState, WorkItem
from tsbatch.state.tidy import tidy
from tsbatch.store.files import DamagedFile
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.results import read_index
from tsbatch.store.run import Run

MOST_IDLE_ROUNDS = 8
"""Advance jobs stop after submitting work this many times in a row without any progress."""


def set_aside_damaged(run: Run, say: Callable[[str], None]) -> None:
    for file in tidy(run):
        say(f"{file.path} is damaged, and was renamed to end in .bad.")


def submit_missing(queue: Queue, profile: Profile, goal: Goal, advance: Job | None = None) -> Submitted:
    """Submit what `goal` still needs. `advance` is the advance job that we run in, if any.

    The queue must be read before the disk, so that a task that ends in between is seen in one or the other.
    """
    session = advance.session if advance else secrets.token_hex(4)
    run_state = RunState(queue.run, goal.pilot)
    needs = find_needs(queue, run_state, goal, session, profile, replaces=advance is None)
    clear_away(queue)
    joins = Stage.AGGREGATE in goal.stages
    if joins and advance:
        _join_finished(run_state, needs)
    state, idle = _progress_digest(queue, run_state), 0
    # Queued tasks may yet make progress, but a report makes none on work that comes back in every round.
    may_progress = any(task.job.stage != Stage.REPORT or not needs.batches for task in needs.kept)
    if advance and advance.details.state == state and not may_progress:
        idle = advance.details.idle
    if idle >= MOST_IDLE_ROUNDS:
        return Submitted(notes=[f"No progress in {idle} rounds, so none more is submitted."])
    # If no job came after the advance job, the site was full or drained. That is not held against the run.
    found_no_room = advance is not None and queue.jobs[-1].name == advance.name
    if not found_no_room:
        idle += 1
    python = advance.details.python if advance else None
    submitter = Submitter(queue.run, profile, session, python=python or sys.executable)
    submitted = submitter.submit(needs, queue, goal, state, idle, is_advance=advance is not None)
    if joins and not advance:  # only now, as a command that sbatch refuses is to change nothing
        _join_finished(run_state, needs)
    return submitted


def _join_finished(run_state: RunState, needs: Needs) -> None:
    """Join the tables now, so that a finished model need not wait for the report on all models."""
    from tsbatch.stages.results import join_tables

    is_reporting = any(task.job.stage == Stage.REPORT and not task.is_pending for task in needs.kept)
    has_rows = any(pair_state.has_rows(Stage.AGGREGATE) for pair_state in run_state.pairs.values())
    if not is_reporting and (has_rows or not (needs.batches or needs.kept)):
        with suppress(DamagedFile):
            if read_index(run_state.run).get("tables") != run_state.results_digest:
                join_tables(run_state)


def _progress_digest(queue: Queue, run_state: RunState) -> str:
    """Return a digest that changes with any progress, even a part that an unfinished task has saved."""

    def saves(item: WorkItem) -> int:
        attempts = (attempt for task in queue.history(item) if not task.is_live for attempt in task.attempts)
        return sum(attempt.notes.get("saves", 0) for attempt in attempts if attempt.outcome != "waiting")

    unfinished = [item for stage in CHAIN for item in run_state.unfinished(stage)]
    return digest([[item.name, item.traces, saves(item)] for item in unfinished])


def advance(run: Run, job: Job) -> Submitted:
    """Do what `resubmit` does, as the advance job `job`, unless a command has stopped or replaced it."""
    with locked(run.path, SUBMIT_LOCK):
        run = Run.open(run.path)
        if stop_marker(run).exists() or (profile := read_profile(run)) is None:
            return Submitted(notes=["The run was cancelled, or has moved off the cluster."])
        queue = read_queue(run)
        others = (task.job for task in queue.live if task.job.stage == Stage.ADVANCE and not task.is_dead_end)
        if any(other.session != job.session and other.folder.name > job.folder.name for other in others):
            return Submitted(notes=["A later command has taken over."])
        set_aside_damaged(run, print)
        return submit_missing(queue, profile, job.goal, job)
