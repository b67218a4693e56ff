"""Forward and back through a stack of linear layers, by hand.

The kernel needs each layer's inputs and output gradients, which autograd does not hand out.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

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
_LONG, _FEW = 1000, 32  # terms in each sum, and rows


class Factor(NamedTuple):
    """One layer's part of a Jacobian: row i is the outer product of `gradients[i]` and `inputs[i]`."""

    inputs: Tensor
    gradients: Tensor
    bias: bool

    def summed(self) -> list[Tensor]:
        """The sum of its rows, in the shape of the layer's weight and then of its bias."""
        weight = product(self.gradients.T, self.inputs)
        return [weight, self.gradients.sum(0)] if self.bias else [weight]


def linear_stack(network: nn.Module) -> list[nn.Module] | None:
    """The network's layers in order if its kernel factors, else None."""
    layers = list(_unnested(network))
    if not all(map(_is_plain, layers)):
        return None
    weights = [weight for layer in layers for weight in layer._parameters.values() if weight is not None]
    own = len(set(map(id, weights))) == len(weights)
    return layers if own and all(weight.requires_grad for weight in weights) else None


def _unnested(network: nn.Module) -> Iterator[nn.Module]:
    if type(network) is nn.Sequential and not (network._parameters or _is_hooked(network)):
        for layer in network:
            yield from _unnested(layer)
    else:
        yield network


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is nn.Linear:
        known = list(layer._parameters) == ["weight", "bias"]
    else:
        known = type(layer) in _ELEMENTWISE and not (layer._parameters or vars(layer).get("inplace"))
    return known and not (layer._modules or _is_hooked(layer))


def _is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@torch.no_grad()
def forward(layers: Sequence[nn.Module], inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Factor]]]:
    """The outputs, and the pass back from a gradient in them."""
    linear = [depth for depth, layer in enumerate(layers) if type(layer) is nn.Linear]
    hidden, seen, pull_backs = inputs.detach(), [], []
    pull_back: Callable[[Tensor], Tensor]
    for depth, layer in enumerate(layers):
        seen.append(hidden)
        if type(layer) is nn.Linear:
            hidden, pull_back = _affine(layer, hidden), partial(product, right=layer.weight.detach())
        elif type(layer) is nn.ReLU and depth - 1 in linear and depth + 1 in linear:
            hidden, pull_back = hidden.relu_(), partial(zero_where_off, output=hidden)
        elif type(layer) is nn.Tanh:
            hidden = hidden.tanh()
            pull_back = partial(torch.ops.aten.tanh_backward, output=hidden)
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


def _affine(layer: nn.Linear, inputs: Tensor) -> Tensor:
    weight, bias = cast("tuple[Tensor, Tensor | None]", layer._parameters.values())  # quicker than by name
    if inputs.shape[0] * weight.numel() < _NUMPY_PAYS_FROM:
        return nn.functional.linear(inputs, weight, bias)
    outputs = product(inputs, weight.detach().T)
    return outputs if bias is None else outputs.add_(bias)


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

    @torch.enable_grad()
    def pull_back(gradient: Tensor) -> Tensor:
        # Passed as `grad_outputs`, it would make torch import SymPy, which takes half a second.
        return torch.autograd.grad((outputs * gradient).sum(), inputs)[0]

    return outputs.detach(), pull_back


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, for matrices or equally long stacks of them, outside autograd.

    On AMD's processors NumPy's BLAS is twice as fast as torch's. It also computes only half of a symmetric
    product, which pays for long sums in large products. Others are taken in two parts, which hides the symmetry.
    Where torch has several threads it keeps the work, since two pools of threads would hinder each other.
    """
    (*stack, rows, terms), columns = left.shape, right.shape[-1]
    if rows * terms * columns < _NUMPY_PAYS_FROM or not left.is_cpu or torch.get_num_threads() > 1:
        return left @ right
    out = left.new_empty(*stack, rows, columns)
    a, b, result = left.numpy(), right.numpy(), out.numpy()
    hides = left.data_ptr() == right.data_ptr() and (terms < _LONG or rows < _FEW)
    with np.errstate(all="ignore"):  # as quiet as torch: callers look for weights that are not finite
        for part in (slice(rows // 2), slice(rows // 2, rows)) if hides else (slice(rows),):
            np.matmul(a[..., part, :], b, out=result[..., part, :])
    return out
