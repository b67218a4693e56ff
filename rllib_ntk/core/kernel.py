"""The neural tangent kernel of one scalar per state.

With g_i = f(network(x_i)) and J its Jacobian in the weights, a `Tangent` gives K = J Jᵀ, Jᵀc and J v.
For a stack of linear layers with inputs A and output gradients D,

    K = Σ_layers (A Aᵀ + 1) ∘ (D Dᵀ),    Jᵀc = (c ∘ D)ᵀ A,

so J is never formed. Any other network goes through `torch.func`. Both paths need rows that do not
interact: no batch statistics, no dropout. Weight vectors are flat, in the order of `trainable`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
_BLOCK_ROWS = 64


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


def linearise(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    layers = linear_stack(network)
    if layers is None:
        return linearise_general(network, inputs, scalar)
    seen, produced = [], []
    with torch.enable_grad():
        hidden = inputs.detach()
        for layer in layers:
            if isinstance(layer, nn.Linear):
                seen.append((hidden.detach(), layer.bias is not None))
                hidden = layer(hidden)
                produced.append(hidden)
            else:
                hidden = layer(hidden)
        values = scalar(hidden)
        gradients = torch.autograd.grad(values.sum(), produced)
    return Tangent(
        values.detach(), [Factor(a, d, bias) for (a, bias), d in zip(seen, gradients, strict=True)]
    )


def linearise_general(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    """For any network: the Jacobian itself, held as a single factor."""
    with torch.no_grad():
        outputs = network(inputs)
    with torch.enable_grad():
        values = scalar(outputs.requires_grad_())
        (slopes,) = torch.autograd.grad(values.sum(), outputs)
    weights = {name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad}

    def one_row(weights: dict[str, Tensor], state: Tensor, slope: Tensor) -> Tensor:
        return torch.func.functional_call(network, weights, (state[None],))[0] @ slope

    if len(inputs):
        rows = torch.func.vmap(torch.func.grad(one_row), in_dims=(None, 0, 0))(weights, inputs, slopes)
        jacobian = torch.cat([row.reshape(len(inputs), -1) for row in rows.values()], dim=1)
    else:
        jacobian = outputs.new_zeros(0, sum(weight.numel() for weight in weights.values()))
    return Tangent(values.detach(), [Factor(jacobian, jacobian.new_ones(len(inputs), 1), bias=False)])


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
    """left rightᵀ. On a CPU, a large symmetric product is computed on one side of its diagonal only."""
    count, width = left.shape
    if left is not right or not left.is_cpu or count < 2 * _BLOCK_ROWS or width < 2 * _BLOCK_ROWS:
        return left @ right.T
    product = left.new_empty(count, count)
    step = max(_BLOCK_ROWS, count // 8)
    for start in range(0, count, step):
        end = start + step
        product[start:end, :end] = block = left[start:end] @ left[:end].T
        product[:start, start:end] = block[:, :start].T
    return product
