"""Carries out `tsbatch judge` and `tsbatch grade`: they plan calls, make them, and update the results."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.commands import waiting
from tsbatch.commands.launch import Started, resume
from tsbatch.commands.stages import run_through
from tsbatch.config.profile import Profile
from tsbatch.control import Control, Interrupted, Listener
from tsbatch.errors import WorkError
from tsbatch.judge.asking import CallTally, server_for
from tsbatch.judge.plan import Plan, plan_judging
from tsbatch.judge.settings import save_judge, with_graders, with_judge
from tsbatch.judge.stage import LOCK, order, order_path
from tsbatch.runners.jobs import Goal, read_profile
from tsbatch.runners.local import run_locally, stopping_on_signals
from tsbatch.runners.profiles import choose_profile
from tsbatch.runners.slurm.programs import is_installed
from tsbatch.stages.grade import check, has_rules_verdicts, plan_calls, ungraded_slices
from tsbatch.state.run import RunState
from tsbatch.store.judgements import finish_reply_files
from tsbatch.store.lock import locked
from tsbatch.store.run import Run, editing
from tsbatch.traces.grader_faults import grader_faults

# Verify is left out because, on a cluster, grading is too much work for a login node.
_AFTERWARDS = Goal((Stage.AGGREGATE, Stage.VOTE, Stage.REPORT))


class JudgeListener(Listener):
    """A judge's listener hears of each step of judging. This one is silent, and agrees to the cost."""

    def planned(self, plan: Plan) -> None:
        """The plan is made, and nothing has been sent."""

    def agrees(self, url: str) -> bool:
        """Say whether to pay for the planned calls, which go to `url`."""
        return True

    def judged(self, plan: Plan, tally: CallTally | None) -> None:
        """The calls have ended. `tally` is None if a Slurm job made them."""

    def submitted(self, run: Run) -> None:
        """A Slurm job for the calls is in the queue."""

    def updated(self, run: Run) -> None:
        """The results have been made again, with the judgements."""


def judge_run(
    run_dir: Path,
    assignments: Sequence[str],
    listener: JudgeListener,
    *,
    max_calls: int | None = None,
    dry_run: bool = False,
    cluster: str | None = None,
    wait: bool = False,
) -> Plan:
    """Judge the run, here unless `cluster` names a profile, and return the plan that was made.

    Raises WorkError if the work has ended and some selected traces are still unjudged.
    """
    judging = _Judging(with_judge(Run.open(run_dir), assignments), max_calls, listener, dry_run)
    profile = choose_profile(cluster or "local", run_dir)
    if dry_run:
        return judging.plan()
    return judging.submit(profile, wait) if profile else judging.run_here()


def grade_run(
    run_dir: Path,
    assignments: Sequence[str],
    datasets: Sequence[str],
    cluster: str | None,
    listener: Listener,
) -> Started:
    """Save the graders' settings, and start the stages up to the report. Failed calls are made again."""
    with editing(run_dir) as manifest:
        config = with_graders(Run(run_dir, manifest), assignments, datasets).config
        if assignments:
            check(config, fetch=False)
        manifest.config = config
    return run_through(Stage.REPORT, run_dir, cluster, listener, retry=True)


def grading_costs(
    run_dir: Path, assignments: Sequence[str], datasets: Sequence[str], listener: Listener
) -> Iterator[str]:
    """Yield, for each data set with a grader, what its calls would cost. Nothing is sent or saved."""
    run = with_graders(Run.open(run_dir), assignments, datasets)
    _unless_on_a_cluster(run, Goal((Stage.VERIFY,)), listener)
    pair_states = RunState(run).pairs.values()
    for dataset in run.config.datasets:
        if grader := dataset.grader:
            pairs = [each for each in pair_states if each.pair.dataset.label == dataset.label]
            will_retry = any(grader_faults(each).errors for each in pairs)
            ready = {
                p: p.slices if will_retry else ungraded_slices(p) for p in pairs if has_rules_verdicts(p)
            }
            if ready:
                yield f"{grader.model} grades {dataset.label}. {plan_calls(grader, ready, will_retry).cost()}"
            yield from (f"{p.pair} is not verified yet, and is not counted." for p in pairs if p not in ready)


def _unless_on_a_cluster(run: Run, goal: Goal, listener: Listener) -> None:
    """Get the verdicts here, unless that would be too much work for a login node."""
    if read_profile(run) is None or not is_installed():
        for failure in run_locally(run, goal, listener):
            listener.say(failure)


@dataclass(frozen=True)
class _Judging:
    """This holds the steps of one call of `judge_run`. Its run has the new settings, not yet saved."""

    run: Run
    max_calls: int | None
    listener: JudgeListener
    is_dry: bool

    def plan(self) -> Plan:
        """Find the calls that are needed. A run that is not on a cluster is verified first."""
        _unless_on_a_cluster(
            self.run, Goal((Stage.VERIFY,)) if self.is_dry else Goal.through(Stage.GRADE), self.listener
        )
        plan = plan_judging(self.run, self.max_calls)
        self.listener.planned(plan)
        return plan

    def run_here(self) -> Plan:
        # The lock is held from before the plan, so that two commands never pay for the same call.
        with locked(self.run.path, LOCK, patience=0):
            plan, tally = self.plan(), CallTally()
            if plan.calls:
                tally = self._ask(plan)
            elif plan.pairs or plan.needs_traces:
                save_judge(self.run)
            finish_reply_files(plan.to_make.folder)
            order_path(self.run).unlink(missing_ok=True)
        failures = self._update_results() if plan.pairs or plan.needs_traces else []
        if plan.unjudged or plan.not_ready or failures:
            raise WorkError("\n".join([*plan.what_is_left(tally), *failures]))
        return plan

    def submit(self, profile: Profile, wait: bool) -> Plan:
        plan = self.plan()
        if not plan.pairs:
            if plan.needs_traces:  # so that `resubmit` knows what to draw
                save_judge(self.run)
            raise WorkError("\n".join(plan.what_is_left(CallTally())))
        if plan.calls:
            self._confirm(plan)
        save_judge(self.run)
        order(self.run, plan.calls)
        resume(self.run, profile, Goal.of(Stage.JUDGE), self.listener)
        self.listener.submitted(self.run)
        if wait:
            self._wait_for_job()
        return plan

    def _wait_for_job(self) -> None:
        waiting.wait(self.run)
        plan = plan_judging(Run.open(self.run.path))
        self.listener.judged(plan, None)
        if plan.unjudged or plan.not_ready:
            advice = f"See `tsbatch logs {shlex.quote(str(self.run.path))}`."
            raise WorkError("\n".join([*plan.what_is_left(CallTally()), advice]))

    def _confirm(self, plan: Plan) -> None:
        with closing(server_for(plan.judge)) as server:  # raises now, and not in a job, if the key is missing
            if not self.listener.agrees(server.url):
                raise Interrupted("Nothing was sent.")

    def _ask(self, plan: Plan) -> CallTally:
        self._confirm(plan)
        save_judge(self.run)
        with self.listener.bar("judge", plan.calls) as advance:
            control = Control(on_step=advance)
            with stopping_on_signals(control):
                tally = plan.ask(control, self.listener.say)
        self.listener.judged(plan, tally)
        if tally.stopped_by:
            raise tally.stopped_by
        if control.stop:
            raise Interrupted("Stopped; every reply so far is saved. Run the same command to go on.")
        return tally

    def _update_results(self) -> list[str]:
        run = Run.open(self.run.path)
        failures = run_locally(run, _AFTERWARDS, self.listener)
        self.listener.updated(run)
        return failures
