"""Follow a trace while it is written, so that both local engines stop and count alike."""

import math
from array import array
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from tsbatch.engines.base import Completion, Prefix, Prompt, Request
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.thinking import ThinkingTags, opened_by

MEAN_SIGNALS = ("logprob", "certainty")
"""A token's signals are its entropy and then these. Of these, a trace keeps only the means."""
_OWN_ENDINGS = {"<|channel|>final": "<|end|><|start|>assistant<|channel|>final<|message|>"}
"""By closing tag, the `budget_ending` of a model whose tag does not stand on a line of its own."""


class _Phase(Enum):
    """Where a trace stands to its thinking. Inside it, no stop string counts."""

    BEFORE = auto()
    INSIDE = auto()
    AFTER = auto()


def closes_thinking(prompt: str, tags: ThinkingTags) -> bool:
    """Say whether a prompt ends with the closing tag, as many do when thinking is switched off."""
    return prompt.rstrip().removesuffix("<|message|>").endswith(tags.end)


def _phase_after(prompt: Prompt, tags: ThinkingTags) -> _Phase:
    if tags.end in prompt.prefill or closes_thinking(prompt.asking, tags):
        return _Phase.AFTER
    is_open = tags.start in prompt.prefill or opened_by(prompt.asking, [tags])
    return _Phase.INSIDE if is_open else _Phase.BEFORE


class Draft:
    """A draft holds a trace's tokens so far, and decides its next temperature and when it ends.

    When the thinking budget is spent, it adds the tokens of the budget's ending by itself.
    """

    def __init__(self, request: Request, vocabulary: Vocabulary) -> None:
        self.request = request
        self.token_ids = array("i")
        self.token_entropy = array("f")
        self.finish_reason: str | None = None
        self.inserted = 0
        """How many of the tokens were not drawn."""
        self._sums = [0.0] * len(MEAN_SIGNALS)
        self._vocabulary = vocabulary
        self._tags: ThinkingTags | None = None
        if request.arm.needs_thinking:
            self._tags = vocabulary.thinking_tags(request.prompt, request.arm)
        elif request.stop:
            self._tags = vocabulary.tags_after(request.prompt)
        self._phase = _phase_after(request.prompt, self._tags) if self._tags else _Phase.AFTER
        self._first_phase = self._phase
        self._hold_to_budget()
        if len(request.prefix.token_ids):
            self._take_up(request.prefix)

    def _take_up(self, prefix: Prefix) -> None:
        """Begin with saved tokens. A mean that was not saved with them stays unknown.

        Only the drawn ones are taken. An ending is inserted again, and so is whole if a limit had cut it.
        """
        entropy = np.asarray(prefix.token_entropy)
        is_drawn = ~np.isnan(entropy)
        tokens = np.asarray(prefix.token_ids)[is_drawn].tolist()
        signals = np.empty((len(tokens), 1 + len(MEAN_SIGNALS)))
        signals[:, 0] = entropy[is_drawn]
        signals[:, 1:] = [prefix.signals.get(name, math.nan) for name in MEAN_SIGNALS]
        while not self.finish_reason and (taken := len(self.token_ids) - self.inserted) < len(tokens):
            until = self.next_step - self.inserted
            self.extend(tokens[taken:until], signals[taken:until])

    @property
    def _budget(self) -> int | None:
        """Return the thinking budget, while it can still be reached."""
        return None if self._phase is _Phase.AFTER or self.inserted else self.request.arm.thinking_budget

    def _hold_to_budget(self) -> None:
        """End the thinking if its budget is spent."""
        budget, length = self._budget, len(self.token_ids)
        if budget is None or length < budget or self._phase is not _Phase.INSIDE or self.finish_reason:
            return
        assert self._tags
        end = self._tags.end
        text = self.request.arm.budget_ending or _OWN_ENDINGS.get(end, f"\n{end}\n\n")
        ending = self._vocabulary.encode(text)[: self.request.max_tokens - length]
        self.token_ids.extend(ending)
        self.token_entropy.extend([math.nan] * len(ending))
        # It is read as thinking, as `max_tokens` may have cut off its closing tag.
        self._check_end(self._after(len(ending))[1])
        self.inserted, self._phase = len(ending), _Phase.AFTER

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
        """Return the next length at which the schedule, the budget or `max_tokens` takes effect."""
        turns = [*(position for position, _ in self.request.arm.steps), self._budget or 0]
        return min([*(turn for turn in turns if turn > len(self.token_ids)), self.request.max_tokens])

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
        self._phase, is_stopped = self._after(1)
        self._check_end(is_stopped or token in self._vocabulary.stop_ids)
        self._hold_to_budget()

    def _check_end(self, is_stopped: bool) -> None:
        if is_stopped:
            self.finish_reason = "stop"
        elif len(self.token_ids) >= self.request.max_tokens:
            self.finish_reason = "length"

    def extend(self, tokens: Sequence[int], signals: np.ndarray) -> bool:
        """Append tokens, for each of which `signals` has a row, and say whether more like them may follow.

        None may once the trace has ended, or the end of its thinking has changed how it goes on. Any tokens
        past that point are dropped. They must not reach past `next_step`.
        """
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
        course = self.awaits_end_of_thinking, self.inserted
        for token, row in zip(tokens, signals.tolist(), strict=True):
            self.append(token, row)
            if self.finish_reason or course != (self.awaits_end_of_thinking, self.inserted):
                return False
        return True

    def _add_signals(self, signals: np.ndarray) -> None:
        self.token_entropy.frombytes(signals[:, 0].astype(np.float32).tobytes())
        self._add_to_sums(signals.sum(0, dtype=np.float64).tolist())

    def _add_to_sums(self, signals: Sequence[float]) -> None:
        self._sums = [total + value for total, value in zip(self._sums, signals[1:], strict=True)]

    def _means(self) -> dict[str, float]:
        count = len(self.token_ids) - self.inserted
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
        drawn = [value for value in entropy if not math.isnan(value)] if self.inserted else entropy
        mean = math.fsum(drawn) / len(drawn) if drawn else None
        key, signals = self.request.key, self._means()
        if self.request.arm.thinking_budget is not None:
            signals["forced"] = int(self.inserted > 0)
        return Completion(key, text[:cut], self.finish_reason, len(ids), mean, ids, entropy, signals=signals)
