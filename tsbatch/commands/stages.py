"""These functions run the stages that need no GPU: `verify`, `aggregate`, `vote` and `report`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tsbatch.chain import CHAIN, Stage
from tsbatch.commands.analysis_options import analysis_changes
from tsbatch.commands.goal import check_goal
from tsbatch.commands.launch import Started, resume
from tsbatch.commands.voting_options import chosen_voting
from tsbatch.config.pairs import task_name
from tsbatch.config.profile import JobKind, Profile
from tsbatch.control import Interrupted, Listener
from tsbatch.errors import InputError
from tsbatch.report.figures.look import Look, trying_look
from tsbatch.runners.jobs import Goal
from tsbatch.runners.profiles import choose_profile
from tsbatch.runners.slurm.profile_checks import check_cluster
from tsbatch.runners.slurm.programs import is_installed
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.stages.verify import needs_the_text
from tsbatch.state.run import RunState
from tsbatch.store.results import published_rows
from tsbatch.store.run import Run, tentatively
from tsbatch.tasks import task_class
from tsbatch.traces.grader_faults import grader_faults


def run_through(
    last: Stage,
    run_dir: Path,
    cluster: str | None,
    listener: Listener,
    partial: bool = False,
    regrade: bool = False,
    assignments: Sequence[str] = (),
    retry: bool = False,
) -> Started:
    """Start the stages from verify to `last`, as far as they are not done.

    With `regrade`, all verdicts count as out of date, and so does all that was made from them. `assignments`
    are `--set` options for the analysis. With `retry`, a grader is asked again where it failed.
    """
    run = Run.open(run_dir)
    if regrade:
        _check_regrading(run)
    changes = analysis_changes(run, assignments) | ({"regrade": run.manifest.regrade + 1} if regrade else {})
    if (retry or last == Stage.VERIFY) and not regrade:
        changes |= _retry_of_failures(run)
    return _start(last, run, changes, choose_runner(run_dir, cluster, partial), listener, partial)


def _check_regrading(run: Run) -> None:
    """Raise InputError if some verdicts could not be made again once they count as out of date."""
    for pair_state in RunState(run).pairs.values():
        if pair_state.absent_traces and task_class(task_name(pair_state.pair.dataset)).grades_whole_traces:
            raise needs_the_text(pair_state)


def _retry_of_failures(run: Run) -> dict[str, Any]:
    """Return the change to the manifest that has the answers graded again on which a grader failed."""
    failed = {dataset for (_, dataset), p in RunState(run).pairs.items() if grader_faults(p).errors}
    retries = run.manifest.retries
    return {"retries": retries | {name: retries.get(name, 0) + 1 for name in failed}} if failed else {}


def report_in(
    look: Look,
    run_dir: Path,
    cluster: str | None,
    listener: Listener,
    partial: bool = False,
    assignments: Sequence[str] = (),
) -> Started:
    """Start the stages up to the report, whose figure files get `look` until the next such call."""
    run = Run.open(run_dir)
    changes, profile = analysis_changes(run, assignments), choose_runner(run_dir, cluster, partial)
    with trying_look(run, look):
        return _start(Stage.REPORT, run, changes, profile, listener, partial)


def simulate_voting(
    run_dir: Path,
    options: Mapping[str, object],
    listener: Listener,
    partial: bool = False,
    assignments: Sequence[str] = (),
) -> Started:
    """Run the stages through vote, here. Each option that is not None replaces a key under `voting:`."""
    run = Run.open(run_dir)
    voting = chosen_voting(run, {name: value for name, value in options.items() if value is not None})
    changes = analysis_changes(run, assignments) | (
        {"voting": voting} if voting != run.manifest.voting else {}
    )
    return _start(Stage.VOTE, run, changes, None, listener, partial)


def _start(
    last: Stage, run: Run, changes: dict[str, Any], profile: Profile | None, listener: Listener, partial: bool
) -> Started:
    """Make `changes` to the manifest, and start the stages up to `last`.

    If no work comes of the changes they are taken back, so a command that fails leaves the run as it was.
    """
    if last == Stage.AGGREGATE and published_rows(run, "voting"):
        last = Stage.VOTE  # or the new tables could not replace the old
    goal = Goal.through(Stage.GRADE, last)
    if not changes:
        return resume(run, profile, goal, listener, partial)
    changed = Run(run.path, run.manifest.model_copy(update=changes))
    queued = _queued_jobs(run) if profile else set()  # raises if Slurm does not answer
    saved = _saved_grades(run)
    with tentatively(run.path, changes) as keep:
        try:
            started = resume(changed, profile, goal, listener, partial)
            if not (started.is_queued or _has_begun(last, changed)):
                check_goal(started, RunState(changed))
                keep()
        except Interrupted:  # its message says that `resubmit` goes on from here
            keep()
            raise
        finally:
            # A later regrade would take up the grades that this one has saved, were it taken back.
            has_graded = last == Stage.VERIFY and _saved_grades(run) - saved
            if has_graded or _has_begun(last, changed) or (profile and _queued_jobs(run) - queued):
                keep()
    return started


def _queued_jobs(run: Run) -> set[str]:
    return {task.job.name for task in read_queue(run).live}


def _saved_grades(run: Run) -> set[tuple[Path, int]]:
    """List the files in which verifying has saved grades on its way, each with the time of its writing."""
    saved = set()
    for path in run.path.glob("verdicts/*/*/*.unfinished.h5"):
        with suppress(FileNotFoundError):  # a job has just finished its slice
            saved.add((path, path.stat().st_mtime_ns))
    return saved


def _has_begun(stage: Stage, run: Run) -> bool:
    """Say whether any pair has some of what a stage makes, up to date."""
    pair_states = RunState(run).pairs.values()
    if stage == Stage.VERIFY:
        return any(p.has(slice_.rules_path) for p in pair_states for slice_ in p.slices)
    return any(p.has_rows(min(stage, Stage.VOTE, key=CHAIN.index)) for p in pair_states)


def choose_runner(
    run_dir: Path,
    cluster: str | None,
    partial: bool,
    assignments: Sequence[str] = (),
    on_gpus: Sequence[JobKind] = (),
) -> Profile | None:
    """Return the checked profile to submit with, or None if the work is to run here."""
    profile = choose_profile(cluster, run_dir, assignments)
    if profile is None:
        return None
    if partial and cluster:
        raise InputError("--partial works on a snapshot, in the foreground. Drop --cluster.")
    if partial or (cluster is None and not is_installed()):  # such as a copy on a laptop
        return None
    check_cluster(profile, run_dir, on_gpus)
    return profile
