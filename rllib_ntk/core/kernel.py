"""The neural tangent kernel of one scalar per state.

With g_i = f(network(x_i)) and J its Jacobian in the weights, a `Tangent` gives K = J Jᵀ, Jᵀc and J v.
For a stack of linear layers with inputs A and output gradients D,

    K = Σ_layers (A Aᵀ + 1) ∘ (D Dᵀ),    Jᵀc = (c ∘ D)ᵀ A,

so J is never formed. Any other network goes through `torch.func`. Both paths need rows that do not
interact: no batch statistics, no dropout. Weight vectors are flat, in the order of `trainable`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from rllib_ntk.core.team import SOLO, Team

Scalar = Callable[[Tensor], Tensor]
"""Maps the network's outputs [n, outputs] to one number per row."""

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
_SYMMETRY_PAYS_FROM = 64  # rows and columns


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def flat_weights(network: nn.Module) -> Tensor:
    return torch.cat([weight.detach().reshape(-1) for weight in trainable(network)])


@torch.no_grad()
def move_weights(network: nn.Module, change: Tensor) -> None:
    for weight, part in _split(network, change):
        weight += part


@torch.no_grad()
def set_weights(network: nn.Module, weights: Tensor) -> None:
    for weight, part in _split(network, weights):
        weight.copy_(part)


def _split(network: nn.Module, flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    weights = trainable(network)
    for weight, part in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        yield weight, part.view_as(weight)


@dataclass(frozen=True)
class Factor:
    """One layer's part of J: row i is the outer product of `gradients[i]` and `inputs[i]`."""

    inputs: Tensor
    gradients: Tensor
    bias: bool


@dataclass(frozen=True)
class Tangent:
    """The network's linearisation at n states."""

    values: Tensor
    factors: list[Factor]

    def kernel(self, other: "Tangent | None" = None) -> Tensor:
        """J Jᵀ, or J J_otherᵀ."""
        total = self.values.new_zeros(len(self.values), len((other or self).values))
        for mine, theirs in zip(self.factors, (other or self).factors, strict=True):
            inputs = _inner(mine.inputs, theirs.inputs)
            total.addcmul_(inputs.add_(1) if mine.bias else inputs, _inner(mine.gradients, theirs.gradients))
        return total

    def diagonal(self) -> Tensor:
        parts = [(f.inputs.square().sum(1) + f.bias) * f.gradients.square().sum(1) for f in self.factors]
        return torch.stack(parts).sum(0)

    def weight_change(self, coefficients: Tensor) -> Tensor:
        """Jᵀc."""
        parts = []
        for factor in self.factors:
            weighted = factor.gradients * coefficients[:, None]
            parts.append((weighted.T @ factor.inputs).reshape(-1))
            if factor.bias:
                parts.append(weighted.sum(0))
        return torch.cat(parts)

    def along(self, direction: Tensor) -> Tensor:
        """J v: how each value changes as the weights move along `direction`."""
        total, start = torch.zeros_like(self.values), 0
        for factor in self.factors:
            rows, columns = factor.gradients.shape[1], factor.inputs.shape[1]
            end = start + rows * columns
            change = factor.inputs @ direction[start:end].view(rows, columns).T
            if factor.bias:
                change += direction[end : end + rows]
            total += (change * factor.gradients).sum(1)
            start = end + rows * factor.bias
        return total

    def map(self, change: Callable[[Tensor], Tensor]) -> "Tangent":
        """The tangent with `change` applied to every per-row tensor."""
        factors = [Factor(change(f.inputs), change(f.gradients), f.bias) for f in self.factors]
        return Tangent(change(self.values), factors)


@torch.no_grad()
def linearise(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    """One pass forward and one back, by hand: autograd takes twice the memory, and so more time."""
    layers = linear_stack(network)
    if layers is None:
        return linearise_general(network, inputs, scalar)
    linear = [depth for depth, layer in enumerate(layers) if type(layer) is nn.Linear]
    hidden, seen, pull_backs = inputs.detach(), [], []
    pull_back: Callable[[Tensor], Tensor]
    for depth, layer in enumerate(layers):
        seen.append(hidden)
        if type(layer) is nn.Linear:
            hidden, pull_back = layer(hidden), partial(torch.mm, mat2=layer.weight)
        elif type(layer) is nn.ReLU and depth - 1 in linear and depth + 1 in linear:
            hidden, pull_back = hidden.relu_(), partial(_zero_where_off, output=hidden)
        else:
            hidden, pull_back = _with_pull_back(layer, hidden)
        pull_backs.append(pull_back)
    values, pull_back = _with_pull_back(scalar, hidden)
    gradient, factors = torch.ones_like(values), []
    for depth in reversed(range(linear[0], len(layers))):
        gradient, pull_back = pull_back(gradient), pull_backs[depth]
        if depth in linear:
            factors.append(Factor(seen[depth], gradient, layers[depth].bias is not None))
    return Tangent(values, factors[::-1])


def _zero_where_off(gradient: Tensor, output: Tensor) -> Tensor:
    """ReLU's backward pass, in place."""
    return torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)


@torch.enable_grad()
def _with_pull_back(function: Scalar, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The function's value, and the map from a gradient in that value to the gradient in `inputs`."""
    inputs = inputs.detach().requires_grad_()
    outputs = function(inputs)
    return outputs.detach(), lambda gradient: torch.autograd.grad(outputs, inputs, gradient)[0]


def linearise_general(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    """For any network: the Jacobian itself, held as a single factor."""
    with torch.no_grad():
        outputs = network(inputs)
    values, pull_back = _with_pull_back(scalar, outputs)
    slopes = pull_back(torch.ones_like(values))
    weights = {name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad}

    def one_row(weights: dict[str, Tensor], state: Tensor, slope: Tensor) -> Tensor:
        return torch.func.functional_call(network, weights, (state[None],))[0] @ slope

    if len(inputs):
        rows = torch.func.vmap(torch.func.grad(one_row), in_dims=(None, 0, 0))(weights, inputs, slopes)
        jacobian = torch.cat([row.reshape(len(inputs), -1) for row in rows.values()], dim=1)
    else:
        jacobian = outputs.new_zeros(0, sum(weight.numel() for weight in weights.values()))
    return Tangent(values, [Factor(jacobian, jacobian.new_ones(len(inputs), 1), bias=False)])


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


def team_kernel(mine: Tangent, count: int, team: Team = SOLO) -> Tensor:
    """The whole kernel of `count` states. Each learner computes the rows of its own share."""
    everyone = None if team.size == 1 else mine.map(lambda rows: team.gather(rows, count))
    return team.gather(mine.kernel(everyone), count)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """left rightᵀ. NumPy computes only half of a symmetric product, which torch cannot."""
    if left is right and left.is_cpu and min(left.shape) >= _SYMMETRY_PAYS_FROM:
        rows = left.numpy()
        return torch.from_numpy(rows @ rows.T)
    return left @ right.T
