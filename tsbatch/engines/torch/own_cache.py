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


class OwnCacheBatch:
    """This suits any architecture. Its rows have one length, so only traces that start alike run together."""

    def __init__(self, model: Any, most_rows: int, source: Iterator[Draft]) -> None:
        self._model, self._most_rows, self._source = model, most_rows, source
        accepted = inspect.signature(model.forward).parameters
        self._cache_name = next(
            (name for name in ("cache", "cache_params", "past_key_values") if name in accepted), None
        )
        self._running: list[Draft] = []
        self.tokens = self.row_steps = 0

    def drafts(self) -> list[Draft]:
        return self._running

    def steps(self) -> Iterator[list[Completion]]:
        """After each step, yield the traces that it ended."""
        while first := next(self._source, None):  # it may have more after it has run dry
            for _, alike in itertools.groupby(itertools.chain([first], self._source), key=_start_of):
                while drafts := list(itertools.islice(alike, self._most_rows)):
                    yield from self._draw_together(drafts)

    def _draw_together(self, drafts: list[Draft]) -> Iterator[list[Completion]]:
        if drafts[0].finish_reason:
            yield [draft.trace() for draft in drafts]
            return
        device = self._model.device
        sequences = torch.tensor([[*drafts[0].request.prompt.token_ids, *drafts[0].token_ids]], device=device)
        cache, rows = None, torch.zeros(len(drafts), dtype=torch.long, device=device)
        while drafts:
            logits, cache = self._forward(sequences, cache)
            rules = torch.tensor([draft.rule for draft in drafts], dtype=torch.float32, device=device)
            seeds = torch.tensor([draft.request.seed for draft in drafts], device=device)
            positions = torch.full_like(seeds, len(drafts[0].token_ids))
            tokens, signals = draw(logits[rows], rules, seeds, positions)
            for draft, drawn in zip(drafts, np.column_stack([tokens.cpu(), signals.cpu()]), strict=True):
                draft.take(drawn[None])
            self.tokens = self.row_steps = self.tokens + len(drafts)
            goes_on = torch.tensor([not draft.finish_reason for draft in drafts], device=device)
            if cache is not None and goes_on.any() and (len(sequences) != len(drafts) or not goes_on.all()):
                cache.reorder_cache(rows[goes_on])
            sequences = torch.cat([sequences[rows], tokens[:, None]], 1)[goes_on]
            rows = torch.arange(len(sequences), device=device)
            ended = [draft.trace() for draft in drafts if draft.finish_reason]
            drafts = self._running = [draft for draft in drafts if not draft.finish_reason]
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


def _start_of(draft: Draft) -> tuple[Any, ...]:
    return list(draft.request.prompt.token_ids), list(draft.token_ids), draft.finish_reason
