"""Offers the estimators, the comparisons and the voting on a caller's own arrays.

It checks them first, and raises ValueError for bad ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsbatch.analysis import checkpoints
from tsbatch.analysis.compare import paired_by_k
from tsbatch.analysis.diversity import answer_entropy, distinct_answers
from tsbatch.analysis.footing import footing, is_sparse
from tsbatch.analysis.guarded import GuardedArray
from tsbatch.analysis.passk.advice import Advice, advise_on
from tsbatch.analysis.passk.cells import Cells
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.picks.candidates import Candidates
from tsbatch.analysis.picks.methods import MAJORITY, merit, rewards_of, score_picks
from tsbatch.analysis.tables.equal_budget import difference_values, pooled_values
from tsbatch.analysis.tables.slow import pick_columns
from tsbatch.analysis.voting.leaders import agreement_by_round
from tsbatch.analysis.voting.rule import Exits, VotingRule, exits_from
from tsbatch.arms import label_of
from tsbatch.stopping import Settled


def _whole(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or (array % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    return array.astype(np.int64)


def _rule(rule: Settled | None) -> Settled:
    rule = rule or Settled()
    if min(_whole("the rule", [rule.first_wave, rule.after])) < 1:
        raise ValueError("the rule's first_wave and after must be at least 1")
    return rule


def _cells(n: ArrayLike, c: ArrayLike, samples: ArrayLike | None, rule: Settled | None) -> Cells:
    """Check counts of any shape, and describe them. With `samples`, they are of cells that settled.

    The counts of a settled pool bring their own `samples` and `rule`.
    """
    if isinstance(c, GuardedArray) and c.cells and c.stopping.is_corrected:
        if not np.array_equal(n, c.cells[0]):
            raise ValueError("n and c must be those of the same cells: index pool.n and pool.c alike")
        return Cells.stopped(np.asarray(n), np.asarray(c.drawn), np.asarray(c.cells[1]), c.stopping)
    n, c = np.broadcast_arrays(_whole("n", n), _whole("c", c))
    if (c < 0).any() or (c > n).any():
        raise ValueError("the counts must have 0 <= c <= n")
    if samples is None:
        if rule:
            raise ValueError("with a rule, also give `samples`: the size of a cell that never settles")
        return Cells.full(n, c)
    rule, size = _rule(rule), np.broadcast_to(_whole("samples", samples), n.shape) * (n > 0)
    settled_sooner = c - (n - rule.before_last_wave(n)) >= rule.after
    if ((n > size) | settled_sooner | ~rule.has_stopped(n, c, size)).any():
        raise ValueError(
            f"some counts are not those of a cell that {rule} has stopped, or that has `samples`"
        )
    return Cells.stopped(n, c, size, rule)


def _table(n: ArrayLike, c: ArrayLike, samples: ArrayLike | None, rule: Settled | None) -> Cells:
    cells = _cells(n, c, samples, rule)
    if cells.n.ndim != 2 or not cells.n.size:
        raise ValueError("the counts must be a [question, arm] array")
    return cells


def _pass_at_k(cells: Cells, shape: tuple[int, ...], arms: int, k: ArrayLike) -> np.ndarray:
    k = _whole("k", k)
    if (k < 1).any():
        raise ValueError("k must be at least 1")
    by_question = Cells(*(np.reshape(values, (-1, arms)) for values in vars(cells).values()))
    return by_question.pass_at_k(k.ravel()).reshape(shape + k.shape)


def pass_at_k(
    n: ArrayLike, c: ArrayLike, k: ArrayLike, *, samples: ArrayLike | None = None, rule: Settled | None = None
) -> np.ndarray:
    """Compute 1 - C(n-c, k) / C(n, k) for each cell of `n` traces, `c` of them correct.

    It is NaN where k exceeds n. `n` and `c` broadcast. If `k` is a list, it adds a last axis.

    With `samples`, the cells were drawn up to that size unless `rule`, or the default one, settled them. The
    estimate is then corrected for that, and given for every k up to `samples`. The counts of a settled
    `Pool` are corrected without it.
    """
    cells = _cells(n, c, samples, rule)
    return _pass_at_k(cells, cells.n.shape, 1, k)


def mixed_pass_at_k(
    n: ArrayLike, c: ArrayLike, k: ArrayLike, *, samples: ArrayLike | None = None, rule: Settled | None = None
) -> np.ndarray:
    """Compute Pass@k with k split evenly over the last axis of the counts: the temperatures above 0.

    It is NaN where k exceeds their number times the smallest cell. If `k` is a list, it becomes the last
    axis. `samples` and `rule` are as in `pass_at_k`.
    """
    cells = _cells(n, c, samples, rule)
    if not cells.n.ndim or not cells.n.shape[-1]:
        raise ValueError("the counts need a last axis with an entry for each temperature")
    return _pass_at_k(cells, cells.n.shape[:-1], cells.n.shape[-1], k)


def settle(correct: ArrayLike, rule: Settled | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Replay `early_exit: settled` on [..., sample] verdicts, and return each cell's (n, c) at its stop."""
    correct = np.asarray(correct)
    if not correct.ndim or not correct.size or not np.isin(correct, (0, 1)).all():
        raise ValueError("correct must be a [..., sample] array of true and false")
    samples = correct.shape[-1]
    n = _rule(rule).needed(correct, samples, samples)
    return n, np.count_nonzero(correct * (np.arange(samples) < n[..., None]), axis=-1)


def equal_budget(
    n: ArrayLike,
    c: ArrayLike,
    base: int | Sequence[int],
    mix: int | Sequence[int] | None = None,
    *,
    samples: ArrayLike | None = None,
    rule: Settled | None = None,
) -> list[dict[str, Any]]:
    """Compare K samples split evenly over the arms `mix` with K over `base`, from [question, arm] counts.

    Both are indices of arms, which may be temperatures, samplers or models. `mix` defaults to all that lack
    at most a tenth of the questions. There is a row for each K, with the figures of equal_budget.csv.
    `samples` and `rule` are as in `pass_at_k`.
    """
    cells = _table(n, c, samples, rule)
    ours = _arms("mix", np.flatnonzero(~is_sparse(cells.n)) if mix is None else mix, cells)
    theirs = _arms("base", base, cells)
    return [
        {"k": k, "mix_pass_at_k": mixed, "base_pass_at_k": single} | difference_values(difference)
        for k, mixed, single, difference in paired_by_k(cells, ours, theirs)
    ]


def _arms(name: str, arms: ArrayLike, cells: Cells) -> np.ndarray:
    arms, count = np.unique(_whole(name, arms)), cells.n.shape[1]
    if not len(arms) or arms[0] < 0 or arms[-1] >= count:
        raise ValueError(f"{name} must give arms by their indices, from 0 to {count - 1}")
    return arms


def overall(*datasets: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pool the rows that `equal_budget` gave for several data sets, at every K that all of them have."""
    by_k = [{row["k"]: row for row in rows} for rows in datasets]
    shared = sorted(set.intersection(*map(set, by_k))) if by_k else []
    return [{"k": k, **pooled_values([rows[k] for rows in by_k])} for k in shared]


def advise(
    n: ArrayLike,
    c: ArrayLike,
    temperatures: Sequence[float | str],
    base: float | str = 0.6,
    budget: int | None = None,
    *,
    samples: ArrayLike | None = None,
    rule: Settled | None = None,
    seed: int = 0,
) -> Advice:
    """Advise how to spend `budget` samples a question, from [question, temperature] counts.

    The advice is `base` unless held-out questions show something better. `samples` and `rule` are as in
    `pass_at_k`.
    """
    cells, labels = _table(n, c, samples, rule), [label_of(temperature) for temperature in temperatures]
    if not len(set(labels)) == len(labels) == cells.n.shape[1] or label_of(base) not in labels:
        raise ValueError(
            "temperatures must name each column of the counts once, and base must be one of them"
        )
    if budget is not None and _whole("budget", budget) < 1:
        raise ValueError("budget must be at least 1")
    arms = np.flatnonzero(~is_sparse(cells.n) | np.equal(labels, label_of(base)))
    labels = [labels[arm] for arm in arms]
    found = advise_on(cells.at(arms), labels, labels.index(label_of(base)), seed, budget and int(budget))
    if found is None:
        raise ValueError("advice needs at least two temperatures, and two questions that have them all")
    return found


def _classes(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct answers from 0, keeping -1. Also return the answers, with -1 first."""
    labels, inverse = np.unique(np.append(answers, -1), return_inverse=True)
    return (inverse[:-1] - 1).astype(np.int32).reshape(answers.shape), labels


def vote(
    answers: ArrayLike, tau_intra: float = 0.8, tau_cross: float = 1.0, min_rounds: int | None = None
) -> Exits:
    """Run two-stage voting on [question, temperature, round] answers: integers from 0, or -1 for no answer.

    Gives each question's exit `round`, counted from 1 (0 if it never exits), and its `answer` (else -1).
    `min_rounds` defaults to an eighth of the rounds, and at least 4.
    """
    answers = _whole("answers", answers)
    if answers.ndim != 3 or not answers.size or answers.min() < -1:
        raise ValueError("answers must be a [question, temperature, round] array of numbers from -1 up")
    if not (0 < tau_intra <= 1 and 0 < tau_cross <= 1):
        raise ValueError("tau_intra and tau_cross are shares: above 0, and at most 1")
    classes, labels = _classes(answers)
    rule = VotingRule(tau_intra, tau_cross, min_rounds)
    voters, last = np.ones(answers.shape[:2], bool), np.full(len(answers), answers.shape[2])
    exits = exits_from(agreement_by_round(classes, voters), rule, voters, rule.first_check(last), last)
    return Exits(exits.round, labels[exits.answer + 1])


def _answers(answers: ArrayLike, dimensions: tuple[int, ...], shape: str) -> np.ndarray:
    answers = _whole("answers", answers)
    if answers.ndim not in dimensions or not answers.size or answers.min() < -1:
        raise ValueError(f"answers must be a {shape} array of numbers from -1 up")
    return _classes(answers)[0]


def _flags(correct: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    correct = np.asarray(correct)
    if correct.shape != shape or not np.isin(correct, (0, 1)).all():
        raise ValueError(f"correct must be an array of true and false with the shape {shape}")
    return correct.astype(bool)


def _ks(k: ArrayLike | None, largest: int) -> np.ndarray:
    ks = k_grid(largest) if k is None else _whole("k", k).ravel()
    if not len(ks) or ks.min() < 1 or ks.max() > largest:
        raise ValueError(f"k must lie between 1 and the {largest} samples of a question")
    return ks


def picks(
    answers: ArrayLike,
    correct: ArrayLike,
    k: ArrayLike | None = None,
    *,
    tokens: ArrayLike | None = None,
    signals: Mapping[str, ArrayLike] | None = None,
    scores: Mapping[str, ArrayLike] | None = None,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Score each way to pick one answer, and return rows with the figures of picks.csv.

    `answers` are integers from 0, or -1 for none, as [question, sample], or as [question, arm, sample] for
    an even mix. The other arrays have the same shape. `tokens` gives the cost, and is a signal too. Of
    `signals`, lower is better for `entropy`, and higher for any other name. `scores` are those of scorers by
    name, which a vote sums where it would rank a signal. `k` defaults to 1, 2, 4, ...
    """
    classes = _answers(answers, (2, 3), "[question, sample] or [question, arm, sample]")
    given = {
        name: np.asarray(values, float) for name, values in {**(signals or {}), **(scores or {})}.items()
    }
    if tokens is not None:
        given["tokens"] = tokens = _whole("tokens", tokens)
        if (tokens < 0).any():
            raise ValueError("tokens must be 0 or more")
    if wrong := [name for name, values in given.items() if values.shape != classes.shape]:
        raise ValueError(f"{wrong[0]} must have the shape of answers, {classes.shape}")
    shape = len(classes), -1, classes.shape[-1]
    ballots = (2 * classes + _flags(correct, classes.shape)).reshape(shape)
    given = {name: values.reshape(shape) for name, values in given.items()}
    rewards = {name: rewards_of(given[name], given[name]) for name in scores or ()}
    candidates = Candidates(
        np.full(ballots.shape[:2], ballots.shape[2]),
        ballots,
        None if tokens is None else np.reshape(tokens, shape),
        {name: values if name in rewards else merit(name, values) for name, values in given.items()},
        ballots >= 0,
        rewards,
    )
    wanted = _ks(k, ballots[0].size)
    # The smaller K are needed too, to find a majority that costs the same.
    ks = np.union1d(k_grid(wanted.max()), wanted)
    scored = score_picks(candidates, ks, seed)
    ceiling = candidates.pass_at_k(ks)
    rows = []
    for method, pick in scored.items():
        columns = {
            name: np.asarray(values).tolist()
            for name, values in pick_columns(pick, scored[MAJORITY], ceiling).items()
        }
        for values in zip(*columns.values(), strict=True):
            rows.append({"method": method, **dict(zip(columns, values, strict=True))})
    return [row for row in rows if row["k"] in wanted]


def diversity(answers: ArrayLike, k: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return each question's expected distinct answers among k traces, and the entropy of its answers.

    `answers` are [question, sample] integers from 0, or -1 for none. If `k` is a list, it adds a last axis
    to the first result. The entropy is in nats, and NaN for a question without any answer.
    """
    classes = _answers(answers, (2,), "[question, sample]")
    questions, samples = classes.shape
    distinct = distinct_answers(classes, np.full(questions, samples), _ks(k, samples))
    return distinct.reshape(questions, *np.shape(k)), answer_entropy(classes)


def pass_hat_k(n: ArrayLike, c: ArrayLike, k: ArrayLike) -> np.ndarray:
    """Compute C(c, k) / C(n, k), the chance that k traces are all correct. Shapes are as in `pass_at_k`."""
    cells = _cells(n, _whole("c", c), None, None)
    return 1 - pass_at_k(cells.n, cells.n - cells.c, k)


def token_budget(tokens: ArrayLike, correct: ArrayLike, max_tokens: ArrayLike) -> list[dict[str, Any]]:
    """Find what each of `max_tokens` would have given, from [question, sample] lengths and verdicts.

    There is a row for each limit, with the figures of token_budget.csv. A longer trace counts as wrong.
    """
    tokens, limits = _whole("tokens", tokens), _whole("max_tokens", max_tokens).ravel()
    if tokens.ndim != 2 or not tokens.size or tokens.min() < 0 or (limits < 1).any():
        raise ValueError("tokens must be a [question, sample] array of lengths, and max_tokens at least 1")
    correct = _flags(correct, tokens.shape)
    return [
        {
            "max_tokens": limit,
            "pass_at_1": float((right := correct & (tokens <= limit)).mean()),
            "pass_at_n": float(right.any(axis=1).mean()),
            "truncated": float((tokens > limit).mean()),
            "tokens": float(np.minimum(tokens, limit).mean()),
        }
        for limit in limits.tolist()
    ]


def crossing(
    n: ArrayLike, c: ArrayLike, *, samples: ArrayLike | None = None, rule: Settled | None = None
) -> checkpoints.Crossing:
    """Find the K at which two Pass@K curves cross, from [question, 2] counts: the model's, the reference's.

    `samples` and `rule` are as in `pass_at_k`.
    """
    cells = _table(n, c, samples, rule)
    if cells.n.shape[1] != 2 or not (found := footing(*cells.size.T)):
        raise ValueError("the counts need two columns, and a question with traces in both")
    cells = cells.of(found.questions)
    return checkpoints.crossing(cells.at([0]), cells.at([1]), found.k)
