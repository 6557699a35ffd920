"""The judge's stage makes, in a job, the calls that `tsbatch judge` has ordered.

The order says how many replies the run may hold in all. So a job that is started again spends no more.
"""

from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.control import Interrupted, Setup
from tsbatch.state.run import RunState, WorkItem
from tsbatch.store.files import read_json, write_json
from tsbatch.store.judgements import finish_reply_files, judge_folder, read_replies
from tsbatch.store.lock import locked
from tsbatch.store.run import Run

LOCK = "judge"


def order_path(run: Run) -> Path:
    return judge_folder(run) / "order.json"


def order(run: Run, calls: int) -> None:
    """Allow a job so many calls, even if more are needed by the time it starts."""
    judge_folder(run).mkdir(exist_ok=True)
    write_json(order_path(run), {"replies": _replies(run) + calls})


def _replies(run: Run) -> int:
    return sum(1 for _ in read_replies(judge_folder(run), unfinished_too=True))


def work_items(run_state: RunState) -> list[WorkItem]:
    is_ordered = run_state.run.config.judge and order_path(run_state.run).exists()
    return [WorkItem(Stage.JUDGE, "judge")] if is_ordered else []


def work(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    from tsbatch.judge.plan import plan_judging  # with numpy and h5py, which `status` does without

    run = run_state.run
    with locked(run.path, LOCK, patience=0):
        if not (ordered := read_json(order_path(run))):
            return
        plan = plan_judging(run, max(0, ordered["replies"] - _replies(run)))
        finish_reply_files(judge_folder(run))
        tally = plan.ask(setup.control, setup.say)
        setup.say("\n".join([*plan.not_ready, str(tally), *plan.what_is_left(tally)]))
        if tally.stopped_by:
            raise tally.stopped_by
        if setup.control.is_ending:
            raise Interrupted("Stopped on request; every reply so far is saved.")
        order_path(run).unlink()
