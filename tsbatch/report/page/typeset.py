"""Prepares texts for the page's script: it shortens them, and sets their formulas apart."""

from copy import copy
from typing import Any, NamedTuple

from tsbatch.config.pairs import task_name
from tsbatch.report.page.mathml import Tree, formula, pieces
from tsbatch.state.pair import PairState


class Excerpt(NamedTuple):
    """An excerpt is a text whose middle may have been cut out."""

    head: str
    left_out: int
    """The number of characters between `head` and `tail`."""
    tail: str


class Typesetter:
    """A typesetter turns a text into a list of strings and of indices into `formulas`.

    Each formula is stored once, as (source, tree).
    """

    def __init__(self, pair_state: PairState) -> None:
        self.is_code = task_name(pair_state.pair.dataset) == "code"
        self.formulas: list[tuple[str, Tree]] = []
        self._index: dict[str, int] = {}

    def copy(self) -> "Typesetter":
        """Return a typesetter that goes on from the formulas so far, and leaves this one as it is."""
        other = copy(self)
        other.formulas, other._index = list(self.formulas), dict(self._index)
        return other

    def _number(self, source: str, tree: Tree) -> int:
        if source not in self._index:
            self._index[source] = len(self.formulas)
            self.formulas.append((source, tree))
        return self._index[source]

    def text(self, text: str) -> list[str | int]:
        """Typeset a text. In a data set of code, nothing counts as a formula."""
        found = [(text, None)] if self.is_code else pieces(text)
        return [self._number(piece, tree) if tree else piece for piece, tree in found if piece]

    def answer(self, text: str) -> list[str | int]:
        """Typeset an answer, which is LaTeX without delimiters if it is LaTeX at all."""
        tree = formula(text) if not self.is_code and "$" not in text and {"\\", "^"} & set(text) else None
        return [self._number(text, tree)] if tree else self.text(text)

    def excerpt(self, excerpt: Excerpt) -> list[Any]:
        """Typeset an excerpt as [head, characters left out, tail]."""
        head, left_out, tail = excerpt
        return [self.text(head), left_out, self.text(tail)]


def cut(text: str, length: int) -> Excerpt:
    """Cut the middle out of a text that is longer than `length`.

    The tail gets two thirds, as it has the answer. Cuts fall between paragraphs where they can, which spares
    formulas.
    """
    if len(text) <= length:
        return Excerpt(text, 0, "")
    head, tail = text[: length // 3], text[-(length - length // 3) :]
    for gap in ("\n\n", "\n", " "):
        if (end := head.rfind(gap)) > len(head) // 2:
            head = head[:end]
            break
    for gap in ("\n\n", "\n", " "):
        if 0 <= (start := tail.find(gap)) < len(tail) // 2:
            tail = tail[start + len(gap) :]
            break
    return Excerpt(head, len(text) - len(head) - len(tail), tail)
