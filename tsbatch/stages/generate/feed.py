"""Decide which traces the engine gets next, where the set of traces is fixed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from math import ceil
from typing import NamedTuple

from tsbatch.control import Control
from tsbatch.region import Block, Region, members, span_mask
from tsbatch.stages.generate.block_writer import BlockWriter, PairInputs
from tsbatch.stages.generate.grader import EarlyGrader, GraderGone
from tsbatch.store.samples import Identity, Sample
from tsbatch.store.samples.names import nameable

TRACES_A_WRITER = 1 << 15
"""A larger block is cut by question. Its files are then whole one by one, while the engine samples on, and
are not all joined from their parts at the end, while it waits."""


def question_runs(questions: int, samples: int) -> list[int]:
    """Cut a mask evenly into masks of at most `TRACES_A_WRITER` traces, or of single questions."""
    numbers = members(questions)
    runs = ceil(len(numbers) / max(1, TRACES_A_WRITER // samples))
    edges = [len(numbers) * i // runs for i in range(runs + 1)]
    return [questions & span_mask(numbers[start], numbers[stop - 1] + 1) for start, stop in pairwise(edges)]


class Draw(NamedTuple):
    """A draw asks for some samples of one cell. The writer leaves out those that it has."""

    writer: BlockWriter
    question: int
    samples: range


class Assignment(NamedTuple):
    """An assignment holds the traces that one shard lacks of one data set."""

    inputs: PairInputs
    arm: str
    region: Region


class Feed:
    """This feed gives out every trace of its assignments once, with all arms of a question side by side."""

    def __init__(self, control: Control) -> None:
        self.control = control
        self.writers: list[BlockWriter] = []
        """The writers whose blocks are not yet in whole files."""
        self._draws: Iterator[Draw] = iter(())

    def add(self, assignments: Sequence[Assignment]) -> None:
        writers = [
            BlockWriter(inputs, arm, piece)
            for inputs, arm, region in assignments
            for start, stop, questions in region
            for run in question_runs(questions, stop - start)
            for piece in nameable(Block(start, stop, run))
        ]
        self.writers += writers
        self._draws = chain(self._draws, self._in_order(writers))

    def _in_order(self, writers: list[BlockWriter]) -> Iterator[Draw]:
        def order(writer: BlockWriter) -> tuple[int, str]:
            return writer.block.start, writer.pair.dataset.label

        for _, group in groupby(sorted(writers, key=order), key=order):
            by_question = defaultdict(list)
            for writer in group:
                self.control.on_step(writer.resume())
                for question in members(writer.block.questions):
                    by_question[question].append(writer)
            for question, of_question in sorted(by_question.items()):
                for writer in of_question:
                    yield Draw(writer, question, range(writer.block.start, writer.block.stop))

    @property
    def is_finished(self) -> bool:
        """Say whether every trace that is needed has been drawn."""
        return all(writer.is_complete for writer in self.writers)

    def next_draw(self) -> Draw | None:
        """Return traces that are certain to be needed, or None if none are known for now."""
        return next(self._draws, None)

    def draw_ahead(self) -> Draw | None:
        """Return traces that are likely to be needed, for an engine that has room to spare."""
        return None

    def collect(self, writer: BlockWriter, identity: Identity, text: str) -> None:
        """Hear of a trace that the writer has just been given."""

    def update(self, seconds: float = 0) -> None:
        """Take in whatever decides the next draws, waiting up to `seconds` for it."""

    def close(self) -> None:
        """End any process that the feed has started."""


class PilotFeed(Feed):
    """This feed also has its traces graded, so that the forecast need not do that on the login node."""

    def __init__(self, control: Control, grader: EarlyGrader) -> None:
        super().__init__(control)
        self._grader, self._ungraded = grader, 0

    @property
    def is_finished(self) -> bool:
        return super().is_finished and (self._ungraded <= 0 or self.control.is_ending)

    def collect(self, writer: BlockWriter, identity: Identity, text: str) -> None:
        self._grader.grade(writer.pair.dataset.label, writer.arm.label, Sample(*identity, text))
        self._ungraded += 1

    def update(self, seconds: float = 0) -> None:
        try:
            self._ungraded -= len(self._grader.verdicts(seconds))
        except GraderGone:  # the forecast will grade the rest, or say why it cannot
            self._ungraded = 0

    def close(self) -> None:
        self._grader.close()
