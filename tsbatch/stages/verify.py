"""The verify stage extracts every trace's answer, and grades each distinct answer once."""

import time
from contextlib import closing
from itertools import chain

import numpy as np

from tsbatch.control import Control, Interrupted
from tsbatch.errors import InputError
from tsbatch.fields import all_signals
from tsbatch.region import Region, members
from tsbatch.stages.grading import (
    ANSWERS_A_CALL,
    basis_of,
    earlier_grades,
    extract_answer,
    grades_path,
    name_of,
    questions_to_grade,
)
from tsbatch.state.pair import PairState, Slice
from tsbatch.store.samples import Identity, Sample, by_identity
from tsbatch.store.samples.names import held_by
from tsbatch.store.samples.writing import in_batches
from tsbatch.store.verdicts import NO_ANSWER, grade_signals, trace_arrays, write_verdicts
from tsbatch.tasks import Grade, Task
from tsbatch.tasks.base import doubt_of
from tsbatch.traces.stored import KeptGrade, absent_doubts, absent_grades, entropy_kind_of, stored_samples
from tsbatch.verdicts import Doubt


def verify(pair_state: PairState, slice_: Slice, control: Control, workers: int = 1) -> None:
    """Grade what is on disk of one slice. Raises Interrupted, with its grades saved, if asked to stop."""
    with closing(pair_state.pair.task(workers)) as task:
        verification = _Verification(pair_state, slice_, task, control)
        verification.extract()
        verification.grade()
        verification.write()


def needs_the_text(pair_state: PairState) -> InputError:
    """Return the refusal to grade absent traces again, for a task that grades whole traces."""
    return InputError(
        f"The traces of {pair_state.pair} cannot be graded again: its grader reads whole traces, and "
        f"{pair_state.absent_traces:,} are absent from samples/. Put the files back, or leave the grader "
        "and the gold answers as they were."
    )


class _Verification:
    """This verifies one slice in three steps: `extract`, `grade` and `write`."""

    def __init__(self, pair_state: PairState, slice_: Slice, task: Task, control: Control) -> None:
        self.pair_state, self.slice_, self.task, self.control = pair_state, slice_, task, control
        self.window = slice_.window._replace(questions=slice_.window.questions & pair_state.questions)
        self.questions = questions_to_grade(pair_state, slice_.start, slice_.stop)
        self.bases = [basis_of(pair_state, question) for question in self.questions]
        self.answers: list[dict[str, int]] = [{} for _ in self.questions]
        """For each question, the names of its distinct answers, numbered as they first appear."""
        self.ungraded: list[dict[str, str]] = [{} for _ in self.questions]
        """For each question, the answers that have no grade yet, by their names."""
        self.grades = earlier_grades(pair_state, slice_.start, self.bases)
        self.batches: list[dict[str, np.ndarray]] = []
        """The columns of each batch of traces: those of `trace_arrays`, and the `cell` of each trace."""
        self.unfinished_path = grades_path(pair_state, slice_.start, slice_.stop, "unfinished")

    def extract(self) -> None:
        for arm, label in enumerate(self.pair_state.arms):
            rows = stored_samples(self.pair_state, label, self.window)
            kept = absent_grades(self.pair_state, label, self.window) if self.task.grades_whole_traces else {}
            doubts = absent_doubts(self.pair_state, label, self.window)
            for batch in in_batches(rows):
                self.batches.append(self._columns(batch, arm, kept, doubts))
                self.control.on_step(0)
                if self.control.is_ending:
                    raise Interrupted("Stopped on request, before any answer was graded.")

    def _columns(
        self,
        rows: list[Sample],
        arm: int,
        kept: dict[Identity, KeptGrade],
        kept_doubts: dict[Identity, int],
    ) -> dict[str, np.ndarray]:
        """Reduce traces to what a verdict file keeps of them. Cells are numbered by question, then arm."""
        questions = np.array([row.question for row in rows]) - self.slice_.start
        answers: list[int] = []
        doubts: list[int] = []
        for question, row in zip(questions.tolist(), rows, strict=True):
            if row.text:
                answer = self._answer(question, row)
                answers.append(self._answer_number(question, answer))
                doubts.append(doubt_of(answer))
                continue
            if by_identity(row) in kept:
                answers.append(self._kept_number(question, kept[by_identity(row)]))
            else:
                answer = self._answer(question, row) if row.answer is None else row.answer
                answers.append(self._answer_number(question, answer))
            doubts.append(kept_doubts.get(by_identity(row), Doubt.NONE))
        columns = {
            "cell": questions * len(self.pair_state.arms) + arm,
            "sample": np.array([row.sample for row in rows], np.int32),
            "answer": np.array(answers, np.int32),
            "truncated": np.array([row.finish_reason == "length" for row in rows]),
            "doubt": np.array(doubts, np.int8),
        }
        known = set(chain.from_iterable(row.signals for row in rows))
        for name, signal in all_signals().items():
            if signal.is_attribute or name in known:
                columns[name] = signal.pack(map(signal.getter, rows), signal.in_arrays)
        return columns

    def _answer(self, question: int, row: Sample) -> str | None:
        """Return a trace's answer. An imported one stands, and gets the doubt that its text gives it."""
        found = extract_answer(self.task, row.reply, self.questions[question].thinking, self.grades[question])
        if row.answer in (None, found) or self.task.grades_whole_traces or not self.task.has_rules:
            return found
        return row.answer

    def _answer_number(self, question: int, answer: str | None) -> int:
        """Return an answer's number among the question's distinct answers."""
        if answer is None or not answer.strip():
            return NO_ANSWER
        name, numbers = name_of(self.task, answer), self.answers[question]
        if name not in numbers:
            numbers[name] = len(numbers)
            if name not in self.grades[question]:
                self.ungraded[question][name] = answer
        return numbers[name]

    def _kept_number(self, question: int, kept: KeptGrade) -> int:
        """Take over the grade of an absent trace that was graded whole, and return its number."""
        if kept.basis != self.bases[question]:
            raise needs_the_text(self.pair_state)
        self.grades[question].setdefault(kept.name, kept.grade)
        return self.answers[question].setdefault(kept.name, len(self.answers[question]))

    def grade(self) -> None:
        if any(self.ungraded):
            self.task.check(
                [self.questions[number - self.slice_.start] for number in members(self.window.questions)]
            )
        saved_at, seconds = time.monotonic(), self.pair_state.run.config.part_seconds
        for question, answers, grades in zip(self.questions, self.ungraded, self.grades, strict=True):
            names, texts = list(answers), list(answers.values())
            for start in range(0, len(names), ANSWERS_A_CALL):
                fresh = self.task.assess(question, texts[start : start + ANSWERS_A_CALL])
                # The signal that stops us also reaches the programs being graded, and may have failed them.
                if not self.control.stop:
                    grades.update(zip(names[start : start + ANSWERS_A_CALL], fresh, strict=True))
                self.control.on_step(0)
                if self.control.is_ending or time.monotonic() - saved_at > seconds:
                    write_verdicts(self.unfinished_path, self.grades, self.bases, [], "none", {})
                    self.control.saves += 1
                    saved_at = time.monotonic()
                    if self.control.is_ending:
                        raise Interrupted("Stopped on request; the grades so far are saved.")

    def write(self) -> None:
        traces = _by_cell(self.batches, len(self.questions), len(self.pair_state.arms))
        first_rows = np.cumsum([0, *map(len, self.answers)], dtype=np.int32)[:-1, None, None]
        np.add(traces["answer"], first_rows, out=traces["answer"], where=traces["answer"] >= 0)
        graded = [
            {a: grades[a] for a in answers} for answers, grades in zip(self.answers, self.grades, strict=True)
        ]
        _add_signals_of_grades(traces, [grade for grades in graded for grade in grades.values()])
        for name, signal in all_signals().items():
            if not signal.is_worth_storing(traces[name]):
                del traces[name]
        if not traces["doubt"].any():
            del traces["doubt"]
        arms = self.pair_state.arms
        kind = entropy_kind_of(self.pair_state, arms, self.window)
        whole = self._from_whole_files() if self.pair_state.source.is_drawn_here else None
        path, sources = self.slice_.rules_path, self.slice_.sources
        write_verdicts(path, graded, self.bases, arms, kind, traces, sources, whole)
        self.unfinished_path.unlink(missing_ok=True)
        self.control.saves += 1

    def _from_whole_files(self) -> np.ndarray:
        """Count each cell's first traces that are in whole files or once were, as [question, arm]."""
        files, absent = self.pair_state.files, self.pair_state.absent
        regions = (held_by(files[arm]) | absent.get(arm, Region()) for arm in self.pair_state.arms)
        return np.transpose([each.gap_free_counts(self.slice_.start, self.slice_.stop) for each in regions])


def _by_cell(batches: list[dict[str, np.ndarray]], questions: int, arms: int) -> dict[str, np.ndarray]:
    """Lay the batches out as arrays over [question, arm, trace]. Each cell keeps the order of its traces."""
    counts = np.zeros(questions * arms, np.intp)
    places = []
    for batch in batches:
        # A trace goes after those that its cell has from earlier batches, and from earlier in this one.
        order = np.argsort(batch["cell"], kind="stable")
        cells = batch["cell"][order]
        positions = counts[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)
        np.add.at(counts, cells, 1)
        places.append((order, cells, positions))
    depth, traces = counts.max(initial=0), {}
    types = {name: array for name, array in trace_arrays().items() if name != "correct_by_rules"}
    for name, (dtype, padding) in types.items():
        values = np.full((len(counts), depth), padding, dtype)
        for batch, (order, cells, positions) in zip(batches, places, strict=True):
            if name in batch:
                values[cells, positions] = batch[name][order]
        traces[name] = values.reshape(questions, arms, depth)
    return traces


def _add_signals_of_grades(traces: dict[str, np.ndarray], grades: list[Grade]) -> None:
    """Give each trace the signals that the grader gave to its answer. They win over the trace's own."""
    for name, by_answer in grade_signals(grades).items():
        answered = traces["answer"] >= 0
        given = by_answer[traces["answer"][answered]]
        traces[name][answered] = np.where(all_signals()[name].is_known(given), given, traces[name][answered])
