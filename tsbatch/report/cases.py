"""The case study's data: each cell's answers and some of its traces, packed within a budget of bytes."""

import base64
import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsbatch.analysis.cases import Example, commonest_answers, example_traces
from tsbatch.analysis.difficulty import difficulties
from tsbatch.analysis.selection import base_arm
from tsbatch.analysis.tally import entropy_sums
from tsbatch.config.pairs import task_name
from tsbatch.pool import ABSENT, Pool
from tsbatch.region import members
from tsbatch.report.entry import Entry
from tsbatch.report.mathml import Tree, formula, pieces
from tsbatch.report.words import counted
from tsbatch.store.picking import pick_texts, sample_indices
from tsbatch.store.progress import Progress
from tsbatch.store.questions import read_questions

ANSWERS = 6
SHORTEST, LONGEST = 1000, 40_000
"""Bounds, in characters, on the length to which traces are cut."""
RARE_ROOM = 4
"""A rare correct trace may be this many times as long as the others."""
CHARACTERS_A_BYTE = 1.8
"""A guess at how much text a byte of the page holds, with its mathematics. The real size is checked."""


@dataclass(frozen=True)
class Cases:
    packed: str
    """JSON, gzipped, in base64: nothing in it can end its script element."""
    note: str
    """What was left out to fit, if anything."""


def _packed(content: Any) -> str:
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 6, mtime=0)).decode()


class _Typesetter:
    """A text becomes a list of strings and of indices into `formulas`, each a [source, tree]."""

    def __init__(self, progress: Progress) -> None:
        self.is_code = task_name(progress.pair.dataset) == "code"
        self.formulas: list[tuple[str, Tree]] = []
        self._index: dict[str, int] = {}

    def _number(self, source: str, tree: Tree) -> int:
        if source not in self._index:
            self._index[source] = len(self.formulas)
            self.formulas.append((source, tree))
        return self._index[source]

    def text(self, text: str) -> list[str | int]:
        found = [(text, None)] if self.is_code else pieces(text)
        return [self._number(piece, tree) if tree else piece for piece, tree in found if piece]

    def answer(self, text: str) -> list[str | int]:
        """An answer is LaTeX without delimiters, if it is LaTeX at all."""
        tree = formula(text) if not self.is_code and "$" not in text and {"\\", "^"} & set(text) else None
        return [self._number(text, tree)] if tree else self.text(text)

    def excerpt(self, parts: tuple[str, int, str]) -> list[Any]:
        head, left_out, tail = parts
        return [self.text(head), left_out, self.text(tail)]


def cut(text: str, length: int) -> tuple[str, int, str]:
    """(head, characters left out, tail). The tail holds the answer. Cuts at paragraphs keep formulas whole."""
    if len(text) <= length:
        return text, 0, ""
    head, tail = text[: length // 3], text[-(length - length // 3) :]
    for gap in ("\n\n", "\n", " "):
        if (end := head.rfind(gap)) > len(head) // 2:
            head = head[:end]
            break
    for gap in ("\n\n", "\n", " "):
        if 0 <= (start := tail.find(gap)) < len(tail) // 2:
            tail = tail[start + len(gap) :]
            break
    return head, len(text) - len(head) - len(tail), tail


def pack_questions(progress: Progress, budget: int) -> str:
    """The texts and gold answers of a data set, in the order of its pools."""
    everything = read_questions(progress.run, progress.pair.dataset.label)
    questions = [everything[number] for number in members(progress.questions)]
    length = int(np.clip(budget * CHARACTERS_A_BYTE / len(questions), 60, LONGEST))
    while True:
        setter = _Typesetter(progress)
        rows = [[setter.excerpt(cut(q.text, length)), setter.answer(q.answer[:length])] for q in questions]
        packed = _packed({"questions": rows, "formulas": setter.formulas})
        if len(packed) <= budget or length < 60:
            return packed
        length //= 2


def pack_cases(entry: Entry, pool: Pool, budget: int) -> Cases:
    progress = entry.progress
    for answers in (ANSWERS, 2, 0):
        setter = _Typesetter(progress)
        content = _cells(pool, answers, setter)
        if (bare := len(_packed(content | {"formulas": setter.formulas}))) <= budget:
            break
    wanted = example_traces(pool, base_arm(pool, entry.base_temperature))
    chosen, length = _plan(wanted, _typical_length(progress), max(0, budget - bare) * CHARACTERS_A_BYTE)
    found = _read(progress, pool, chosen, length)
    rows, formulas_used = [], [len(setter.formulas)]
    for example, sample, parts in found:
        rows.append([example.question, example.arm, sample, *_facts(pool, example), setter.excerpt(parts)])
        formulas_used.append(len(setter.formulas))
    kept = len(rows)
    while True:
        packed = _packed(
            content | {"traces": rows[:kept], "formulas": setter.formulas[: formulas_used[kept]]}
        )
        if len(packed) <= budget or not kept:
            break
        kept = max(0, int(0.95 * kept * (budget - bare) / max(len(packed) - bare, 1)))
    dropped = [*wanted[len(chosen) :], *(example for example, _, _ in found[kept:])]
    notes = []
    if shortened := sum(parts[1] > 0 for _, _, parts in found[:kept]):
        notes.append(f"the middle of {counted(shortened, 'long trace')} is left out")
    if any(example.rank == 0 for example in dropped):
        cells = len({example[:2] for example, _, _ in found[:kept]})
        notes.append(
            f"only {cells:,} of {counted(np.count_nonzero(pool.n), 'cell')} have traces, the rarest "
            "successes first"
        )
    if answers < ANSWERS:
        notes.append("few answers are listed")
    return Cases(packed, f"To keep the page small, {'; '.join(notes)}." if notes else "")


def _typical_length(progress: Progress) -> float:
    """Characters in a trace, from the listing alone."""
    size = sum(file.size for files in progress.files.values() for file in files)
    return 4 * (progress.totals.tokens or size) / max(progress.totals.traces, 1)


def _plan(wanted: list[Example], typical: float, characters: float) -> tuple[list[Example], int]:
    """Whole traces as far as they fit; else one of each kind from every cell, cut; else from fewer cells."""
    first = [example for example in wanted if example.rank == 0]
    room = np.cumsum([RARE_ROOM if example.rare else 1 for example in first])
    whole = int(characters / (2 * typical + 40))
    if whole >= len(first):
        return wanted[:whole], int(
            np.clip(2 * characters / max(min(whole, len(wanted)), 1), SHORTEST, LONGEST)
        )
    cost = np.cumsum([min(typical + 40, SHORTEST * (RARE_ROOM if example.rare else 1)) for example in first])
    return first[: np.searchsorted(cost, characters)], int(np.clip(characters / room[-1], SHORTEST, LONGEST))


def _read(
    progress: Progress, pool: Pool, examples: Sequence[Example], length: int
) -> list[tuple[Example, int, tuple[str, int, str]]]:
    """Each example with its sample index and its cut text. Imported answers have no text, and drop out."""
    identities = sample_indices(progress, [example[:3] for example in examples])
    found = {}
    for arm, label in enumerate(pool.arms):
        wanted = {identity: e for identity, e in zip(identities, examples, strict=True) if e.arm == arm}
        for identity, text in pick_texts(progress.files[label], wanted):
            if text or pool.tokens[wanted[identity][:3]] > 0:
                found[wanted[identity]] = (
                    identity[1],
                    cut(text, length * (RARE_ROOM if wanted[identity].rare else 1)),
                )
    return [(example, *found[example]) for example in examples if example in found]


def _nats(value: float) -> float | None:
    return round(float(value), 3) if np.isfinite(value) else None


def _facts(pool: Pool, example: Example) -> list[Any]:
    at = example[:3]
    judgement = 0 if pool.judgement is None else int(pool.judgement[at])
    return [
        int(pool.verdict[at]),
        judgement,
        int(pool.tokens[at]),
        _nats(pool.entropy[at]),
        int(pool.truncated[at]),
    ]


def _cells(pool: Pool, most: int, setter: _Typesetter) -> dict[str, Any]:
    entropy, questions = entropy_sums(pool).means[0], []
    for question, difficulty in enumerate(difficulties(pool).tolist()):
        spelt: dict[int, int] = {}
        cells = []
        for arm in range(len(pool.arms)):
            counts = [
                [ABSENT if answer == ABSENT else spelt.setdefault(answer, len(spelt)), verdict, traces]
                for answer, verdict, traces in (commonest_answers(pool, question, arm, most) if most else ())
            ]
            cells.append(
                [
                    int(pool.n[question, arm]),
                    int(pool.c[question, arm]),
                    _nats(entropy[question, arm]),
                    counts,
                ]
            )
        answers = [setter.answer(pool.answer_texts[question][answer]) for answer in spelt]
        questions.append([pool.question_ids[question], difficulty, answers, cells])
    return {"model": pool.model, "dataset": pool.dataset, "arms": list(pool.arms), "questions": questions}
