"""Load a model and its adapter with transformers."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError

from tsbatch.engines.base import ModelSpec
from tsbatch.engines.local import hub
from tsbatch.engines.local.engine import dtype_on_cpu
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.engines.torch.options import TorchOptions
from tsbatch.errors import InputError, first_line


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@contextmanager
def borrowed(model: Any) -> Iterator[Any]:
    """Make the caller's model ready to sample, and afterwards put each of its parts back into its mode."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
            yield model.eval()
    finally:
        for module, is_training in modes:
            module.training = is_training


def load_model(
    spec: ModelSpec, options: TorchOptions, gpus: int, overrides: Mapping[str, Any] | None = None
) -> Any:
    """Load the model and its adapter. `overrides` replace settings of its config."""
    device = options.device or default_device()
    if device != "cpu" and not torch.cuda.is_available():
        raise InputError(f"engine_args.device of {spec.id} is {device}, but torch sees no GPU here.")
    folder, is_spread = hub.folder_of(spec, "model"), device == "cuda" and gpus > 1
    transformers = import_transformers()
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype_on_cpu(folder) if (spec.dtype, device) == ("auto", "cpu") else spec.dtype,
            device_map="auto" if is_spread else None,
            trust_remote_code=options.trust_remote_code,
            output_loading_info=True,
            **(overrides or {}),
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"transformers cannot load {spec.id}: {first_line(error)}.") from error
    if report["missing_keys"]:
        raise InputError(
            f"The weights of {spec.id} lack {min(report['missing_keys'])}, which would be filled with random "
            "numbers. Save the model again with save_pretrained, unwrapped from any trainer."
        )
    if not is_spread:
        model.to(device)
    if spec.adapter:
        _add_adapter(model, spec)
    return model.eval().requires_grad_(False)


def _add_adapter(model: Any, spec: ModelSpec) -> None:
    """Add the adapter's layers unmerged, as merging in bfloat16 would round small updates away."""
    from peft import PeftModel

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", message=".*missing adapter keys")
            adapted = PeftModel.from_pretrained(model, hub.folder_of(spec, "adapter"))
    except (OSError, ValueError, RuntimeError, SafetensorError, UserWarning) as error:
        cause = first_line(error)[:200]
        raise InputError(f"The adapter {spec.adapter} does not fit the model {spec.id}: {cause}.") from error
    if adapted.active_peft_config.is_prompt_learning:
        raise InputError(f"The adapter {spec.adapter} is a learned prompt. Only LoRA adapters are supported.")
