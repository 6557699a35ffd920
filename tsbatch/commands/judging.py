"""Carries out `tsbatch judge`: it plans the calls, makes them, and updates the results."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.commands import waiting
from tsbatch.commands.launch import submit_command
from tsbatch.config.profile import Profile
from tsbatch.control import Control, Interrupted, Listener
from tsbatch.errors import WorkError
from tsbatch.judge.asking import CallTally, server_for
from tsbatch.judge.plan import Plan, plan_judging
from tsbatch.judge.settings import save_judge, with_judge
from tsbatch.judge.stage import LOCK
from tsbatch.runners.jobs import Goal, read_profile
from tsbatch.runners.local import run_locally, stopping_on_signals
from tsbatch.runners.profiles import choose_profile
from tsbatch.runners.slurm.programs import is_installed
from tsbatch.store.judgements import finish_reply_files
from tsbatch.store.lock import locked
from tsbatch.store.run import Run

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
    judging = _Judging(with_judge(Run.open(run_dir), assignments), max_calls, listener)
    profile = choose_profile(cluster or "local", run_dir)
    if dry_run:
        return judging.plan()
    return judging.submit(profile, wait) if profile else judging.run_here()


@dataclass(frozen=True)
class _Judging:
    """This holds the steps of one call of `judge_run`. Its run has the new settings, not yet saved."""

    run: Run
    max_calls: int | None
    listener: JudgeListener

    def plan(self) -> Plan:
        """Find the calls that are needed. A run that is not on a cluster is verified first."""
        if read_profile(self.run) is None or not is_installed():
            for failure in run_locally(self.run, Goal((Stage.VERIFY,)), self.listener):
                self.listener.say(failure)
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
        # The job may spend no more than was agreed to, even if more is ready by the time it starts.
        arguments = ["judge", str(self.run.path), "--yes", "--max-calls", str(plan.calls)]
        submit_command(self.run, profile, arguments)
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
