"""Decides whether ended work has met its goal, and if not, says what is missing and why."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tsbatch.chain import Stage
from tsbatch.errors import WorkError
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.status import Status, failure_lines, pause_lines
from tsbatch.state.results import diminished_pairs, why_results_stay
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.text import counted
from tsbatch.traces.grader_faults import grader_faults, has_graded_any

if TYPE_CHECKING:
    from tsbatch.commands.launch import Started


def state_after(started: "Started") -> RunState:
    """Read the run afresh, once the work has ended."""
    return RunState(Run.open(started.run.path), started.goal.pilot)


def check_goal(started: "Started", run_state: RunState) -> list[str]:
    """Raise WorkError unless the goal is met. Return a notice of each accepted gap and each absence."""
    notices = [f"{absence}." for absence in run_state.absences()]
    if started.accepts_gaps:
        if Stage.AGGREGATE in started.goal.stages and diminished_pairs(run_state):
            raise WorkError(
                "\n".join([*(f"{gap}." for gap in run_state.gaps()), why_results_stay(run_state) or ""])
            )
        return [f"Partial: {gap}." for gap in run_state.gaps()] + notices
    if any(run_state.unfinished(stage) for stage in started.goal.stages):
        raise WorkError("\n".join(_what_is_missing(run_state, started)))
    if Stage.VERIFY in started.goal.stages and (failed := list(_failed_graders(run_state))):
        raise WorkError(
            "\n".join([*failed, "Mend the cause, then run `tsbatch verify` to grade them again."])
        )
    if started.goal.ends_with_verdicts:  # Later stages name these beside their results.
        notices += _grader_errors(run_state)
    return notices


def _grader_errors(run_state: RunState) -> Iterator[str]:
    for pair_state in run_state.pairs.values():
        if (faults := grader_faults(pair_state)).errors:
            answers, error = counted(faults.errors.total(), "answer"), faults.commonest_error
            yield f"{pair_state.pair}: the grader failed on {answers}, most often with {error}."


def _failed_graders(run_state: RunState) -> Iterator[str]:
    for pair_state in run_state.pairs.values():
        if not has_graded_any(pair_state) and (faults := grader_faults(pair_state)).errors:
            yield f"{pair_state.pair}: the grader failed on every answer, with {faults.commonest_error}."


def _what_is_missing(run_state: RunState, started: "Started") -> Iterator[str]:
    folder = shlex.quote(str(started.run.path))
    is_reported = Stage.REPORT in started.goal.stages and not run_state.unfinished(Stage.REPORT)
    yield "The results are made, but without the work below." if is_reported else "The run is not complete."
    gaps = run_state.gaps()
    yield from (f"  {gap}" for gap in gaps[:20])
    yield from (f"  {absence}" for absence in run_state.absences()[:20])
    if reason := why_results_stay(run_state):
        yield reason
    state = Status(read_queue(run_state.run, tolerant=True)).as_json(seconds_to_grade=0)
    yield from failure_lines(state["failures"]) or started.failures
    yield from (pauses := pause_lines(state, folder))
    if state["queued_tasks"]:
        yield f"Its jobs are still at work; see `tsbatch status {folder}`."
    elif not (state["failures"] or pauses):
        yield f"`tsbatch resubmit {folder}` does the rest."
    if gaps:
        yield f"`tsbatch aggregate {folder} --partial` gives results from what there is, marked as partial."
