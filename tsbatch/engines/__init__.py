"""Holds the interface of an engine, which draws traces from a model, and the built-in engines."""

from tsbatch.engines.base import Chat, Completion, Engine, ModelSpec, Pin, Prefix, Prompt, Request
from tsbatch.errors import InputError
from tsbatch.plugins import load_plugin

__all__ = ["Chat", "Completion", "Engine", "ModelSpec", "Pin", "Prefix", "Prompt", "Request", "engine_class"]

BUILT_IN = {
    "vllm": "tsbatch.engines.vllm.engine:VllmEngine",
    "torch": "tsbatch.engines.torch.engine:TorchEngine",
    "openai": "tsbatch.engines.openai.engine:OpenAIEngine",
}
CHOICES = {"auto": ("vllm", "torch")}
"""These names leave the choice of an engine to the job."""


def engine_class(name: str) -> type[Engine]:
    """Return the engine called `name`; `auto` is vLLM where this Python has it, and else torch.

    Importing an engine is light: torch, vLLM and transformers load only when they are used.
    """
    if name == "auto":
        from importlib.util import find_spec

        name = "vllm" if find_spec("vllm") else "torch"
    found = load_plugin(name, BUILT_IN, "engine")
    if not (isinstance(found, type) and issubclass(found, Engine)):
        raise InputError(f"The engine '{name}' must be a subclass of tsbatch.Engine.")
    return found
