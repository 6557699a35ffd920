"""Read from a model's config.json how long a sequence may be, with YaRN's stretching."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
ROPE_KEYS = ("rope_parameters", "rope_scaling")


@dataclass(frozen=True)
class Context:
    """A context holds the limits, in tokens, that a model's config sets."""

    declared: int | None
    """As `max_position_embeddings` or its like has it."""
    stretched: int | None
    """With YaRN: the original length times the factor. vLLM has no table for positions past it."""
    is_nested: bool
    """Whether the settings lie in a `text_config`, as those of a multimodal model do."""

    @property
    def length(self) -> int | None:
        return self.stretched or self.declared


def read_context(config: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Context:
    """Read a model's limits. `overrides` replace settings of its config, as vLLM's `hf_overrides` do."""
    own, given = _text_settings(config), _text_settings(overrides or {})
    settings = own | given
    declared = next((settings[key] for key in _LENGTH_KEYS if isinstance(settings.get(key), int)), None)
    rope = next((source[key] for source in (given, own) for key in ROPE_KEYS if source.get(key)), None)
    # Some models have parameters for each kind of layer.
    kinds = [rope, *rope.values()] if isinstance(rope, dict) else []
    lengths = [length for kind in kinds if (length := _yarn_length(kind, declared))]
    return Context(declared, min(lengths, default=None), bool(config.get("text_config")))


def _text_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    nested = config.get("text_config")
    return {**config, **(nested if isinstance(nested, dict) else {})}


def _yarn_length(rope: Any, declared: int | None) -> int | None:
    if not isinstance(rope, dict) or rope.get("rope_type", rope.get("type")) != "yarn":
        return None
    original, factor = rope.get("original_max_position_embeddings") or declared, rope.get("factor")
    if isinstance(original, int) and isinstance(factor, int | float):
        return int(original * factor)
    return None
