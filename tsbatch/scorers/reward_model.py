"""Loads a reward model with transformers, and runs batches of readings through it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines.local import checkpoint
from tsbatch.engines.local.engine import dtype_on_cpu
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.errors import InputError, first_line
from tsbatch.scorers.batching import by_length, by_opening, pack, padded
from tsbatch.scorers.layouts import ScorerLayout, ScorerReading, label_of

_CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "token": "AutoModelForTokenClassification",
    "words": "AutoModelForCausalLM",
}
_PACKABLE = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
"""In models of these types, tokens meet only in causal attention, and a classifier's head is `score`."""
_BATCH_TOKENS_ON_GPU, _PACKED_ON_CPU, _PADDED_ON_CPU = 1 << 15, 1 << 12, 1 << 10


class RewardModel:
    """This is a reward model in memory, on the GPUs that are visible, or else on the CPU."""

    def __init__(self, folder: Path, settings: ScorerConfig, layout: ScorerLayout, tokenizer: Any) -> None:
        self._settings, self._layout = settings, layout
        self._model = model = _load(folder, settings, _CLASSES.get(layout.head, "AutoModel"))
        self._config = model.config.get_text_config()
        self._config.use_cache, self._pad = False, self._config.pad_token_id
        self._packs = model.config.model_type in _PACKABLE and type(model).__module__.startswith(
            "transformers."
        )
        if self._packs:
            import_transformers().AttentionInterface.register("tsbatch_packed", _packed_attention)
            model.set_attn_implementation("tsbatch_packed")
        on_cpu = _PACKED_ON_CPU if self._packs else _PADDED_ON_CPU
        self._most = settings.batch_tokens or (on_cpu if model.device.type == "cpu" else _BATCH_TOKENS_ON_GPU)
        self._label, self._head = -1, None
        if layout.head == "words":
            # Two rows of the output layer spare us the logits of a whole vocabulary for every token.
            words = [tokenizer.encode(word, add_special_tokens=False)[-1] for word in "-+"]
            self._head = _layers({"weight": model.get_output_embeddings().weight[words]})
        elif layout.head in _CLASSES:
            self._label = label_of(settings, model.config.to_dict())
            self._head = _layers(model.score.state_dict()) if self._packs else None
        else:
            self._head = _layers(_saved_tensors(folder, layout.head, settings))
        if self._head:
            self._head.to(model.device)

    def run(self, readings: Sequence[ScorerReading]) -> Iterator[dict[int, np.ndarray]]:
        """Yield, a batch at a time and by each reading's index, the scores at its places."""
        rows = [reading.ids for reading in readings]
        for batch in (
            by_opening(rows, self._most) if self._packs else by_length([*map(len, rows)], self._most)
        ):
            yield dict(zip(batch, self._scores([readings[index] for index in batch]), strict=True))

    @torch.inference_mode()
    def _scores(self, batch: Sequence[ScorerReading]) -> list[np.ndarray]:
        try:
            logits = self._packed_logits(batch) if self._packs else self._padded_logits(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise InputError(
                    f"The GPU has too little memory for {self._settings.model} to read {len(batch[0].ids):,} "
                    "tokens. Give the scorer more GPUs in the profile, or a lower `max_tokens`."
                ) from error
        else:
            values = self._as_scores(logits.cpu().double()).numpy()
            return np.split(
                values, np.cumsum([len(reading.places) or 1 for reading in batch[:-1]], dtype=int)
            )
        return self._scores(batch[: len(batch) // 2]) + self._scores(batch[len(batch) // 2 :])

    def _packed_logits(self, batch: Sequence[ScorerReading]) -> torch.Tensor:
        packed = pack([reading.ids for reading in batch], self._most)
        states = self._model.base_model(
            input_ids=self._tensor(packed.ids[None]),
            position_ids=self._tensor(packed.positions[None]),
            groups=[*map(self._tensor, packed.groups)],
            sources=self._tensor(packed.sources),
        ).last_hidden_state[0]
        places = [row[each.places or [self._end(each)]] for row, each in zip(packed.rows, batch, strict=True)]
        return self._through_head(states[np.concatenate(places)])

    def _end(self, reading: ScorerReading) -> int:
        """Find the token that a sequence classifier of transformers reads: the last that is no padding."""
        return next((at for at in reversed(range(len(reading.ids))) if reading.ids[at] != self._pad), 0)

    def _padded_logits(self, batch: Sequence[ScorerReading]) -> torch.Tensor:
        if self._pad is None:  # A classifier finds a row's end by the padding, so no row may end in it.
            self._config.pad_token_id = min(set(range(len(batch) + 1)) - {each.ids[-1] for each in batch})
        arrays = {
            "input_ids": padded([each.ids for each in batch], self._config.pad_token_id),
            "attention_mask": padded([[1] * len(each.ids) for each in batch], 0),
        }
        if batch[0].types is not None:
            arrays["token_type_ids"] = padded([each.types or () for each in batch], 0)
        inputs = {name: self._tensor(array) for name, array in arrays.items()}
        if self._layout.head == "sequence":
            return self._model(**inputs).logits
        rows = [row for row, each in enumerate(batch) for _ in each.places]
        places = [place for each in batch for place in each.places]
        if self._head is None:
            return self._model(**inputs).logits[rows, places]
        return self._through_head(self._model.base_model(**inputs).last_hidden_state[rows, places])

    def _through_head(self, states: torch.Tensor) -> torch.Tensor:
        assert self._head
        return self._head(states.to(self._model.device, torch.float32))

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._model.device)

    def _as_scores(self, logits: torch.Tensor) -> torch.Tensor:
        """Take the chance of the good label. A reward stays as it is, unless steps are to be combined."""
        are_classes = self._model.config.problem_type in (None, "single_label_classification")
        if logits.shape[1] > 1 and are_classes:
            return logits.softmax(dim=1)[:, self._label]
        return logits[:, self._label].sigmoid() if self._settings.steps else logits[:, self._label]


def _packed_attention(
    _module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: None,
    *,
    groups: list[torch.Tensor],
    sources: torch.Tensor,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attend within each reading of a `Pack`. The inputs are [1, head, token, size]."""
    # Not every fast kernel takes fewer heads of keys than of queries.
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for each in (key, value))
    by_token, outputs = [each[0].transpose(0, 1) for each in (query, key, value)], []
    for group in groups:
        mask, length = None, group.shape[1]
        if sliding_window and length > sliding_window:
            mask = query.new_ones((length, length), dtype=torch.bool).tril().triu(1 - sliding_window)
        queries, keys, values = (each[group].transpose(1, 2) for each in by_token)
        attended = nn.functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=mask is None, scale=scaling
        )
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)[sources][None], None


def _load(folder: Path, settings: ScorerConfig, auto_class: str) -> Any:
    gpus = torch.cuda.device_count()
    try:
        model, report = getattr(import_transformers(), auto_class).from_pretrained(
            folder,
            dtype=dtype_on_cpu(folder) if settings.dtype == "auto" and not gpus else settings.dtype,
            device_map="auto" if gpus else None,
            # With `AutoModel` we add the head ourselves, so the model's own code is not needed.
            trust_remote_code=settings.trust_remote_code and auto_class != "AutoModel",
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"transformers cannot load {settings.model}: {first_line(error)}.") from error
    if report["missing_keys"]:
        raise InputError(
            f"The weights of {settings.model} lack {min(report['missing_keys'])}, which would be filled with "
            "random numbers. Check `layout`, or save the model again with its head."
        )
    return model.eval().requires_grad_(False)


def _saved_tensors(folder: Path, head: str, settings: ScorerConfig) -> dict[str, torch.Tensor]:
    """Read the weights of a head that transformers does not know."""
    tensors: dict[str, torch.Tensor] = {}
    for name in checkpoint.weight_files(checkpoint.listing(folder), "model"):
        if name.endswith(".safetensors"):
            with safe_open(folder / name, "pt") as file:
                keys = file.keys()
                tensors |= {key: file.get_tensor(key) for key in keys if key.startswith(f"{head}.")}
        elif name.endswith(".bin"):
            saved = torch.load(folder / name, "cpu", weights_only=True, mmap=True)
            tensors |= {key: tensor for key, tensor in saved.items() if key.startswith(f"{head}.")}
    if not tensors:
        raise InputError(f"The weights of {settings.model} have no head called `{head}`. Check `layout`.")
    return tensors


def _layers(tensors: dict[str, torch.Tensor]) -> nn.Module:
    """Make linear layers of named weights and biases, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for name in sorted(name for name in tensors if name.endswith("weight")):
        weight, bias = tensors[name], tensors.get(name.removesuffix("weight") + "bias")
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None)
        layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
        layers += [nn.ReLU(), layer]
    return nn.Sequential(*layers[1:])
