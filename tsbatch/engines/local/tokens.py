"""Load a model's tokenizer, and turn chats into token ids."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tsbatch.engines.base import Chat, ModelSpec, Prompt, plain_text, split_prefill
from tsbatch.engines.local import checkpoint, hub
from tsbatch.errors import InputError, did_you_mean, first_line
from tsbatch.formats.findings import doubt
from tsbatch.thinking import KNOWN_TAGS, opened_by, tags_in


def import_transformers() -> Any:
    """Import transformers without advice and loading bars, unless TRANSFORMERS_VERBOSITY asks for them."""
    quiet = os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error") == "error"
    import transformers
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars

    if quiet:
        download_bars = not are_progress_bars_disabled()
        transformers.logging.set_verbosity_error()
        if (
            transformers.logging.is_progress_bar_enabled()
            and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ
        ):
            transformers.logging.disable_progress_bar()
            if download_bars:
                enable_progress_bars()
    return transformers


def load_tokenizer(spec: ModelSpec) -> Any:
    if spec.loaded:
        return spec.loaded.tokenizer
    folder = hub.folder_of(spec, "tokenizer")
    trusted = bool(spec.engine_args.get("trust_remote_code"))
    return _load_tokenizer(folder, checkpoint.fingerprint(folder, "tokenizer"), trusted)


@lru_cache(maxsize=2)
def _load_tokenizer(folder: Path, _fingerprint: str, trusted: bool) -> Any:
    try:
        if (folder / "tekken.json").exists():
            return _load_mistrals_tokenizer(folder)
        return import_transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    except ImportError as error:
        fix = "Install what it names, or run: pip install --upgrade transformers"
        raise InputError(f"Cannot load the tokenizer in {folder}: {first_line(error)}. {fix}") from error
    except Exception as error:  # the tokenizers library raises plain Exception
        own_code = "trust_remote_code" in str(error)
        fix = (
            "Set `engine_args: {trust_remote_code: true}`" if own_code else "Name another under `tokenizer:`"
        )
        raise InputError(f"Cannot load the tokenizer in {folder}: {first_line(error)}. {fix}.") from error


def _load_mistrals_tokenizer(folder: Path) -> Any:
    """Load it as any other tokenizer, even where mistral_common is installed, as it is beside vLLM.

    Left to itself, transformers would use that library. Its tokenizer has no chat template, and reads
    control tokens such as [INST] as plain text.
    """
    transformers = import_transformers()
    if (folder / "tokenizer.json").exists():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, mistral_format=False)
        is_plain = hasattr(tokenizer, "backend_tokenizer")  # earlier releases ignore `mistral_format`
        return tokenizer if is_plain else transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    template = checkpoint.read_json(folder / "tokenizer_config.json").get("chat_template")
    return convert_tekken_tokenizer(str(folder / "tekken.json"), template)


def render(spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
    tokenizer = load_tokenizer(spec)
    asked = [split_prefill(chat)[0] for chat in chats]
    if spec.chat:
        _check_template(tokenizer, spec)
        if chats and spec.thinking is not None:
            spec = _with_thinking_switch(tokenizer, spec, asked[0])
        texts = [apply_template(tokenizer, spec, chat) for chat in asked]
        for chat, text in zip(asked, texts, strict=True):
            _check_messages_are_used(tokenizer, spec, chat, text)
    else:
        texts = list(map(plain_text, asked))
    if not texts:
        return []
    # A chat template writes its own BOS. A base model gets one if its tokenizer would add it.
    opening = [] if spec.chat else _opening(tokenizer)
    prompts, encoded = [], tokenizer(texts, add_special_tokens=False)["input_ids"]
    for chat, text, ids in zip(chats, texts, encoded, strict=True):
        if not ids:
            raise InputError(f"A prompt for {spec.id} is empty. Check `prompt` and `chat_template`.")
        before, prefill = split_prefill(chat)
        prompt = Prompt(before, text, ids if ids[: len(opening)] == opening else opening + ids)
        # A prefill is not given to the template, which would close it or put empty thinking before it.
        prompts.append(prompt.followed_by(prefill, encode(tokenizer, prefill)) if prefill else prompt)
    return prompts


def encode(tokenizer: Any, text: str) -> list[int]:
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def _opening(tokenizer: Any) -> list[int]:
    """Return what the tokenizer puts before a text.

    What it puts after one, an EOS, would end the document.
    """
    whole = tokenizer("a")["input_ids"]
    return whole[: whole.index(encode(tokenizer, "a")[0])]


def template_text(tokenizer: Any, spec: ModelSpec) -> str:
    template = spec.chat_template or tokenizer.chat_template or ""
    return "\n".join(template.values()) if isinstance(template, dict) else template


def _check_template(tokenizer: Any, spec: ModelSpec) -> None:
    """Refuse a model without a template, and any variable that its template would ignore without a word."""
    template = template_text(tokenizer, spec)
    if not template:
        raise InputError(
            f"The model {spec.id} has no chat template. Set `chat: false` if it is a base model, "
            "or give one under `chat_template:`."
        )
    words = dict.fromkeys(re.findall(r"\w+", template))
    for name in spec.chat_template_kwargs:
        if name not in words:
            hint = did_you_mean(name, words)
            raise InputError(
                f"chat_template_kwargs sets '{name}', which the chat template of {spec.id} never uses. "
                + (hint if hint.endswith("?") else "Remove it.")
            )


def _with_thinking_switch(tokenizer: Any, spec: ModelSpec, chat: Chat) -> ModelSpec:
    """Return a spec whose `thinking` reaches the template. Raises InputError if the model would do otherwise.

    Most templates call the switch `enable_thinking`, and DeepSeek's call it `thinking`.
    """

    def switched(is_on: bool | None, other_names: Sequence[str]) -> ModelSpec:
        variables = {**dict.fromkeys(other_names, is_on), **spec.chat_template_kwargs}
        return replace(spec, thinking=is_on, chat_template_kwargs=variables)

    for names in ([], ["thinking"]):
        on, off = (apply_template(tokenizer, switched(is_on, names), chat) for is_on in (True, False))
        if on != off:
            return switched(spec.thinking, names)
    known = [spec.thinking_tags] if spec.thinking_tags else KNOWN_TAGS
    cause = (
        f"The chat template of {spec.id} has no switch for thinking, so `thinking` changes nothing. Remove "
        "it. If the template has a variable of its own for this, set that under `chat_template_kwargs`."
    )
    holds_anyway = (
        opened_by(on, known) if spec.thinking else not tags_in(template_text(tokenizer, spec), known)
    )
    if not holds_anyway:
        raise InputError(cause)
    doubt(cause, spec.id)
    return spec


def _check_messages_are_used(tokenizer: Any, spec: ModelSpec, chat: Chat, text: str) -> None:
    """Refuse a template that drops a message, as one with no branch for the role `system` does."""
    for number, message in enumerate(chat):
        # A template may also rewrite a message, so one that is not there is changed to see if it matters.
        if message["role"] != "assistant" and message["content"].strip() not in text:
            changed = [*chat[:number], {**message, "content": f"{message['content']} x"}, *chat[number + 1 :]]
            if apply_template(tokenizer, spec, changed) == text:
                fix = "Put its text into `prompt`, or give" if message["role"] == "system" else "Give"
                raise InputError(
                    f"The chat template of {spec.id} drops the `{message['role']}` message, so the model "
                    f"would never see it. {fix} a `chat_template` that uses it."
                )


def apply_template(tokenizer: Any, spec: ModelSpec, chat: Chat) -> str:
    try:
        text = tokenizer.apply_chat_template(
            [dict(message) for message in chat],
            chat_template=spec.chat_template,
            add_generation_prompt=True,
            tokenize=False,
            **spec.template_variables,
        )
    except Exception as error:  # a template can raise anything
        fix = (
            "Correct `chat_template`" if spec.chat_template else "Remove `system`, or give a `chat_template`"
        )
        raise InputError(f"The chat template of {spec.id} failed: {first_line(error)}. {fix}.") from error
    if spec.chat_template and text == spec.chat_template.removesuffix("\n"):
        raise InputError(f"The `chat_template` of {spec.id} never uses `messages`. Give a Jinja template.")
    return text
