"""Looks up one question of a run and its traces, for `tsbatch show`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from tsbatch.errors import InputError, did_you_mean
from tsbatch.grouping import grouped, in_turns
from tsbatch.region import members
from tsbatch.state.pair import PairState
from tsbatch.store.questions import read_questions
from tsbatch.store.run import Run
from tsbatch.tasks import Question
from tsbatch.traces.picking import pick_texts, question_traces
from tsbatch.traces.reading import Selection, Trace, selected_pairs


@dataclass(frozen=True)
class FoundQuestion:
    """This is one question of one data set, with the selected pairs that sample it."""

    dataset: str
    question: Question
    number: int
    """The question's number in the run."""
    pairs: list[PairState]
    arms: Collection[str]
    """The selected arms. If it is empty, all are."""

    def traces(self, pair_state: PairState) -> list[Trace]:
        """Read the question's traces at the selected arms, arm by arm, without their text."""
        traces = question_traces(pair_state, self.number, self.question.id)
        return [trace for trace in traces if not self.arms or trace.arm in self.arms]

    def text(self, pair_state: PairState, trace: Trace) -> str:
        """Read the text of one trace. It is empty if only an answer was imported."""
        _, text = next(pick_texts(pair_state.files[trace.arm], [(self.number, trace.sample)]), (None, ""))
        return text


def find_question(run_dir: Path, question_id: str, selection: Selection) -> Iterator[FoundQuestion]:
    """Yield the question from each selected data set that has this id. Raises InputError if none has."""
    run = Run.open(run_dir)
    by_dataset = grouped(selected_pairs(run, selection), lambda state: state.pair.dataset.label)
    ids: list[str] = []
    for dataset, pairs in by_dataset.items():
        questions = read_questions(run, dataset)
        numbers = {questions[number].id: number for number in members(pairs[0].questions)}
        ids += numbers
        if (number := numbers.get(question_id)) is not None:
            yield FoundQuestion(dataset, questions[number], number, pairs, selection.arms)
    if question_id not in ids:
        raise InputError(f"{run_dir} has no question '{question_id}'. {did_you_mean(question_id, ids)}")


def matching(traces: Sequence[Trace], samples: Collection[int], correct: bool | None) -> list[Trace]:
    """Filter the traces, and order them so that the first few differ as much as they can.

    Correct and other traces take turns, and within each kind the arms take turns.
    """
    kept = [trace for trace in traces if not samples or trace.sample in samples]
    if correct is not None:
        kept = [trace for trace in kept if trace.correct == correct]
    right = [trace for trace in kept if trace.correct]
    others = [trace for trace in kept if not trace.correct]
    return in_turns(in_turns(grouped(kind, attrgetter("arm")).values()) for kind in (right, others))
