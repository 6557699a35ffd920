"""Read prompts, and the tokens that continued traces already have, into the cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsbatch.engines.torch.guesser import RECENT
from tsbatch.engines.torch.pages import CachedPrompt, table_of
from tsbatch.engines.torch.runner import StepRunner
from tsbatch.engines.torch.step import ROW


class Reading(NamedTuple):
    """A reading is a stretch of tokens for the cache: a prompt's, or those of one of its traces."""

    prompt: CachedPrompt
    pages: np.ndarray
    trace: Sequence[int] = ()
    """Empty to read the prompt itself, which must come before its traces."""
    start: int = 0
    """The cache has the trace's tokens up to here."""


def context_of(prompt: CachedPrompt, trace: Sequence[int] = ()) -> list[int]:
    """Return the guesser's context after a prompt and these tokens of a trace."""
    return [prompt.digest, *_recent([*prompt.tokens[-RECENT:], *trace[-RECENT:]])]


def _recent(tokens: Sequence[int]) -> list[int]:
    return [0] * (RECENT - len(tokens)) + list(tokens[-RECENT:])


def read(runner: StepRunner, readings: Sequence[Reading]) -> None:
    """Run the model over the readings, packed into as few steps as will hold them."""
    stepper = runner.stepper
    for pieces in _packed(readings, stepper.largest.tokens, stepper.largest.rows):
        rows = np.zeros(len(pieces), ROW)
        rows["length"] = [start for _, start, _ in pieces]
        rows["until"] = [start + len(tokens) for _, start, tokens in pieces]
        rows["offset"] = [len(reading.prompt.tokens) - 1 if reading.trace else 0 for reading, _, _ in pieces]
        own_pages = table_of([reading.pages for reading, _, _ in pieces])
        prompt_pages = table_of([reading.prompt.pages for reading, _, _ in pieces])
        stepper.write(rows, own_pages, np.arange(len(rows)), prompt_pages)
        stepper.give(tokens := np.concatenate([tokens for _, _, tokens in pieces]))
        runner.run(runner.shape(len(tokens), len(rows), reads=True))


def _packed(
    readings: Sequence[Reading], most_tokens: int, most_rows: int
) -> Iterator[list[tuple[Reading, int, np.ndarray]]]:
    """Yield each step's pieces: a reading, the position at which the piece starts, and what `give` takes."""
    pieces, room = [], most_tokens
    for reading in readings:
        prompt = reading.prompt.tokens
        before, after = (prompt, reading.trace) if reading.trace else (prompt[:1], prompt[1:])
        windows = sliding_window_view(np.array([*_recent(before), *after, 0]), RECENT + 1)[:-1]
        start = reading.start
        while len(part := windows[start : start + room]):
            pieces.append((reading, start, np.insert(part, 0, reading.prompt.digest, axis=1)))
            start, room = start + len(part), room - len(part)
            if not room or len(pieces) == most_rows:
                yield pieces
                pieces, room = [], most_tokens
    if pieces:
        yield pieces
