"""The base class of the engines that load the weights themselves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from tsbatch.arms import Arm
from tsbatch.engines.base import FURTHER_KEYS, Chat, Engine, ModelSpec, Pin, Prompt, Request, split_prefill
from tsbatch.engines.local import checkpoint, hub, tokens
from tsbatch.engines.local.draft import Draft, closes_thinking
from tsbatch.engines.local.vocabulary import Vocabulary, need_of_thinking, way_without_thinking
from tsbatch.errors import InputError
from tsbatch.thinking import ThinkingTags

TOLERANCES = {"float32": 0.01, "float16": 0.2, "bfloat16": 0.2}
"""Rounding moves the signals by less than these, in nats; wrong weights or positions move them by more."""


class LocalEngine(Engine):
    """A local engine pins a model's files and renders prompts with the model's own tokenizer."""

    continues = loads_weights = True
    takes, family = FURTHER_KEYS, "vllm or torch"
    _vocabulary: Vocabulary
    _longest: int

    @classmethod
    def pin(cls, spec: ModelSpec, download: bool = True) -> Pin:
        return hub.pin(spec, download)

    @classmethod
    def render(cls, spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
        return tokens.render(spec, chats)

    @classmethod
    def check_prompts(cls, spec: ModelSpec, arms: Sequence[Arm], prompts: Sequence[Prompt]) -> None:
        thinking = [arm for arm in arms if arm.needs_thinking]
        if thinking and prompts:
            vocabulary = Vocabulary(spec)
            used = {vocabulary.thinking_tags(prompt, thinking[0]) for prompt in prompts}
            for arm, tags in product(thinking, used):
                _check_that_thinking_ends(spec, arm, prompts[0], tags)
                _check_room_for_budget(spec, arm, prompts)

    def _drafts(self, requests: Iterable[Request]) -> Iterator[Draft]:
        """Start a draft for each request. Unlike a generator, a map asks again after there was none."""
        return map(self._draft, requests)

    def _draft(self, request: Request) -> Draft:
        # A trace that ran out of context would look like one that reached `max_tokens`.
        needed = len(request.prompt.token_ids) + request.max_tokens
        if needed > self._longest:
            raise ValueError(
                f"Request {request.key} may need {needed} tokens; the engine was made for {self._longest}."
            )
        return Draft(request, self._vocabulary)


def _check_that_thinking_ends(spec: ModelSpec, arm: Arm, prompt: Prompt, tags: ThinkingTags) -> None:
    """Refuse an arm that would wait in vain for the end of the thinking, or would not bring it about."""
    has_budget = arm.thinking_budget is not None
    if has_budget and arm.budget_ending and tags.end not in arm.budget_ending:
        raise InputError(
            f"budget_ending lacks {tags.end}, so the thinking of {spec.id} would stay open, and no answer "
            "would count. Add that tag to it."
        )
    if closes_thinking(prompt.asking, tags):
        is_off = has_budget  # a schedule then has its second temperature throughout
    elif spec.chat and not spec.thinking:
        switched_on, chat = replace(spec, thinking=True), split_prefill(prompt.chat)[0]
        is_off = tokens.apply_template(tokens.load_tokenizer(spec), switched_on, chat) != prompt.asking
    else:
        is_off = False
    if is_off:
        raise InputError(
            f"{need_of_thinking(arm)}, but {spec.id} has its thinking switched off. Set `thinking: true`, or "
            f"{way_without_thinking(arm)}."
        )


def _check_room_for_budget(spec: ModelSpec, arm: Arm, prompts: Sequence[Prompt]) -> None:
    """Refuse a budget that no trace can reach, which the config cannot see under `max_tokens: auto`."""
    context = spec.context_length or (spec.pin and spec.pin.context_length)
    if arm.thinking_budget and context:
        room = context - min(len(prompt.token_ids) for prompt in prompts)
        if arm.thinking_budget >= room:
            raise InputError(
                f"thinking_budget is {arm.thinking_budget}, but the context of {spec.id} has only {room} "
                "tokens after the prompt, which leaves no room for an answer. Lower the budget."
            )


def dtype_on_cpu(folder: Path) -> str:
    """Choose bfloat16 if both the model and the processor have it, and else float32.

    A processor that must emulate a 16-bit type is many times slower with it.
    """
    import torch

    config = checkpoint.read_json(folder / "config.json")
    sections = (config, config.get("text_config") or {})
    own = next((part[key] for part in sections for key in ("dtype", "torch_dtype") if part.get(key)), None)
    native = any(getattr(torch.cpu, f"_is_{kind}_supported", bool)() for kind in ("avx512_bf16", "amx_tile"))
    return "bfloat16" if own == "bfloat16" and native else "float32"
