"""Builders of synthetic pools."""

from dataclasses import replace

import numpy as np

from tsbatch.arms import label_of
from tsbatch.pool import BLANK, Pool
from tsbatch.verdicts import Verdict

PAPER_TEMPERATURES = [step / 10 for step in range(13)]
PAPER_SIZES = np.array([1] + [1024] * 12)


def from_answers(answer, arms, n=None, **fields):
    """A pool from [question, arm, sample] classes: 0 is correct, BLANK is no answer, the rest are wrong.

    Class i is spelt `str(i)`. There is no entropy and no token count. `fields` replace the pool's own.
    """
    answer = np.array(answer, dtype=np.int32)
    n = np.broadcast_to(answer.shape[2] if n is None else n, answer.shape[:2]).astype(np.int64)
    padding = np.arange(answer.shape[2]) >= n[..., None]
    answer[padding] = BLANK
    verdict = (answer == 0).astype(np.int8)
    verdict[answer == BLANK] = Verdict.NO_ANSWER
    verdict[padding] = BLANK
    pool = Pool(
        model="model",
        dataset="set",
        question_ids=[f"q{question}" for question in range(len(answer))],
        arms=[label_of(arm) for arm in arms],
        n=n,
        planned=n.copy(),
        verdict=verdict,
        answer=answer,
        answer_texts=[[str(i) for i in range(classes.max(initial=BLANK) + 1)] for classes in answer],
        entropy=np.full(answer.shape, np.nan, dtype=np.float32),
        tokens=np.full(answer.shape, BLANK, dtype=np.int32),
        truncated=np.zeros(answer.shape, dtype=bool),
        entropy_kind="none",
    )
    return replace(pool, **fields)


def from_counts(n, c, arms, seed=0, wrong_answers=20, **fields):
    """A pool with exactly `c[question, arm]` correct traces of `n`, which broadcasts, in random order."""
    rng = np.random.default_rng(seed)
    c = np.asarray(c)
    n = np.broadcast_to(n, c.shape)
    answer = rng.integers(1, wrong_answers + 1, (*c.shape, n.max(initial=0)), dtype=np.int32)
    for cell in zip(*np.nonzero(c), strict=True):
        answer[cell][rng.choice(n[cell], c[cell], replace=False)] = 0
    return from_answers(answer, arms, n, **fields)


def from_rates(rates, n, arms, seed=0, **fields):
    """A pool whose traces are correct with chance `rates[question, arm]`."""
    rng = np.random.default_rng(seed)
    return from_counts(n, rng.binomial(n, rates), arms, int(rng.integers(1 << 31)), **fields)


def with_measurements(pool, seed=0):
    """The pool with entropies and token counts, which both grow with the temperature and with being wrong."""
    rng = np.random.default_rng(seed)
    held = pool.verdict != BLANK
    heat = np.nan_to_num(pool.temperatures, nan=0.8).astype(np.float32)[:, None]
    scale = (1 + heat * np.where(pool.correct, 0.5, 1.5)) * rng.uniform(0.5, 1.5, held.shape)
    return replace(
        pool,
        entropy=np.where(held, 0.2 * scale, np.nan).astype(np.float32),
        tokens=np.where(held, 400 * scale, BLANK).astype(np.int32),
        entropy_kind="exact",
    )


def paper_like(questions=30, samples=1024, seed=0, **fields):
    """A pool on the paper's grid, with entropies, tokens, and questions from easy to impossible."""
    rng = np.random.default_rng(seed)
    level = rng.choice([4.0, 0.0, -3.0, -7.0, -30.0], questions, p=[0.35, 0.2, 0.1, 0.15, 0.2])
    slope = rng.normal(0, 1.5, (questions, 1))
    logits = (level + rng.normal(size=questions))[:, None] + slope * (np.array(PAPER_TEMPERATURES) - 0.6)
    sizes = np.array([1] + [samples] * 12)
    return with_measurements(
        from_rates(1 / (1 + np.exp(-logits)), sizes, PAPER_TEMPERATURES, seed, **fields), seed
    )


def first_samples(pool, n, **fields):
    """The pool as it was when it held only the first `n[question, arm]` traces; `planned` stays."""
    n = np.minimum(pool.n, n)
    held = np.arange(pool.verdict.shape[2]) < n[..., None]
    padding = {"verdict": BLANK, "answer": BLANK, "entropy": np.nan, "tokens": BLANK}
    padding |= {"truncated": False, "final_correct": False, "judgement": 0}
    cut = {
        name: np.where(held, array, fill).astype(array.dtype)[..., : n.max(initial=0)]
        for name, fill in padding.items()
        if (array := getattr(pool, name)) is not None
    }
    return replace(pool, n=n, **cut | fields)
