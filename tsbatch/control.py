"""Lets a runner ask a stage to stop, and carries progress back to the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tsbatch.errors import WorkError


class Interrupted(WorkError):
    """The stage was asked to stop, and has saved its work."""


class Hung(WorkError):
    """The stage took no step for so long that the runner has ended it."""


class NotReady(WorkError):
    """An earlier stage has not finished. This is no fault of the stage that says so."""


@dataclass
class Control:
    """A control carries requests from a runner to a stage, and progress back.

    The two flags are plain attributes, so a signal handler may set them.
    """

    wind_down: bool = False
    """Time is running out. Save and stop, but first finish traces that could not be continued later."""
    stop: bool = False
    """Save and stop at once."""
    on_step: Callable[[int], None] = lambda traces: None
    """Called whenever the stage shows life, with the number of traces that it has just finished."""
    saves: int = 0
    """Counts the times that new work was put on disk."""
    job_id: str | None = None
    """The id of the Slurm task that the stage runs in, if any. Sample files record it."""

    @property
    def is_ending(self) -> bool:
        return self.stop or self.wind_down


@dataclass(frozen=True)
class Setup:
    """A setup is what a runner gives a stage along with a work item."""

    control: Control = field(default_factory=Control)
    workers: int = 1
    """How many cores the work may use."""
    partial: bool = False
    """Go ahead on the samples that there are."""
    will_vote: bool = False
    """`vote` comes next in this process, so `aggregate` does it too, while the pool is in memory."""
    say: Callable[[str], None] = lambda text: None
    """Tells the user something: on the terminal, or in the job's log."""


@dataclass(frozen=True)
class Progress:
    """This says how far one scorer or grader has come."""

    name: str
    done: int
    wanted: int
    unit: str = "trace"
    seconds: float = 0.0
    """The time that those done took on one device."""
    note: str = ""

    @property
    def seconds_left(self) -> float | None:
        return max(0, self.wanted - self.done) * self.seconds / self.done if self.done else None


class Listener:
    """A listener hears how a command's work is going. This one shows nothing; the command line's prints."""

    def say(self, text: str) -> None:
        pass

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Open a progress bar, and yield a function that takes how many more of `total` are done."""
        yield lambda done: None
