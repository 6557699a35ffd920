"""Builds a pair's pool from its verdict files."""

from dataclasses import replace
from typing import Any

import numpy as np

from tsbatch.analysis.tally import count
from tsbatch.analysis.token_budget import cut_off
from tsbatch.fields import as_attributes, cost_column
from tsbatch.pool import BLANK, Pool
from tsbatch.region import ANY_SAMPLE, flags_of, members
from tsbatch.state.pair import PairState
from tsbatch.stopping import Selected
from tsbatch.store.samples import loosest
from tsbatch.store.scores import identities, look_up
from tsbatch.store.texts import TextGroups, Texts
from tsbatch.store.verdicts import PADDING, Answers, read_verdicts, trace_arrays
from tsbatch.verdicts import Verdict

ANSWER_TEXT_BYTES = 200


def build_pool(pair_state: PairState) -> tuple[Pool, np.ndarray]:
    """Return the pool, and each trace's sample index, which differs from its position only in an import.

    With early exit the pool has the traces that the rule needs, which include those drawn for the judge.
    """
    run, pair, source = pair_state.run, pair_state.pair, pair_state.source
    numbers, drawings = members(pair_state.questions), list(source.drawings.values())
    limit = run.config.analysis.samples or ANY_SAMPLE
    wanted = np.array([min(source.sample_limit(arm), limit) for arm in pair_state.arms], int)
    may_have_gaps = [drawing.planned_samples is None for drawing in drawings]
    pieces, counts, held, answer_texts, entropy_kinds, has_steps = [], [], [], [], set(), False
    for slice_ in pair_state.slices:
        verdicts = read_verdicts(slice_.path)
        rows = np.flatnonzero(flags_of(pair_state.questions >> slice_.start, slice_.stop - slice_.start))
        whole = len(rows) == slice_.stop - slice_.start
        traces = {name: values if whole else values[rows] for name, values in verdicts.traces.items()}
        n = np.minimum(_usable(traces["sample"], may_have_gaps), wanted)
        held.append(np.minimum(count(traces["sample"] >= 0), wanted))
        if not any(may_have_gaps):
            del traces["sample"]
        pieces.append(_graded(_cut(traces, n), verdicts.answers))
        counts.append(n)
        answer_texts.append(_class_texts(verdicts.answers, rows))
        entropy_kinds.add(verdicts.entropy_kind)
        has_steps |= bool((verdicts.answers.final_correct >= 0).any())
    arrays = _joined(pieces)
    final_correct, n, shape = arrays.pop("final_correct"), np.concatenate(counts), arrays["answer"].shape
    samples = arrays.pop("sample", np.broadcast_to(np.arange(shape[2]), shape))
    planned = np.maximum(n, [0 if d.is_plain else min(d.planned_samples or 0, limit) for d in drawings])
    texts, sizes = zip(*answer_texts, strict=True)
    pool = Pool(
        model=pair.model.label,
        dataset=pair.dataset.label,
        question_ids=[pair_state.origin.question_ids[number] for number in numbers],
        arms=pair_state.arms,
        n=n,
        planned=planned,
        answer_texts=TextGroups.sized(Texts.joined(texts), np.concatenate(sizes)),
        entropy_kind=loosest(entropy_kinds),
        final_correct=final_correct if has_steps else None,
        partial=any(drawing.partial for drawing in drawings),
        stopping=source.stopping,
        **as_attributes(arrays),
    )
    pool = replace(pool, signals=_with_scores(pair_state, pool, samples))
    if pair_state.waves:
        needed = pair_state.waves.rule.needed(pool)
        pool = replace(pool.first(needed), partial=pool.partial or bool((needed > n).any()))
    elif not pool.partial and _has_holes(pool, np.concatenate(held)):
        pool = replace(pool, stopping=Selected())
    return cut_off(pool, run.config.analysis.max_tokens), samples


def _with_scores(pair_state: PairState, pool: Pool, samples: np.ndarray) -> dict[str, np.ndarray]:
    """Return the pool's signals, with each column of scores that is whole and what its scorer read."""
    signals, questions = dict(pool.signals), np.array(members(pair_state.questions))
    for name, column in pair_state.scores.items():
        if not column.is_whole:
            continue
        # A score that was imported later lies over the `score` of a sample file.
        scores, costs = pool.signal(name).copy(), pool.signal(cost_column(name))
        for number, arm in enumerate(pool.arms):
            rows, places = np.nonzero(np.arange(samples.shape[2]) < pool.n[:, number, None])
            is_there, found = look_up(
                column.rows(arm), identities(questions[rows], samples[rows, number, places])
            )
            at = rows[is_there], number, places[is_there]
            scores[at], costs[at] = found["score"], found["tokens"]
        signals |= {name: scores} | ({} if np.isnan(costs).all() else {cost_column(name): costs})
    return signals


def _has_holes(pool: Pool, held: np.ndarray) -> bool:
    """Say whether a cell has a gap before its stop, as when rows have been taken out of an export.

    `held` counts each cell's traces, with those past its first gap.
    """
    has_gap = held > pool.n
    if not has_gap.any():
        return False
    stopped = pool.stopped_by(pool.stopping)
    return bool((has_gap & ~pool.stopping.has_stopped(stopped.n, stopped.c, held)).any())


def _usable(samples: np.ndarray, may_have_gaps: list[bool]) -> np.ndarray:
    """Count each cell's traces up to its first gap, as an array over [question, arm].

    Past a gap lie the traces that finished early, which are the short ones. In traces from another
    tool, gaps mean nothing.
    """
    present = samples == np.arange(samples.shape[2], dtype=samples.dtype)
    present[:, may_have_gaps] = samples[:, may_have_gaps] >= 0
    return count(present)


def _cut(traces: dict[str, np.ndarray], n: np.ndarray) -> dict[str, np.ndarray]:
    """Keep the first `n[question, arm]` traces of each cell."""
    depth, types = n.max(initial=0), trace_arrays()
    traces = {name: values[:, :, :depth] for name, values in traces.items()}
    if (n < depth).any():
        is_past = np.arange(depth) >= n[..., None]
        for name, values in traces.items():
            values[is_past] = types[name].padding
    return traces


def _graded(traces: dict[str, np.ndarray], answers: Answers) -> dict[str, np.ndarray]:
    """Look up each trace's verdict and answer class, by its row of `answers`."""
    # Each table gets two rows in front, for PADDING (-2) and NO_ANSWER (-1), so the rows shift by two.
    rows = traces["answer"].astype(np.intp)
    rows -= PADDING
    final = answers.final_correct == 1

    def looked_up(values: np.ndarray, padding: Any, no_answer: Any) -> np.ndarray:
        return np.concatenate([np.array([padding, no_answer], values.dtype), values]).take(rows)

    return traces | {
        "verdict": looked_up(answers.verdict, BLANK, Verdict.NO_ANSWER),
        "answer": looked_up(answers.vote, BLANK, BLANK),
        "final_correct": looked_up(final, False, False) if final.any() else np.zeros(rows.shape, bool),
    }


def _class_texts(answers: Answers, questions: np.ndarray) -> tuple[Texts, np.ndarray]:
    """Return the first spelling of each answer class of some questions, and each one's count of classes."""
    owners = np.repeat(np.arange(len(answers.first) - 1), np.diff(answers.first))
    rows = np.flatnonzero((answers.vote >= 0) & np.isin(owners, questions))
    rows = rows[np.unique(owners[rows] << 32 | answers.vote[rows], return_index=True)[1]]
    sizes = np.bincount(owners[rows], minlength=len(answers.first))[questions]
    return answers.text.take(rows, ANSWER_TEXT_BYTES), sizes


def _joined(pieces: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join the slices' arrays, freeing each as it is used. A signal that a slice lacks is blank there."""
    types = trace_arrays()
    paddings = {name: array_type.padding for name, array_type in types.items()}
    paddings |= {"answer": BLANK, "verdict": BLANK, "final_correct": False}
    shapes, arrays = [piece["answer"].shape for piece in pieces], {}
    for name, padding in paddings.items():
        if any(name in piece for piece in pieces):
            by_slice = [
                piece.pop(name) if name in piece else np.full(shape, padding, types[name].dtype)
                for piece, shape in zip(pieces, shapes, strict=True)
            ]
            arrays[name] = _stacked(by_slice, padding)
    return arrays


def _stacked(pieces: list[np.ndarray], padding: Any) -> np.ndarray:
    depth = max(1, *(piece.shape[2] for piece in pieces))
    for number, piece in enumerate(pieces):
        if piece.shape[2] < depth:
            pieces[number] = np.pad(
                piece, ((0, 0), (0, 0), (0, depth - piece.shape[2])), constant_values=padding
            )
    return np.concatenate(pieces) if len(pieces) > 1 else np.ascontiguousarray(pieces[0])
