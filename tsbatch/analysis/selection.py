"""Selects the arms and questions that a figure stands on, and cuts a pool down to them.

Arms and questions are given as indices into the pool's arrays.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from tsbatch.analysis.footing import is_sparse
from tsbatch.pool import Pool

DEFAULT_BASE = 0.6


def plain_arms(pool: Pool) -> np.ndarray:
    """Return the arms of Pass@All: the temperatures that hold any trace, 0 included, ascending."""
    return np.flatnonzero(~np.isnan(pool.temperatures) & pool.n.any(axis=0))


def sparse_arms(pool: Pool) -> np.ndarray:
    """Return the arms that lack more than a tenth of the questions.

    They stay out of every figure that needs several arms, which would else shrink to their few questions.
    Under `vote` and `verifier` an arm lacks questions by design, and none is called sparse.
    """
    return np.flatnonzero(is_sparse(pool.n) & (not pool.stopping.is_biased))


def even_arms(pool: Pool) -> np.ndarray:
    """Return the arms of a curve over temperatures: those of `plain_arms` that are not sparse."""
    return np.setdiff1d(plain_arms(pool), sparse_arms(pool))


def mixed_arms(pool: Pool) -> np.ndarray:
    """Return the arms of the mix: the temperatures above 0 that are not sparse, ascending."""
    arms = even_arms(pool)
    return arms[pool.temperatures[arms] > 0]


def named_mixes(pool: Pool) -> dict[str, np.ndarray]:
    """Return the arms of each of the config's `mixes`, without the sparse ones.

    A mix is left out if the pool lacks one of its arms altogether, or if fewer than two remain.
    """
    sparse = labels_of(pool, sparse_arms(pool))
    found = {
        name: np.flatnonzero([arm in labels and arm not in sparse for arm in pool.arms])
        for name, labels in pool.mixes.items()
        if set(labels) <= set(pool.arms)
    }
    return {name: arms for name, arms in found.items() if len(arms) > 1}


def base_arm(pool: Pool, base_temperature: float | None) -> int | None:
    """Return the arm of the sampled temperature nearest to `base_temperature` (0.6 if None), if there is one.

    Of two that are equally near it is the lower, unless that is 0.
    """
    wanted = DEFAULT_BASE if base_temperature is None else base_temperature
    temperatures = pool.temperatures
    return min(
        plain_arms(pool).tolist(),
        key=lambda arm: (round(abs(temperatures[arm] - wanted), 9), temperatures[arm] == 0),
        default=None,
    )


def questions_with(pool: Pool, arms: np.ndarray | list[int]) -> np.ndarray:
    """Return the questions that hold a trace at every one of `arms`, and none if there are no arms."""
    return np.flatnonzero((pool.n[:, arms] > 0).all(axis=1) & (len(arms) > 0))


def scored_questions(pool: Pool, base_temperature: float | None) -> np.ndarray:
    """Return the questions behind Base and Pass@All: those with a trace at the base temperature.

    Where there is no Base, they are the questions with any trace.
    """
    base = base_arm(pool, base_temperature)
    if base is None or pool.stopping.is_biased:
        return np.flatnonzero(pool.n.any(axis=1))
    return questions_with(pool, [base])


def labels_of(pool: Pool, arms: np.ndarray) -> list[str]:
    """Return the labels of `arms`."""
    return [pool.arms[arm] for arm in arms]


def common_questions(first: Pool, second: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices, into each pool, of the question ids that both have, in the order of the first."""
    index = {question_id: i for i, question_id in enumerate(second.question_ids)}
    pairs = [
        (i, index[question_id]) for i, question_id in enumerate(first.question_ids) if question_id in index
    ]
    both = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    return both[:, 0], both[:, 1]


def only_questions(pool: Pool, questions: np.ndarray) -> Pool:
    """Cut a pool down to these questions, in this order."""
    if np.array_equal(questions, np.arange(len(pool.question_ids))):
        return pool
    return replace(
        pool.as_drawn(),
        question_ids=[pool.question_ids[question] for question in questions],
        answer_texts=[pool.answer_texts[question] for question in questions],
        **_cut_arrays(pool, lambda values: values[questions]),
    )


def only_arms(pool: Pool, labels: Collection[str] | None) -> Pool:
    """Cut a pool down to those of its arms that `labels` names, and note the others. None keeps all."""
    kept = np.flatnonzero([labels is None or arm in labels for arm in pool.arms])
    if len(kept) == len(pool.arms):
        return pool
    arms = labels_of(pool, kept)
    left_out = [arm for arm in pool.arms if arm not in arms]
    return replace(
        pool.as_drawn(), arms=arms, left_out=left_out, **_cut_arrays(pool, lambda x: x.take(kept, axis=1))
    )


def _cut_arrays(pool: Pool, cut: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    """Apply `cut` to each of a pool's arrays, and return the fields that this changes."""
    pool = pool.as_drawn()
    values = {member.name: getattr(pool, member.name) for member in fields(pool)}
    arrays = {name: cut(value) for name, value in values.items() if isinstance(value, np.ndarray)}
    return arrays | {"signals": {name: cut(value) for name, value in pool.signals.items()}}


@dataclass(frozen=True, eq=False)
class CountedPool(Pool):
    """A counted pool has counts but no traces, so that many can be held at once to compare them.

    That is enough for all that stands on `n` and `c` alone: `curves`, `scaling` and `compare`.
    """

    counts: np.ndarray = field(kw_only=True)

    @property
    def c(self) -> np.ndarray:
        """Return the stored counts of correct traces, with shape [question, arm]."""
        return self.counts


def counts_only(pool: Pool) -> CountedPool:
    """Drop a pool's traces and keep its counts."""
    values: dict[str, Any] = {member.name: getattr(pool, member.name) for member in fields(Pool)}
    values |= _cut_arrays(pool, lambda array: array[:, :, :0].copy() if array.ndim == 3 else array)
    values.pop("counts", None)
    values["answer_texts"] = [()] * len(pool.question_ids)
    return CountedPool(**values, counts=pool.as_drawn().c)
