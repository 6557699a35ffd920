"""The base class of the engines that load the weights themselves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tsbatch.arms import Arm
from tsbatch.engines.base import Chat, Engine, ModelSpec, Pin, Prompt, Request
from tsbatch.engines.local import checkpoint, hub, tokens
from tsbatch.engines.local.draft import Draft, closes_thinking
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.errors import InputError

TOLERANCES = {"float32": 0.01, "float16": 0.2, "bfloat16": 0.2}
"""Rounding moves the signals by less than these, in nats; wrong weights or positions move them by more."""


class LocalEngine(Engine):
    """A local engine pins a model's files and renders prompts with the model's own tokenizer."""

    continues = True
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
        arm = next((arm for arm in arms if arm.after_thinking is not None), None)
        if arm and prompts:
            vocabulary = Vocabulary(spec)
            for prompt in prompts:
                vocabulary.thinking_tags(prompt, arm)
            _check_that_thinking_ends(spec, arm, prompts[0], vocabulary)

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


def _check_that_thinking_ends(spec: ModelSpec, arm: Arm, prompt: Prompt, vocabulary: Vocabulary) -> None:
    """Refuse a schedule that would wait in vain: thinking is off, and the prompt does not close it."""
    if not spec.chat or spec.thinking or closes_thinking(prompt.text, vocabulary.thinking_tags(prompt, arm)):
        return
    switched_on = tokens.apply_template(
        tokens.load_tokenizer(spec), replace(spec, thinking=True), prompt.chat
    )
    if switched_on != prompt.text:
        raise InputError(
            f"The schedule '{arm.label}' changes the temperature when thinking ends, but {spec.id} has its "
            "thinking switched off. Set `thinking: true`, or give this model other temperatures."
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
