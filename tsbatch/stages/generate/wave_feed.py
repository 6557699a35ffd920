"""With early exit, this feed takes cells from their first wave to their stop, without a pause between waves.

Traces are graded as they come, and a cell's next wave is given out as soon as the rule asks for it, while
other cells keep the batch full. Whatever is drawn past a cell's stop is dropped, all of it, so the lengths
of those traces decide nothing.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from tsbatch.control import Control
from tsbatch.pool import BLANK, Pool
from tsbatch.region import Block, members
from tsbatch.stages.generate.block_writer import BlockWriter, CellWriter, PairInputs
from tsbatch.stages.generate.feed import Assignment, Draw, Feed, question_runs
from tsbatch.stages.generate.grader import EarlyGrader, Graded, GraderGone
from tsbatch.state.pair import PairState
from tsbatch.store.samples import Identity, Sample
from tsbatch.store.samples.names import nameable

_TEXT_FOR_A_PROMPT = 2
"""An engine that has forgotten a prompt reads it again, so a draw gives at least this many times its text."""
_LARGEST_FORCED_DRAW = 128


class _QuestionInWaves:
    """This follows the cells of one question. Its arrays run over the arms of its pair."""

    def __init__(self, pair_state: PairState, number: int, group: int) -> None:
        assert pair_state.waves
        self.pair_state, self.number, self.rule = pair_state, number, pair_state.waves.rule
        self.group = group
        self.writers: dict[int, CellWriter] = {}
        """The writer of each cell that this task draws, by arm."""
        self.planned = np.array([pair_state.pair.counts[arm] for arm in pair_state.arms])
        self.needed = np.array([pair_state.waves.needed_by(arm, number) for arm in pair_state.arms])
        self.asked = np.zeros_like(self.needed)
        """How many samples of each cell have been given out."""
        self.verdict: np.ndarray = np.full((len(self.needed), 1), BLANK, np.int8)
        self.answer: np.ndarray = np.full(self.verdict.shape, BLANK, np.int32)
        self._traces = self._characters = 0
        self._classes: dict[str, int] = {}
        self._is_replayed = np.zeros(len(self.needed), bool)

    def measure(self, text: str) -> None:
        self._traces += 1
        self._characters += len(text)

    def _smallest_draw(self, writer: CellWriter) -> int:
        """Count the samples that are worth reading the prompt for. That matters only for short traces."""
        prompt = len(writer.inputs.prompts[self.number].text)
        return min(
            _TEXT_FOR_A_PROMPT * prompt * self._traces // max(1, self._characters), _LARGEST_FORCED_DRAW
        )

    def enter(self, graded: Graded) -> None:
        if graded.sample >= self.verdict.shape[1]:
            room = (0, 0), (0, graded.sample + 1)
            self.verdict, self.answer = (
                np.pad(a, room, constant_values=BLANK) for a in (self.verdict, self.answer)
            )
        at = self.pair_state.arms.index(graded.arm), graded.sample
        self.verdict[at] = graded.verdict
        if graded.key is not None:
            self.answer[at] = self._classes.setdefault(graded.key, len(self._classes))

    def replay(self) -> bool:
        """Ask the rule again if a cell has completed a wave. Return whether all our cells have stopped."""
        n = np.logical_and.accumulate(self.verdict != BLANK, axis=1).sum(axis=1)
        if ((n >= self.needed) != self._is_replayed).any():
            self.needed = np.maximum(self.needed, self.rule.needed(self._pool(n))[0])
            self._is_replayed = n >= self.needed
        return all(n[arm] >= self.needed[arm] for arm in self.writers)

    def _pool(self, n: np.ndarray) -> Pool:
        """Make a pool of this question alone, with the first `n` traces of each cell."""
        pair, is_held = self.pair_state.pair, np.arange(self.verdict.shape[1]) < n[:, None]
        shape = 1, *self.verdict.shape
        return Pool(
            model=pair.model.label,
            dataset=pair.dataset.label,
            question_ids=[""],
            arms=self.pair_state.arms,
            n=n[None],
            planned=self.planned[None],
            verdict=np.where(is_held, self.verdict, BLANK)[None],
            answer=np.where(is_held, self.answer, BLANK)[None],
            answer_texts=[list(self._classes)],
            entropy=np.broadcast_to(np.float32("nan"), shape),
            tokens=np.broadcast_to(np.int32(BLANK), shape),
            truncated=np.broadcast_to(False, shape),
        )

    def draws(self, stops: np.ndarray) -> list[Draw]:
        """Give out our cells' samples up to `stops`, as far as that has not been done."""
        draws = []
        for arm, writer in self.writers.items():
            start = int(self.asked[arm])
            if start < min(stops[arm], writer.block.stop):
                self.asked[arm] = min(max(stops[arm], start + self._smallest_draw(writer)), writer.block.stop)
                draws.append(Draw(writer, self.number, range(start, self.asked[arm])))
        return draws

    def keep_what_is_begun(self) -> None:
        """Without verdicts, let each cell end after the last trace that is given out or saved."""
        for arm, writer in self.writers.items():
            self.needed[arm] = max(self.needed[arm], self.asked[arm], writer.begun(self.number))

    def draws_ahead(self) -> list[Draw]:
        """Give out a few more samples of the cells that are likely to need them."""
        return self.draws(self.rule.likely_needed(self.verdict, self.asked, self.needed))


class WaveFeed(Feed):
    """This feed gives out each cell's waves as the verdicts of its earlier ones come in.

    It opens the questions of a large shard group by group, when no wave of the earlier groups is certain.
    Earlier groups go first, so that their files are written while later ones are sampled.
    """

    def __init__(self, control: Control, grader: EarlyGrader) -> None:
        super().__init__(control)
        self._grader: EarlyGrader | None = grader
        self._open: dict[tuple[str, int], _QuestionInWaves] = {}
        """The questions that have a cell that has not stopped, by data set and number."""
        self._unopened: deque[list[Assignment]] = deque()
        self._opened = 0
        self._certain: dict[int, deque[Draw]] = {}
        """The draws that are known to be needed, for each group that has any."""
        self._ahead: deque[Draw] = deque()
        self._worth_a_guess: dict[_QuestionInWaves, None] = {}
        """The questions with verdicts that `draw_ahead` has not yet turned down. They take turns."""

    def add(self, assignments: Sequence[Assignment]) -> None:
        by_pair: dict[PairInputs, list[Assignment]] = defaultdict(list)
        for assignment in assignments:
            by_pair[assignment.inputs].append(assignment)
        groups: dict[int, list[Assignment]] = defaultdict(list)
        for inputs, of_pair in by_pair.items():
            # All arms of a question are opened together, as they may stop together.
            samples = max(inputs.pair_state.pair.counts[arm] for _, arm, _ in of_pair)
            for number, run in enumerate(question_runs(inputs.questions, samples)):
                window = Block(0, samples, run)
                parts = (
                    assignment._replace(region=assignment.region.within(window)) for assignment in of_pair
                )
                groups[number] += [part for part in parts if part.region]
        self._unopened += groups.values()

    @property
    def is_finished(self) -> bool:
        return not self._unopened and super().is_finished

    def _open_group(self, assignments: Sequence[Assignment]) -> None:
        self._opened += 1
        added: dict[tuple[str, int], _QuestionInWaves] = {}
        for inputs, arm, region in assignments:
            pair_state = inputs.pair_state
            assert pair_state.waves
            for block in nameable(Block(0, pair_state.waves.rule.counts[arm], region.questions)):
                writer = CellWriter(inputs, arm, block)
                self.control.on_step(writer.resume())
                self.writers.append(writer)
                for number in members(block.questions):
                    key = pair_state.pair.dataset.label, number
                    if key not in self._open:
                        self._open[key] = _QuestionInWaves(pair_state, number, self._opened)
                    added[key] = self._open[key]
                    added[key].writers[pair_state.arms.index(arm)] = writer
        self._grade_stored(list(added.values()))
        for _, question in sorted(added.items()):
            if not self._grader:
                question.keep_what_is_begun()
            self._review(question)

    def _grade_stored(self, questions: list[_QuestionInWaves]) -> None:
        """Have the traces on disk graded that the rule will read for these questions."""
        masks: dict[tuple[PairState, str], int] = {}
        for question in questions:
            for index, arm in enumerate(question.pair_state.arms):
                if index in question.writers or not question.rule.stops_cells_alone:
                    masks[question.pair_state, arm] = (
                        masks.get((question.pair_state, arm), 0) | 1 << question.number
                    )
        for (pair_state, arm), mask in masks.items():
            window = Block(0, pair_state.pair.counts[arm], mask)
            files = [
                file for file in pair_state.files[arm] if file.block.overlaps(window) and file.path.exists()
            ]
            if files and self._grader:
                self._grader.grade_stored(pair_state.pair.dataset.label, arm, files, window)

    def next_draw(self) -> Draw | None:
        while self._unopened and not self._certain:
            self._open_group(self._unopened.popleft())
        if not self._certain:
            return None
        group = min(self._certain)
        draw = self._certain[group].popleft()
        if not self._certain[group]:
            del self._certain[group]
        return draw

    def draw_ahead(self) -> Draw | None:
        while self._worth_a_guess and not self._ahead:
            question = next(iter(self._worth_a_guess))
            del self._worth_a_guess[question]
            if draws := question.draws_ahead():
                self._ahead += draws
                self._worth_a_guess[question] = None
        return self._ahead.popleft() if self._ahead else None

    def collect(self, writer: BlockWriter, identity: Identity, text: str) -> None:
        dataset = writer.pair.dataset.label
        if question := self._open.get((dataset, identity[0])):
            question.measure(text)
            if self._grader:
                self._grader.grade(dataset, writer.arm.label, Sample(*identity, text))
            else:
                self._review(question)

    def update(self, seconds: float = 0) -> None:
        if not self._grader:
            return
        try:
            verdicts = self._grader.verdicts(seconds)
        except GraderGone as error:
            self._go_on_without_grades(error)
            return
        touched: dict[_QuestionInWaves, None] = {}
        for graded in verdicts:
            if question := self._open.get((graded.dataset, graded.question)):
                question.enter(graded)
                touched[question] = None
        self._worth_a_guess |= touched
        for question in touched:
            self._review(question)

    def _review(self, question: _QuestionInWaves) -> None:
        """Give out a question's next waves, or tell its writers where its cells stop."""
        cells = [(writer, int(question.needed[arm])) for arm, writer in question.writers.items()]
        has_stopped = question.replay() if self._grader else all(w.has(question.number, n) for w, n in cells)
        if not has_stopped:
            if draws := question.draws(question.needed):
                self._certain.setdefault(question.group, deque()).extend(draws)
            return
        del self._open[question.pair_state.pair.dataset.label, question.number]
        self._worth_a_guess.pop(question, None)
        self._ahead = deque(d for d in self._ahead if (d.writer.pair.dataset.label, d.question) in self._open)
        for arm, writer in question.writers.items():
            spared = writer.stop(question.number, int(question.needed[arm]))
            self.control.on_step(spared)

    def _go_on_without_grades(self, error: GraderGone) -> None:
        """Finish only the traces that are under way. The later stages then ask for the next waves."""
        if self.control.is_ending:  # the signal has ended the grading process too
            return
        self.close()
        logging.getLogger(__name__).warning(
            "Traces cannot be graded while they are sampled (%s), so each wave will wait for `verify`.", error
        )
        self._worth_a_guess.clear()
        for question in list(self._open.values()):
            question.keep_what_is_begun()
            self._review(question)

    def close(self) -> None:
        grader, self._grader = self._grader, None
        if grader:
            grader.close()
