"""Take a step of the sampling loop on the device: guess, run the model, draw, and keep what stands.

Nothing in a step reads a tensor's value, and its shapes depend on its `Shape` alone, so that a CUDA graph can
hold it. The host writes the rows, runs a few steps, and reads the rows back.

A row is a trace in flight. Its own tokens begin with its prompt's last one, on a new page. So starting a
trace writes a few integers, and all traces of a prompt share the prompt's pages.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

from tsbatch.engines.local.drawing import Rule, draw
from tsbatch.engines.torch.attention import PAGE, Spans
from tsbatch.engines.torch.guesser import CONTEXT, RECENT, Guesser
from tsbatch.engines.torch.paged_model import PagedModel
from tsbatch.engines.torch.penalties import IN_TRACE, penalized_draw

ROW = np.dtype(
    [
        ("length", "i8"),  # the tokens that the trace has
        ("until", "i8"),  # the row waits for the host when it has this length
        ("halted", "i8"),  # 1 once it has drawn a token that it watches for; it then waits too
        ("steps", "i8"),  # the steps that it has taken since the host last looked
        ("watch", "i8"),  # the bits of `Stepper.watched` that halt it
        ("offset", "i8"),  # the tokens on its prompt's pages
        ("seed", "i8"),
        ("rule", "f8", len(Rule._fields)),
        ("penalties", "f8", 2),
        ("seat", "i8"),  # where the host keeps its draft and its pages, and the device its history
        ("context", "i8", CONTEXT),  # the guesser's; it ends with the token that the model gets next
        ("prompt", "i8"),  # rows of one prompt have the same number, and lie together
        ("kin", "i8"),  # rows with the same number had the same tokens before their last; 0 if not known
        # The device does not read these:
        ("turn", "i8"),  # the length at which its temperature changes, its budget is spent, or it must end
        ("limit", "i8"),  # the length at which it must end
        ("pages", "i8"),  # how many it holds
    ]
)
SPARE_PAGE = 0
"""No trace holds this page. Tokens that only pad a step write to it."""


class Shape(NamedTuple):
    """A shape fixes all that a step's CUDA graph depends on."""

    tokens: int
    """The model runs over so many: one for each row, then the likeliest guesses, then padding."""
    rows: int
    guesses: int = 0
    """The most for one row."""
    reads: bool = False
    """Whether the step only reads given tokens into the cache, and draws none."""


class Layout(NamedTuple):
    """A layout says where each row's tokens lie in a step."""

    starts: torch.Tensor
    """For each row, and one more, the place of its first token."""
    row: torch.Tensor
    nth: torch.Tensor
    is_real: torch.Tensor
    slots: torch.Tensor
    """For each token: its row, its number in that row, whether it is more than padding, and its slot."""


class Stepper:
    """A stepper holds the device's side of the sampling loop."""

    starts_together = False
    """Whether traces gain by starting in the same step."""

    def __init__(
        self, model: PagedModel, guesser: Guesser | None, largest: Shape, pages: int, longest: int
    ) -> None:
        self.model, self.guesser, self.device, self.largest, self.pages = (
            model,
            guesser,
            model.device,
            largest,
            pages,
        )
        self.pages_a_row = -(-longest // PAGE)

        def zeros(*shape: int, dtype: torch.dtype = torch.long) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        self._rows = zeros(largest.rows, ROW.itemsize // 8)
        self._own_pages = zeros(largest.rows, self.pages_a_row, dtype=torch.int32)
        self._first_rows = zeros(largest.rows + 1)
        self._prompt_pages = zeros(largest.rows, self.pages_a_row, dtype=torch.int32)
        self._given = zeros(largest.tokens, CONTEXT + 1)
        self._numbers = torch.arange(max(largest.tokens + 1, CONTEXT), device=self.device)
        self._drawn = torch.empty(pages * PAGE, 4, device=self.device)
        """For each slot, the token that was drawn after the one there, and its signals."""
        self.watched = zeros(model.vocabulary_size)
        """For each token, one bit for each set of watched tokens that it is in."""
        self.chances = zeros(largest.rows * max(1, largest.guesses), dtype=torch.float32)
        """The chances of the latest step's guesses, taken or not, from the largest down."""
        self.histories: torch.Tensor | None = None
        """By seat, once a trace has had a penalty. From then on, every step takes the slower draw."""

    def keep_histories(self) -> None:
        shape = self.largest.rows, len(self.watched) + 1
        self.histories = torch.zeros(shape, dtype=torch.uint8, device=self.device)

    def write(
        self, rows: np.ndarray, own_pages: np.ndarray, first_rows: np.ndarray, prompt_pages: np.ndarray
    ) -> None:
        """Put these rows in place of all others. `first_rows` says where each prompt's rows begin."""
        self._rows[len(rows) :] = 0
        self._send(self._rows, rows.view(np.int64).reshape(len(rows), self._rows.shape[1]))
        self._send(self._own_pages, own_pages)
        self._send(
            self._first_rows,
            np.pad(first_rows, (0, len(self._first_rows) - len(first_rows)), constant_values=len(rows)),
        )
        self._send(self._prompt_pages, prompt_pages)

    def clear(self) -> None:
        """Make all rows idle."""
        self._rows.zero_()
        self._first_rows.zero_()

    def give(self, tokens: np.ndarray) -> None:
        """Put in what a step will read: for each token, a context that ends with it, and the next."""
        self._send(self._given, tokens)

    def watch(self, tokens: frozenset[int], bit: int) -> None:
        known = [token for token in tokens if token < len(self.watched)]
        self.watched[torch.tensor(known, dtype=torch.long, device=self.device)] |= bit

    def _send(self, target: torch.Tensor, values: np.ndarray) -> None:
        source = torch.from_numpy(values)
        source = source.pin_memory() if target.is_cuda else source  # else the copy would wait for the GPU
        target[tuple(map(slice, values.shape))].copy_(source, non_blocking=True)

    def read_rows(self, count: int) -> np.ndarray:
        return self._rows[:count].to("cpu", copy=True).numpy().view(ROW)[:, 0]

    def read_drawn(self, slots: np.ndarray) -> np.ndarray:
        """Return the token that was drawn at each slot, and its three signals."""
        return self._drawn[torch.from_numpy(slots).to(self.device)].cpu().numpy()

    def run(self, shape: Shape) -> None:
        rows = self._columns(shape.rows)
        room = (rows.until - rows.length) * (1 - rows.halted)
        if shape.reads:
            self._read(shape, rows, room)
        else:
            self._step(shape, rows, room)

    def _columns(self, count: int) -> SimpleNamespace:
        """View the first rows by the names in ROW."""
        columns = {}
        for name, (kind, start) in ROW.fields.items():  # type: ignore[misc, union-attr]
            words = self._rows.view(torch.float64) if kind.base.kind == "f" else self._rows
            columns[name] = words[:count, start // 8 : (start + kind.itemsize) // 8].squeeze(1)
        return SimpleNamespace(**columns)

    def _read(self, shape: Shape, rows: SimpleNamespace, counts: torch.Tensor) -> None:
        layout, given = self._lay_out(shape, rows, counts), self._given[: shape.tokens]
        self._forward(shape, rows, layout, counts, given[:, -2])
        if self.guesser:
            self.guesser.learn(given[:, :-1], given[:, -1], layout.is_real, are_drawn=False)

    def _step(self, shape: Shape, rows: SimpleNamespace, room: torch.Tensor) -> None:
        is_live = room > 0
        inputs, counts = rows.context[:, -1:], is_live.long()
        if shape.guesses:
            guesses, taken = self._guess(shape, rows, room)
            inputs, counts = torch.cat([inputs, guesses], 1), counts + taken
        layout = self._lay_out(shape, rows, counts)
        row, nth = layout.row, layout.nth
        logits = self._forward(shape, rows, layout, counts, inputs[row, nth])
        tokens, signals = self._draw(logits, rows, layout, inputs)
        self._drawn[layout.slots] = torch.cat([tokens[:, None].float(), signals], 1)
        halts = ((self.watched[tokens] & rows.watch[row]) != 0) | signals[:, 0].isnan()

        # A guess stands if it equals the draw before it, and so did all earlier guesses of its row.
        nths = self._numbers[: shape.guesses + 1]
        places = (layout.starts[:-1, None] + nths).clamp_max(shape.tokens - 1)
        drawn, halts = tokens[places], halts[places]
        stands = (drawn[:, :-1] == inputs[:, 1:]) & ~halts[:, :-1] & (nths[1:] < counts[:, None])
        last = stands.long().cumprod(1).sum(1)
        kept = (last + 1) * is_live

        is_kept = layout.is_real & (nth < kept[row])
        latest, recent = torch.cat([rows.context[:, 1:], drawn], 1), self._numbers[:RECENT]
        if self.guesser:
            contexts = torch.cat([rows.context[row, :1], latest[row[:, None], nth[:, None] + recent]], 1)
            self.guesser.learn(contexts, tokens, is_kept, are_drawn=True)
        if self.histories is not None:
            cells = rows.seat[row] * self.histories.shape[1] + torch.where(is_kept, tokens, len(self.watched))
            self.histories.view(-1).scatter_(0, cells, IN_TRACE)
        rows.context[:, 1:] = latest.gather(1, kept[:, None] + recent)
        rows.halted |= halts.gather(1, last[:, None])[:, 0] & is_live
        rows.length += kept
        rows.steps += is_live

    def _draw(
        self, logits: torch.Tensor, rows: SimpleNamespace, layout: Layout, inputs: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        row, nth = layout.row, layout.nth
        how = rows.rule[row].float(), rows.seed[row], rows.length[row] + nth
        if self.histories is None:
            return draw(logits, *how)
        # A draw counts only if the guesses before it stand, so those belong to its history.
        is_before = self._numbers[1 : inputs.shape[1]] <= nth[:, None]
        guesses = torch.where(is_before, inputs[row, 1:], len(self.watched))
        histories = self.histories[rows.seat[row]].scatter_(1, guesses, IN_TRACE)
        return penalized_draw(logits, histories, rows.penalties[row].float(), *how)

    def _guess(
        self, shape: Shape, rows: SimpleNamespace, room: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's guesses, and how many of them are among the likeliest that fit into the step."""
        assert self.guesser
        guesses, chances = self.guesser.guess(rows.context, shape.guesses)
        fits = self._numbers[1 : shape.guesses + 1] < room[:, None]
        ranked, order = (chances * fits).flatten().sort(descending=True, stable=True)
        self.chances[: len(ranked)] = ranked
        is_best = torch.arange(len(order), device=self.device) < shape.tokens - (room > 0).sum()
        is_taken = torch.empty_like(is_best).scatter_(0, order, is_best).view_as(fits) & fits
        return guesses, is_taken.sum(1)

    def _lay_out(self, shape: Shape, rows: SimpleNamespace, counts: torch.Tensor) -> Layout:
        places = self._numbers[: shape.tokens]
        if shape.guesses or shape.reads:
            starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
            row = torch.searchsorted(starts[1:], places, right=True).clamp_max(shape.rows - 1)
        else:  # each row has one token, which is padding if the row is idle
            starts, row = self._numbers[: shape.rows + 1], places
        nth = places - starts[row]
        is_real = nth < counts[row]
        nth = nth * is_real
        position = (rows.length[row] + nth) * is_real
        page = torch.where(is_real, self._own_pages[row, position // PAGE], SPARE_PAGE)
        return Layout(starts, row, nth, is_real, page.long() * PAGE + position % PAGE)

    def _forward(
        self, shape: Shape, rows: SimpleNamespace, layout: Layout, counts: torch.Tensor, tokens: torch.Tensor
    ) -> torch.Tensor:
        starts, first_rows = layout.starts, self._first_rows[: shape.rows + 1]
        offsets = rows.offset[first_rows[:-1].clamp_max(shape.rows - 1)]
        prompts = Spans(starts[first_rows], offsets, self._prompt_pages[: shape.rows], shape.tokens, False)
        most = shape.tokens if shape.reads else shape.guesses + 1
        lengths = (rows.length + counts) * (counts > 0)
        own = Spans(starts, lengths, self._own_pages[: shape.rows], most, True)
        positions = ((rows.offset + rows.length)[layout.row] + layout.nth) * layout.is_real
        return self.model.forward(tokens, positions, layout.slots, prompts, own, needs_logits=not shape.reads)
