"""This module follows a trace while it is written, so that both local engines stop and count alike."""

import math
from array import array
from collections.abc import Sequence

import numpy as np

from tsbatch.engines.base import Completion, Prefix, Request
from tsbatch.engines.local.vocabulary import Vocabulary

MEAN_SIGNALS = ("logprob", "certainty")
"""A token's signals are its entropy and then these. Of these, a trace keeps only the means."""


class Draft:
    """A draft holds a trace's tokens so far, and decides its next temperature and when it ends."""

    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        self.request = request
        self.token_ids = array("i")
        self.token_entropy = array("f")
        self.finish_reason: str | None = None
        self._sums = [0.0] * len(MEAN_SIGNALS)
        self._vocabulary = vocabulary
        self._end_of_thinking = ""
        if request.arm.after_thinking is not None:
            self._end_of_thinking = vocabulary.thinking_tags(request.prompt, request.arm).end
        # With thinking switched off, a chat template closes the block itself.
        closed = request.prompt.text.rstrip().removesuffix("<|message|>").endswith(self._end_of_thinking)
        self.awaits_end_of_thinking = request.arm.after_thinking is not None and not closed
        if len(request.prefix.token_ids):
            self._take_up(request.prefix)

    def _take_up(self, prefix: Prefix) -> None:
        """Begin with saved tokens. A mean that was not saved with them stays unknown."""
        signals = np.empty((len(prefix.token_ids), 1 + len(MEAN_SIGNALS)))
        signals[:, 0] = prefix.token_entropy
        signals[:, 1:] = [prefix.signals.get(name, math.nan) for name in MEAN_SIGNALS]
        while not self.finish_reason and (taken := len(self.token_ids)) < len(signals):
            self.extend(prefix.token_ids[taken:], signals[taken:])

    @property
    def temperature(self) -> float:
        """Return the temperature of the next token."""
        arm = self.request.arm
        if arm.after_thinking is not None and not self.awaits_end_of_thinking:
            return arm.after_thinking
        reached = [temperature for position, temperature in arm.steps if position <= len(self.token_ids)]
        return reached[-1] if reached else arm.temperature

    @property
    def next_step(self) -> int:
        """Return the length at which the schedule's next step begins, or else the trace must end."""
        ahead = [position for position, _ in self.request.arm.steps if position > len(self.token_ids)]
        return min([*ahead, self.request.max_tokens])

    @property
    def watched_strings(self) -> Sequence[str]:
        """Return the strings that end the trace or change its temperature."""
        stop = self.request.stop
        return [*stop, self._end_of_thinking] if self.awaits_end_of_thinking else stop

    @property
    def watched_tokens(self) -> frozenset[int]:
        """Return the single tokens that end the trace or change its temperature."""
        end = self._vocabulary.id_of(self._end_of_thinking) if self.awaits_end_of_thinking else None
        return self._vocabulary.stop_ids if end is None else self._vocabulary.stop_ids | {end}

    def append(self, token: int, signals: Sequence[float]) -> None:
        self.token_ids.append(token)
        self.token_entropy.append(signals[0])
        self._add_to_sums(signals)
        found = self._strings_completed_by(1)
        if token in self._vocabulary.stop_ids or any(string in self.request.stop for string in found):
            self.finish_reason = "stop"
        elif len(self.token_ids) >= self.request.max_tokens:
            self.finish_reason = "length"
        elif found:
            self.awaits_end_of_thinking = False

    def extend(self, tokens: Sequence[int], signals: np.ndarray) -> None:
        """Append tokens until the trace or its thinking ends. `signals` has a row for each."""
        before = len(self.token_ids)
        # Mostly nothing happens before the last token, and one look at all the others shows it.
        self.token_ids.extend(tokens[:-1])
        if (
            len(self.token_ids) < self.request.max_tokens
            and self._vocabulary.stop_ids.isdisjoint(tokens[:-1])
            and not self._strings_completed_by(len(tokens) - 1)
        ):
            self.token_entropy.frombytes(signals[:-1, 0].astype(np.float32).tobytes())
            self._add_to_sums(signals[:-1].sum(0).tolist())
            tokens, signals = tokens[-1:], signals[-1:]
        else:
            del self.token_ids[before:]
        thinking = self.awaits_end_of_thinking
        for token, row in zip(tokens, signals.tolist(), strict=True):
            self.append(token, row)
            if self.finish_reason or thinking != self.awaits_end_of_thinking:
                break

    def _add_to_sums(self, signals: Sequence[float]) -> None:
        self._sums = [total + value for total, value in zip(self._sums, signals[1:], strict=True)]

    def _means(self) -> dict[str, float]:
        count = len(self.token_ids)
        sums = zip(MEAN_SIGNALS, self._sums, strict=True)
        return {name: total / count for name, total in sums if count and not math.isnan(total)}

    def _strings_completed_by(self, count: int) -> list[str]:
        """Find the watched strings in the text, given that it had none before its last `count` tokens."""
        strings = self.watched_strings
        if not strings or count < 1:
            return []
        size = max(map(len, strings)) + len(self._vocabulary.decode(self.token_ids[-count:]))
        tail = self._vocabulary.tail(self.token_ids, size, count)
        return [string for string in strings if string in tail]

    def prefix(self) -> Prefix:
        return Prefix(self.token_ids.tolist(), self.token_entropy.tolist(), self._means())

    def trace(self) -> Completion:
        assert self.finish_reason
        ids, entropy = self.token_ids.tolist(), self.token_entropy.tolist()
        text = self._vocabulary.decode(ids[:-1] if ids[-1] in self._vocabulary.stop_ids else ids)
        cut = min((text.index(stop) for stop in self.request.stop if stop in text), default=len(text))
        mean = math.fsum(entropy) / len(ids)
        key, means = self.request.key, self._means()
        return Completion(key, text[:cut], self.finish_reason, len(ids), mean, ids, entropy, signals=means)
