"""Turns the `model` of `evaluate` into an entry of `models`, whatever kind of object it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import Any, ClassVar

from tsbatch.arms import Arm
from tsbatch.engines import Chat, Completion, Engine, ModelSpec, Pin, Prefix, Prompt, Request, engine_class
from tsbatch.engines.base import Loaded
from tsbatch.errors import InputError
from tsbatch.plugins import named

_OF_PROMPTS = ("chat", "chat_template", "chat_template_kwargs", "thinking", "thinking_tags")
_OF_WEIGHTS = ("revision", "tokenizer", "adapter", "engine_args", "pin")
_FOR_LOADING = ("engine", "dtype", "revision", "tokenizer", "adapter")


def model_entry(model: Any, keys: dict[str, Any], names: ExitStack) -> dict[str, Any]:
    """Describe the model, with its `keys` of the config. An object has its name while `names` is open."""
    if isinstance(model, str | PathLike):
        return {"id": str(model), **keys}
    if isinstance(model, Mapping):
        return {**model, **keys}
    if isinstance(model, Engine):
        spec, longest = model.made_for
        spec = spec or ModelSpec(type(model).__name__)
        entry = {key: getattr(spec, key) for key in ("id", *_OF_PROMPTS)}
        entry["context_length"] = longest if model.loads_weights else None
        engine = _Given.of(type(model), model, {key: getattr(spec, key) for key in _OF_WEIGHTS})
    else:
        loaded = _loaded(model, keys.pop("tokenizer", None))
        entry = {"id": loaded.model.config.name_or_path or "model"}
        engine = _Given.of(engine_class("torch"), None, {"loaded": loaded})
    for key in keys.keys() & {*_FOR_LOADING, *(["engine_args"] if engine.instance else [])}:
        raise InputError(f"`{key}` says how to load a model, and this one is loaded already. Remove it.")
    return entry | keys | {"engine": names.enter_context(named(engine))}


def _loaded(model: Any, tokenizer: Any) -> Loaded:
    if isinstance(model, tuple | list) and len(model) == 2:
        model, tokenizer = model
    if not (hasattr(model, "config") and hasattr(model, "generate")):
        raise InputError(
            f"evaluate cannot sample from a {type(model).__name__}. Give a model's id, a tsbatch.Engine, or "
            "(model, tokenizer) of transformers. Take a model out of any wrapper, such as DDP's, first."
        )
    if not hasattr(tokenizer, "get_vocab"):
        raise InputError("A loaded model needs its loaded tokenizer. Give (model, tokenizer).")
    return Loaded(model, tokenizer)


class _Given(Engine):
    """This stands in a config for the caller's engine, or for an engine on the caller's model."""

    is_remote = True  # so that no file is looked for under the model's id
    base: ClassVar[type[Engine]]
    instance: ClassVar[Engine | None]
    """The caller's engine, which stays open."""
    changes: ClassVar[dict[str, Any]]
    """What a spec has that the config cannot say."""

    @classmethod
    def of(cls, base: type[Engine], instance: Engine | None, changes: dict[str, Any]) -> type["_Given"]:
        traits = {"continues": base.continues, "takes": base.takes}
        return type(base.__name__, (cls,), {"base": base, "instance": instance, "changes": changes, **traits})

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        cls.base.check(replace(spec, **cls.changes), arms)

    @classmethod
    def pin(cls, spec: ModelSpec, download: bool = True) -> Pin:
        return cls.base.pin(replace(spec, **cls.changes), False)

    @classmethod
    def render(cls, spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
        return cls.base.render(replace(spec, **cls.changes), chats)

    @classmethod
    def check_prompts(cls, spec: ModelSpec, arms: Sequence[Arm], prompts: Sequence[Prompt]) -> None:
        cls.base.check_prompts(replace(spec, **cls.changes), arms, prompts)

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        self._engine = self.instance or self.base(replace(spec, **self.changes), longest, gpus)

    def provenance(self) -> dict[str, str]:
        return self._engine.provenance()

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        return self._engine.sample(requests)

    def unfinished(self) -> dict[int, Prefix]:
        return self._engine.unfinished()

    def close(self) -> None:
        if self._engine is not self.instance:
            self._engine.close()
