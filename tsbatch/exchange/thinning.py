"""Leaves out of an export the traces that training data is better without."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tsbatch.errors import InputError
from tsbatch.store.manifest import SURPLUS
from tsbatch.traces.reading import Trace


@dataclass(frozen=True)
class Thinning:
    """This says which traces an export keeps. A question's traces count together, over models and arms."""

    truncated: bool = True
    duplicates: bool = True
    max_per_question: int | None = None
    empty: bool = True
    """Keep the traces that have no text."""

    def __post_init__(self) -> None:
        if self.max_per_question is not None and self.max_per_question < 1:
            raise InputError(f"max_per_question is {self.max_per_question}. It must be 1 or more.")


LeftOut = Counter[tuple[str, str, str, str]]
"""Traces by their model, their data set, their arm, and the word for why they are left out."""


def thinned(read: Callable[[], Iterable[Trace]], thinning: Thinning) -> tuple[Iterable[Trace], LeftOut]:
    """Return the traces to keep, and count the others.

    `read` is called twice if any may be left out: each row has to say so, and no text need be held.
    """
    left_out: LeftOut = Counter()
    if thinning == Thinning():
        return read(), left_out
    sizes: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    for trace in _sound(read(), thinning, left_out):
        sizes[trace.dataset, trace.question_id][trace.model, trace.arm] += 1
    shares = {}
    for turn, (question, cells) in enumerate(sizes.items()):
        shares[question] = _shares(cells, thinning.max_per_question or cells.total(), turn)
        for (model, arm), surplus in (cells - shares[question]).items():
            left_out[model, question[0], arm, SURPLUS] += surplus

    def kept() -> Iterator[Trace]:
        for trace in _sound(read(), thinning, Counter()):
            share = shares[trace.dataset, trace.question_id]
            if share[trace.model, trace.arm] > 0:
                share[trace.model, trace.arm] -= 1
                yield trace

    return kept(), left_out


def _sound(traces: Iterable[Trace], thinning: Thinning, left_out: LeftOut) -> Iterator[Trace]:
    seen: set[bytes] = set()

    def is_repeated(trace: Trace) -> bool:
        text = repr((trace.dataset, trace.question_id, (trace.text or trace.answer or "").strip()))
        known = len(seen)
        seen.add(hashlib.blake2b(text.encode(), digest_size=12).digest())
        return len(seen) == known

    for trace in traces:
        if not thinning.empty and (not trace.text or trace.text.isspace()):
            left_out[trace.model, trace.dataset, trace.arm, "empty"] += 1
        elif not thinning.truncated and trace.finish_reason == "length":
            left_out[trace.model, trace.dataset, trace.arm, "truncated"] += 1
        elif not thinning.duplicates and is_repeated(trace):
            left_out[trace.model, trace.dataset, trace.arm, "duplicates"] += 1
        else:
            yield trace


def _shares(sizes: Counter[tuple[str, str]], most: int, turn: int) -> Counter[tuple[str, str]]:
    """Divide `most` traces evenly among a question's cells, none of which can give more than its size.

    The cells take turns, from question to question, at getting what does not divide.
    """
    cells = list(sizes)
    cells = cells[turn % len(cells) :] + cells[: turn % len(cells)]
    shares: Counter[tuple[str, str]] = Counter()
    for place, cell in enumerate(sorted(cells, key=lambda cell: min(sizes[cell], most))):
        shares[cell] = min(sizes[cell], -((shares.total() - most) // (len(cells) - place)))
    return shares
