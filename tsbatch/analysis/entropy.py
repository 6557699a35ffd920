"""Sums up the entropy of all, correct and incorrect traces.

A trace that the grader failed on is in the group `all` only.
"""

from dataclasses import dataclass

import numpy as np

from tsbatch.analysis.passk.means import full_run_entropy, trace_weights
from tsbatch.analysis.selection import even_arms, labels_of, only_questions
from tsbatch.analysis.tally import count, is_incorrect, question_blocks, ratio
from tsbatch.pool import Pool

GROUPS = ("all", "correct", "incorrect")


@dataclass(frozen=True)
class EntropyCurves:
    """Entropy curves hold the mean entropy of each group of traces at each temperature."""

    labels: list[str]
    """The temperatures that have any entropy, 0 included."""
    questions: int
    mean: dict[str, np.ndarray]
    """By group, [temperature] nats; NaN where the group has no trace."""
    traces: dict[str, np.ndarray]
    """In a settled run, these estimate the counts of the full run."""


def entropy_by_temperature(pool: Pool, question: int | None = None) -> EntropyCurves | None:
    """Average the entropy of one question, given by index, or of all that have one at every temperature.

    A trace counts once, whatever its length, so easy questions make up most of the correct group. It is None
    without entropies, and for a data set under `vote` or `verifier`, which change the questions' weights.
    """
    if question is not None:
        pool = only_questions(pool, np.array([question]))
    elif pool.stopping.is_biased:
        return None
    sums, arms = full_run_entropy(pool), even_arms(pool)
    arms = arms[sums.traces[0][:, arms].any(axis=0)]
    questions = np.flatnonzero(sums.traces[0][:, arms].all(axis=1))
    if len(arms) == 0 or len(questions) == 0:
        return None
    nats, traces = sums.nats[:, questions][..., arms], sums.traces[:, questions][..., arms]
    mean = ratio(nats.sum(axis=1), traces.sum(axis=1))
    return EntropyCurves(
        labels_of(pool, arms),
        len(questions),
        dict(zip(GROUPS, mean, strict=True)),
        dict(zip(GROUPS, traces.sum(axis=1).round().astype(np.int64), strict=True)),
    )


@dataclass(frozen=True)
class EntropyHistogram:
    """An entropy histogram counts correct and incorrect traces in the same bins of entropy."""

    edges: np.ndarray
    """[bins + 1] nats, from the least entropy to the greatest."""
    correct: np.ndarray
    incorrect: np.ndarray
    """[bins] counts of traces. In a settled run, they estimate those of the full run."""


def entropy_histogram(
    pool: Pool, question: int | None = None, arm: int | None = None, bins: int = 30
) -> EntropyHistogram | None:
    """Count traces by their entropy, for one question or all and at one arm or all, given by index.

    It is None if no graded trace has an entropy.
    """
    if question is not None:
        pool = only_questions(pool, np.array([question]))
    arms = slice(None) if arm is None else slice(arm, arm + 1)
    entropy, verdict, correct = pool.entropy[:, arms], pool.verdict[:, arms], pool.correct[:, arms]
    known = np.isfinite(entropy)
    groups = known & correct, known & is_incorrect(verdict)
    graded = groups[0] | groups[1]
    if not count(graded).any():
        return None
    least, most = (
        float(entropy.min(where=graded, initial=np.inf)),
        float(entropy.max(where=graded, initial=-np.inf)),
    )
    edges = np.linspace(least, max(most, least + 1e-3), bins + 1)
    weights = trace_weights(pool) if pool.stopping.is_corrected else np.ones((2, *pool.n.shape))

    def histogram(group: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
        weight = np.broadcast_to(by_cell[:, arms, None], group.shape)
        counts = [
            np.histogram(entropy[block][group[block]], edges, weights=weight[block][group[block]])[0]
            for block in question_blocks(pool)
        ]
        return np.sum(counts, axis=0).round().astype(np.int64)

    right, wrong = map(histogram, groups, weights)
    return EntropyHistogram(edges, right, wrong)
