"""Whether the intervals and the test of preferences do what they state, by simulation at 30 questions.

A population is a table of true rates, question by temperature, for 0.1 to 1.2. One is synthetic, with many
questions that are solved a few times in a thousand. The other is Qwen3-0.6B's rates on 30 MATH-500 questions
(1,500 samples a temperature, from the public avivorly/one-temperature), where that file is present.
A third plants a gain for the mix: half of its questions are solved at only three neighbouring temperatures.

Intervals: each run draws 30 questions with replacement and binomial counts, and goes through the functions
that write the results. The true Pass@K follows from the rates. The peer is the paired percentile
bootstrap. The worst case is exact: the least coverage over all chances that a question is won, lost or tied.

The test: each question keeps its mean rate, and the temperatures have no effect, one effect common to all
questions, or a planted preference: a threefold rate at three neighbouring temperatures of the question's own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from benchmarks.figures import Figure, show
from benchmarks.real_counts import QWEN3, qwen3_counts
from tests.pools import from_answers
from tsbatch.analysis.intervals import paired_difference
from tsbatch.analysis.passk.budget import mix_against_base
from tsbatch.analysis.passk.chance import preference_test
from tsbatch.analysis.passk.curves import MIXED, curve
from tsbatch.pool import Pool

TEMPERATURES = [step / 10 for step in range(1, 13)]
BASE = TEMPERATURES.index(0.6)
QUESTIONS = 30


def synthetic_rates(seed: int = 0) -> np.ndarray:
    """[question, temperature], from easy to impossible. Each question has a slope of its own."""
    rng = np.random.default_rng(seed)
    level = rng.choice([2.0, -2.0, -6.5, -30.0], 300, p=[0.3, 0.2, 0.3, 0.2]) + rng.normal(size=300)
    logits = level[:, None] + rng.normal(0, 2, (300, 1)) * (np.array(TEMPERATURES) - 0.6)
    return 1 / (1 + np.exp(-logits))


def planted_rates() -> np.ndarray:
    rates = synthetic_rates()
    favourite = np.random.default_rng(1).integers(len(TEMPERATURES), size=(len(rates) // 2, 1))
    rates[::2] = 0.02 * ((np.arange(len(TEMPERATURES)) - favourite) % len(TEMPERATURES) < 3)
    return rates


@cache
def _wrong_pool(questions: int, samples: int) -> Pool:
    return from_answers(np.ones((questions, len(TEMPERATURES), samples)), TEMPERATURES)


def pool_of(c: np.ndarray, samples: int) -> Pool:
    """Make a pool with these counts. Only its verdicts follow them, as nothing here reads its answers."""
    is_correct = np.arange(samples, dtype=np.int16) < c[..., None].astype(np.int16)
    return replace(_wrong_pool(len(c), samples), verdict=is_correct.view(np.int8))


def true_mixed(rates: np.ndarray, k: int) -> float:
    each, extra = divmod(k, rates.shape[1])
    missed = [np.prod(wrong**each) * np.poly(-wrong)[extra] / comb(len(wrong), extra) for wrong in 1 - rates]
    return 1 - float(np.mean(missed))


def true_single(rates: np.ndarray, k: int) -> float:
    return 1 - float(np.mean((1 - rates[:, BASE]) ** k))


class Coverage(NamedTuple):
    covered: float
    """The share of runs in which the interval holds the truth."""
    width: float
    truth: float
    above_zero: float
    """The share of runs in which all of the interval is."""


def coverage(rates: np.ndarray, samples: int, runs: int, seed: int = 0) -> dict[str, Coverage]:
    """By interval, at K = `samples`."""
    rng = np.random.default_rng(seed)
    found = defaultdict(list)
    for _ in range(runs):
        pool = pool_of(rng.binomial(samples, rates[rng.integers(len(rates), size=QUESTIONS)]), samples)
        single, mixed = curve(pool, "0.6", np.array([BASE])), curve(pool, MIXED, np.arange(len(TEMPERATURES)))
        at_k = len(single.ks) - 1
        for name, points, i in (
            ("Pass@1", single, 0),
            ("Pass@K", single, at_k),
            ("mixed Pass@K", mixed, at_k),
        ):
            found[name].append((points.mean[i], points.low[i], points.high[i]))
        difference = mix_against_base(pool, None)[-1].difference
        found["mix minus base"].append((difference.delta, difference.low, difference.high))
        gains = mixed.by_question[:, at_k] - single.by_question[:, at_k]
        means = rng.choice(gains, (1000, QUESTIONS)).mean(axis=1)
        found["bootstrap"].append((gains.mean(), *np.quantile(means, [0.025, 0.975])))

    gain = true_mixed(rates, samples) - true_single(rates, samples)
    truths = {"Pass@1": true_single(rates, 1), "Pass@K": true_single(rates, samples)}
    truths |= {"mixed Pass@K": true_mixed(rates, samples), "mix minus base": gain, "bootstrap": gain}
    result = {}
    for name, intervals in found.items():
        _, low, high = np.array(intervals).T
        truth = truths[name]
        result[name] = Coverage(
            np.mean((low <= truth) & (truth <= high)), np.mean(high - low), truth, np.mean(low > 0)
        )
    return result


def worst_coverage(questions: int = QUESTIONS, steps: int = 100) -> float:
    """The least coverage of the paired interval when every difference is 1, -1 or 0, by enumeration."""
    outcomes = [(won, lost) for won in range(questions + 1) for lost in range(questions + 1 - won)]
    intervals = [
        paired_difference(np.repeat([1.0, -1.0, 0.0], [w, v, questions - w - v])) for w, v in outcomes
    ]
    low, high = np.array([(interval.low, interval.high) for interval in intervals]).T
    ways = np.array([float(comb(questions, w) * comb(questions - w, v)) for w, v in outcomes])
    won, lost = np.array(outcomes).T
    least = 1.0
    for wins in range(steps + 1):
        for losses in range(min(wins, steps - wins) + 1):
            win, loss, tie = np.array([wins, losses, steps - wins - losses]) / steps
            chance = ways * win**won * loss**lost * tie ** (questions - won - lost)
            least = min(least, float(chance[(low <= win - loss) & (win - loss <= high)].sum()))
    return least


def rejection_rate(rates: np.ndarray, effect: str, runs: int, samples: int = 1024, seed: int = 0) -> float:
    """The share of runs with p at most 0.05, for the effect `none`, `common` or `planted`."""
    rng = np.random.default_rng(seed)
    steps = np.arange(len(TEMPERATURES))
    rejected = 0
    for run in range(runs):
        level = rates[rng.integers(len(rates), size=QUESTIONS)].mean(axis=1, keepdims=True)
        favourite = rng.integers(1, len(steps) - 1, (QUESTIONS, 1))
        shape = {
            "none": np.ones(len(steps)),
            "common": np.geomspace(1, 5, len(steps)),
            "planted": np.where(np.abs(steps - favourite) <= 1, 3.0, 1.0),
        }[effect]
        c = rng.binomial(samples, np.minimum(level * shape / shape.mean(axis=-1, keepdims=True), 1))
        rejected += preference_test(pool_of(c, samples), run).p <= 0.05
    return rejected / runs


def coverage_figures(population: str, rates: np.ndarray, samples: int, runs: int) -> Iterator[Figure]:
    for name, found in coverage(rates, samples, runs).items():
        detail = (
            f"truth {found.truth:.3f}, width {found.width:.3f}, above 0 in {found.above_zero:.1%} of {runs}"
        )
        yield Figure(
            f"{name}, {population}, K = {samples}", "95 % stated", f"covers {found.covered:.1%}", detail
        )


def figures(runs: int) -> Iterator[Figure]:
    populations = {"synthetic rates": synthetic_rates()}
    yield Figure("paired interval, worst case", "95 % stated", f"covers {worst_coverage():.1%}", "exact")
    if QWEN3.exists():
        n, c = qwen3_counts(TEMPERATURES)
        populations["Qwen3 rates"] = c / n
        test = preference_test(pool_of(c, int(n.max())), 0)
        yield Figure(
            "preference test, Qwen3 counts", "", f"p = {test.p:.3f}", f"{test.questions} hard questions"
        )
    for population, rates in populations.items():
        for samples in (64, 1024):
            yield from coverage_figures(population, rates, samples, runs)
        for effect, tests in (("none", 2 * runs), ("common", 2 * runs), ("planted", runs // 2)):
            work = f"preference test, {population}, effect: {effect}"
            rejected = rejection_rate(rates, effect, tests)
            yield Figure(work, "5 % without an effect", f"rejects {rejected:.1%}", f"{tests} runs")
    yield from coverage_figures("planted rates", planted_rates(), 1024, runs)


def measure(runs: int = 500) -> list[Figure]:
    return list(figures(runs))


if __name__ == "__main__":
    show(figures(runs=500))
