"""Charts the entropy of correct and incorrect traces."""

from collections.abc import Iterator

import numpy as np

from tsbatch.analysis.entropy import entropy_by_temperature, entropy_histogram
from tsbatch.analysis.selection import plain_arms
from tsbatch.marks import ENTROPY_MARKS
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import BLACK, RED, SKY, Axis, Chart, Series, Style
from tsbatch.report.figures.charts.common import (
    SINGLE,
    TEMPERATURE,
    standing_on,
    temperatures,
)
from tsbatch.report.words import arm_name

_STYLES = {"all": Style(BLACK, "o"), "correct": SINGLE, "incorrect": Style(RED, "^", ":")}


def entropy_marks(pool: Pool) -> list[str]:
    """Name the mark that the pool's kind of entropy needs, if any."""
    return [ENTROPY_MARKS[pool.entropy_kind].name] if pool.entropy_kind in ENTROPY_MARKS else []


def by_temperature(pool: Pool, question: int | None = None, kind: str = "") -> Iterator[Chart]:
    """Chart entropy against temperature, for the data set or for one question.

    `kind` says why that was picked, such as `hard`.
    """
    found = entropy_by_temperature(pool, question)
    if not found:
        return
    x = temperatures(found.labels)
    series = [
        Series(
            group,
            x,
            found.mean[group],
            style,
            more={"traces": found.traces[group]},
            questions=found.questions,
        )
        for group, style in _STYLES.items()
        if found.traces[group].any()
    ]
    if question is None:
        name, title, about = "entropy", "Entropy of the data set", standing_on(found.questions, pool)
        caption = "Each trace counts once, so the correct traces are mostly those of easy questions."
    else:
        name, title = f"{kind}-question-entropy".strip("-"), f"Entropy of one {kind} question"
        about = f"{kind} question {pool.question_ids[question]}".strip()
        caption = "A line breaks where a temperature has no such trace."
    y = Axis("entropy", "Mean entropy (nats a token)", includes=(0,))
    yield Chart(name, title, caption, TEMPERATURE, y, series, about=about, marks=entropy_marks(pool))


def histogram(pool: Pool, question: int, kind: str = "") -> Iterator[Chart]:
    """Chart one question's entropies at the temperature that best shows both correct and incorrect traces."""
    n, c = pool.n[question], pool.c[question]
    arms = plain_arms(pool).tolist() or range(len(n))
    arm = max(arms, key=lambda arm: (min(c[arm], n[arm] - c[arm]), c[arm] > 0, n[arm], arm))
    found = entropy_histogram(pool, question, arm, bins=int(np.clip(np.sqrt(n[arm]) * 2, 4, 30)))
    if not found:
        return
    middles, width = (found.edges[1:] + found.edges[:-1]) / 2, float(found.edges[1] - found.edges[0])
    groups = {"correct": (found.correct, Style(SKY)), "incorrect": (found.incorrect, Style(RED, hollow=True))}
    series = [
        Series(
            f"{group} ({counts.sum():,})",
            middles,
            counts / max(counts.sum(), 1),
            style,
            "bars",
            bar_width=width,
            more={"traces": counts},
        )
        for group, (counts, style) in groups.items()
    ]
    yield Chart(
        f"{kind}-question-entropy-histogram".strip("-"),
        f"Entropies of one {kind} question's traces",
        "If correct traces lie to the left, low entropy is a sign of being right on this question.",
        Axis("entropy", "Entropy of a trace (nats a token)"),
        Axis("share", "Share of its group (%)", percent=True, includes=(0,)),
        series,
        about=f"{kind} question {pool.question_ids[question]}, at {arm_name(pool.arms[arm])}".strip(),
        marks=entropy_marks(pool),
    )
