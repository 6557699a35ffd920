"""Leaves out of an export the traces that training data is better without."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from tsbatch.errors import InputError
from tsbatch.store.manifest import SURPLUS
from tsbatch.traces.reading import TraceColumns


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


def thinned(
    read: Callable[[], Iterable[TraceColumns]], thinning: Thinning
) -> tuple[Iterable[TraceColumns], LeftOut]:
    """Return the traces to keep, and count the others.

    `read` is called twice if any may be left out: each row has to say so, and no text need be held.
    """
    left_out: LeftOut = Counter()
    if thinning == Thinning():
        return read(), left_out
    shares: dict[tuple[str, int], Counter[tuple[str, str]]] = defaultdict(Counter)
    for some in _sound(read(), thinning, left_out):
        for question in some.questions if thinning.max_per_question else ():
            shares[some.dataset, question][some.model, some.arm] += 1
    for turn, (key, sizes) in enumerate(shares.items()):
        shares[key] = _shares(sizes, thinning.max_per_question or 0, turn)
        for (model, arm), surplus in (sizes - shares[key]).items():
            left_out[model, key[0], arm, SURPLUS] += surplus

    def has_room(some: TraceColumns, question: int) -> bool:
        shares[some.dataset, question][some.model, some.arm] -= 1
        return shares[some.dataset, question][some.model, some.arm] >= 0

    kept = _sound(read(), thinning, Counter())
    if thinning.max_per_question:
        kept = (some.only([has_room(some, question) for question in some.questions]) for some in kept)
    return kept, left_out


def _sound(traces: Iterable[TraceColumns], thinning: Thinning, left_out: LeftOut) -> Iterator[TraceColumns]:
    seen: set[bytes] = set()

    def reason_against(
        dataset: str, question: int, text: str | None, answer: str | None, end: str | None
    ) -> str:
        if not thinning.empty and (not text or text.isspace()):
            return "empty"
        if not thinning.truncated and end == "length":
            return "truncated"
        if thinning.duplicates:
            return ""
        known, content = len(seen), repr((dataset, question, (text or answer or "").strip()))
        seen.add(hashlib.blake2b(content.encode(), digest_size=12).digest())
        return "duplicates" if len(seen) == known else ""

    for some in traces:
        columns = map(some.column, ("text", "answer", "finish_reason"))
        reasons = list(map(partial(reason_against, some.dataset), some.questions, *columns))
        left_out.update((some.model, some.dataset, some.arm, reason) for reason in reasons if reason)
        yield some.only([not reason for reason in reasons])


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
