"""Loads a reward model with transformers, and runs batches of readings through it."""

from collections.abc import Sequence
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
from tsbatch.scorers.layouts import Layout, Reading, label_of

_CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "token": "AutoModelForTokenClassification",
    "words": "AutoModelForCausalLM",
}


class Network:
    """This is a reward model in memory, on the GPUs that are visible, or else on the CPU."""

    def __init__(self, folder: Path, settings: ScorerConfig, layout: Layout, tokenizer: Any) -> None:
        self._settings, self._layout = settings, layout
        self._model = model = _load(folder, settings, _CLASSES.get(layout.head, "AutoModel"))
        self._head: nn.Module | None = None
        if layout.head == "words":
            # Two rows of the output layer spare us the logits of a whole vocabulary for every token.
            words = [tokenizer.encode(word, add_special_tokens=False)[-1] for word in "-+"]
            self._head = _layers({"weight": model.get_output_embeddings().weight[words]}).to(model.device)
        elif layout.head not in _CLASSES:
            self._head = _layers(_saved_tensors(folder, layout.head, settings)).to(model.device)
        self._label = -1 if self._head else label_of(settings, model.config.to_dict())
        self._config = model.config.get_text_config()
        self._pad = self._config.pad_token_id
        # A causal model never looks at the padding on the right, and without a mask its attention is faster.
        is_causal = {module.is_causal for module in model.modules() if hasattr(module, "is_causal")}
        self._needs_mask = is_causal != {True} or settings.trust_remote_code
        self._config.use_cache = False

    @property
    def is_on_cpu(self) -> bool:
        return self._model.device.type == "cpu"

    @torch.inference_mode()
    def scores(self, batch: Sequence[Reading]) -> list[np.ndarray]:
        """Return the scores at each reading's places, or its one score from a sequence classifier."""
        try:
            logits = self._logits(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise InputError(
                    f"The GPU has too little memory for {self._settings.model} to read {len(batch[0].ids):,} "
                    "tokens. Give the scorer more GPUs in the profile, or a lower `max_tokens`."
                ) from error
        else:
            values = self._as_scores(logits.cpu().double()).numpy()
            return np.split(values, np.cumsum([len(reading.places) or 1 for reading in batch[:-1]]))
        return self.scores(batch[: len(batch) // 2]) + self.scores(batch[len(batch) // 2 :])

    def _logits(self, batch: Sequence[Reading]) -> torch.Tensor:
        """Run the model, and return [score, label] logits."""
        if self._pad is None:  # A classifier finds a row's end by the padding, so no row may end in it.
            self._config.pad_token_id = min(set(range(len(batch) + 1)) - {each.ids[-1] for each in batch})
        inputs = {"input_ids": self._padded([each.ids for each in batch], self._config.pad_token_id)}
        if self._needs_mask:
            inputs["attention_mask"] = self._padded([[1] * len(each.ids) for each in batch], 0)
        if batch[0].types is not None:
            inputs["token_type_ids"] = self._padded([each.types or () for each in batch], 0)
        if self._layout.head == "sequence":
            return self._model(**inputs).logits
        rows = [row for row, each in enumerate(batch) for _ in each.places]
        places = [place for each in batch for place in each.places]
        if self._head is None:
            return self._model(**inputs).logits[rows, places]
        states = self._model.base_model(**inputs).last_hidden_state[rows, places]
        return self._head(states.to(self._model.device, torch.float32))

    def _padded(self, rows: Sequence[Sequence[int]], padding: int) -> torch.Tensor:
        array = np.full((len(rows), max(map(len, rows))), padding, np.int64)
        for number, row in enumerate(rows):
            array[number, : len(row)] = row
        return torch.from_numpy(array).to(self._model.device)

    def _as_scores(self, logits: torch.Tensor) -> torch.Tensor:
        """Take the chance of the good label. A reward stays as it is, unless steps are to be combined."""
        are_classes = self._model.config.problem_type in (None, "single_label_classification")
        if logits.shape[1] > 1 and are_classes:
            return logits.softmax(dim=1)[:, self._label]
        return logits[:, self._label].sigmoid() if self._settings.steps else logits[:, self._label]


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
                tensors |= {
                    key: file.get_tensor(key) for key in file.offset_keys() if key.startswith(f"{head}.")
                }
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
