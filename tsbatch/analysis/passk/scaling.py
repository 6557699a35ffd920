"""Sets what more temperatures solve beside what more samples of one temperature solve."""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.footing import shared_footings
from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk.cells import cells_of
from tsbatch.analysis.passk.curves import shared_ways
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.selection import (
    base_arm,
    common_questions,
    even_arms,
    labels_of,
    mixed_arms,
    questions_with,
)
from tsbatch.pool import Pool


@dataclass(frozen=True)
class Scaling:
    """A scaling holds two curves of questions solved against samples, both on the same questions."""

    questions: int
    temperature: str
    """The one at which K grows."""
    ks: np.ndarray
    by_k: np.ndarray
    added: list[str]
    """The temperatures above 0 in the order that they join: the nearest to `temperature` first."""
    samples: np.ndarray
    """After each has joined, with as many samples as the smallest cell holds."""
    by_temperature: np.ndarray
    equal_k: int
    """The largest budget that both the even mix and the one temperature reach."""
    difference: Difference
    """The even mix minus the one temperature, at `equal_k`."""


def scaling_k_against_t(
    pool: Pool, base_temperature: float | None, control: Pool | None = None
) -> Scaling | None:
    """Scale T in `pool`, and K at the base temperature of `control`, a longer run of the same model.

    Without a control, K grows within `pool`. None if early exit has biased a pool, with fewer than two
    temperatures above 0, or if no question has all the cells.
    """
    control = control or pool
    arms, base = mixed_arms(pool), base_arm(control, base_temperature)
    if base is None or len(arms) < 2:
        return None
    distance = np.abs(pool.temperatures[arms] - control.temperatures[base]).round(9)
    arms = arms[np.argsort(distance, kind="stable")]
    ours, theirs = common_questions(pool, control)
    mix, single = cells_of(pool).at(arms).of(ours), cells_of(control).at([base]).of(theirs)
    others = (cells_of(pool).at(way).reach[ours] for way in shared_ways(pool).values())
    if not (footings := shared_footings(mix.reach, single.reach, *others)[:2]):
        return None
    questions = footings[0].questions
    mix, single = mix.of(questions), single.of(questions)
    each, ks = footings[0].k // len(arms), k_grid(footings[1].k)
    equal = min(found.k for found in footings)
    return Scaling(
        questions=len(questions),
        temperature=control.arms[base],
        ks=ks,
        by_k=single.pass_at_k(ks).mean(axis=0),
        added=labels_of(pool, arms),
        samples=each * np.arange(1, len(arms) + 1),
        by_temperature=1 - np.cumprod(mix.miss(each)[..., 0], axis=1).mean(axis=0),
        equal_k=equal,
        difference=paired_difference((mix.pass_at_k([equal]) - single.pass_at_k([equal]))[:, 0]),
    )


@dataclass(frozen=True)
class Subsets:
    """Subsets record what is solved as temperatures join one at a time from one end, 0 included."""

    questions: int
    added: list[str]
    solved: np.ndarray
    """The share of questions solved after each has joined. The last is their Pass@All."""
    needed: int
    """How many must join to reach it; 0 if nothing is solved."""


def smallest_subsets(pool: Pool) -> dict[str, Subsets]:
    """Find how many temperatures Pass@All needs, starting from the `low` and from the `high` end.

    Sparse temperatures stay out. The result is empty if early exit has biased the pool, or if no question has
    every temperature.
    """
    arms = even_arms(pool)
    questions = questions_with(pool, arms)
    if pool.stopping.is_biased or len(questions) == 0:
        return {}
    found = {}
    for end, order in (("low", arms), ("high", arms[::-1])):
        solved = np.logical_or.accumulate(pool.c[np.ix_(questions, order)] > 0, axis=1).mean(axis=0)
        needed = int(solved.argmax()) + 1 if solved[-1] else 0
        found[end] = Subsets(len(questions), labels_of(pool, order), solved, needed)
    return found
