"""The traces that the judge's rule selects from a pool, and their judgements so far."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tsbatch.analysis.judging import traces_to_judge
from tsbatch.config.sweep import Judge
from tsbatch.pool import Pool
from tsbatch.region import members
from tsbatch.stages.judge.prompt import key_of
from tsbatch.store.judgements import read_judgements
from tsbatch.store.picking import pick_texts
from tsbatch.store.progress import Progress
from tsbatch.store.questions import read_whole_questions
from tsbatch.tasks import Question
from tsbatch.verdicts import Judgement


class Place(NamedTuple):
    arm: str
    question: int
    """Its number in the run."""
    sample: int
    in_pool: tuple[int, int, int]


@dataclass(frozen=True)
class Case:
    place: Place
    question: Question
    text: str
    """Empty where only an answer was imported: there is then nothing to judge."""
    key: str


def selected_places(progress: Progress, judge: Judge, pool: Pool, samples: np.ndarray) -> list[Place]:
    """Arm by arm. `samples` holds the sample index of each trace of the pool."""
    numbers = members(progress.questions)
    selected = traces_to_judge(pool, judge.max_rate, judge.scope)
    return [
        Place(pool.arms[arm], numbers[row], int(samples[row, arm, position]), (row, arm, position))
        for arm, row, position in np.argwhere(selected.swapaxes(0, 1)).tolist()
    ]


def read_cases(progress: Progress, judge: Judge, places: Iterable[Place]) -> Iterator[Case]:
    """Streamed, and only from the sample files that hold them."""
    questions: list[Question] = []
    for arm, group in groupby(places, attrgetter("arm")):
        questions = questions or read_whole_questions(progress.run, progress.pair.dataset.label)
        wanted = {(place.question, place.sample): place for place in group}
        for identity, text in pick_texts(progress.files[arm], wanted):
            question = questions[identity[0]]
            yield Case(wanted[identity], question, text, key_of(judge, question, text))


def with_judgements(progress: Progress, pool: Pool, samples: np.ndarray) -> Pool:
    """The pool itself if its data set is not judged."""
    if (judge := progress.judge) is None:
        return pool
    judgement = np.zeros(pool.verdict.shape, np.int8)
    judgement[traces_to_judge(pool, judge.max_rate, judge.scope)] = Judgement.UNJUDGED
    if known := read_judgements(progress.run):
        for case in read_cases(progress, judge, selected_places(progress, judge, pool, samples)):
            judgement[case.place.in_pool] = known.get(case.key, Judgement.UNJUDGED)
    return replace(pool, judgement=judgement)
