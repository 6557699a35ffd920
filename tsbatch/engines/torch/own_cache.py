"""Sample from a model that the paged cache cannot take, with the model's own kind of cache."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tsbatch.engines.base import Completion
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.drawing import draw
from tsbatch.engines.torch.paged_model import last_logits_only
from tsbatch.engines.torch.penalties import penalized_draw, penalties_of, write_histories


class OwnCacheBatch:
    """This suits any architecture. Its rows have one length, so only traces of that length run together."""

    def __init__(self, model: Any, most_rows: int, source: Iterator[Draft]) -> None:
        self._model, self._most_rows, self._source = model, most_rows, source
        accepted = inspect.signature(model.forward).parameters
        self._cache_name = next(
            (name for name in ("cache", "cache_params", "past_key_values") if name in accepted), None
        )
        self._running: list[Draft] = []
        self._set_aside: list[Draft] = []
        """These have outgrown the running ones, as a thinking budget has put its ending in."""
        self.tokens = self.row_steps = 0

    def drafts(self) -> list[Draft]:
        return [*self._running, *self._set_aside]

    def steps(self) -> Iterator[list[Completion]]:
        """After each step, yield the traces that it ended."""
        while first := next(self._source, None):  # it may have more after it has run dry
            for _, alike in itertools.groupby(itertools.chain([first], self._source), key=_start_of):
                while drafts := list(itertools.islice(alike, self._most_rows)):
                    yield from self._draw_together(drafts)
                    while aside := self._set_aside:
                        length = len(aside[0].token_ids)
                        self._set_aside = [draft for draft in aside if len(draft.token_ids) != length]
                        yield from self._draw_together([d for d in aside if len(d.token_ids) == length])

    def _draw_together(self, drafts: list[Draft]) -> Iterator[list[Completion]]:
        if drafts[0].finish_reason:
            yield [draft.trace() for draft in drafts]
            return
        device = self._model.device
        everything = [[*draft.request.prompt.token_ids, *draft.token_ids] for draft in drafts]
        sequences, rows = torch.tensor(everything, device=device).unique(dim=0, return_inverse=True)
        cache = None
        while drafts:
            logits, cache = self._forward(sequences, cache)
            length = len(drafts[0].token_ids) + 1
            tokens, signals = _draw(logits[rows], drafts)
            for draft, drawn in zip(drafts, np.column_stack([tokens.cpu(), signals.cpu()]), strict=True):
                draft.take(drawn[None])
            self.tokens = self.row_steps = self.tokens + len(drafts)
            stays = [not draft.finish_reason and len(draft.token_ids) == length for draft in drafts]
            goes_on, order = torch.tensor(stays, device=device), torch.arange(len(drafts), device=device)
            if cache is not None and any(stays) and not (all(stays) and rows.equal(order)):
                cache.reorder_cache(rows[goes_on])
            sequences = torch.cat([sequences[rows], tokens[:, None]], 1)[goes_on]
            rows = order[: len(sequences)]
            ended = [draft.trace() for draft in drafts if draft.finish_reason]
            self._set_aside += [d for d in drafts if not d.finish_reason and len(d.token_ids) > length]
            drafts = self._running = list(itertools.compress(drafts, stays))
            yield ended

    def _forward(self, sequences: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        if self._cache_name is None or cache is None:
            output = self._model(input_ids=sequences, use_cache=True, **last_logits_only(self._model))
        else:
            output = self._model(input_ids=sequences[:, -1:], use_cache=True, **{self._cache_name: cache})
        # A model whose cache cannot be reordered reads each sequence anew at every step.
        return output.logits[:, -1], next(
            (part for part in output.values() if hasattr(part, "reorder_cache")), None
        )


def _draw(logits: torch.Tensor, drafts: list[Draft]) -> tuple[torch.Tensor, torch.Tensor]:
    rules = torch.tensor([draft.rule for draft in drafts], dtype=torch.float32, device=logits.device)
    seeds = torch.tensor([draft.request.seed for draft in drafts], device=logits.device)
    how = rules, seeds, torch.full_like(seeds, len(drafts[0].token_ids))
    if not any(draft.request.has_penalty for draft in drafts):
        return draw(logits, *how)
    histories = logits.new_zeros(len(drafts), logits.shape[1] + 1, dtype=torch.uint8)
    write_histories(histories, range(len(drafts)), drafts)
    return penalized_draw(logits, histories, rules.new_tensor(list(map(penalties_of, drafts))), *how)


def _start_of(draft: Draft) -> tuple[Any, ...]:
    return list(draft.request.prompt.token_ids), list(draft.token_ids), draft.finish_reason
