"""Keep the list from which several engines take their work, piece by piece."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from tsbatch.region import Block, members, span_mask
from tsbatch.state.shards import Shard

_SMALLEST_PIECE = 1 / 16
"""This is the least share of one engine's work that is cut off, as every piece makes a file."""
MOST_FAILURES = 2
"""A piece that has failed on so many engines is not handed out again."""


@dataclass(frozen=True)
class Piece:
    """A piece is some questions of one data set, in shards that one engine samples together."""

    shards: tuple[Shard, ...]
    failed_on: frozenset[int] = frozenset()
    """The numbers of the engines that failed while they held it."""
    is_taken_back: bool = False
    """An engine has worked on it. It goes only to an engine that is idle, and is all that that one gets."""

    @property
    def traces(self) -> int:
        return sum(shard.traces for shard in self.shards)

    @property
    def blocks(self) -> list[Block]:
        return [block for shard in self.shards for region in shard.regions.values() for block in region]

    @property
    def questions(self) -> list[int]:
        return sorted({question for block in self.blocks for question in members(block.questions)})

    def within(self, window: Block) -> "Piece":
        inside = []
        for shard in self.shards:
            regions = {
                name: part for name, region in shard.regions.items() if (part := region.within(window))
            }
            if regions:
                inside.append(replace(shard, regions=regions))
        return replace(self, shards=tuple(inside))


class Pieces:
    """This list hands out large pieces first and ever smaller ones later, so that the engines end together.

    Each piece is half of an engine's share of what is left. No engine can then hold more than the others
    can make up for, even if its questions take twice as long.
    """

    def __init__(self, shards: Sequence[Shard], engines: int) -> None:
        """No cell that is drawn in waves is cut, and the shards of arms that stop together stay together."""
        self._engines, self.in_waves = engines, any(shard.in_waves for shard in shards)
        groups = defaultdict(list)
        for number, shard in enumerate(shards):
            for dataset, region in shard.regions.items():
                owner = shard.name if shard.in_waves else number
                groups[owner, dataset].append(replace(shard, regions={dataset: region}))
        self._waiting = [Piece(tuple(group)) for group in groups.values()]
        # Low sample indices go first, so that a run that is stopped has partial results at every arm.
        self._waiting.sort(key=lambda piece: min(block.start for block in piece.blocks))
        self._traces_left = sum(piece.traces for piece in self._waiting)
        self._smallest = self._traces_left / engines * _SMALLEST_PIECE

    @property
    def left(self) -> list[Piece]:
        return list(self._waiting)

    def take(self, engine: int, is_idle: bool = True) -> Piece | None:
        """Return the next piece for this engine, or None if there is none.

        A piece that has failed goes only to another engine. It may break that one too, which is one reason
        why it must be idle. The other is that a busy engine has not seen the piece's newest files.
        """
        for place, piece in enumerate(self._waiting):
            may_try = engine not in piece.failed_on and len(piece.failed_on) < MOST_FAILURES
            if may_try and (is_idle or not piece.is_taken_back):
                size = max(self._traces_left / (2 * self._engines), self._smallest)
                taken, *rest = (part for part in self._cut(piece, size) if part.shards)
                self._waiting[place : place + 1] = rest
                self._traces_left -= taken.traces
                return taken
        return None

    def give_back(self, piece: Piece, failed_on: int | None = None) -> None:
        """Put an unfinished piece at the end of the list. `failed_on` is the engine that it broke, if any."""
        if failed_on is None:  # it was called back for idle engines, however small their shares are
            self._smallest = 0
        failures = piece.failed_on | ({failed_on} if failed_on is not None else set())
        self._waiting.append(Piece(piece.shards, failures, is_taken_back=True))
        self._traces_left += piece.traces

    def _cut(self, piece: Piece, size: float) -> Iterator[Piece]:
        """Yield a first piece of about `size` traces, and then the rest."""
        if piece.traces < 1.5 * size:
            yield piece
            return
        start, stop = min(block.start for block in piece.blocks), max(block.stop for block in piece.blocks)
        questions = piece.questions
        count = round(size / piece.traces * len(questions))
        first = span_mask(0, questions[max(1, count) - 1] + 1)
        if count or self.in_waves:
            yield piece.within(Block(start, stop, first))
        else:  # one question is too much already, so its samples are divided
            middle = start + ceil((stop - start) * size / piece.traces * len(questions))
            lowest = piece.within(Block(start, stop, first)).blocks[0].start
            middle = min(stop, middle + lowest - start)
            yield piece.within(Block(start, middle, first))
            yield piece.within(Block(middle, stop, first))
        yield piece.within(Block(start, stop, span_mask(0, questions[-1] + 1) & ~first))
