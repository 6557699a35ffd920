"""This module presents a model and its cache as rows, each one distinct sequence that traces may share."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch


class Rows(ABC):
    """Rows are the sequences in a model's cache. They can be started, and advanced by a token."""

    mixes_lengths = False
    """Whether a row can start while others are running."""

    @abstractmethod
    def start(self, prompt: Sequence[int], prefix: Sequence[int]) -> torch.Tensor:
        """Add a row at the end, and give its next token's logits, shape [1, vocabulary].

        A prompt that was used lately is not computed again.
        """

    @abstractmethod
    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        """Make row i the old row parents[i] followed by tokens[i]; give the logits of all the new rows.

        An old row that is a parent and whose index is still in use must be its own parent.
        """

    @abstractmethod
    def clear(self) -> None:
        """Remove all rows."""

    @abstractmethod
    def forget_prompts(self) -> None: ...


def last_logits_only(model: Any) -> dict[str, int]:
    return {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}


class OwnCacheRows(Rows):
    """These rows suit any architecture. The model keeps its own kind of cache, so all have one length."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._options = last_logits_only(model)
        accepted = inspect.signature(model.forward).parameters
        names = ("cache", "cache_params", "past_key_values")
        self._cache_name = next((name for name in names if name in accepted), None)
        self._prompt: tuple[list[int], Any, torch.Tensor] | None = None
        self._cache: Any = None
        self._tokens = torch.empty(0)

    def start(self, prompt: Sequence[int], prefix: Sequence[int]) -> torch.Tensor:
        self._tokens = torch.tensor([[*prompt, *prefix]], device=self._model.device)
        if not prefix and self._prompt and self._prompt[0] == list(prompt):
            self._cache = copy.deepcopy(self._prompt[1])
            return self._prompt[2]
        self._cache = None
        logits = self._forward()
        if not prefix:
            self._prompt = list(prompt), copy.deepcopy(self._cache), logits
        return logits

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        if list(parents) != list(range(len(self._tokens))):
            order = torch.tensor(parents, device=self._model.device)
            self._tokens = self._tokens[order]
            if self._cache is not None:
                self._cache.reorder_cache(order)
        self._tokens = torch.cat([self._tokens, self._tokens.new_tensor(tokens)[:, None]], 1)
        return self._forward()

    def clear(self) -> None:
        self._cache = None

    def forget_prompts(self) -> None:
        self._prompt = None

    def _forward(self) -> torch.Tensor:
        name = self._cache_name
        if name is None or self._cache is None:
            output = self._model(input_ids=self._tokens, use_cache=True, **self._options)
        else:
            output = self._model(input_ids=self._tokens[:, -1:], use_cache=True, **{name: self._cache})
        # A model whose cache cannot be reordered reads each sequence anew at every step.
        self._cache = next((value for value in output.values() if hasattr(value, "reorder_cache")), None)
        return output.logits[:, -1].clone()
