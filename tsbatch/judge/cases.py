"""Finds the traces that the judge's rule selects from a pool, and their judgements so far."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tsbatch.analysis.tables.judging import short_cells, traces_to_judge
from tsbatch.config.servers import Judge
from tsbatch.judge.prompt import Query, asked_of_judge
from tsbatch.pool import Pool
from tsbatch.region import members
from tsbatch.state.pair import PairState
from tsbatch.store.judgements import judge_folder, read_judgements
from tsbatch.store.questions import read_whole_questions
from tsbatch.store.upgrades import former_judges
from tsbatch.tasks import Question
from tsbatch.traces.picking import pick_texts
from tsbatch.verdicts import Judgement


class TracePlace(NamedTuple):
    """A place says where a selected trace is, both in the run's files and in the pool's arrays."""

    arm: str
    question: int
    """Its number in the run."""
    sample: int
    in_pool: tuple[int, int, int]


class JudgeCase(NamedTuple):
    """A case is one selected trace, with all that the judge is shown of it."""

    place: TracePlace
    asked: Query
    """Its text is empty where only an answer was imported: there is then nothing to judge."""


def selected_places(pair_state: PairState, judge: Judge, pool: Pool, samples: np.ndarray) -> list[TracePlace]:
    """List the selected traces, arm by arm. `samples` holds the sample index of each trace of the pool."""
    numbers = members(pair_state.questions)
    selected = traces_to_judge(pool, judge.max_rate, judge.scope)
    return [
        TracePlace(pool.arms[arm], numbers[row], int(samples[row, arm, position]), (row, arm, position))
        for arm, row, position in np.argwhere(selected.swapaxes(0, 1)).tolist()
    ]


def read_cases(
    pair_state: PairState, judge: Judge, places: Iterable[TracePlace], known: Mapping[str, Judgement]
) -> Iterator[JudgeCase]:
    """Stream the cases at `places`, opening only the sample files that hold them.

    A trace of which `known` has the judgement of an earlier default judge keeps the key of that judgement.
    """
    judges = [judge, *(judge.model_copy(update={"model": model}) for model in former_judges(judge))]
    questions: list[Question] = []
    for arm, group in groupby(places, attrgetter("arm")):
        questions = questions or read_whole_questions(pair_state.run, pair_state.pair.dataset.label)
        wanted = {(place.question, place.sample): place for place in group}
        for identity, text in pick_texts(pair_state.files[arm], wanted):
            asked = [asked_of_judge(each, questions[identity[0]], text) for each in judges]
            judged = [a for a in asked if known.get(a.key, Judgement.UNJUDGED) is not Judgement.UNJUDGED]
            yield JudgeCase(wanted[identity], (judged or asked)[0])


def with_judgements(pair_state: PairState, pool: Pool, samples: np.ndarray) -> Pool:
    """Return the pool with its judgements so far, or unchanged if its data set is not judged."""
    if (judge := pair_state.pair.judge) is None:
        return pool
    judgement = np.zeros(pool.verdict.shape, np.int8)
    judgement[traces_to_judge(pool, judge.max_rate, judge.scope)] = Judgement.UNJUDGED
    judgement[pool.correct & short_cells(pool, judge.max_rate, judge.scope)[..., None]] = Judgement.UNJUDGED
    if known := read_judgements(judge_folder(pair_state.run)):
        for case in read_cases(pair_state, judge, selected_places(pair_state, judge, pool, samples), known):
            judgement[case.place.in_pool] = known.get(case.asked.key, Judgement.UNJUDGED)
    return replace(pool, judgement=judgement)
