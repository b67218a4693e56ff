"""Forward and back through a stack of linear layers and convolutions, by hand.

The kernel needs each layer's inputs and output gradients, which autograd does not hand out.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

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
_PATCHED, _PATCHED_ON_GPU = 2, 512  # states: their patches are to stay in the cache, or to fill a GPU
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


class Planes(nn.Module):
    """Rows of pixels as [n, channels, height, width]."""

    def __init__(self, shape: tuple[int, ...], channels_last: bool) -> None:
        super().__init__()
        self.shape, self.channels_last = shape, channels_last

    def forward(self, rows: Tensor) -> Tensor:
        planes = rows.reshape(-1, *self.shape)
        return planes.permute(0, 3, 1, 2) if self.channels_last else planes


class Branches(nn.Module):
    """Each stack reads its own span of the inputs. Their outputs are joined, followed by the inputs that none read."""

    rest: Tensor

    def __init__(self, spans: Sequence[slice], stacks: Sequence[nn.Sequential], inputs: int) -> None:
        super().__init__()
        self.spans, self.registered, self.stacks = spans, nn.ModuleList(stacks), list(stacks)
        unread = np.arange(inputs)
        unread = np.delete(unread, np.concatenate([unread[span] for span in spans]))
        self.register_buffer("rest", torch.from_numpy(unread), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.joined(
            [stack(inputs[:, span]) for stack, span in zip(self.stacks, self.spans, strict=True)], inputs
        )

    def joined(self, outputs: list[Tensor], inputs: Tensor) -> Tensor:
        return (
            torch.cat([*outputs, inputs[:, self.rest]], 1)
            if len(outputs) > 1 or self.rest.numel()
            else outputs[0]
        )


_RESHAPING = Planes, nn.Flatten, nn.Unflatten, nn.MaxPool2d, nn.AvgPool2d


def linear_stack(network: nn.Module) -> list[nn.Module] | None:
    """The network's layers in order if its kernel factors, else None."""
    layers = list(_unnested(network))
    inner = (
        [each for stack in layers[0].stacks for each in stack]
        if layers and type(layers[0]) is Branches
        else None
    )
    if not all(map(_is_plain, layers if inner is None else inner + layers[1:])) or not _reads_rows(layers):
        return None
    weights = [weight for layer in layers for weight in layer._parameters.values() if weight is not None]
    own = len(set(map(id, weights))) == len(weights)
    return layers if own and all(weight.requires_grad for weight in weights) else None


def _reads_rows(layers: list[nn.Module]) -> bool:
    """Whether each linear layer gets one row for each state."""
    is_flat = True
    for layer in layers:
        if type(layer) is nn.Linear and not is_flat:
            return False
        flattens = type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1)
        is_flat = flattens or (is_flat and not isinstance(layer, _RESHAPING))
    return True


def _unnested(network: nn.Module) -> Iterator[nn.Module]:
    if type(network) is nn.Sequential and not (network._parameters or _is_hooked(network)):
        for layer in network:
            yield from _unnested(layer)
    else:
        yield network


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) in (nn.Linear, nn.Conv2d):
        known = list(layer._parameters) == ["weight", "bias"]
        if type(layer) is nn.Conv2d:
            known &= (
                layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
            )
    else:
        known = type(layer) in (*_ELEMENTWISE, *_RESHAPING) and not (
            layer._parameters or vars(layer).get("inplace")
        )
    return known and not (layer._modules or _is_hooked(layer))


def _is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@torch.no_grad()
def forward(layers: Sequence[nn.Module], inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Factor]]]:
    """The outputs, and the pass back from a gradient in them."""
    linear = [depth for depth, layer in enumerate(layers) if type(layer) is nn.Linear]
    weighted = [
        depth for depth, layer in enumerate(layers) if type(layer) in (nn.Linear, nn.Conv2d, Branches)
    ]
    hidden, seen, pull_backs, branches = inputs.detach(), [], [], []
    pull_back: Callable[[Tensor], Tensor]
    for depth, layer in enumerate(layers):
        seen.append(hidden)
        if type(layer) is nn.Linear:
            hidden, pull_back = _affine(layer, hidden), partial(product, right=layer.weight.detach())
        elif type(layer) is Branches:
            branches = [
                forward(list(stack), hidden[:, span])
                for stack, span in zip(layer.stacks, layer.spans, strict=True)
            ]
            hidden, pull_back = layer.joined([outputs for outputs, _ in branches], hidden), torch.clone
        elif type(layer) is nn.Conv2d:
            pull_back = partial(_back_through, layer, hidden.shape)
            hidden = layer(hidden)
        elif type(layer) is nn.ReLU and depth - 1 in weighted and depth + 1 in weighted:
            hidden, pull_back = hidden.relu_(), partial(zero_where_off, output=hidden)
        elif type(layer) is nn.Tanh:
            hidden = hidden.tanh()
            pull_back = partial(torch.ops.aten.tanh_backward, output=hidden)
        else:
            hidden, pull_back = with_pull_back(layer, hidden)
        pull_backs.append(pull_back)

    def backward(gradient: Tensor) -> list[Factor]:
        factors = []
        for depth in reversed(range(weighted[0], len(layers))):
            if depth in linear:
                factors.append(Factor(seen[depth], gradient, layers[depth].bias is not None))
            elif type(layer := layers[depth]) is nn.Conv2d:
                factors += _convolution_factors(layer, seen[depth], gradient)[::-1]
            elif type(layer) is Branches:
                parts = gradient.split([*(outputs.shape[1] for outputs, _ in branches), len(layer.rest)], 1)
                factors += [
                    each for (_, back), part in zip(branches, parts, strict=False) for each in back(part)
                ][::-1]
            if depth > weighted[0]:
                gradient = pull_backs[depth](gradient)
        return factors[::-1]

    return hidden, backward


def _back_through(layer: nn.Conv2d, shape: torch.Size, gradient: Tensor) -> Tensor:
    return conv2d_input(shape, layer.weight.detach(), gradient, layer.stride, layer.padding, layer.dilation)


def _convolution_factors(layer: nn.Conv2d, inputs: Tensor, gradient: Tensor) -> list[Factor]:
    """Its few weights act at every place, so their Jacobian is small, and is formed: one row for each state."""
    if any(layer.padding):
        inputs = nn.functional.pad(inputs, [side for side in layer.padding[::-1] for _ in range(2)])  # type: ignore[misc]
    (count, channels, *_), (_, _, *places), steps = inputs.shape, gradient.shape, inputs.stride()
    along = [
        step * size
        for sizes in (layer.stride, layer.dilation)
        for step, size in zip(steps[2:], sizes, strict=True)
    ]
    patches = inputs.as_strided(
        (count, *places, channels, *layer.kernel_size), (steps[0], *along[:2], steps[1], *along[2:])
    )
    gradient, ones = gradient.flatten(2), inputs.new_ones(count, 1)
    rows = inputs.new_empty(count, *layer.weight.flatten(1).shape)
    together = _PATCHED if inputs.is_cpu else _PATCHED_ON_GPU
    for start in range(0, count, together):
        some = slice(start, start + together)
        torch.bmm(gradient[some], patches[some].flatten(3).flatten(1, 2), out=rows[some])
    return [
        Factor(each, ones, False)
        for each in [rows.flatten(1), gradient.sum(2)][: 1 + (layer.bias is not None)]
    ]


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
