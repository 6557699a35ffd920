"""Lays a reply out as the tokens that a reward model was trained on, and says where its scores are read."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from tsbatch.config.scorers import ScorerConfig
from tsbatch.errors import InputError, first_line
from tsbatch.scorers.base import ShownReply
from tsbatch.text import listed

_END = "\U0010fffd"
"""A character for private use. It follows each step through the chat template, and is then taken out."""
_QWEN_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."


class ScorerReading(NamedTuple):
    """A reading is one pass of the model over some tokens."""

    ids: list[int]
    places: Sequence[int] = ()
    """The token at which each step's score is read. A sequence classifier finds its own."""
    types: Sequence[int] | None = None
    """For an encoder that takes two texts: which of them each token belongs to."""


class Reader:
    """A reader turns replies into the readings of one scorer."""

    def __init__(self, tokenizer: Any, settings: ScorerConfig, layout: "ScorerLayout") -> None:
        self.tokenizer, self.settings, self.layout = tokenizer, settings, layout
        self.mark = settings.step_mark or layout.mark or settings.steps or ""

    def read(self, reply: ShownReply) -> list[ScorerReading]:
        reply = ShownReply(reply.question.replace(_END, ""), reply.text.replace(_END, ""), reply.chat_before)
        steps = reply.text.strip().split(self.settings.steps) if self.settings.steps else [reply.text]
        return self.layout.read(self, reply, steps)

    def classified(self, reply: ShownReply, steps: list[str]) -> list[ScorerReading]:
        """Give a sequence classifier the reply up to the end of each step, or without steps all of it."""
        texts = list(accumulate(steps, lambda before, step: before + self.mark + step))
        if self.tokenizer.chat_template:
            return [ScorerReading(self._ids(self._chat(reply, [reply.question, text]))) for text in texts]
        pairs = self.tokenizer([reply.question] * len(texts), texts)
        types = pairs.get("token_type_ids") or [None] * len(texts)
        return [ScorerReading(ids, types=each) for ids, each in zip(pairs["input_ids"], types, strict=True)]

    def marked_in_a_chat(self, reply: ShownReply, steps: list[str]) -> list[ScorerReading]:
        """Put a mark after each step of the assistant's message."""
        text = "".join(step + self.mark + _END for step in steps)
        return [self._at_ends(self._chat(reply, [reply.question, text], _QWEN_SYSTEM))]

    def marked_in_a_text(self, reply: ShownReply, steps: list[str]) -> list[ScorerReading]:
        """Follow the question with the steps, each on a line that ends in a mark."""
        text = "\n".join(f"{step} {self.mark}{_END}" for step in steps)
        return [self._at_ends(f"{self.tokenizer.bos_token or ''}{reply.question} {text}")]

    def as_turns(self, reply: ShownReply, steps: list[str]) -> list[ScorerReading]:
        """Make each step a message of the user, which the assistant answers with a mark."""
        steps = [f"{reply.question} {steps[0]}", *steps[1:]]
        ids, marks, _ = self._at_ends(self._chat(reply, [t for s in steps for t in (s, self.mark + _END)]))
        return [ScorerReading(ids, [place - 1 for place in marks])]  # the token before a mark predicts it

    def in_pieces(self, reply: ShownReply, steps: list[str]) -> list[ScorerReading]:
        """Tokenize the question, each step and each mark apart, and join them."""
        ids = self._ids((self.tokenizer.bos_token or "") + reply.question + self.layout.after_question)
        places, mark = [], self._ids(self.mark)
        for step in self._ids(steps):
            ids += step + mark
            places.append(len(ids) - 1)
        return [ScorerReading(ids, places)]

    def _ids(self, text: str | list[str]) -> Any:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _chat(self, reply: ShownReply, turns: list[str], usual_system: str | None = None) -> str:
        """Apply the chat template to turns that the user and the assistant take."""
        messages = [dict(message) for message in reply.chat_before if message["role"] != "system"]
        messages += [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
        if system := usual_system if self.settings.system is None else self.settings.system:
            messages.insert(0, {"role": "system", "content": system})
        try:
            return self.tokenizer.apply_chat_template(messages, tokenize=False)
        except Exception as error:  # a template can raise anything
            raise InputError(
                f"The chat template of {self.settings.model} failed: {first_line(error)}. "
                "Check the scorer's `system` and `layout`."
            ) from error

    def _at_ends(self, text: str) -> ScorerReading:
        """Tokenize a text, and find the last token before each `_END`. So no trace can forge a step."""
        pieces = text.split(_END)
        encoded = self.tokenizer("".join(pieces), add_special_tokens=False, return_offsets_mapping=True)
        starts = [start for start, _ in encoded["offset_mapping"]]
        ends = accumulate(map(len, pieces[:-1]))
        return ScorerReading(encoded["input_ids"], [bisect_left(starts, end) - 1 for end in ends])


@dataclass(frozen=True)
class ScorerLayout:
    """A layout says how one family of reward models reads a reply, and which head gives its scores."""

    read: Callable[[Reader, ShownReply, list[str]], list[ScorerReading]]
    head: Literal["sequence", "token", "score", "v_head.summary", "words"]
    """One of transformers' two classifiers, layers that are saved under this name, or the odds of + to -."""
    mark: str | None = None
    """What follows each step. Without one, that is the text between two steps."""
    after_question: str = ""


CLASSIFIER = ScorerLayout(Reader.classified, "sequence")
LAYOUTS = {
    "qwen": ScorerLayout(Reader.marked_in_a_chat, "score", "<extra_0>"),
    "skywork": ScorerLayout(Reader.in_pieces, "v_head.summary", after_question="\n"),
    "trl": ScorerLayout(Reader.in_pieces, "token"),
    "math-shepherd": ScorerLayout(Reader.marked_in_a_text, "words", "\u043a\u0438"),
    "rlhflow": ScorerLayout(Reader.as_turns, "words", "+"),
}
_BY_ARCHITECTURE = {
    "ForProcessRewardModel": "qwen",
    "ForRewardModel": "skywork",
    "ForPrmModel": "skywork",
    "ForTokenClassification": "trl",
}


def layout_of(settings: ScorerConfig, config: dict[str, Any]) -> ScorerLayout:
    """Return the layout that the settings name, or else the one that the model's config.json shows."""
    architecture = (config.get("architectures") or ["model of no known architecture"])[0]
    shown = next((name for ending, name in _BY_ARCHITECTURE.items() if architecture.endswith(ending)), None)
    name = settings.layout or shown
    if name and settings.steps:
        return LAYOUTS[name]
    if name:
        raise InputError(
            f'{settings.model} scores steps. Give the text between two, as in `steps: "\\n\\n"`.'
        )
    if architecture.endswith("ForSequenceClassification") or (
        settings.trust_remote_code and "AutoModelForSequenceClassification" in config.get("auto_map", ())
    ):
        return CLASSIFIER
    raise InputError(
        f"{settings.model} is a {architecture}, and not a sequence classifier. If it is a process reward "
        f"model, give `steps` and its `layout`: {', '.join(LAYOUTS)}. If its classifier is code of its own, "
        "set `trust_remote_code: true`."
    )


def label_of(settings: ScorerConfig, config: dict[str, Any]) -> int:
    """Return the number of the output that is the score. Of two, that is by default the second."""
    named = config.get("id2label") or {n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
    labels = [named[number] for number in sorted(named, key=int)]
    wanted = len(labels) - 1 if settings.label is None and len(labels) <= 2 else settings.label
    if isinstance(wanted, int) and 0 <= wanted < len(labels):
        return wanted
    if wanted in labels:
        return labels.index(wanted)
    raise InputError(
        f"{settings.model} has the labels {listed(labels, 8)}. Name the one of a good trace under `label`."
    )
