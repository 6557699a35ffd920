"""Choose the engine that a job loads for `engine: auto`."""

import re

from tsbatch.engines import Engine, ModelSpec, engine_class
from tsbatch.engines.local import hub

FASTER_WITH_TORCH = ("llama", "qwen2", "qwen3")
"""The torch engine's fast loop has run these kinds of model on a GPU."""
SHARED_ARGUMENTS = frozenset({"guesses", "trust_remote_code"})
"""The `engine_args` that mean the same to both engines."""


def engine_for(name: str, spec: ModelSpec, gpus: int) -> type[Engine]:
    """Return the engine called `name`. `auto` is torch where that is the faster, or the only one here."""
    found = engine_class(name)
    is_vllm_by_default = name == "auto" and found is engine_class("vllm")
    return engine_class("torch") if is_vllm_by_default and gpus <= 1 and _suits_torch(spec) else found


def _suits_torch(spec: ModelSpec) -> bool:
    import torch

    config = hub.settings_of(spec)[0]
    return (
        config.get("model_type") in FASTER_WITH_TORCH
        and not (config.get("quantization_config") or config.get("use_sliding_window") or spec.adapter)
        and not re.search(
            "dynamic|longrope", str(config.get("rope_parameters") or config.get("rope_scaling"))
        )
        and SHARED_ARGUMENTS.issuperset(spec.engine_args)
        and bool(torch.version.cuda)
        and torch.cuda.is_available()
        and torch.cuda.get_device_capability() >= (8, 0)
    )
