"""A trace while it is being written. Both local engines use it, so they stop and count alike."""

import math
from array import array
from collections.abc import Sequence

from tsbatch.engines.base import Prefix, Request, Trace
from tsbatch.engines.tokens import Vocabulary

END_OF_THINKING = "</think>"


class Draft:
    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        self.request = request
        self.token_ids = array("i")
        self.token_entropy = array("f")
        self.finish_reason: str | None = None
        self._vocabulary = vocabulary
        self._longest_stop = max(map(len, request.stop), default=0)
        # With thinking switched off, a chat template closes the block itself.
        closed = request.prompt.text.rstrip().endswith(END_OF_THINKING)
        self.awaits_end_of_thinking = request.arm.after_thinking is not None and not closed
        self.extend(request.prefix.token_ids, request.prefix.token_entropy)

    @property
    def temperature(self) -> float:
        """Of the next token."""
        arm = self.request.arm
        if arm.after_thinking is not None and not self.awaits_end_of_thinking:
            return arm.after_thinking
        reached = [temperature for position, temperature in arm.steps if position <= len(self.token_ids)]
        return reached[-1] if reached else arm.temperature

    def append(self, token: int, entropy: float) -> None:
        self.token_ids.append(token)
        self.token_entropy.append(entropy)
        if token in self._vocabulary.stop_ids or self._ends_with(self.request.stop, self._longest_stop):
            self.finish_reason = "stop"
        elif len(self.token_ids) >= self.request.max_tokens:
            self.finish_reason = "length"
        elif self.awaits_end_of_thinking and self._ends_with([END_OF_THINKING], len(END_OF_THINKING)):
            self.awaits_end_of_thinking = False

    def extend(self, tokens: Sequence[int], entropy: Sequence[float]) -> None:
        """Append tokens until the trace ends."""
        for token, value in zip(tokens, entropy, strict=True):
            if self.finish_reason:
                break
            self.append(token, value)

    def _ends_with(self, strings: Sequence[str], longest: int) -> bool:
        """Whether the last token completed one of them."""
        if not strings:
            return False
        size = longest + len(self._vocabulary.decode(self.token_ids[-1:]))
        tail = self._vocabulary.tail(self.token_ids, size)
        return any(string in tail for string in strings)

    def prefix(self) -> Prefix:
        return Prefix(self.token_ids.tolist(), self.token_entropy.tolist())

    def trace(self) -> Trace:
        assert self.finish_reason
        ids, entropy = self.token_ids.tolist(), self.token_entropy.tolist()
        text = self._vocabulary.decode(ids[:-1] if ids[-1] in self._vocabulary.stop_ids else ids)
        cut = min((text.index(stop) for stop in self.request.stop if stop in text), default=len(text))
        mean = math.fsum(entropy) / len(ids)
        return Trace(self.request.key, text[:cut], self.finish_reason, len(ids), mean, ids, entropy)
