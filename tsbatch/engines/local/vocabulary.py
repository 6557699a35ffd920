"""Turn token ids back into text, and find the tokens that end a trace or its thinking."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import count

from tsbatch.arms import Arm
from tsbatch.engines.base import ModelSpec, Prompt
from tsbatch.engines.local import checkpoint, hub
from tsbatch.engines.local.tokens import encode, load_tokenizer, template_text
from tsbatch.errors import InputError
from tsbatch.thinking import KNOWN_TAGS, ThinkingTags, opened_by, tags_in


def need_of_thinking(arm: Arm) -> str:
    """Begin a sentence that says why an arm needs a model that thinks."""
    if arm.after_thinking is not None:
        return f"The schedule '{arm.label}' changes the temperature when thinking ends"
    return f"The arm '{arm.label}' has a thinking_budget"


def way_without_thinking(arm: Arm) -> str:
    if arm.after_thinking is not None:
        return "give this model other temperatures"
    return "give the budget only to the models that think"


class Vocabulary:
    """A vocabulary decodes a model's tokens, and knows which of them end a trace or its thinking."""

    def __init__(self, spec: ModelSpec) -> None:
        tokenizer = load_tokenizer(spec)
        self._spec, self._tokenizer = spec, tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        self._ids: dict[str, int] = tokenizer.get_vocab()
        self._known = frozenset(self._ids.values())
        ends = checkpoint.stop_token_ids(*hub.settings_of(spec)) | {tokenizer.eos_token_id}
        self.stop_ids = frozenset(end for end in ends if end is not None)
        self._first_unknown = next(token for token in count() if token not in self._known)
        self.last_tokens = cache(self._last_tokens)
        self.encode = cache(partial(encode, tokenizer))

    def id_of(self, token: str) -> int | None:
        return self._ids.get(token)

    def tags_after(self, prompt: Prompt) -> ThinkingTags | None:
        """Return the tags that would mark the thinking after this prompt, if the model has any."""
        return self._spec.thinking_tags or opened_by(prompt.asking) or self._own_tags or tags_in(prompt.text)

    def thinking_tags(self, prompt: Prompt, arm: Arm) -> ThinkingTags:
        """Return the tags that mark the thinking after this prompt, for an arm that depends on them."""
        if (tags := self.tags_after(prompt)) is None:
            raise InputError(
                f"{need_of_thinking(arm)}, but {self._spec.id} shows no thinking tags in its chat template, "
                "its vocabulary or the prompt. If it thinks, name them under `thinking_tags:`. If not, "
                f"{way_without_thinking(arm)}."
            )
        return tags

    @cached_property
    def _own_tags(self) -> ThinkingTags | None:
        in_template = tags_in(template_text(self._tokenizer, self._spec)) if self._spec.chat else None
        return in_template or next((tags for tags in KNOWN_TAGS if tags.end in self._ids), None)

    def _last_tokens(self, *strings: str) -> frozenset[int]:
        """Return all tokens that may complete one of the strings, so that no others need be decoded."""
        if not strings:
            return frozenset()
        endings = tuple(string[start:] for string in strings for start in range(len(string)))
        # A part of a character decodes to U+FFFD.
        parts = strings if all(map(str.isascii, strings)) else (*strings, "\ufffd")

        def may_complete(text: str) -> bool:
            return text.startswith(endings) or any(part in text for part in parts)

        # Decoded alone, a token can lose its leading space.
        return frozenset(
            token for token, text in self._texts.items() if may_complete(text) or may_complete(f" {text}")
        )

    @cached_property
    def _texts(self) -> dict[int, str]:
        return {token: self.decode([token]) for token in self._known}

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these tokens.

        Special tokens stay, as <think> may be one. Ids that the tokenizer lacks give no text.
        """
        are_known = max(ids, default=0) < self._first_unknown
        known = list(ids) if are_known else [token for token in ids if token in self._known]
        if self._backend:
            return self._backend.decode(known, skip_special_tokens=False)
        return self._tokenizer.decode(known, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def tail(self, ids: Sequence[int], size: int, count: int) -> str:
        """Decode the end of the text: all of it, or more than `size` characters, which needs over `count`
        tokens.
        """
        count += 8
        while True:
            text = self.decode(ids[-count:])
            if count >= len(ids) or len(text) > size + 3:  # a character cut in two leaves up to three marks
                return text
            count *= 2
