"""Packs a case study, each cell's answers and some of its traces, within a budget of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from tsbatch.analysis.cases import Example, commonest_answers, example_traces
from tsbatch.analysis.difficulty import difficulties, rates, shown_questions
from tsbatch.analysis.selection import base_arm, only_questions
from tsbatch.analysis.tally import entropy_sums
from tsbatch.pool import BLANK, Pool
from tsbatch.region import mask_of, members
from tsbatch.report.figures.chart import shades_of
from tsbatch.report.page.html import pack
from tsbatch.report.page.typeset import Excerpt, Typesetter, cut
from tsbatch.report.pair import ReportedPair
from tsbatch.state.pair import PairState
from tsbatch.store.questions import stream_questions
from tsbatch.text import counted
from tsbatch.traces.picking import pick_texts, sample_indices

ANSWERS = 6
SHORTEST, LONGEST = 600, 1_000_000
"""Bounds, in characters, on the length to which traces are cut."""
FURTHER_CHARACTERS = 5_000_000
"""Traces beyond a cell's first of each kind are added only up to this much text, whatever the room."""
RARE_ROOM = 4
"""A rare correct trace may be this many times as long as the others."""
CHARACTERS_A_BYTE = 1.8
"""A guess at how much text a byte of the page holds, with its mathematics. The real size is checked."""


@dataclass(frozen=True)
class Cases:
    """Cases are one pair's case study, packed for the page's script."""

    packed: str
    note: str
    """What was left out to fit, if anything."""


class _Found(NamedTuple):
    """This is an example trace whose text has been read."""

    example: Example
    sample: int
    excerpt: Excerpt


def pack_questions(pair_state: PairState, budget: int) -> str:
    """Pack a data set's `shown_questions` and their gold answers, cut to fit `budget` bytes."""
    numbers = members(pair_state.questions)
    shown = mask_of(numbers[index] for index in shown_questions(len(numbers)))
    questions = list(stream_questions(pair_state.run, pair_state.pair.dataset.label, shown))
    length = min(LONGEST, max(len(question.text) + len(question.answer) for question in questions))
    while True:
        setter = Typesetter(pair_state)
        rows = [[setter.excerpt(cut(q.text, length)), setter.answer(q.answer[:length])] for q in questions]
        packed = pack({"questions": rows, "formulas": setter.formulas})
        if len(packed) <= budget or length < 60:
            return packed
        length = min(length // 2, max(59, int(2 * budget * CHARACTERS_A_BYTE / len(questions))))


def pack_cases(pair: ReportedPair, pool: Pool, budget: int) -> Cases:
    """Pack one pair's case study into `budget` bytes.

    To fit, it lists fewer answers, cuts the middle out of traces, and then leaves traces out.
    """
    pair_state, total = pair.pair_state, len(pool.question_ids)
    pool = only_questions(pool, indices := shown_questions(total))
    for answers in (ANSWERS, 2, 0):
        setter = Typesetter(pair_state)
        cells = _cells(pool, answers, setter)
        if (room := budget - len(pack(cells | {"formulas": setter.formulas}))) >= 0:
            break
    wanted = example_traces(pool, base_arm(pool, pair.base_temperature))
    chosen, length = _plan(wanted, _typical_length(pair_state), max(0, room) * CHARACTERS_A_BYTE)
    while True:
        found = _read(pair_state, pool, indices, chosen, length)
        packed, kept = _fit(cells, pool, found, setter.copy(), budget, room)
        needed = sum(trace.example.rank == 0 for trace in found)
        if kept >= needed or length == SHORTEST:
            break
        longest = max(len(trace.excerpt.head + trace.excerpt.tail) for trace in found)
        length = max(SHORTEST, int(0.9 * min(length, longest) * kept / needed))
        chosen = [example for example in chosen if example.rank == 0]
    notes = [f"it has a random {len(indices):,} of the {total:,} questions"] if len(indices) < total else []
    if shortened := sum(trace.excerpt.left_out > 0 for trace in found[:kept]):
        notes.append(f"the middle of {counted(shortened, 'long trace')} is left out")
    if kept < needed or any(example.rank == 0 for example in wanted[len(chosen) :]):
        shown = f"{len({trace.example[:2] for trace in found[:kept]}):,} of {np.count_nonzero(pool.n):,}"
        notes.append(
            f"traces are thinned, sparing rare successes: {shown} cells have some, and are underlined"
        )
    if answers < ANSWERS:
        notes.append("few answers are listed")
    if not notes and not found:
        return Cases(packed, "The traces' texts are absent from this run, so only their answers are shown.")
    return Cases(packed, f"To fit the page's limit of size, {'; '.join(notes)}." if notes else "")


def _fit(
    cells: dict[str, Any], pool: Pool, found: Sequence[_Found], setter: Typesetter, budget: int, room: int
) -> tuple[str, int]:
    """Pack as many of the first traces as the budget holds. Return the packed data and that number."""
    rows, formulas_used = [], [len(setter.formulas)]
    for example, sample, excerpt in found:
        rows.append([example.question, example.arm, sample, *_facts(pool, example), setter.excerpt(excerpt)])
        formulas_used.append(len(setter.formulas))
    kept = len(rows)
    while True:
        traces = sorted(rows[:kept], key=lambda row: row[:3])  # a question's traces compress well together
        packed = pack(cells | {"traces": traces, "formulas": setter.formulas[: formulas_used[kept]]})
        if len(packed) <= budget or not kept:
            return packed, kept
        kept = max(0, int(0.97 * kept * room / max(len(packed) - (budget - room), 1)))


def _typical_length(pair_state: PairState) -> float:
    """Estimate the characters in a trace from the listing of the files alone."""
    size = sum(file.size for files in pair_state.files.values() for file in files)
    return 4 * (pair_state.totals.tokens or size) / max(pair_state.totals.traces, 1)


def _room(example: Example) -> int:
    return RARE_ROOM if example.rare else 1


def _plan(wanted: list[Example], typical: float, characters: float) -> tuple[list[Example], int]:
    """Choose the examples that fit in `characters`, and the length to cut them to.

    Whole traces are taken as far as they fit. Failing that, one of each kind from every cell is cut short,
    and failing that, fewer cells are shown.
    """
    first = [example for example in wanted if example.rank == 0]
    room = np.cumsum([_room(example) for example in first])
    if len(first) * (typical + 40) <= characters:
        further = int(min(characters, FURTHER_CHARACTERS) / (typical + 40))
        return wanted[: max(len(first), further)], LONGEST
    cost = np.cumsum([min(typical + 40, SHORTEST * _room(example)) for example in first])
    return first[: np.searchsorted(cost, characters)], int(np.clip(characters / room[-1], SHORTEST, LONGEST))


def _read(
    pair_state: PairState, pool: Pool, indices: np.ndarray, examples: Sequence[Example], length: int
) -> list[_Found]:
    """Read the examples' texts, cut to `length`. Imported answers have no text, and drop out.

    `indices` are those of the pool's questions among all of the pair's.
    """
    identities = sample_indices(pair_state, [(indices[e.question], e.arm, e.position) for e in examples])
    found = {}
    for arm, label in enumerate(pool.arms):
        wanted = {identity: e for identity, e in zip(identities, examples, strict=True) if e.arm == arm}
        for identity, text in pick_texts(pair_state.files[label], wanted):
            if text or pair_state.source.is_drawn_here:
                example = wanted[identity]
                found[example] = _Found(example, identity[1], cut(text, length * _room(example)))
    return [found[example] for example in examples if example in found]


def _nats(value: float) -> float | None:
    return round(float(value), 3) if isfinite(value) else None


def _facts(pool: Pool, example: Example) -> list[Any]:
    at = example[:3]
    verdict, judgement = int(pool.verdict[at]), 0 if pool.judgement is None else int(pool.judgement[at])
    return [verdict, judgement, int(pool.tokens[at]), _nats(pool.entropy[at]), int(pool.truncated[at])]


def _cells(pool: Pool, most: int, setter: Typesetter) -> dict[str, Any]:
    entropy, rate, questions = entropy_sums(pool).means[0], np.nan_to_num(rates(pool)), []
    n, c, shades = pool.n.tolist(), pool.c.tolist(), shades_of(rate).tolist()
    ease = rate.sum(axis=1) / np.maximum(np.count_nonzero(pool.n, axis=1), 1)
    for question, difficulty in enumerate(difficulties(pool).tolist()):
        spelt: dict[int, int] = {}
        cells = []
        for arm in range(len(pool.arms)):
            counts = [
                [BLANK if answer == BLANK else spelt.setdefault(answer, len(spelt)), verdict, traces]
                for answer, verdict, traces in (commonest_answers(pool, question, arm, most) if most else ())
            ]
            nats = _nats(entropy[question, arm])
            cells.append([n[question][arm], c[question][arm], nats, counts, shades[question][arm]])
        answers = [setter.answer(pool.answer_texts[question][answer]) for answer in spelt]
        questions.append(
            [pool.question_ids[question], difficulty, answers, cells, float(f"{ease[question]:.3g}")]
        )
    return {"model": pool.model, "dataset": pool.dataset, "arms": list(pool.arms), "questions": questions}
