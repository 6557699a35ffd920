"""Decide which arguments vLLM gets, which are refused, and what environment it starts in."""

import copy
import os
import re
import tempfile
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from tsbatch.engines.base import ModelSpec
from tsbatch.engines.local import checkpoint, hub
from tsbatch.engines.local.context import ROPE_KEYS
from tsbatch.engines.options import Guesses, read_options
from tsbatch.engines.vllm.versions import known_arguments
from tsbatch.errors import InputError, did_you_mean

REFUSED = {
    "goes round the sampler, where entropy is taken": "diffusion_config runner convert",
    "is set by tsbatch; ask for guessed tokens with `guesses`": (
        "speculative_config spec_method spec_model spec_tokens"
    ),
    "changes the distribution that is sampled": (
        "logits_processors masked_token_ids watermark_config structured_outputs_config enable_trace_replay"
    ),
    "is needed as it is, to carry the entropy": (
        "logprobs_mode worker_extension_cls worker_cls enable_batch_sharded_sampling"
    ),
    "could leave out a part of the adapter": "lora_target_modules enable_lora_embedding_modules",
    "would let in the model's sampling defaults": "generation_config override_generation_config",
    "would load files that the run has not pinned; use `id`, `revision`, `tokenizer` or `adapter`": (
        "model model_weights model_share_config hf_config_path tokenizer revision tokenizer_revision "
        "enable_lora"
    ),
    "has a key of its own beside `engine_args`": "dtype",
    "is not needed; set `gpus_per_engine` in the profile": "data_parallel_size",
    "would be saved with the run; set HF_TOKEN in the environment": "hf_token",
}
CHANGE_SAMPLES = (
    "quantization quantization_config kv_cache_dtype kv_cache_dtype_skip_layers hf_overrides "
    "model_class_overrides disable_sliding_window lora_dtype mamba_cache_dtype "
    "mamba_ssm_cache_dtype enable_mamba_cache_stochastic_rounding"
)
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
MOST_SEQUENCES = 1024
MOST_SEQUENCES_WITH_GUESSES = 512
GRAPH_SIZES = (
    *(1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256),
    *(320, 384, 448, 512, 640, 768, 896, 1024, 1280, 1536, 2048, 2560, 3072),
)
"""The sizes of CUDA graphs. vLLM's own end at 512 tokens, which a full batch that admits a trace exceeds."""
EARLIER_TOKENS = "-earlier-"
"""In a request's id, this follows the number of tokens that its trace had before it."""
ERROR_LOG_VARIABLE = "TSBATCH_VLLM_ERROR_LOG"


class _OwnOptions(BaseModel):
    """These `engine_args` do not go to vLLM."""

    guesses: Guesses


def check_arguments(spec: ModelSpec) -> None:
    guesses_of(spec)
    for key, value in _for_vllm(spec).items():
        place = f"engine_args.{key} of {spec.id}"
        name = str(key).replace("-", "_")
        for reason, names in REFUSED.items():
            if name in names.split():
                raise InputError(f"{place} {reason}. Remove it.")
        if (name, value) == ("load_format", "dummy"):
            raise InputError(f"{place} would sample from random weights. Remove it.")
        if name == "hf_overrides" and not isinstance(value, dict):
            raise InputError(f"{place} must be a mapping, with settings of the model's config.json.")
        if name != key:
            raise InputError(f"{place} is spelt as on vLLM's command line. Write {name.lstrip('_')}.")
        if (known := known_arguments()) and key not in known:
            raise InputError(f"{place} is not an argument of vLLM. {did_you_mean(name, [*known, 'guesses'])}")


def _for_vllm(spec: ModelSpec) -> dict[str, Any]:
    return {key: value for key, value in spec.engine_args.items() if key != "guesses"}


def guesses_of(spec: ModelSpec) -> int:
    """Return how many tokens of a trace are guessed in each step. With `auto`, this engine guesses none."""
    own = replace(spec, engine_args={"guesses": spec.engine_args.get("guesses", "auto")})
    return _integer(read_options(_OwnOptions, own, "vllm").guesses)


def llm_arguments(spec: ModelSpec, longest: int, gpus: int) -> dict[str, Any]:
    given, guesses = _for_vllm(spec), guesses_of(spec)
    if 0 < _integer(given.get("max_model_len")) < longest:
        raise InputError(
            f"engine_args.max_model_len of {spec.id} is {given['max_model_len']}, but a prompt and its trace "
            f"may have {longest} tokens. Remove it, or lower max_tokens."
        )
    most = MOST_SEQUENCES_WITH_GUESSES if guesses else MOST_SEQUENCES
    step_tokens = _integer(given.get("max_num_batched_tokens"))
    sequences = _integer(given.get("max_num_seqs")) or min(most, step_tokens or most)
    defaults = {
        "max_model_len": longest,
        "tensor_parallel_size": max(1, gpus // (_integer(given.get("pipeline_parallel_size")) or 1)),
        "max_num_seqs": sequences,
        # By itself vLLM takes all of the memory, and can then run out of it in mid-run.
        "gpu_memory_utilization": 0.9,
        # Without this reserve, vLLM admits traces until the KV cache is full, and then keeps evicting them.
        "watermark": 0.1,
        "language_model_only": True,
        "use_tqdm_on_load": False,
        **({} if any("cudagraph" in key for key in given) else _graph_arguments(sequences)),
        **(_adapter_arguments(spec) if spec.adapter else {}),
    }
    ours: dict[str, Any] = {
        "model": str(hub.folder_of(spec, "model")),
        "tokenizer": str(hub.folder_of(spec, "tokenizer")),
        "dtype": spec.dtype,
        "generation_config": "vllm",
        "worker_extension_cls": "tsbatch.engines.vllm.worker.SignalsWorker",
    }
    if overrides := config_overrides(spec, max(longest, _integer(given.get("max_model_len")))):
        ours["hf_overrides"] = overrides
    if guesses:
        # The corpus holds finished traces. vLLM's own size has room for only some thirty long ones.
        corpus = {"suffix_decoding_corpus_tokens": 1 << 23}
        ours["speculative_config"] = {"method": "suffix", "num_speculative_tokens": guesses, **corpus}
    return defaults | given | ours


def _graph_arguments(sequences: int) -> dict[str, Any]:
    sizes = {
        "prefill_cudagraph_capture_token_sizes": list(GRAPH_SIZES),
        "decode_cudagraph_capture_request_sizes": [*(n for n in GRAPH_SIZES if n < sequences), sequences],
    }
    return {"compilation_config": sizes}


def fewer_sequences(refusal: str, sequences: int) -> int | None:
    """If vLLM refused so many sequences for a hybrid model, return a number for which it has the states.

    The number is rounded down, so that GPUs with slightly different free memory share their compiled code.
    """
    states = re.findall(r"exceeds available Mamba cache blocks \((\d+)\)", refusal)
    most = min(map(int, states), default=0)
    return max((n for n in GRAPH_SIZES if n <= most and n < sequences), default=None)


def config_overrides(spec: ModelSpec, length: int) -> dict[str, Any]:
    """Return the user's `hf_overrides`, with what vLLM needs in order to use YaRN up to `length` tokens.

    vLLM checks a length only against `max_position_embeddings`. That refuses lengths which YaRN covers, and
    lets in others, which then read past the end of its table.
    """
    overrides = copy.deepcopy(dict(spec.engine_args.get("hf_overrides") or {}))
    context = hub.context_of(spec, hub.folder_of(spec, "model"))
    if context.stretched and length > context.stretched:
        raise InputError(
            f"A prompt of {spec.id} and its trace may have {length} tokens, but its YaRN settings reach only "
            f"{context.stretched}. Lower max_tokens, or raise the `factor`."
        )
    if context.stretched and context.declared and length > context.declared:
        settings = overrides.setdefault("text_config", {}) if context.is_nested else overrides
        settings["max_position_embeddings"] = context.stretched
        for key in ROPE_KEYS:
            if (settings.get(key) or {}).get("factor"):  # else the new length would pass for the original one
                settings[key].setdefault("original_max_position_embeddings", context.declared)
    return overrides


def _adapter_arguments(spec: ModelSpec) -> dict[str, Any]:
    folder = hub.folder_of(spec, "adapter")
    config = checkpoint.read_json(folder / "adapter_config.json")
    rank = max([config.get("r") or 1, *(config.get("rank_pattern") or {}).values()])
    arguments = {"enable_lora": True, "max_lora_rank": next((r for r in LORA_RANKS if r >= rank), rank)}
    # vLLM would leave these layers' weights out, with only a line in its log. A .bin file lists no names.
    (weights,) = checkpoint.weight_files(checkpoint.listing(folder), "adapter")
    names = checkpoint.tensor_names(folder / weights)
    has_embeddings = not names or any("lm_head" in name or "embed" in name for name in names)
    if has_embeddings and "enable_lora_embedding_modules" in known_arguments():  # 0.34 always loads them
        arguments["enable_lora_embedding_modules"] = True
    return arguments


def _integer(value: Any) -> int:
    return value if isinstance(value, int) else 0


def prepare_environment() -> None:
    """Set up vLLM's environment, before vLLM is imported."""
    # Workers meet through files and Unix sockets. A fixed port would be the one thing to fight over.
    os.environ.pop("VLLM_PORT", None)
    if len(tempfile.gettempdir()) > 60:  # the path of a Unix socket has at most 107 bytes
        os.environ.setdefault("VLLM_RPC_BASE_PATH", "/tmp")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # the caller has threads, so no fork
    # Our requests have seeds and never use this sampler, but vLLM would compile it for its warm-up.
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    # The signals travel as the count of NaNs, which vLLM must not act on.
    for name in ("VLLM_COMPUTE_NANS_IN_LOGITS", "VLLM_RAISE_ON_LOGIT_NANS"):
        os.environ.pop(name, None)
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")  # in a Slurm job, the runner has set it to INFO
