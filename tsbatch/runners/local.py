"""The local runner does the same work items as Slurm would, one after another in the foreground."""

import functools
import shlex
import shutil
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import Any

from tsbatch.chain import GPU_SECTIONS, Stage
from tsbatch.control import Control, Interrupted, Listener, NotReady, Setup
from tsbatch.grouping import grouped, in_turns
from tsbatch.runners.attempt import attempting, message_of
from tsbatch.runners.gpu_hours import is_capped
from tsbatch.runners.gpus import GpuGroup, only_visible
from tsbatch.runners.jobs import Goal, Job, read_gpu_choice, stop_marker
from tsbatch.runners.missing import FOLLOW_UPS, by_dataset
from tsbatch.runners.preview import cut_off_warnings
from tsbatch.runners.sampling.single import SingleEngine
from tsbatch.runners.sampling.team import EngineTeam
from tsbatch.runners.slurm.allocation import cores, own_task_id, tell_engines
from tsbatch.stages.execute import execute
from tsbatch.stages.results import STEPS_A_PAIR, join_tables
from tsbatch.state.run import RunState, WorkItem
from tsbatch.store.files import DamagedFile, DiskFull
from tsbatch.store.lock import LOCAL_LOCK, locked
from tsbatch.store.run import Run

_FAILURES_IN_A_ROW = 3
_MOST_REPAIRS = 100
_MOST_POOLS_AT_ONCE = 2


def run_locally(
    run: Run,
    goal: Goal,
    listener: Listener | None = None,
    partial: bool = False,
    gpus: Sequence[GpuGroup] = (),
) -> list[str]:
    """Get `goal` done on this machine, and return a line for each failure.

    With `partial`, later stages use the samples that there are. Each group of `gpus` gets an engine
    process. Without any, one engine runs in this process.
    """
    # Derived files are safe to make twice, so analysis needs no lock and may run beside sampling.
    lock = locked(run.path, LOCAL_LOCK, patience=0) if goal.samples else nullcontext()
    tell_engines()
    runner = _Runner(run, goal, listener or Listener(), partial or goal.pilot, gpus)
    with lock, stopping_on_signals(runner.control), closing(runner.engines):
        runner.run_all()
    return list(dict.fromkeys(runner.failures.values()))


def stopping_on_signals(control: Control) -> AbstractContextManager[None]:
    """Turn signals into a request to stop. The first Ctrl-C saves and stops; the second stops at once."""

    def stop(number: int, _: object) -> None:
        if control.stop and number == signal.SIGINT:
            raise KeyboardInterrupt
        control.stop = True

    return on_termination(stop)


@contextmanager
def on_termination(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle the signals that would end this process, for a while. Those that it ignores stay ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class _Runner:
    """This carries out one goal, and goes on past work items that fail."""

    def __init__(
        self, run: Run, goal: Goal, listener: Listener, partial: bool, gpus: Sequence[GpuGroup]
    ) -> None:
        self.run, self.goal, self.listener, self.partial = run, goal, listener, partial
        self.control, self.gpus = Control(job_id=own_task_id()), gpus
        self.engines = EngineTeam(gpus, cores(), listener.say) if gpus else SingleEngine(1, cores())
        self.failures: dict[tuple[str, str], str] = {}
        """The message for each failed work item, by its stage and name. It is not tried again."""
        self.repairs = 0
        self._looked_at, self._saves_seen = 0.0, 0
        self._warned: set[str] = set()

    def run_all(self) -> None:
        while True:
            if self.goal.samples:
                for model in self.run.config.models:
                    self._generate(model.label)
            run_state, repairs = RunState(self.run, self.goal.pilot), self.repairs
            sampled = [names for names, pair_state in run_state.pairs.items() if pair_state.is_sampled]
            if not run_state.to_replay:
                self.engines.close()
            for stage in FOLLOW_UPS:
                if stage in self.goal.stages:
                    self._derive(run_state, stage)
                    run_state = run_state.after_work()
            # With early exit, `aggregate` may have found that some cells need more traces.
            needs_top_up = not all(run_state.pairs[names].is_sampled for names in sampled)
            if self.repairs == repairs and not (needs_top_up and self.goal.samples):
                break
        self.engines.close()
        if Stage.AGGREGATE in self.goal.stages:
            join_tables(run_state)
        if Stage.REPORT in self.goal.stages:
            self._derive(run_state, Stage.REPORT)

    def _todo(self, run_state: RunState, stage: Stage) -> list[WorkItem]:
        held_back = GPU_SECTIONS if is_capped(self.run) else ()
        items = (item for item in run_state.unfinished(stage) if item.kind.section not in held_back)
        return [item for item in items if (stage, item.name) not in self.failures]

    def _generate(self, model: str) -> None:
        def todo() -> list[WorkItem]:
            return [
                item
                for item in self._todo(RunState(self.run, self.goal.pilot), Stage.GENERATE)
                if item.model == model
            ]

        def sample(items: list[WorkItem], advance: Callable[[int], None]) -> bool:
            shards = [shard for item in items for shard in item.shards]
            return self._attempt(
                items, lambda: self.engines.generate(self.run, shards, self.control), advance
            )

        if not (items := todo()):
            return
        with self.listener.bar(f"generate {model}", sum(item.traces for item in items)) as advance:
            can_be_split = len(items) > 1 or len(by_dataset(items[0])) > 1
            if sample(items, advance) or not can_be_split:
                return
            # One at a time, so that an arm or a data set that cannot be sampled holds back no other.
            for item in items:
                self.failures.pop((Stage.GENERATE, item.name), None)
            in_a_row, by_arm = 0, grouped(todo(), lambda item: item.shards[0].arm)
            for pieces in map(by_dataset, in_turns(by_arm.values())):
                successes = [sample([piece], advance) for piece in pieces]
                in_a_row = 0 if any(successes) else in_a_row + 1
                if in_a_row == _FAILURES_IN_A_ROW:
                    cause = self.failures.get((Stage.GENERATE, pieces[0].name), "")
                    self.failures |= {(Stage.GENERATE, left.name): cause for left in todo()}
                    return

    def _derive(self, run_state: RunState, stage: Stage) -> None:
        """Do the unfinished work items of one stage after `generate`."""
        if not (items := self._todo(run_state, stage)):
            return

        if on_gpus := any(item.kind.section in GPU_SECTIONS for item in items):
            self.engines.close()  # with early exit it is still loaded, and holds the memory

        # Most stages count their work items. The report is one item with steps, and scorers count traces.
        steps = STEPS_A_PAIR * len(run_state.pairs) + 1 if stage == Stage.REPORT else 0
        if not self.goal.pilot:
            steps += sum(each.wanted - each.done for each in stage.function("progress")(run_state))

        setup = Setup(self.control, cores(), self.partial, Stage.VOTE in self.goal.stages, self.listener.say)

        def attempt(item: WorkItem) -> None:
            work = functools.partial(execute, run_state, item, setup)
            self._attempt([item], work, advance if steps else lambda traces: None)

        # Verify spreads one slice over the cores itself. Each of the others holds a pool in memory.
        is_parallel = stage in (Stage.AGGREGATE, Stage.VOTE) and len(items) > 1
        threads = ThreadPoolExecutor(min(cores(), _MOST_POOLS_AT_ONCE))
        counts_items = not (stage.line.progress and steps)
        gpus = only_visible(read_gpu_choice(self.run) if on_gpus else None)
        with gpus, self.listener.bar(stage, steps + len(items) * counts_items) as advance:
            try:
                for _ in threads.map(attempt, items) if is_parallel else map(attempt, items):
                    advance(counts_items)
            finally:
                threads.shutdown(cancel_futures=True)

    def _attempt(
        self, items: Sequence[WorkItem], work: Callable[[], None], advance: Callable[[int], None]
    ) -> bool:
        """Do the work as a recorded job. Return False if it failed, and raise if it was told to stop."""

        def on_step(traces: int) -> None:
            advance(traces)
            self._look_around(job)

        job = Job.new(self.run, items[0].stage, list(items), is_local=True)
        if job.stage == Stage.GENERATE and self.gpus:
            job.gpus, job.gpus_per_engine = sum(map(len, self.gpus)), len(self.gpus[0])
        job.save()
        try:
            self.control.on_step = on_step
            with attempting(job, 0, self.control):
                work()
        except NotReady:
            pass
        except (DiskFull, KeyboardInterrupt):
            raise
        except Exception as error:
            if not self.control.stop:
                self._note_failure(job, items, error)
                return False
        if self.control.stop:
            folder = shlex.quote(str(self.run.path))
            raise Interrupted(f"Stopped; the work so far is saved. Go on with `tsbatch resubmit {folder}`.")
        if not job.is_for_gpus:  # only GPU hours and failures are worth a record
            shutil.rmtree(job.folder, ignore_errors=True)
        return True

    def _note_failure(self, job: Job, items: Sequence[WorkItem], error: Exception) -> None:
        self.engines.close()
        with suppress(OSError):
            job.log(0).write_text("".join(traceback.format_exception(error)), errors="replace")
        if isinstance(error, DamagedFile) and self.repairs < _MOST_REPAIRS:
            self.listener.say(str(error))
            self.repairs += 1
            return
        subject = " ".join(filter(None, [job.stage, items[0].model, items[0].dataset, items[0].scorer]))
        for item in items:
            self.failures[job.stage, item.name] = f"{subject} failed: {message_of(error)}"

    def _look_around(self, job: Job) -> None:
        """Stop if the run was cancelled, and say so once if it cuts off most of its traces."""
        if self.goal.samples and time.monotonic() - self._looked_at > 1:
            self._looked_at = time.monotonic()
            self.control.stop |= stop_marker(self.run).exists()
            if job.stage == Stage.GENERATE and self.control.saves != self._saves_seen:
                self._saves_seen = self.control.saves
                for warning in cut_off_warnings(RunState(self.run), self._warned):
                    self.listener.say(warning)
