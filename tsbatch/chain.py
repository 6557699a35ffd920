"""The table of stages: for each, its work items, what runs one, its resources and its inputs."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

GPU_SECTIONS = ("generate", "score")
"""The sections of a profile whose jobs are meant to have a GPU."""


class Stage(StrEnum):
    """A stage is one kind of work that a job can do. Its value is stored in `jobs/`, and never changes."""

    GENERATE = "generate"
    VERIFY = "verify"
    GRADE = "grade"
    SCORE = "score"
    JUDGE = "judge"
    AGGREGATE = "aggregate"
    VOTE = "vote"
    REPORT = "report"
    ADVANCE = "advance"
    """The small job that runs `resubmit` for the user. It is not part of the chain."""

    @property
    def line(self) -> "Line":
        return STAGES[self]

    def function(self, column: Literal["items", "work", "check", "progress"]) -> Callable[..., Any]:
        """Import a function of the stage's line. If the line names none, return one that gives nothing."""
        name = getattr(self.line, column)
        return pkgutil.resolve_name(f"tsbatch.{name}") if name else lambda *arguments: []

    @property
    def needs(self) -> set["Stage"]:
        """Return the stages without which this one cannot be done."""
        return {stage for direct in self.line.inputs for stage in (direct, *direct.needs)}

    @property
    def follows(self) -> set["Stage"]:
        """Return the stages whose work this one waits for: those that it needs, and the optional ones."""
        inputs = self.line.inputs + self.line.optional_inputs
        return {stage for direct in inputs for stage in (direct, *direct.follows)}


@dataclass(frozen=True)
class Line:
    """A line of the table says all that a runner knows of a stage.

    Its functions are named as "module:function". So each is imported only by the process that calls it.
    """

    items: str | None = None
    """`(RunState) -> list[WorkItem]` lists the work items, done or not."""
    work: str | None = None
    """`(RunState, WorkItem, Setup)` does one. `generate` has none, as the runners keep its engines."""
    section: str = "cpu"
    """The section of the profile that has its resources, unless a work item names another."""
    inputs: tuple[Stage, ...] = ()
    optional_inputs: tuple[Stage, ...] = ()
    """It waits for these too, but goes on without them if they fail."""
    check: str | None = None
    """`(Config, fetch)` raises InputError if the work could not succeed. With `fetch` it downloads."""
    progress: str | None = None
    """`(RunState) -> list[Progress]` says how far it has come."""
    saves_when_stopped: bool = False


STAGES = {
    Stage.GENERATE: Line("state.items:shard_items", section="generate", saves_when_stopped=True),
    Stage.VERIFY: Line(
        "state.items:slice_items",
        "stages.execute:verify_slice",
        inputs=(Stage.GENERATE,),
        saves_when_stopped=True,
    ),
    Stage.GRADE: Line(
        "state.items:grade_items",
        "stages.grade:work",
        section="network",
        inputs=(Stage.VERIFY,),
        check="stages.grade:check",
        saves_when_stopped=True,
    ),
    Stage.SCORE: Line(
        "state.score_items:score_items",
        "stages.score:score",
        section="score",
        inputs=(Stage.GENERATE,),
        check="scorers:check",
        progress="state.score_items:score_progress",
        saves_when_stopped=True,
    ),
    # It is ordered for the pairs that have their verdicts by then, and so waits for nothing.
    Stage.JUDGE: Line("judge.stage:work_items", "judge.stage:work", "network", saves_when_stopped=True),
    Stage.AGGREGATE: Line(
        "state.items:pool_items",
        "stages.execute:aggregate_pair",
        inputs=(Stage.VERIFY, Stage.GRADE),
        optional_inputs=(Stage.SCORE, Stage.JUDGE),
    ),
    Stage.VOTE: Line("state.items:vote_items", "stages.execute:vote_on_pair", inputs=(Stage.AGGREGATE,)),
    Stage.REPORT: Line("state.items:report_items", "stages.execute:report_on_run", inputs=(Stage.VOTE,)),
    Stage.ADVANCE: Line(section="advance"),
}
"""A stage stands after its inputs."""

CHAIN = tuple(stage for stage, line in STAGES.items() if line.items)
PILOT = (Stage.GENERATE, Stage.SCORE)
"""A pilot takes its few traces through these stages, whose GPU hours it is to forecast."""
