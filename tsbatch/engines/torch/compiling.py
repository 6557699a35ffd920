"""Compile functions whose number of tokens varies, and join a model's matrix products where that is safe."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""In transformers' models, linear layers with these names in one module get the same input."""


def compiled(function: Callable, backend: str, dimension: int) -> Callable:
    """Compile `function` once, for tensors of any size in this dimension."""
    function = torch.compile(function, backend=backend)

    def call(*arguments: Any, **options: Any) -> Any:
        for argument in (*arguments, *options.values()):
            for part in argument if isinstance(argument, tuple) else (argument,):
                if isinstance(part, torch.Tensor) and part.dim() > dimension:
                    torch._dynamo.maybe_mark_dynamic(part, dimension)
        return function(*arguments, **options)

    return call


class _Joined(torch.nn.Module):
    """This computes several linear layers in one product, when the first of them is called."""

    def __init__(self, layers: list[torch.nn.Linear]) -> None:
        super().__init__()
        self.sizes = [layer.out_features for layer in layers]
        self.weight = torch.nn.Parameter(torch.cat([layer.weight for layer in layers]), requires_grad=False)
        self.bias = None
        if layers[0].bias is not None:
            self.bias = torch.nn.Parameter(torch.cat([layer.bias for layer in layers]), requires_grad=False)
        for layer, weight in zip(layers, self.weight.split(self.sizes), strict=True):
            layer.weight.data = weight  # so the weights are held once
        self.parts: dict[int, torch.Tensor] = {}

    def forward(self, number: int, x: torch.Tensor) -> torch.Tensor:
        if not self.parts:
            self.parts.update(
                enumerate(torch.nn.functional.linear(x, self.weight, self.bias).split(self.sizes, -1))
            )
        return self.parts.pop(number)


class _Part(torch.nn.Module):
    """This takes the place of one of the joined layers."""

    def __init__(self, joined: _Joined, number: int) -> None:
        super().__init__()
        self.joined, self.number = joined, number

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.joined.forward(self.number, x)


class Swap(NamedTuple):
    """A swap names an attribute of a module, with its own value and a faster one."""

    module: torch.nn.Module
    name: str
    own: Any
    faster: Any


def swaps_for(model: Any, backend: str) -> list[Swap]:
    """Return what makes a model faster: compiled layers, and joined products in them."""
    swaps = []
    for module in model.modules():
        if type(module).__name__ in (model._no_split_modules or ()):
            swaps.append(Swap(module, "forward", module.forward, compiled(module.forward, backend, 1)))
        for names in SAME_INPUT:
            layers: list[Any] = [getattr(module, name, None) for name in names]
            are_plain = all(type(layer) is torch.nn.Linear for layer in layers)
            if are_plain and len({layer.bias is None for layer in layers}) == 1:
                joined = _Joined(layers)
                swaps += [Swap(module, name, layers[i], _Part(joined, i)) for i, name in enumerate(names)]
    return swaps
