"""Charts which temperatures solve which questions."""

from collections.abc import Iterator

import numpy as np

from tsbatch.analysis import difficulty
from tsbatch.analysis.passk.curves import MIXED, question_curves
from tsbatch.analysis.selection import mixed_arms, only_questions
from tsbatch.analysis.tally import ratio
from tsbatch.pool import Pool
from tsbatch.report.figures.chart import BLACK, BLUE, GREEN, RED, Axis, Chart, Series, Style
from tsbatch.report.figures.charts.common import PASS_AT_K, K, arm_styles, standing_on
from tsbatch.report.words import arm_name
from tsbatch.text import counted

_DIFFICULTY_STYLES = (
    Style(BLUE, "o", "", size=4.5, hollow=True),
    Style(GREEN, "s", "", size=4.5, hollow=True),
    Style(RED, "^", "", size=5),
    Style(BLACK, "x", "", size=6),
)


def _shown(pool: Pool) -> tuple[Pool, str]:
    """Cut a pool down to the questions that get a mark each, and say so if these are not all."""
    shown = difficulty.shown_questions(total := len(pool.question_ids))
    about = f"on a random {len(shown):,} of {total:,} questions" if len(shown) < total else ""
    return only_questions(pool, shown), about


def grid(pool: Pool) -> Iterator[Chart]:
    """Chart every cell's share of correct traces, with the easiest question first."""
    pool, about = _shown(pool)
    order = np.argsort(-np.nan_to_num(ratio(pool.c.sum(axis=1), pool.n.sum(axis=1))), kind="stable")
    rows, arms = np.indices(pool.n.shape).reshape(2, -1)
    columns = {"n": pool.n, "c": pool.c, "avg": difficulty.rates(pool)}
    more = {name: values[order].ravel() for name, values in columns.items()}
    yield Chart(
        "solvability",
        "Which temperatures solve which questions",
        "",
        Axis("temperature", "Temperature", names=pool.arms),
        Axis("question_id", "Question, easiest first", names=[pool.question_ids[row] for row in order]),
        [Series("avg", arms, rows, Style(BLUE), more=more)],
        about=about,
        is_grid=True,
    )


def pass_rates(pool: Pool, found: difficulty.PassRates | None) -> Iterator[Chart]:
    """Chart how many questions have each pass rate."""
    if not found:
        return
    counts, bars = found.counts, np.arange(len(found.counts))
    kinds = ("never", bars[:1], RED), ("sometimes", bars[1:-1], BLUE), ("always", bars[-1:], GREEN)
    series = [
        Series(
            f"{kind} solved ({counts[own].sum():,})", own, counts[own], Style(colour), "bars", bar_width=0.8
        )
        for kind, own, colour in kinds
    ]
    caption = "Only a question that is sometimes solved gives RL a better and a worse trace to tell apart."
    x = Axis("pass_rate", "Pass rate: correct traces", names=found.names)
    y = Axis("questions", "Questions", "count", includes=(0, 1))
    samples = " to ".join(f"{n:,}" for n in dict.fromkeys(found.samples))
    about = f"{standing_on(found.questions, pool, is_over_arms=False)}, with {samples} traces each"
    about += " over all arms" if len(pool.arms) > 1 else ""
    yield Chart("pass-rates", "Questions by pass rate", caption, x, y, series, about=about)


def one_question(pool: Pool, question: int, kind: str = "") -> Iterator[Chart]:
    """Chart one question's Pass@K at each arm. `kind` says why it was picked, such as `hard`."""
    styles = arm_styles(pool.arms, pool.mixes)
    series = [
        Series(arm_name(label), ks, values, styles[label])
        for label, (ks, values) in question_curves(pool, question).items()
        if label != MIXED or len(mixed_arms(pool)) > 1
    ]
    if series:
        caption = "How many samples each temperature needs to solve this one question."
        about = f"{kind} question {pool.question_ids[question]}".strip()
        yield Chart(
            "question-pass-at-k", "Pass@K of one question", caption, K, PASS_AT_K, series, about=about
        )


def preferences(pool: Pool) -> Iterator[Chart]:
    """Chart how many questions prefer each temperature."""
    found = difficulty.preferred_temperatures(pool)
    if found and len(found.questions):
        votes = found.votes.sum(axis=0)
        yield Chart(
            "preferred-temperatures",
            "Preferred temperatures",
            f"Where Avg@N is highest, for {counted(len(found.questions), 'question')}; ties share a vote. "
            f"Left out: {found.unsolved} never solved, {found.indifferent} solved equally everywhere. "
            "Chance alone spreads these votes too: the permutation test says whether there is more to it.",
            Axis("temperature", "Preferred temperature", names=found.labels),
            Axis("questions", "Questions", "count", includes=(0, 1)),
            [Series("questions", range(len(votes)), votes, Style(BLUE), "bars", bar_width=0.8)],
            has_key=False,
        )


def two_arms(pool: Pool, base: int | None) -> Iterator[Chart]:
    """Chart each question's Avg@N at the base and at the farthest temperature that most questions have."""
    others = [arm for arm in mixed_arms(pool).tolist() if arm != base]
    if base is None or not others:
        return
    heat, held = pool.temperatures, np.count_nonzero(pool.n, axis=0)
    other = max(others, key=lambda arm: (held[arm], round(abs(heat[arm] - heat[base]), 9), heat[arm]))
    pool, about = _shown(pool)
    if found := difficulty.two_temperatures(pool, base, other):
        series = []
        for name, style in zip(difficulty.DIFFICULTIES, _DIFFICULTY_STYLES, strict=True):
            if (members := found.difficulty == name).any():
                ids = [pool.question_ids[question] for question in found.questions[members]]
                x, y = found.rates[members].T
                series.append(Series(f"{name} ({len(ids)})", x, y, style, more={"question_id": ids}))
        across, up = (
            Axis(f"avg_at_{label}", f"Avg@N at {arm_name(label)} (%)", "root", True, (0, 1))
            for label in found.labels
        )
        caption = (
            "A point is a question, classed by these two temperatures alone; hard ones lie by the axes. The "
            "scales are square roots, which spreads out the rare successes."
        )
        title = "Each question's accuracy at two temperatures"
        yield Chart("two-temperatures", title, caption, across, up, series, "y=x", about)
