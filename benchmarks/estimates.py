"""This benchmark simulates what `early_exit: settled`, the rerun interval and the advice promise.

Settled: the Qwen3 counts are put in random orders, cut to 1,024 samples, and stopped by the default rule. The
AIME pools are imported and graded, and give the saving that their summary reports. Coverage draws 30
questions with replacement from a table of true rates, as benchmarks/statistics.py does.

Rerun: the questions stay fixed, and only their traces are drawn again. The truth follows from the rates. The
true reach is the distance from the truth within which 95 % of the estimates fall: an interval of fixed width
around the estimate cannot be narrower.

Advice: each run is advised, and the recommended samples are scored on the true rates of all questions of the
population, beside the base and beside the best way that was planted.

The guards of the rerun interval and the rule of the advice were chosen with other seeds.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tsbatch
from benchmarks.figures import Figure, show
from benchmarks.real_counts import AIME_POOLS, EXAMS, QWEN3, aime_counts, exam_counts, qwen3_counts
from benchmarks.statistics import (
    BASE,
    QUESTIONS,
    TEMPERATURES,
    planted_rates,
    synthetic_rates,
    true_mixed,
    true_single,
)
from tsbatch.analysis.compare import paired_by_k
from tsbatch.analysis.intervals import mean_interval, paired_difference
from tsbatch.analysis.passk.advice import advise_on
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.stopping import Settled

SAMPLES = 1024
ARMS = np.arange(len(TEMPERATURES))
LABELS = [str(temperature) for temperature in TEMPERATURES]
KS = k_grid(SAMPLES)
RULE = Settled()


def cells_from(correct: np.ndarray, settled: bool) -> Cells:
    """Describe [question, arm, sample] verdicts, in full or stopped by the default rule."""
    size = np.full(correct.shape[:2], correct.shape[2])
    return (
        Cells.stopped(*tsbatch.settle(correct), size, RULE)
        if settled
        else Cells.full(size, correct.sum(axis=2))
    )


def drawn(rates: np.ndarray, rule: Settled | None, rng: np.random.Generator, samples=SAMPLES) -> Cells:
    """Draw cells at the true `rates[question, arm]`. With a rule, `samples` is one number."""
    size = np.full(rates.shape, samples)
    if not rule:
        return Cells.full(size, rng.binomial(size, rates))
    n, c = np.zeros_like(size), np.zeros_like(size)
    for end in rule.wave_ends(samples):
        more = np.where(c < rule.after, end - n, 0)
        n, c = n + more, c + rng.binomial(more, rates)
    return Cells.stopped(n, c, size, rule)


def intervals(cells: Cells) -> dict[str, np.ndarray]:
    """Give the [low or high, K] intervals of each temperature, of the mix, and of the mix minus the base."""
    curves = {label: cells.at([arm]).pass_at_k(KS) for arm, label in enumerate(LABELS)}
    curves["the mix"] = cells.pass_at_k(KS)
    found = {label: np.array(mean_interval(values)[1:]) for label, values in curves.items()}
    differences = map(paired_difference, (curves["the mix"] - curves[LABELS[BASE]]).T)
    return found | {"mix minus base": np.array([(d.low, d.high) for d in differences]).T}


def saving_on_counts(runs: int) -> Iterator[Figure]:
    n, c = qwen3_counts(TEMPERATURES)
    rng, saved, widths = np.random.default_rng(0), [], []
    for _ in range(runs):
        correct = rng.permuted(np.arange(n.max()) < c[..., None], axis=2)[..., :SAMPLES]
        stopped, full = cells_from(correct, True), cells_from(correct, False)
        saved.append(1 - stopped.n.sum() / full.n.sum())
        widths.append([[high - low for low, high in intervals(cells).values()] for cells in (stopped, full)])
    ratios = np.divide(*np.mean(widths, axis=0))
    yield Figure(
        "settled, Qwen3 counts",
        "the full run",
        f"{np.mean(saved):.1%} of the samples saved",
        f"{runs} orders",
    )
    single, mix, paired = ratios[:-2].max(), ratios[-2].max(), ratios[-1].max()
    detail = f"temperatures {single:.3f}, the mix {mix:.3f}, mix minus base {paired:.3f}"
    yield Figure("its intervals, at their worst K", "the full run's", f"{ratios.max():.3f}x as wide", detail)


def saving_on_pools() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sweep = tsbatch.import_samples(
            AIME_POOLS / "answers.jsonl.gz",
            Path(scratch) / "run",
            questions=AIME_POOLS / "questions.jsonl",
            temperature=0.6,
        )
        sweep.aggregate()
        rows = sweep.table("summary")
        tokens = [
            sweep.pool(row["model"], row["dataset"]).as_drawn().tokens.clip(0).sum(dtype=float)
            for row in rows
        ]
    shares = [row["settled_tokens_saved"] for row in rows]
    samples = np.average(
        [row["settled_samples_saved"] for row in rows], weights=[row["samples"] for row in rows]
    )
    detail = f"{min(shares):.1%} to {max(shares):.1%} by pair; {samples:.1%} of the samples"
    yield Figure(
        "settled, AIME pools",
        "the full run",
        f"{np.average(shares, weights=tokens):.1%} of the tokens saved",
        detail,
    )


def settled_coverage(name: str, rates: np.ndarray, runs: int) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    single, mixed = (np.array([truth(rates, k) for k in KS]) for truth in (true_single, true_mixed))
    truths = {LABELS[BASE]: single, "the mix": mixed, "mix minus base": mixed - single}
    found = [
        intervals(drawn(rates[rng.integers(len(rates), size=QUESTIONS)], RULE, rng)) for _ in range(runs)
    ]
    for label, truth in truths.items():
        covered = np.mean([(run[label][0] <= truth) & (truth <= run[label][1]) for run in found], axis=0)
        result = f"covers {covered.min():.1%} to {covered.max():.1%}"
        yield Figure(f"settled interval of {label}, {name}", "95 % stated", result, f"over K; {runs} runs")


class Truth(NamedTuple):
    """A truth holds the rates from which runs are drawn, their base arm, and the size of their cells."""

    rates: np.ndarray
    base: int = BASE
    samples: int | np.ndarray = SAMPLES


def rerun_cases() -> Iterator[tuple[str, Truth, Settled | None]]:
    truths = {
        "synthetic": Truth(synthetic_rates(1)[:QUESTIONS]),
        "planted": Truth(planted_rates()[-QUESTIONS:]),
    }
    if QWEN3.exists():
        n, c = qwen3_counts(TEMPERATURES)
        truths["Qwen3"] = Truth(c / n)
        yield "Qwen3", truths["Qwen3"], Settled(64, 8)
    if AIME_POOLS.exists():
        n, c = aime_counts()
        truths["AIME, a mix of 11 models"] = Truth(c / n, 0, 128)
    for name, case in truths.items():
        yield from ((name, case, rule) for rule in (None, RULE))
    for model, (n, c) in exam_counts().items() if EXAMS.exists() else ():
        n, c = (both[(n[:, 1:11] > 0).all(axis=1) & (n[:, 6] == 10), 1:11] for both in (n, c))
        if n.min() <= 3:
            # With so few traces, c / n would make most rates exactly 0 or 1.
            yield (
                f"exams, {model}, with cells of {n.min()} to 10",
                Truth((c + 0.1) / (n + 0.2), BASE, n),
                None,
            )


def rerun_coverage(name: str, case: Truth, rule: Settled | None, runs: int) -> Figure:
    rng, (rates, base, samples) = np.random.default_rng(100), case
    by_run, drawn_share = [], 0.0
    for _ in range(runs):
        cells = drawn(rates, rule, rng, samples)
        by_run.append(paired_by_k(cells, np.arange(rates.shape[1]), [base]))
        drawn_share += cells.n.sum() / cells.size.sum() / runs
    covered, details = [], []
    for found in zip(*by_run, strict=True):
        k, differences = found[0].k, [paired.difference for paired in found]
        if differences[0].rerun_error is not None:
            truth = true_mixed(rates, k) - true_mixed(rates[:, [base]], k)
            covered.append(np.mean([d.rerun_low <= truth <= d.rerun_high for d in differences]))
            reach = np.mean([d.rerun_high - d.delta for d in differences])
            true_reach = np.quantile([abs(d.delta - truth) for d in differences], 0.95)
            details.append(f"K = {k}: {covered[-1]:.1%}, {100 * reach:.2f} (true {100 * true_reach:.2f})")
    how = (
        f"first wave {rule.first_wave}, {rule.after} correct, {1 - drawn_share:.1%} saved" if rule else "full"
    )
    return Figure(
        f"rerun interval, {name}, {how}",
        "95 % stated",
        f"covers at least {min(covered):.1%}",
        "; ".join(details),
    )


def advice_cases() -> dict[str, Truth]:
    """Give the true rates of each shape that an effect of temperature, or its absence, can have."""
    level, hotter = synthetic_rates(1).mean(axis=1, keepdims=True), (ARMS - BASE) / 6
    rng, is_hard = np.random.default_rng(101), level < 0.01

    def odds(factors: np.ndarray, level: np.ndarray = level) -> np.ndarray:
        return level * factors / (level * factors + 1 - level)

    few = odds(np.ones(len(ARMS)))
    few[::7] = planted_rates()[: 2 * len(few[::7]) : 2]
    cases = {
        "temperature does not matter": odds(np.ones(len(ARMS))),
        "rates fall by 5 % for each step from the base": level * (1 - 0.05 * abs(ARMS - BASE)),
        "rates fall to a seventh at the ends": odds(np.exp(-2 * hotter**2)),
        "each cell's rate is off by a random factor": odds(
            np.exp(rng.normal(0, 0.5, (len(level), len(ARMS))))
        ),
        "cold helps easy questions, and hurts hard ones": odds(
            np.where(is_hard, 0.5, 4.0) ** np.maximum(-hotter, 0) * 0.6 ** np.maximum(hotter, 0)
        ),
        "rates at 1.2 are fourfold": np.minimum(level * np.where(hotter == 1, 4, 1), 1),
        "rates rise steadily, to fourfold": odds(4.0**hotter),
        "rates peak fourfold at 0.3": odds(1 + 3 * np.exp(-((ARMS - 2) ** 2) / 3)),
        "heat helps hard questions, and hurts easy ones": odds(np.where(is_hard, 4.0, 0.25) ** hotter),
        "half of the questions need their own temperatures": planted_rates(),
        "a seventh of them do": few,
    }
    truths = {name: Truth(rates, BASE, 256) for name, rates in cases.items()}
    if QWEN3.exists():
        n, c = qwen3_counts(TEMPERATURES)
        tripled = odds(np.where(hotter > 0.5, 3.0, 1.0), (c / n).mean(axis=1, keepdims=True))
        truths["the Qwen3 rates, 64 samples"] = Truth(c / n, BASE, 64)
        truths["their means, tripled from 1.0 on, 32 samples"] = Truth(tripled, BASE, 32)
    return truths


def advice_gain(name: str, case: Truth, questions: int, rule: Settled | None, runs: int) -> Figure:
    rng, (rates, base, budget) = np.random.default_rng(102), case

    def gain(samples: np.ndarray) -> float:
        return 100 * np.mean((1 - rates[:, base]) ** budget - np.prod((1 - rates) ** samples, axis=1))

    chosen = []
    for run in range(runs):
        cells = drawn(rates[rng.integers(len(rates), size=questions)], rule, rng, budget)
        chosen.append(advise_on(cells, LABELS, base, run).recommended)
    gained = np.mean([gain(np.array([one.samples.get(label, 0) for label in LABELS])) for one in chosen])
    planted = max(map(gain, budget * np.vstack([np.eye(len(ARMS)), np.ones(len(ARMS)) / len(ARMS)])))
    return Figure(
        f"advice: {name}, {questions} questions, {'settled' if rule else 'full'}",
        f"planted: {planted:+.1f} points",
        f"gains {gained:+.2f} points",
        f"stays with the base in {np.mean([one.kind == 'base' for one in chosen]):.0%} of {runs} runs",
    )


def figures(runs: int, parts: tuple[str, ...] = ("settled", "rerun", "advice")) -> Iterator[Figure]:
    if "settled" in parts:
        yield from settled_coverage("synthetic rates", synthetic_rates(), runs // 2)
        if QWEN3.exists():
            n, c = qwen3_counts(TEMPERATURES)
            yield from settled_coverage("Qwen3 rates", c / n, runs // 2)
            yield from saving_on_counts(runs // 20)
        yield from saving_on_pools() if AIME_POOLS.exists() else ()
    for case in rerun_cases() if "rerun" in parts else ():
        yield rerun_coverage(*case, runs)
    for name, case in advice_cases().items() if "advice" in parts else ():
        for questions, rule in ((QUESTIONS, None), (QUESTIONS, RULE), (200, None)):
            yield advice_gain(name, case, questions, rule, runs // (5 if questions == QUESTIONS else 10))


def measure(runs: int = 1000) -> list[Figure]:
    return list(figures(runs))


if __name__ == "__main__":
    show(figures(1000, tuple(sys.argv[1:])) if sys.argv[1:] else figures(1000))
