"""Reads a model's pilot, and finds the shards that are left after it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from statistics import fmean

import numpy as np

from tsbatch.chain import Stage
from tsbatch.errors import InputError, WorkError
from tsbatch.forecast.estimate import Mean
from tsbatch.forecast.settling import PilotCells
from tsbatch.region import Block, Region
from tsbatch.stages.grading import PairGrader
from tsbatch.state.launched import Launched
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.state.shards import Shard, pilot_shards
from tsbatch.store.run import Run
from tsbatch.store.samples import Sample, read_samples
from tsbatch.store.samples.names import Kind, SampleFile, held_by
from tsbatch.verdicts import Verdict

_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True, eq=False)
class ArmPilot:
    """This holds the traces that a pilot drew for one pair at one arm."""

    pair_state: PairState
    arm: str
    by_question: list[list[Sample]]

    @property
    def files(self) -> list[SampleFile]:
        return [file for file in self.pair_state.files[self.arm] if file.kind is Kind.WHOLE]

    @property
    def rows(self) -> list[Sample]:
        return [row for rows in self.by_question for row in rows]

    @property
    def drawn_tokens(self) -> int:
        return sum(file.totals.tokens for file in self.files) or sum(map(length, self.rows))

    def mean(self, measure: Callable[[Sample], float]) -> Mean:
        measures = [[float(measure(row)) for row in rows] for rows in self.by_question]
        return Mean.of(measures, self.pair_state.questions.bit_count())


def length(row: Sample) -> int:
    """Return a trace's length in tokens. If the server did not count them, guess from the characters."""
    return max(1, len(row.text) // _CHARACTERS_A_TOKEN if row.tokens is None else row.tokens)


def read_pilot(run_state: RunState, model: str) -> Iterator[ArmPilot]:
    """Yield a model's pilot for each arm and data set. Raises WorkError if it is not complete."""
    datasets = run_state.of_model(model)
    for shard in pilot_shards(model, run_state.wanted_of(model)):
        if run_state.missing_of(shard).regions:
            raise WorkError(f"The pilot of {model} is not complete. Run `tsbatch launch --pilot` again.")
        for name, region in shard.regions.items():
            window = Block(0, region.blocks[-1].stop, region.blocks[0].questions)
            rows = read_samples(datasets[name].files[shard.arm], window)
            by_question = [list(group) for _, group in groupby(rows, attrgetter("question"))]
            yield ArmPilot(datasets[name], shard.arm, by_question)


class _AfterPilot(Launched):
    """Here no cell counts as stopped, as a pilot may fill a first wave."""

    @cached_property
    def open_cells(self) -> dict[str, Region]:
        counts = self.waves.rule.counts if self.waves else {}
        return {
            arm: Region((Block(0, counts[arm], self.questions),)) - held_by(self.files[arm]) for arm in counts
        }


def shards_left(run: Run, early_exit: str | None) -> list[Shard]:
    """List the most that a launch would still draw, if the run had this kind of early exit."""
    config = run.config.model_copy(update={"early_exit": early_exit})
    run_state = RunState(Run(run.path, run.manifest.model_copy(update={"config": config})))
    run_state.pairs |= {
        names: PairState(state.run, state.pair, _AfterPilot(state.run, state.pair))
        for names, state in run_state.to_replay.items()
    }
    return [shard for item in run_state.unfinished(Stage.GENERATE) for shard in item.shards]


def graded_cells(pilots: Sequence[ArmPilot]) -> list[PilotCells]:
    """Count the correct traces in the pilot of one pair, arm by arm. Its job has saved most of the grades.

    Raises InputError if the others cannot be graded here.
    """
    with closing(PairGrader(pilots[0].pair_state, workers=1)) as grader:
        if not grader.has_rules:
            raise InputError("Only a model grades its answers.")

        def correct(rows: list[Sample]) -> int:
            grades = grader.grade(rows[0].question, rows)
            return sum(grade.verdict == Verdict.CORRECT for grade in grades)

        return [
            PilotCells(
                question=np.array([rows[0].question for rows in pilot.by_question]),
                n=np.array([len(rows) for rows in pilot.by_question]),
                c=np.array([correct(rows) for rows in pilot.by_question]),
                length=np.array([fmean(map(length, rows)) for rows in pilot.by_question]),
                samples=pilot.pair_state.pair.counts[pilot.arm],
            )
            for pilot in pilots
        ]
