"""Follows started work to its end, and prints how it came out."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tsbatch.chain import Stage
from tsbatch.cli.output import console, say, warn
from tsbatch.commands.goal import check_goal, state_after
from tsbatch.commands.launch import Started, wait_for
from tsbatch.control import Listener
from tsbatch.runners.preview import cut_off_warnings
from tsbatch.runners.queue import Queue
from tsbatch.state.run import RunState
from tsbatch.text import duration, printable

_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 5.0, 60.0


class Terminal(Listener):
    """This listener prints notes and progress bars to standard error."""

    def say(self, text: str) -> None:
        warn(text)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        from rich import progress

        columns = (
            progress.TextColumn("{task.description:<12}", markup=False),
            progress.BarColumn(30),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
        )
        with progress.Progress(*columns, console=console(stderr=True), refresh_per_second=2) as bars:
            task = bars.add_task(printable(label), total=total)
            lines = None if bars.console.is_terminal else _ProgressLines(label, total)

            def advance(done: int) -> None:
                # Traces that an engine takes over from a failed one are counted twice.
                if done := min(done, total - int(bars.tasks[0].completed)):
                    bars.advance(task, done)
                if lines:
                    lines.show(int(bars.tasks[0].completed))

            yield advance


class _ProgressLines:
    """This stands in for a bar where output goes to a file, in which a bar would show only at its end."""

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total = label, total
        self.started, self.due = time.monotonic(), _FIRST_LINE_SECONDS

    def show(self, done: int) -> None:
        if (elapsed := time.monotonic() - self.started) >= self.due:
            self.due = elapsed + min(elapsed, _MOST_SECONDS_BETWEEN_LINES)
            share = f"{done:,} of {self.total:,} ({100 * done // max(1, self.total)} %)"
            left = f", about {duration(elapsed * (self.total - done) / done)} left" if done else ""
            warn(f"{self.label}: {share} after {duration(elapsed)}{left}")


def follow(started: Started, wait: bool, full: bool = False) -> None:
    """Print what was submitted and, once the work has ended, its results. Raises WorkError if it failed."""
    goal = started.goal
    if started.submitted:
        say(started.submitted.summary())
        for failure in started.failures if started.is_queued else ():
            warn(failure)
        if started.is_queued and not wait:
            _show_how_to_follow(started)
            return
        wait_for(started, Terminal(), _progress_printer())
    run_state = state_after(started)
    if Stage.AGGREGATE in goal.stages:
        from tsbatch.cli.views.results import show_outcome

        show_outcome(run_state, goal, full)
    if goal.pilot and not run_state.unfinished(Stage.GENERATE):  # even if a scorer has failed
        from tsbatch.cli.views.forecast import show_forecast

        show_forecast(run_state.run)
    for notice in check_goal(started, run_state):
        warn(notice)
    if goal.ends_with_verdicts and not started.accepts_gaps:
        say("Every trace has its verdict.")


def _show_how_to_follow(started: Started) -> None:
    folder = shlex.quote(str(started.run.path))
    say(f"The run goes on by itself. Follow it with: tsbatch status {folder} --watch")
    if not started.goal.samples:
        for gap in RunState(started.run).gaps():
            warn(f"Not sampled yet: {gap}.")


def _progress_printer() -> Callable[[Queue], None]:
    shown, warned, due = "", set[str](), time.monotonic()

    def show(queue: Queue) -> None:
        nonlocal shown, due
        if time.monotonic() >= due:
            due = time.monotonic() + queue.run.config.part_seconds
            for warning in cut_off_warnings(RunState(queue.run), warned):
                warn(warning)
        running = sum(not task.is_pending for task in queue.live)
        line = queue.queue_error or f"{running} task(s) running, {len(queue.live) - running} waiting"
        if parked := sorted({t.entry.reason for t in queue.live if t.entry and t.entry.is_parked}):
            line += f" ({', '.join(parked)})"
        if line != shown and (queue.live or queue.queue_error):
            warn(line)
        shown = line

    return show
