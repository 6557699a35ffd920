"""Check an engine's signals against a plain forward pass, with none of the engines' own code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tsbatch.engines.base import Completion, ModelSpec, Prompt
from tsbatch.engines.torch.model import load_model
from tsbatch.engines.torch.options import TorchOptions


def load_reference(spec: ModelSpec, gpus: int = 1) -> Any:
    """Load the model of any local engine's spec as transformers has it, with its own attention."""
    arguments = spec.engine_args
    options = {key: arguments[key] for key in ("device", "trust_remote_code") if key in arguments}
    return load_model(spec, TorchOptions(**options), gpus, arguments.get("hf_overrides"))


@torch.inference_mode()
def distance(model: Any, prompt: Prompt, traces: Sequence[Completion]) -> float:
    """Say how far the signals of one prompt's traces are from the model's, in nats.

    It is the largest of three mean absolute errors: of a token's entropy, and of a trace's log-probability
    and certainty.
    """
    errors = []
    for trace in traces:
        ids = torch.tensor([[*prompt.token_ids, *trace.token_ids[:-1]]], device=model.device)
        logits = model(input_ids=ids, use_cache=False).logits[0, -len(trace.token_ids) :]
        logs = logits.cpu().double().log_softmax(-1)
        entropy = torch.special.entr(logs.exp()).sum(-1).numpy()
        logprob = float(logs[range(len(logs)), list(trace.token_ids)].mean())
        unmasked = logs[logs > -1e4]
        certainty = -float(unmasked.mean()) - math.log(len(unmasked) / len(logs))
        errors.append(
            [
                np.abs(entropy - trace.token_entropy).mean(),
                abs(logprob - trace.signals["logprob"]),
                abs(certainty - trace.signals["certainty"]),
            ]
        )
    return float(np.mean(errors, axis=0).max())
