"""Finds all of a pair's suspects, and words those whose fix depends on how the pair was drawn."""

import shlex
from collections.abc import Iterator
from itertools import islice

import numpy as np

from tsbatch.analysis.failures import Loss, explained_arms, lost_counts, lost_shares
from tsbatch.analysis.selection import sparse_arms
from tsbatch.analysis.suspects import Severity, Suspect, suspects_of, worst_first
from tsbatch.analysis.tally import count, doubt_counts
from tsbatch.pool import Pool
from tsbatch.state.pair import PairState
from tsbatch.text import counted, listed
from tsbatch.traces.grader_faults import grading_suspects
from tsbatch.traces.reading import Selection, pair_traces
from tsbatch.traces.schedules import schedule_suspects
from tsbatch.traces.scorer_faults import scorer_suspects
from tsbatch.verdicts import Doubt, Verdict

MANY, TOO_MANY = 0.1, 0.25
"""Shares of traces that are truncated, or empty. Over a whole pool they make a warning and a severe one."""
MANY_UNANSWERED = 0.5
"""The share of all traces that end by themselves without an answer, from which the extraction is doubted."""
MANY_DOUBTFUL = 0.05
"""The share of all traces that are doubtful and not correct, from which they make a warning."""
FEWEST_TRACES = 20
"""An arm with fewer is not named for its share of truncated traces."""
MOST_READ = 2000
"""The traces without an answer that are read, to see whether they are empty."""

_Found = tuple[str, Severity, str, str]
"""A suspect's kind, severity, cause and fix."""


def find_suspects(pair_state: PairState, pool: Pool) -> list[Suspect]:
    """List every reason to doubt a pair's pool, worst first. Of equals, what loses traces comes first."""
    # Early exit draws more traces of hard questions, which lose more.
    fair = pool.fair_part() or pool
    found = [*_truncated(pair_state, fair), *_unanswered(pair_state, fair), *_doubtful(pair_state, pool)]
    own = [Suspect(pool.model, pool.dataset, *one) for one in found]
    others = [
        *grading_suspects(pair_state, pool),
        *schedule_suspects(pair_state),
        *scorer_suspects(pair_state, pool),
    ]
    return worst_first([*own, *others, *suspects_of(pool, pair_state.run.config.analysis.max_tokens)])


def _overall_share(pool: Pool, cause: Loss) -> float:
    """Return the share of traces that were lost to a cause. An arm weighs as much as it was planned to."""
    weights = np.count_nonzero(pool.n, axis=0) * pool.full_sizes.max(axis=0, initial=0)
    return float(np.nansum(lost_shares(pool, cause) * weights) / max(weights.sum(), 1))


def _explanation(pair_state: PairState, pool: Pool, cause: Loss) -> str:
    """Return a sentence to append if lost traces could explain a difference between arms, or nothing."""
    if pool.stopping.is_biased:
        return ""
    arms = explained_arms(pool, cause, pair_state.pair.settings.base_temperature)
    return f" That could explain the gap between the base and {listed(arms, 3)}." if arms else ""


def _truncated(pair_state: PairState, pool: Pool) -> Iterator[_Found]:
    overall, by_arm = _overall_share(pool, "truncated"), np.nan_to_num(lost_shares(pool, "truncated"))
    by_arm[pool.n.sum(axis=0) < FEWEST_TRACES] = 0
    explanation, worst = _explanation(pair_state, pool, "truncated"), by_arm.argmax()
    if overall < MANY and by_arm[worst] < TOO_MANY and not explanation:
        return
    is_chosen = bool(pair_state.run.config.analysis.max_tokens)
    limit = "analysis.max_tokens" if is_chosen else "max_tokens"
    cause = f"{overall:.0%} of the traces were truncated by {limit} without a correct answer"
    if by_arm[worst] > overall + 0.05:
        cause += f", and {by_arm[worst]:.0%} of those at {pool.arms[worst]}"
    severity: Severity = "note" if is_chosen else "severe" if overall >= TOO_MANY else "warning"
    yield "truncated", severity, f"{cause}.{explanation}", higher_limit(pair_state, pool)


def higher_limit(pair_state: PairState, pool: Pool) -> str:
    """Say which `max_tokens` to try, and how: twice as many, or four times if many were lost."""
    if pair_state.pair.config.analysis.max_tokens:
        return "Remove `analysis.max_tokens`, to count every trace whole."
    limit = pair_state.token_limit or int(pool.tokens.max(where=pool.truncated, initial=0))
    wanted = limit * (4 if _overall_share(pool, "truncated") >= TOO_MANY else 2)
    return pair_state.source.way_to_raise(limit, wanted)


def _unanswered(pair_state: PairState, pool: Pool) -> Iterator[_Found]:
    lost, share = lost_counts(pool, "unanswered"), _overall_share(pool, "unanswered")
    explanation, among = _explanation(pair_state, pool, "unanswered"), f"of {pool.n.sum():,} traces"
    if share < MANY and not explanation:
        return
    empty, is_counted = _empty_share(pair_state)
    reading = f"Read some with {_show_command(pair_state, pool, lost)}."
    if empty * share >= MANY or (explanation and empty > 0.5):
        cause = f"{'' if is_counted else 'About '}{empty * lost.sum():,.0f} {among} are empty.{explanation}"
        fix = f"Check `stop` and the prompt: the model ends its reply before it says anything. {reading}"
        yield "empty", "severe" if empty * share >= TOO_MANY else "warning", cause, fix
    elif share >= MANY_UNANSWERED or explanation:
        cause = f"No answer was found in {lost.sum():,} {among}, though they were not truncated.{explanation}"
        fix = f"{reading} If they give their answers in another form, {pair_state.source.way_to_extract}."
        yield "unanswered", "severe" if share >= MANY_UNANSWERED else "warning", cause, fix


def _empty_share(pair_state: PairState) -> tuple[float, bool]:
    """Find the share of the unanswered traces that hold only white space, and whether all were read."""
    if pair_state.absent:  # an absent trace has lost its text
        return 0.0, False
    traces = islice(pair_traces(pair_state, Selection(verdicts=[Verdict.NO_ANSWER])), MOST_READ + 1)
    texts = [(trace.text, trace.finish_reason) for trace in traces]
    is_empty = [text is not None and not text.strip() for text, reason in texts if reason != "length"]
    return sum(is_empty) / max(len(is_empty), 1), len(texts) <= MOST_READ


def _doubtful(pair_state: PairState, pool: Pool) -> Iterator[_Found]:
    # A model as grader has read the doubtful traces that would count as correct.
    if pool.doubt is None or not pool.doubt.any() or pool.correct_by_rules is not None:
        return
    counts = {doubt: np.count_nonzero(pool.doubt == doubt.value) for doubt in Doubt if doubt}
    reasons = ", ".join(f"{doubt.reason}: {found:,}" for doubt, found in counts.items() if found)
    (not_correct, solved), traces = doubt_counts(pool), int(pool.n.sum())
    cause = (
        f"The rules may have misread {sum(counts.values()):,} of {traces:,} traces ({reasons}). "
        f"They include {not_correct:,} not correct, and alone solve {counted(solved, 'question')}."
    )
    fix = f"Read some with {_show_command(pair_state, pool, count(pool.doubt > 0))}."
    fix += " A model as `grader` can decide them."
    if counts[Doubt.FURTHER_QUESTION]:
        fix += ' If the model runs on to questions of its own, set `stop: ["\\nQuestion:"]` or the like.'
    yield "doubtful", "warning" if solved or not_correct >= MANY_DOUBTFUL * traces else "note", cause, fix


def _show_command(pair_state: PairState, pool: Pool, traces: np.ndarray) -> str:
    """Write the command that shows a cell with many of some traces, which are counted as [question, arm]."""
    shares = traces.sum(axis=0) / np.maximum(pool.n.sum(axis=0), 1)
    shares[sparse_arms(pool)] *= 1e-9  # no figure shows them, so they come last
    arm = int(shares.argmax())
    question = int(traces[:, arm].argmax())
    pairs, question_id = pair_state.run.pairs, pool.question_ids[question]
    options = {
        "--model": pool.model if len({pair.model.label for pair in pairs}) > 1 else None,
        "--dataset": pool.dataset if len({pair.dataset.label for pair in pairs}) > 1 else None,
        "--temperature": pool.arms[arm] if len(pool.arms) > 1 else None,
    }
    words = [word for option, value in options.items() if value for word in (option, value)]
    words = [*words, "--", question_id] if question_id.startswith("-") else [question_id, *words]
    return f"`tsbatch show RUN {shlex.join(words)}`"
