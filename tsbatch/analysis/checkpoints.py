"""Follows a model through its training, and finds the K at which two Pass@K curves cross."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Literal

import numpy as np

from tsbatch.analysis.footing import footing
from tsbatch.analysis.intervals import paired_difference
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.ranking import Entrant, by_dataset

TESTED_KS = 48
"""The most K at which the difference of two curves gets an interval."""
_EQUAL = 1e-9


@dataclass(frozen=True)
class Crossing:
    """A crossing says at which K the curve that leads at K = 1 falls behind the other.

    Its 95 % interval is the range of K at which neither curve is surely ahead, by the paired intervals over
    questions. Wherever a K is None, it lies beyond `largest_k`, if there is one at all.
    """

    starts: Literal["ahead", "behind", "level"]
    """Where the model starts, seen from the reference. `level` curves are the same at every K."""
    k: int | None
    low: int | None
    """It is 1 if not even the lead at the start is sure."""
    high: int | None
    largest_k: int


def crossing(model: Cells, reference: Cells, largest_k: int) -> Crossing:
    """Find where the Pass@K of two sides on the same questions cross, up to a K that all of them reach."""

    def differences(ks: np.ndarray) -> np.ndarray:
        return model.pass_at_k(ks) - reference.pass_at_k(ks)

    tested = np.unique(np.geomspace(1, largest_k, TESTED_KS).round().astype(int))
    by_question = differences(tested)
    means = by_question.mean(axis=0)
    if not (unequal := means[abs(means) > _EQUAL]).size:
        return Crossing("level", None, 1, None, largest_k)
    lead = np.sign(unequal[0])
    k = None
    if (crossed := np.flatnonzero(lead * means < -_EQUAL)).size:
        between = np.arange(tested[crossed[0] - 1] + 1, tested[crossed[0]] + 1)
        k = int(between[np.argmax(lead * differences(between).mean(axis=0) < -_EQUAL)])
    intervals = [paired_difference(lead * column) for column in by_question.T]
    after_previous = [1, *(tested[:-1] + 1).tolist()]
    low = next((at for at, found in zip(after_previous, intervals, strict=True) if found.low <= 0), None)
    high = next((at for at, found in zip(tested.tolist(), intervals, strict=True) if found.high < 0), None)
    return Crossing("ahead" if lead > 0 else "behind", k, low, high, largest_k)


@dataclass(frozen=True, eq=False)
class Training:
    """A training holds a reference and checkpoints of one data set, all on the same questions and K."""

    reference: Entrant
    checkpoints: list[Entrant]
    """By series and then by step. The reference is not among them."""
    largest_k: int

    @property
    def everyone(self) -> list[Entrant]:
        return [self.reference, *self.checkpoints]

    @cached_property
    def crossings(self) -> list[Crossing]:
        """Find where each of `checkpoints` crosses the reference."""
        return [crossing(each.cells, self.reference.cells, self.largest_k) for each in self.checkpoints]

    def lines(self) -> dict[str | None, list[Entrant]]:
        """List the models of each series that have a step, in its order.

        A reference that has a step but no series of its own, such as the model before training, is in all.
        """
        lines = {}
        for series in dict.fromkeys(each.series for each in self.checkpoints if each.step is not None):
            members = [each for each in self.checkpoints if each.series == series]
            if self.reference.series in (None, series):
                members.insert(0, self.reference)
            lines[series] = sorted(
                (each for each in members if each.step is not None), key=attrgetter("step")
            )
        return lines


def training(reference: Entrant, others: Sequence[Entrant]) -> Training | None:
    """Line up those of `others` that have a step, or belong to a series, with the reference.

    It is None if none has a step, or if no question has traces of all.
    """
    checkpoints = [each for each in others if each.step is not None or each.series]
    if all(each.step is None for each in checkpoints):
        return None
    series = list(dict.fromkeys(each.series for each in checkpoints))
    checkpoints.sort(key=lambda each: (series.index(each.series), each.step is None, each.step))
    everywhere = set(reference.question_ids).intersection(*(each.question_ids for each in checkpoints))
    shared = [name for name in reference.question_ids if name in everywhere]
    lined_up = []
    for each in (reference, *checkpoints):
        index = {name: number for number, name in enumerate(each.question_ids)}
        lined_up.append(each.on(np.array([index[name] for name in shared], dtype=int)))
    if not (found := footing(*(each.cells.reach for each in lined_up))):
        return None
    reference, *checkpoints = (each.on(found.questions) for each in lined_up)
    return Training(reference, checkpoints, found.k)


def trainings(kept: Sequence[Entrant | None], *, from_earliest: bool = False) -> list[Training]:
    """Find the training on each data set. Its reference is the first of `kept` that has the data set.

    With `from_earliest`, a first model that has a step gives way to the one with the lowest step.
    """
    found = []
    for models in by_dataset(kept):
        reference = models[0]
        if from_earliest and reference.step is not None:
            reference = min((each for each in models if each.step is not None), key=attrgetter("step"))
        found.append(training(reference, [each for each in models if each is not reference]))
    return list(filter(None, found))
