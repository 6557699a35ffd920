"""Advises how to spend a budget of samples: stay with the base, unless something beats it."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

import numpy as np

from tsbatch.analysis.footing import Footing, footing
from tsbatch.analysis.intervals import LEVEL, NOTICEABLE, Difference, paired_difference
from tsbatch.analysis.passk.cells import Cells, cells_of
from tsbatch.analysis.passk.curves import shared_footing
from tsbatch.analysis.passk.heldout import best_of, held_out_mean, random_halves
from tsbatch.analysis.selection import base_arm, labels_of, mixed_arms
from tsbatch.pool import Pool

PORTIONS = 32
SPLITS = 20
CONFIDENCE = 0.95
"""We advise leaving the base only if held-out questions show a gain with this confidence."""
HARD_WITHIN = 1 / 4
"""A question counts as hard by its chance of staying unsolved within this share of the budget."""

Kind = Literal["base", "single", "even", "fitted"]


@dataclass(frozen=True)
class Candidate:
    """A candidate is one way to divide the budget among the temperatures, with its scores."""

    kind: Kind
    """The `base` alone, the best `single` temperature, the `even` mix, or a `fitted` mix."""
    samples: dict[str, int]
    """By temperature. Those that get none are left out."""
    solved: float
    """The chance that exactly these samples solve a question. It flatters a candidate that was chosen."""
    held_out: float
    """That chance where the choice is made on the other half of the questions. It is `solved` if none is."""
    gain: float
    """`held_out` minus the base's."""
    gain_low: float
    """The gain's one-sided 95 % lower limit, by which we advise."""
    difference: Difference
    """The gain with the wider interval that a claim needs, as for any two figures."""
    is_better_on_hard: bool = False
    """Whether it was chosen by its correct traces on hard questions, and held-out ones clearly confirm it."""

    @property
    def config(self) -> str:
        """Write the lines of a config that samples it."""
        counts = ", ".join(f"{label}: {count}" for label, count in self.samples.items())
        return f"temperatures: [{', '.join(self.samples)}]\nsamples: {{{counts}}}\n"

    @property
    def is_clearly_better(self) -> bool:
        """Say whether its held-out gain can be claimed, allowing for the three ways that are tried."""
        return self.gain >= NOTICEABLE and 3 * self.difference.p < LEVEL

    @property
    def beats_base(self) -> bool:
        """Say whether its held-out gain is a point or more, with clear evidence that there is one."""
        return self.gain >= NOTICEABLE and (self.gain_low > 0 or self.is_better_on_hard)


@dataclass(frozen=True)
class Advice:
    """Advice scores the candidates for one budget on the same questions, and recommends one of them."""

    budget: int
    """Samples for each question."""
    questions: int
    candidates: list[Candidate]
    """The base, and then the others from the simplest on."""

    @property
    def recommended(self) -> Candidate:
        """Return the base, or else the simplest that beats it and is within a point of the best that does."""
        better = [candidate for candidate in self.candidates if candidate.beats_base]
        enough = max((candidate.gain for candidate in better), default=0) - NOTICEABLE
        return next((candidate for candidate in better if candidate.gain > enough), self.candidates[0])

    @property
    def winner(self) -> Candidate | None:
        """Return a candidate that is clearly better than the base on held-out questions, if there is one.

        It is `recommended` where that is. A recommendation is a bet, and a winner can be claimed.
        """
        return next((one for one in (self.recommended, *self.candidates) if one.is_clearly_better), None)

    @property
    def config(self) -> str:
        """Write the lines of a config that samples the recommended candidate."""
        return self.recommended.config


def advise(pool: Pool, base_temperature: float | None, seed: int, budget: int | None = None) -> Advice | None:
    """Advise on the base temperature and those of the mix. It is None where `advise_on` is."""
    base = base_arm(pool, base_temperature)
    if base is None:
        return None
    arms = np.union1d(mixed_arms(pool), [base])
    if not (found := shared_footing(pool, *arms[:, None])):
        return None
    cells, labels = cells_of(pool).at(arms), labels_of(pool, arms)
    return advise_on(cells, labels, int(arms.searchsorted(base)), seed, budget, found)


def advise_on(
    cells: Cells,
    labels: list[str],
    base: int,
    seed: int,
    budget: int | None = None,
    found: Footing | None = None,
) -> Advice | None:
    """Score the candidates over the arms of `cells`, of which `base` is the index of one.

    The footing, unless it is given, is what every arm reaches alone, so that each is a candidate. It caps the
    budget. The result is None with fewer than two arms, or two questions that have them all.
    """
    found = found or footing(cells.size.min(axis=1))
    if len(labels) < 2 or not found or len(found.questions) < 2:
        return None
    cells, budget = cells.of(found.questions), min(budget or found.k, found.k)
    halves = random_halves(len(found.questions), SPLITS, seed)
    alone = 1 - cells.miss(budget)[..., 0]
    # In a tie the base wins, and so do the arms nearest to it when the even mix has samples left over.
    nearest = np.argsort(np.abs(np.arange(len(labels)) - base), kind="stable")
    even = (budget + len(labels) - 1 - nearest.argsort()) // len(labels)
    fitted, solved = fit(cells, np.vstack([halves, np.ones_like(halves[:1])]), budget)

    def candidate(kind: Kind, samples: np.ndarray, held_out: np.ndarray | None = None) -> Candidate:
        scores = 1 - cells.miss(samples[:, None])[..., 0].prod(axis=1)
        held_out = scores if held_out is None else held_out
        gains = held_out - alone[:, base]
        by_label = {label: count for label, count in zip(labels, samples.tolist(), strict=True) if count}
        solved, gain = float(scores.mean()), paired_difference(gains)
        return Candidate(kind, by_label, solved, float(held_out.mean()), gain.delta, _low(gains), gain)

    only = budget * np.eye(len(labels), dtype=np.int64)

    def best_single(merits: np.ndarray) -> tuple[Candidate, bool]:
        """Choose an arm by `merits[question, arm]`. Also say whether held-out merits clearly favour it."""
        best, choices = nearest[best_of(merits.sum(axis=0))[nearest].argmax()], best_of(halves @ merits)
        is_clear = _low(held_out_mean(halves, choices @ merits.T) - merits[:, base]) > 0
        return candidate("single", only[best], held_out_mean(halves, choices @ alone.T)), is_clear

    stay, (single, _) = candidate("base", only[base]), best_single(alone)
    if not single.beats_base:
        by_traces, is_clear = best_single(_rates_on_hard_questions(cells, budget))
        is_best = by_traces.solved > single.solved - 1e-12  # or its table would show a better temperature
        if is_clear and by_traces.gain >= NOTICEABLE and is_best and by_traces.solved > stay.solved:
            single = replace(by_traces, is_better_on_hard=True)
    candidates: list[Candidate] = []
    for one in (
        stay,
        single,
        candidate("even", even),
        candidate("fitted", fitted[-1], held_out_mean(halves, solved[:-1])),
    ):
        if all(one.samples != simpler.samples for simpler in candidates):
            candidates.append(one)
    return Advice(budget, len(found.questions), candidates)


def _rates_on_hard_questions(cells: Cells, budget: int) -> np.ndarray:
    """Weigh each cell's Pass@1 by how hard its question is over all arms, with shape [question, arm].

    When the budget takes a whole cell, Pass@K is 0 or 1: it cannot tell one correct trace from five. These
    rates can, so they find a better temperature with far fewer questions. The weight leaves out the easy
    questions, which any arm solves, and which often prefer another temperature than the hard ones do.
    """
    rates = cells.rates
    return rates * (1 - rates.mean(axis=1, keepdims=True)) ** (HARD_WITHIN * budget)


def _low(gains: np.ndarray) -> float:
    """Return the one-sided lower limit of the mean of [question] gains, by Student's t.

    It has no pseudo-questions, which would forbid any advice to move for less than 9 points on 30 questions.
    """
    from scipy.special import stdtrit

    return float(gains.mean() - stdtrit(len(gains) - 1, CONFIDENCE) * gains.std(ddof=1) / np.sqrt(len(gains)))


def fit(cells: Cells, fitted_on: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Divide a budget that every cell reaches, greedily, once for each row of `fitted_on[fit, question]`.

    Each 32nd of the budget goes where it adds most to the expected number of solved questions; in a tie, to
    the arm that has least so far. Returns [fit, arm] samples, and the [fit, question] chance of solving.
    """
    fits, arms = np.arange(len(fitted_on)), np.arange(cells.n.shape[1])
    portion = ceil(budget / PORTIONS)
    whole, rest = divmod(budget, portion)
    portions = np.zeros((len(fits), len(arms)), dtype=np.int64)
    unsolved, held = np.ones(fitted_on.shape), portion * np.arange(whole + 1)
    so_far = cells.miss(held)
    for step, times in ((portion, whole), (rest, 1)):
        # [arm, portions held, question]: the chance that the step misses too, if all before it have.
        again = (cells.miss(np.minimum(held + step, budget)) / np.where(so_far > 0, so_far, 1)).transpose(
            1, 2, 0
        )
        for _ in range(times):
            left = np.einsum("faq,fq->fa", again[arms, portions], unsolved * fitted_on)
            choice = np.where(best_of(-left) > 0, portions, budget + 1).argmin(axis=1)
            unsolved *= again[choice, portions[fits, choice]]
            portions[fits, choice] += 1
    samples = portion * portions
    samples[fits, choice] += rest - portion
    return samples, 1 - unsolved
