"""This module loads a model with transformers, and chooses the cache and the batch size that suit it."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError

from tsbatch.engines.base import ModelSpec
from tsbatch.engines.local import hub
from tsbatch.engines.local.engine import dtype_on_cpu
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.engines.torch.attention import AttendingRows, Unsupported
from tsbatch.engines.torch.options import TorchOptions
from tsbatch.engines.torch.packing import pack_weights
from tsbatch.engines.torch.pages import PagedRows
from tsbatch.engines.torch.rows import OwnCacheRows, Rows
from tsbatch.engines.torch.slots import SlotRows
from tsbatch.errors import InputError, first_line

CPU_CACHE_BYTES = 4 << 30


def load_model(
    spec: ModelSpec, options: TorchOptions, gpus: int, overrides: Mapping[str, Any] | None = None
) -> Any:
    """Load the model and its adapter. `overrides` replace settings of its config."""
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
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
    return model.eval()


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


@torch.inference_mode()
def make_rows(model: Any, options: TorchOptions, longest: int) -> tuple[Rows, int]:
    """Return the cache, and how many traces of any length may be in flight within its budget."""
    on_cpu = model.device.type == "cpu"
    # Our keys have a new width at every step, and cuDNN's attention would be compiled again for each.
    torch.backends.cuda.enable_cudnn_sdp(False)
    kind = PagedRows if on_cpu else SlotRows
    per_token = _try_rows(kind, model, longest)
    if per_token:
        pack_weights(model)
    if options.cache_gb:
        budget = options.cache_gb * 2**30
    else:
        budget = CPU_CACHE_BYTES if on_cpu else 0.8 * torch.cuda.mem_get_info(model.device)[0]
    most = options.batch_size or (128 if on_cpu else 512)
    # A model's own cache is copied as it grows.
    fit = int(budget / ((per_token or 2 * _estimate_bytes_a_token(model)) * longest))
    capacity = max(1, min(most, fit - 1))
    for_prompts = max(1, min(fit - capacity, capacity // 4))
    return kind(model, capacity, longest, for_prompts) if per_token else OwnCacheRows(model), capacity


def _estimate_bytes_a_token(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", None) or 1
    channels = getattr(config, "head_dim", None) or config.hidden_size // heads
    kept_heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * kept_heads * channels * model.dtype.itemsize


def _try_rows(kind: type[AttendingRows], model: Any, longest: int) -> int | None:
    """Return the bytes that a token takes in our own cache, if that gives this model's logits; else None."""
    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    rope = str(getattr(config, "rope_parameters", ""))
    if (
        not getattr(model, "_supports_attention_backend", False)
        or not set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        or (window and window < longest)
        or any(name in rope for name in ("dynamic", "longrope"))  # these depend on the batch's longest row
        or len({parameter.device for parameter in model.parameters()}) > 1
    ):
        return None
    tokens = [11, 7, 23, 5, 19, 3]
    expected = (
        model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits[0, -1].float()
    )
    own = model.config._attn_implementation
    try:
        rows = kind(model, 2, len(tokens))
        rows.start(tokens[:2], ())
        rows.start(tokens[:2], tokens[2:-1])
        found = rows.advance([0, 1], [0, tokens[-1]])[1].float()
    except torch.OutOfMemoryError:  # it is no reason to take the slower cache
        raise
    except (Unsupported, TypeError, ValueError, RuntimeError):
        return None
    finally:
        model.set_attn_implementation(own)
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.15
    return rows.bytes_a_token if (found - expected).std() <= tolerance * expected.std() else None
