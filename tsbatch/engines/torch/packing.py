"""Lay weights out for oneDNN once, which a CPU would otherwise do in every matrix product."""

from typing import Any

import torch

PLAINLY_CALLED = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"}
"""Models may read the weights of other layers directly, which a packed layout does not allow."""
USUAL_ROWS = 64


class PackedLinear(torch.nn.Module):
    """This linear layer keeps its weights in oneDNN's layout."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), USUAL_ROWS)
        self.bias = layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self.weight, self.bias, "none", [], "")


def pack_weights(model: Any) -> None:
    if model.device.type != "cpu" or not _works(model.dtype):
        return
    for path in [path for path, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        if path.rpartition(".")[2] in PLAINLY_CALLED:  # one at a time, so that each original is freed
            model.set_submodule(path, PackedLinear(model.get_submodule(path)))
    # What is left may be a view of the weights' file, which would keep all of that in memory.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()


def _works(dtype: torch.dtype) -> bool:
    """Say whether packing works here.

    The two operators are private to torch, and some builds and processors lack them.
    """
    layer, x = torch.nn.Linear(64, 48, dtype=dtype), torch.randn(3, 1, 64).to(dtype)
    try:
        return torch.allclose(PackedLinear(layer)(x), layer(x), atol=0.02)
    except (AttributeError, RuntimeError):
        return False
