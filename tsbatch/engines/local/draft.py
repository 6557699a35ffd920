"""Follow a trace while it is written, so that both local engines stop and count alike."""

import math
from array import array
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from tsbatch.engines.base import Completion, Prefix, Request
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.thinking import ThinkingTags, opened_by

MEAN_SIGNALS = ("logprob", "certainty")
"""A token's signals are its entropy and then these. Of these, a trace keeps only the means."""


class _Phase(Enum):
    """Where a trace stands to its thinking. Inside it, no stop string counts."""

    BEFORE = auto()
    INSIDE = auto()
    AFTER = auto()


def closes_thinking(prompt: str, tags: ThinkingTags) -> bool:
    """Say whether a prompt ends with the closing tag, as many do when thinking is switched off."""
    return prompt.rstrip().removesuffix("<|message|>").endswith(tags.end)


def _phase_after(prompt: str, tags: ThinkingTags) -> _Phase:
    if opened_by(prompt, [tags]):
        return _Phase.INSIDE
    return _Phase.AFTER if closes_thinking(prompt, tags) else _Phase.BEFORE


class Draft:
    """A draft holds a trace's tokens so far, and decides its next temperature and when it ends."""

    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        self.request = request
        self.token_ids = array("i")
        self.token_entropy = array("f")
        self.finish_reason: str | None = None
        self._sums = [0.0] * len(MEAN_SIGNALS)
        self._vocabulary = vocabulary
        self._tags: ThinkingTags | None = None
        if request.arm.after_thinking is not None:
            self._tags = vocabulary.thinking_tags(request.prompt, request.arm)
        elif request.stop:
            self._tags = vocabulary.tags_after(request.prompt.text)
        self._phase = _phase_after(request.prompt.text, self._tags) if self._tags else _Phase.AFTER
        self._first_phase = self._phase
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
    def awaits_end_of_thinking(self) -> bool:
        """Say whether the temperature will change when the thinking ends."""
        return self.request.arm.after_thinking is not None and self._phase is not _Phase.AFTER

    @property
    def temperature(self) -> float:
        """Return the temperature of the next token."""
        arm = self.request.arm
        if arm.after_thinking is not None and not self.awaits_end_of_thinking:
            return arm.after_thinking
        reached = [temperature for position, temperature in arm.steps if position <= len(self.token_ids)]
        return reached[-1] if reached else arm.temperature

    @property
    def rule(self) -> tuple[float, float, int, float]:
        """Return how the next token is drawn, in the order of `drawing.Rule`."""
        return self.temperature, self.request.min_p, self.request.top_k, self.request.top_p

    @property
    def next_step(self) -> int:
        """Return the length at which the schedule's next step begins, or else the trace must end."""
        ahead = [position for position, _ in self.request.arm.steps if position > len(self.token_ids)]
        return min([*ahead, self.request.max_tokens])

    @property
    def watched_strings(self) -> Sequence[str]:
        """Return the strings that can still end the trace, or begin or end its thinking."""
        stop = self.request.stop
        return [*stop, *self._tags] if self._tags and self._phase is not _Phase.AFTER else stop

    @property
    def watched_tokens(self) -> frozenset[int]:
        """Return the single tokens that end the trace or change its temperature."""
        end = self._vocabulary.id_of(self._tags.end) if self._tags and self.awaits_end_of_thinking else None
        return self._vocabulary.stop_ids if end is None else self._vocabulary.stop_ids | {end}

    @property
    def decisive_tokens(self) -> frozenset[int]:
        """Return all tokens that end the trace, or may complete one of its watched strings."""
        return self._vocabulary.stop_ids | self._vocabulary.last_tokens(*self.watched_strings)

    def take(self, drawn: np.ndarray) -> None:
        """Append rows of a token and its signals. Only the last token may be a decisive one."""
        if not len(drawn):
            return
        if math.isnan(drawn[-1, 1]):
            raise RuntimeError("The model's logits are not finite. Check its weights, or try dtype: float32.")
        self.token_ids.frombytes(drawn[:-1, 0].astype(np.int32).tobytes())
        self._add_signals(drawn[:-1, 1:])
        token, *signals = drawn[-1].tolist()
        self.append(int(token), signals)

    def must_end_with(self, drawn: np.ndarray) -> bool:
        """Say whether taking these rows ends the trace, as far as that shows without decoding them."""
        is_full = len(self.token_ids) + len(drawn) >= self.request.max_tokens
        return is_full or int(drawn[-1, 0]) in self._vocabulary.stop_ids

    def append(self, token: int, signals: Sequence[float]) -> None:
        self.token_ids.append(token)
        self.token_entropy.append(signals[0])
        self._add_to_sums(signals)
        phase, is_stopped = self._after(1)
        if is_stopped or token in self._vocabulary.stop_ids:
            self.finish_reason = "stop"
        elif len(self.token_ids) >= self.request.max_tokens:
            self.finish_reason = "length"
        self._phase = phase

    def extend(self, tokens: Sequence[int], signals: np.ndarray) -> None:
        """Append tokens until the trace or its thinking ends. `signals` has a row for each."""
        before = len(self.token_ids)
        # Mostly nothing happens before the last token, and one look at all the others shows it.
        self.token_ids.extend(tokens[:-1])
        if (
            len(self.token_ids) < self.request.max_tokens
            and self._vocabulary.stop_ids.isdisjoint(tokens[:-1])
            and self._after(len(tokens) - 1) == (self._phase, False)
        ):
            self._add_signals(signals[:-1])
            tokens, signals = tokens[-1:], signals[-1:]
        else:
            del self.token_ids[before:]
        thinking = self.awaits_end_of_thinking
        for token, row in zip(tokens, signals.tolist(), strict=True):
            self.append(token, row)
            if self.finish_reason or thinking != self.awaits_end_of_thinking:
                break

    def _add_signals(self, signals: np.ndarray) -> None:
        self.token_entropy.frombytes(signals[:, 0].astype(np.float32).tobytes())
        self._add_to_sums(signals.sum(0, dtype=np.float64).tolist())

    def _add_to_sums(self, signals: Sequence[float]) -> None:
        self._sums = [total + value for total, value in zip(self._sums, signals[1:], strict=True)]

    def _means(self) -> dict[str, float]:
        count = len(self.token_ids)
        sums = zip(MEAN_SIGNALS, self._sums, strict=True)
        return {name: total / count for name, total in sums if count and not math.isnan(total)}

    def _after(self, count: int) -> tuple[_Phase, bool]:
        """Read the last `count` tokens. Return the phase after them, and whether they hold a stop string."""
        if not self.watched_strings or count < 1:
            return self._phase, False
        tags, stops = self._tags or (), self.request.stop
        size = max(map(len, [*stops, *tags])) + len(self._vocabulary.decode(self.token_ids[-count:]))
        tail = self._vocabulary.tail(self.token_ids, size, count)
        if not any(tag in tail for tag in tags):
            return self._phase, self._phase is not _Phase.INSIDE and any(stop in tail for stop in stops)
        phase, stop_at = self._read(self._vocabulary.decode(self.token_ids))
        return phase, stop_at is not None

    def _read(self, text: str) -> tuple[_Phase, int | None]:
        """Return the phase after the trace's whole text, and where its first stop string begins."""

        def first_stop(start: int, end: int) -> int | None:
            places = (text.find(stop, start, end) for stop in self.request.stop)
            return min((place for place in places if place >= 0), default=None)

        if not self._tags or self._first_phase is _Phase.AFTER:
            return _Phase.AFTER, first_stop(0, len(text))
        thinking, closing, _ = text.partition(self._tags.end)
        before, opening, _ = thinking.partition(self._tags.start)
        early = None
        if self._first_phase is _Phase.BEFORE:
            if not opening:
                return _Phase.AFTER if closing else _Phase.BEFORE, first_stop(0, len(text))
            early = first_stop(0, len(before + opening))
        phase = _Phase.AFTER if closing else _Phase.INSIDE
        return phase, first_stop(len(thinking), len(text)) if early is None else early

    def prefix(self) -> Prefix:
        return Prefix(self.token_ids.tolist(), self.token_entropy.tolist(), self._means())

    def trace(self) -> Completion:
        assert self.finish_reason
        ids, entropy = self.token_ids.tolist(), self.token_entropy.tolist()
        text = self._vocabulary.decode(ids[:-1] if ids[-1] in self._vocabulary.stop_ids else ids)
        cut = self._read(text)[1] if self.request.stop else None
        mean = math.fsum(entropy) / len(ids)
        key, means = self.request.key, self._means()
        return Completion(key, text[:cut], self.finish_reason, len(ids), mean, ids, entropy, signals=means)
