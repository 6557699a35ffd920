"""Lists the settings that samples depend on, and refuses to change them once samples exist.

The one exception is a higher `max_tokens`, under which the truncated traces are continued.
"""

import json
from pathlib import Path
from typing import Any

from tsbatch.config.pairs import Pair, PairSettings, model_spec, possible_engines
from tsbatch.config.yaml_document import Document
from tsbatch.stages.prepare.raising import is_raised
from tsbatch.store.upgrades import UNSET

WEIGHT_KEYS = ("id", "revision", "tokenizer", "adapter")
_MODEL_KEYS = ("dtype", "chat", "chat_template", "chat_template_kwargs", "thinking")
_SAMPLING_KEYS = ("system", "stop", "max_tokens", "top_p", "top_k", "min_p", "seed")


def fixed_settings_of(pair: Pair) -> dict[str, Any]:
    """Collect every setting that the pair's samples depend on, as run.yaml stores them."""
    model = pair.model
    fixed = {key: getattr(model, key) for key in WEIGHT_KEYS + _MODEL_KEYS}
    for key in WEIGHT_KEYS:
        if fixed[key] and Path(fixed[key]).is_absolute():
            fixed[key] = "a folder"  # it may move: its fingerprint is what must stay
    fixed |= {key: getattr(pair.settings, key) for key in _SAMPLING_KEYS}
    for key in UNSET:
        fixed[key] = None if (value := getattr(pair.settings, key)) == getattr(PairSettings, key) else value
    fixed["top_k"] = max(0, fixed["top_k"])
    fixed["prompt"] = pair.prompt
    fixed["context_length"] = model.context_length if fixed["max_tokens"] == "auto" else None
    if any(pair.arm(label).needs_thinking for label in pair.counts):
        fixed["thinking_tags"] = model.thinking_tags
    fixed["engine"] = model.engine_class.family or model.engine
    fixed["engine_args"] = {
        name: value
        for engine in possible_engines(model)
        for name, value in engine.sampling_args(model_spec(model)).items()
    }
    # Sample files, which are written once, have the named arms under `schedules`.
    named = pair.config.arms
    fixed["schedules"] = {name: named[name].as_written() for name in pair.counts if name in named}
    return json.loads(json.dumps(fixed))


def merged_settings(pair: Pair, old: dict[str, Any], document: Document, holding: str) -> dict[str, Any]:
    """Return the pair's fixed settings, or raise InputError if they differ from the `old` ones.

    `holding` names the samples, for the message.
    """
    new = fixed_settings_of(pair)
    free = {"schedules", "max_tokens", "context_length"} if is_raised(pair, old) else {"schedules"}
    changes = [(pair.key_of(key), key, new[key], old[key]) for key in new if key in old and key not in free]
    changes += [
        (("arms", name), _arm_in_words(name, arm), arm, old["schedules"].get(name, arm))
        for name, arm in new["schedules"].items()
    ]
    for place, name, now, before in changes:
        if now != before:
            other_way = " To see a lower limit, set analysis.max_tokens." if name == "max_tokens" else ""
            raise document.error(
                place,
                f"{name} is {_shown(now)}, but {holding} sampled with {_shown(before)}. The two cannot be "
                f"pooled. Set it back, or launch into a new --run-dir.{other_way}",
            )
    return old | new | {"schedules": old["schedules"] | new["schedules"]}


def _arm_in_words(name: str, arm: dict[str, Any]) -> str:
    return f"the arm {name}" if "temperature" in arm else f"the schedule {name}"


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 300 else text[:300] + "... (run.yaml has it whole)"
