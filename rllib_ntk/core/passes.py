"""Forward and back through a stack of linear layers, by hand.

Autograd takes twice the memory, and on a small network more time than the arithmetic does.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.core.weights import trainable

_ELEMENTWISE = (
    nn.ReLU,
    nn.Tanh,
    nn.Sigmoid,
    nn.GELU,
    nn.SiLU,
    nn.ELU,
    nn.LeakyReLU,
    nn.Softplus,
    nn.Identity,
)
_NUMPY_PAYS_FROM = 500_000  # multiplications


class Factor(NamedTuple):
    """One layer's part of a Jacobian: row i is the outer product of `gradients[i]` and `inputs[i]`."""

    inputs: Tensor
    gradients: Tensor
    bias: bool


def linear_stack(network: nn.Module) -> list[nn.Module] | None:
    """The network's layers in order if its kernel factors, else None."""
    layers = list(_unnested(network))
    linear = [layer for layer in layers if type(layer) is nn.Linear]
    weights = [weight for layer in linear for weight in (layer.weight, layer.bias) if weight is not None]
    plain = all(
        type(layer) is nn.Linear or (type(layer) in _ELEMENTWISE and not getattr(layer, "inplace", False))
        for layer in layers
    )
    # Comparing with `trainable` rules out weights that are shared, frozen or reparametrised.
    return layers if plain and list(map(id, weights)) == list(map(id, trainable(network))) else None


def _unnested(network: nn.Module) -> Iterator[nn.Module]:
    if type(network) is nn.Sequential:
        for layer in network:
            yield from _unnested(layer)
    else:
        yield network


@torch.no_grad()
def forward(layers: Sequence[nn.Module], inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Factor]]]:
    """The outputs, and the pass back from a gradient in them."""
    linear = [depth for depth, layer in enumerate(layers) if type(layer) is nn.Linear]
    hidden, seen, pull_backs = inputs.detach(), [], []
    pull_back: Callable[[Tensor], Tensor]
    for depth, layer in enumerate(layers):
        seen.append(hidden)
        if type(layer) is nn.Linear:
            weight, bias = layer.weight.detach(), layer.bias
            hidden, pull_back = product(hidden, weight.T), partial(product, right=weight)
            if bias is not None:
                hidden += bias
        elif type(layer) is nn.ReLU and depth - 1 in linear and depth + 1 in linear:
            hidden, pull_back = hidden.relu_(), partial(zero_where_off, output=hidden)
        else:
            hidden, pull_back = with_pull_back(layer, hidden)
        pull_backs.append(pull_back)

    def backward(gradient: Tensor) -> list[Factor]:
        factors = []
        for depth in reversed(range(linear[0], len(layers))):
            if depth in linear:
                factors.append(Factor(seen[depth], gradient, layers[depth].bias is not None))
            if depth > linear[0]:
                gradient = pull_backs[depth](gradient)
        return factors[::-1]

    return hidden, backward


def zero_where_off(gradient: Tensor, output: Tensor) -> Tensor:
    """ReLU's backward pass, in place."""
    return torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)


@torch.enable_grad()
def with_pull_back(
    function: Callable[[Tensor], Tensor], inputs: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The function's value, and the map from a gradient in that value to the gradient in `inputs`."""
    inputs = inputs.detach().requires_grad_()
    outputs = function(inputs)
    return outputs.detach(), lambda gradient: torch.autograd.grad(outputs, inputs, gradient)[0]


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, for matrices outside autograd.

    NumPy computes only half of a symmetric product, and on AMD's processors its BLAS is twice as fast as torch's.
    """
    rows, columns = left.shape[0], right.shape[1]
    if rows * right.numel() < _NUMPY_PAYS_FROM or not left.is_cpu:
        return left @ right
    result = left.new_empty(rows, columns)
    with np.errstate(all="ignore"):  # as quiet as torch: callers look for weights that are not finite
        np.matmul(left.numpy(), right.numpy(), out=result.numpy())
    return result
