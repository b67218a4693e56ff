"""Wide linear layers under autograd, multiplied by `product`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rllib_ntk.core.passes import product

WIDE = 128  # inputs, and outputs


def is_wide(layer: nn.Module) -> bool:
    """Whether a quicker product is worth a step of autograd in Python."""
    return type(layer) is nn.Linear and min(layer.weight.shape) >= WIDE and layer.bias is not None


def through(layers: Sequence[nn.Module], inputs: Tensor) -> Tensor:
    """What a Sequential of them gives, for one pass back."""
    for layer in layers:
        inputs = _Linear.apply(inputs, layer.weight, layer.bias) if is_wide(layer) else layer(inputs)
    return inputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return product(inputs.detach(), weight.detach().T).add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = (each.detach() for each in context.saved_tensors)
        back = product(gradient, weight) if context.needs_input_grad[0] else None
        return back, product(gradient.T, inputs), gradient.sum(0)
