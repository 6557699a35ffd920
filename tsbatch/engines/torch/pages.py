"""Keep account of the cache's pages: those that are free, and those that hold a prompt."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsbatch.engines.torch.attention import PAGE
from tsbatch.engines.torch.step import SPARE_PAGE


def pages_for(tokens: np.ndarray | int) -> np.ndarray:
    return np.asarray(-(-tokens // PAGE))


@dataclass(slots=True)
class CachedPrompt:
    """A cached prompt has all its tokens but the last on its pages."""

    number: int
    tokens: tuple[int, ...]
    digest: int
    """Unlike the number, this is the same whenever these tokens come."""
    pages: np.ndarray
    rows: int = 0
    """The traces in flight that use it."""


class Pages:
    """This hands out pages. A prompt keeps its own after its last trace, until they are needed."""

    def __init__(self, count: int) -> None:
        # The lowest go first and come back on top, so that a CPU never touches memory that it does not need.
        self._free = np.arange(count - 1, SPARE_PAGE, -1, dtype=np.int32)
        self._free_count = self.available = len(self._free)
        """The pages that are free, or hold a prompt that no trace uses."""
        self.in_use: dict[int, CachedPrompt] = {}
        self._known: dict[tuple[int, ...], CachedPrompt] = {}
        self._unused: dict[int, CachedPrompt] = {}
        """The longest unused come first. With early exit, a prompt comes again in every wave."""
        self._numbers = itertools.count()

    def take(self, count: int) -> np.ndarray:
        """Return so many of the available pages."""
        while self._free_count < count:
            oldest = self._unused.pop(next(iter(self._unused)))
            del self._known[oldest.tokens]
            self.available -= len(oldest.pages)
            self.give_back(oldest.pages)
        self._free_count -= count
        self.available -= count
        return self._free[self._free_count : self._free_count + count].copy()

    def give_back(self, pages: np.ndarray) -> None:
        self._free[self._free_count : self._free_count + len(pages)] = pages
        self._free_count += len(pages)
        self.available += len(pages)

    def is_in_use(self, tokens: tuple[int, ...]) -> bool:
        return tokens in self._known and self._known[tokens].rows > 0

    def use(self, tokens: tuple[int, ...], rows: int) -> tuple[CachedPrompt, bool]:
        """Count further traces of a prompt. Return it, and whether its pages are new and must be filled."""
        prompt = self._known.get(tokens)
        is_new = prompt is None
        if prompt is None:
            pages = self.take(int(pages_for(len(tokens) - 1)))
            prompt = self._known[tokens] = CachedPrompt(next(self._numbers), tokens, hash(tokens), pages)
        elif self._unused.pop(prompt.number, None):
            self.available -= len(prompt.pages)
        prompt.rows += rows
        self.in_use[prompt.number] = prompt
        return prompt, is_new

    def release(self, numbers: Sequence[int]) -> None:
        """Count one trace less for each of these prompts."""
        for number in numbers:
            prompt = self.in_use[number]
            prompt.rows -= 1
            if not prompt.rows:
                self._unused[number] = self.in_use.pop(number)
                self.available += len(prompt.pages)


def table_of(page_lists: Sequence[np.ndarray]) -> np.ndarray:
    """Put lists of pages into the rows of one array."""
    table = np.zeros((len(page_lists), max(map(len, page_lists), default=0)), np.int32)
    for row, pages in zip(table, page_lists, strict=True):
        row[: len(pages)] = pages
    return table
