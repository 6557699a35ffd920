"""The grade stage has a model grade what the rules leave open, and writes the verdicts that then count."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tsbatch.config.schema import Config
from tsbatch.config.servers import Grader
from tsbatch.control import Interrupted, NotReady, Setup
from tsbatch.errors import InputError
from tsbatch.judge.asking import Call, Calls, CallTally, server_for
from tsbatch.judge.prompt import asked_of_grader
from tsbatch.stages.grading import EXTRACTION_FAILED, questions_to_grade
from tsbatch.state.items import sampled_pair
from tsbatch.state.pair import PairState, Slice
from tsbatch.state.run import RunState, WorkItem
from tsbatch.store.judgements import finish_reply_files, grader_folder, read_replies
from tsbatch.store.lock import Busy, locked
from tsbatch.store.verdicts import read_grades, read_verdicts, write_verdicts
from tsbatch.tasks import Grade
from tsbatch.text import counted
from tsbatch.thinking import without_thinking
from tsbatch.traces.picking import pick_texts
from tsbatch.verdicts import Judgement, Verdict

_SECONDS_BETWEEN_KNOCKS = 2


def check(config: Config, fetch: bool) -> None:
    """Raise InputError if a grader's key is missing. Nothing is sent."""
    for dataset in config.datasets:
        if dataset.grader:
            server_for(dataset.grader).close()


def work(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    """Grade one pair. A failed call gives a `grader_error`; one that is not made leaves the work undone."""
    pair_state = sampled_pair(run_state, item, setup)
    if not has_rules_verdicts(pair_state):
        raise NotReady(f"{pair_state.pair} is not verified yet.")
    if (grader := pair_state.pair.dataset.grader) is None or pair_state.is_verified:
        return
    slices = ungraded_slices(pair_state)
    with _turn_to_ask(pair_state, grader, setup):
        calls, tally = plan_calls(grader, {pair_state: slices}), CallTally()
        finish_reply_files(calls.folder)
        if calls.planned:
            setup.say(f"{grader.model} grades {pair_state.pair}. {calls.cost()}")
            tally = calls.make(_calls_of(grader, {pair_state: slices}), setup.control, setup.say)
            setup.say(str(tally))
    _check_all_were_made(pair_state, grader, calls, tally)
    for slice_ in slices:
        _SliceCases(pair_state, slice_, grader).write(calls, tally)
        setup.control.saves += 1


def has_rules_verdicts(pair_state: PairState) -> bool:
    return all(pair_state.has(slice_.rules_path) for slice_ in pair_state.slices)


def plan_calls(grader: Grader, slices: Mapping[PairState, list[Slice]], will_retry: bool = False) -> Calls:
    """Plan the calls for slices of one data set. The cap is on all that the run pays this grader for it.

    A reply without a verdict is paid for again only as often as the user has asked for a retry.
    """
    first = next(iter(slices))
    paid = _paid(grader, first)
    retries = first.run.manifest.retries.get(first.pair.dataset.label, 0) + will_retry
    cap = None if grader.max_calls is None else max(0, grader.max_calls - paid.total())
    calls = Calls(grader, grader_folder(first.run, grader), cap)
    for call in _calls_of(grader, slices):
        if paid[call.asked.key] <= retries:
            calls.plan(call.asked)
    return calls


def _paid(grader: Grader, pair_state: PairState) -> Counter[str]:
    """Count, by key, the grader's replies on the pair's data set."""
    replies = read_replies(grader_folder(pair_state.run, grader), unfinished_too=True)
    return Counter(reply.key for reply in replies if reply.trace["dataset"] == pair_state.pair.dataset.label)


def ungraded_slices(pair_state: PairState) -> list[Slice]:
    return [slice_ for slice_ in pair_state.slices if not pair_state.has(slice_.path)]


def _calls_of(grader: Grader, slices: Mapping[PairState, list[Slice]]) -> Iterator[Call]:
    for pair_state, of_pair in slices.items():
        for slice_ in of_pair:
            yield from (case.call for case in _SliceCases(pair_state, slice_, grader))


def _turn_to_ask(pair_state: PairState, grader: Grader, setup: Setup) -> ExitStack:
    """Wait until no other task asks this grader. So models share its replies, its cap and its concurrency."""
    turn, has_said = ExitStack(), False
    while not setup.control.is_ending:
        with suppress(Busy):
            turn.enter_context(locked(pair_state.run.path, f"grader-{grader.identity}", patience=0))
            return turn
        if not has_said:
            setup.say(f"Waiting for another task that asks {grader.model}.")
            has_said = True
            setup.control.saves += 1  # The other task's replies are progress for this one too.
        setup.control.on_step(0)
        time.sleep(_SECONDS_BETWEEN_KNOCKS)
    raise Interrupted("Stopped on request, before any call was made.")


def _check_all_were_made(pair_state: PairState, grader: Grader, calls: Calls, tally: CallTally) -> None:
    if tally.stopped_by:
        raise tally.stopped_by
    if tally.replies + len(tally.failures) < len(calls.planned):
        raise Interrupted("Stopped on request; every reply so far is saved.")
    if calls.left_out:
        more, folder = calls.left_out + len(tally.failures), shlex.quote(str(pair_state.run.path))
        raise InputError(
            f"grader.max_calls is {grader.max_calls:,}, and {pair_state.pair} needs "
            f"{counted(more, 'more call')}. The replies so far are kept. To go on: "
            f"tsbatch grade {folder} --set grader.max_calls={_paid(grader, pair_state).total() + more}"
        )


class _Case(NamedTuple):
    """A case is one answer that the rules do not call correct, or one correct trace that has a doubt."""

    call: Call
    question: int
    """Its place in the slice."""
    answer: str
    trace: tuple[int, int, int] | None = None
    """The doubtful trace's place in the slice's arrays."""


class _SliceCases:
    """This finds the cases in the rules' verdict file of a slice, and writes its copy with their verdicts."""

    def __init__(self, pair_state: PairState, slice_: Slice, grader: Grader) -> None:
        self.pair_state, self.slice_, self.grader = pair_state, slice_, grader
        self.rules = read_verdicts(slice_.rules_path)
        self.questions = questions_to_grade(pair_state, slice_.start, slice_.stop)
        self.rows = self.rules.traces["answer"]
        self.is_correct = np.isin(self.rows, np.flatnonzero(self.rules.answers.verdict == Verdict.CORRECT))

    def __iter__(self) -> Iterator[_Case]:
        yield from self._open_answers()
        for arm in range(len(self.rules.arms)) if "doubt" in self.rules.traces else ():
            yield from self._doubtful_traces(arm)

    def _call(self, place: tuple[int, int, int], text: str, is_doubted: bool = False) -> Call:
        asked = asked_of_grader(self.grader, self.questions[place[0]], text, is_doubted)
        arm, sample = self.rules.arms[place[1]], int(self.rules.traces["sample"][place])
        return Call.about(asked, self.pair_state.pair, arm, sample)

    def _open_answers(self) -> Iterator[_Case]:
        answers = self.rules.answers
        for question, rows in enumerate(self.rows):
            for row, first in zip(*np.unique(rows, return_index=True), strict=True):
                if row >= 0 and answers.verdict[row] != Verdict.CORRECT:
                    text, (arm, position) = answers.text[row], divmod(int(first), rows.shape[1])
                    if not (
                        answers.verdict[row] == Verdict.GRADER_ERROR and text.startswith(EXTRACTION_FAILED)
                    ):
                        yield _Case(self._call((question, arm, position), text), question, text)

    def _doubtful_traces(self, arm: int) -> Iterator[_Case]:
        traces = self.rules.traces
        found = np.argwhere(self.is_correct[:, arm] & (traces["doubt"][:, arm] != 0)).tolist()
        left = {(self.slice_.start + q, int(traces["sample"][q, arm, n])): (q, arm, n) for q, n in found}
        for identity, text in pick_texts(self.pair_state.files[self.rules.arms[arm]], list(left)):
            place = left.pop(identity)
            reply = without_thinking(text, *self.questions[place[0]].thinking).strip()
            answer = self.rules.answers.text[self.rows[place]]
            yield _Case(self._call(place, reply, is_doubted=True), place[0], answer, place)
        if left:
            raise InputError(
                f"{self.grader.model} cannot grade {self.pair_state.pair}: it must read doubtful traces that "
                "are absent from samples/. Put the files back, or leave the grader and the gold answers as "
                "they were."
            )

    def write(self, calls: Calls, tally: CallTally) -> None:
        """Write the slice's verdicts. A doubtful trace gets an answer's row of its own for its verdict."""
        bases, graded = map(list, zip(*read_grades(self.slice_.rules_path), strict=True))
        # Until the end, rows are numbered within their question, as a question may gain some.
        rows = np.where(self.rows < 0, self.rows, self.rows - self.rules.answers.first[:-1, None, None])
        added: dict[int, dict[Grade, int]] = defaultdict(dict)
        for call, question, answer, trace in self:
            key = call.asked.key
            grade = _with_verdict(graded[question][answer], calls.judgement(key), tally.failures.get(key))
            if trace is None:
                graded[question][answer] = grade
            else:
                own = added[question]
                rows[trace] = own.setdefault(replace(grade, answer=answer), len(graded[question]) + len(own))
        for question, own in added.items():
            graded[question] |= {f"\0{row}": grade for grade, row in own.items()}
        first = np.cumsum([0, *map(len, graded)])[:-1, None, None]
        traces = self.rules.traces | {"answer": np.where(rows < 0, rows, rows + first).astype(np.int32)}
        if self.pair_state.pair.task().has_rules:
            traces["correct_by_rules"] = self.is_correct
        write_verdicts(self.slice_.path, graded, bases, self.rules.arms, self.rules.entropy_kind, traces)


def _with_verdict(grade: Grade, judgement: Judgement, failure: str | None) -> Grade:
    if judgement is Judgement.UNJUDGED:
        detail = failure or "a reply that does not end with [CORRECT] or [INCORRECT]; see judgements/"
        return replace(grade, verdict=Verdict.GRADER_ERROR, detail=detail, by_model=True)
    verdict = Verdict.CORRECT if judgement is Judgement.ACCEPTED else Verdict.WRONG
    return replace(grade, verdict=verdict, detail="", by_model=True)
