"""Engines: prompts in, traces with entropy out."""

from tsbatch.engines.base import Chat, Engine, ModelSpec, Pin, Prefix, Prompt, Request, Trace
from tsbatch.errors import InputError
from tsbatch.plugins import load_class

__all__ = ["Chat", "Engine", "ModelSpec", "Pin", "Prefix", "Prompt", "Request", "Trace", "engine_class"]

BUILT_IN = {
    "vllm": "tsbatch.engines.vllm:VllmEngine",
    "torch": "tsbatch.engines.torch:TorchEngine",
    "openai": "tsbatch.engines.openai:OpenAIEngine",
}


def engine_class(name: str) -> type[Engine]:
    """The engine called `name`; `auto` is vLLM where this Python has it, else torch.

    Importing an engine is light: torch, vLLM and transformers load only when they are used.
    """
    if name == "auto":
        from importlib.util import find_spec

        name = "vllm" if find_spec("vllm") else "torch"
    found = load_class(name, BUILT_IN, "engine")
    if not issubclass(found, Engine):
        raise InputError(f"The engine '{name}' must be a subclass of tsbatch.Engine.")
    return found
