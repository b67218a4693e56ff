"""The neural tangent kernel of one scalar per state.

With g_i = f(network(x_i)) and J its Jacobian in the weights, a `Tangent` gives K = J Jᵀ, Jᵀc and J v.
For a stack of linear layers with inputs A and output gradients D,

    K = Σ_layers (A Aᵀ + 1) ∘ (D Dᵀ),    Jᵀc = (c ∘ D)ᵀ A,

so J is never formed. Any other network goes through `torch.func`. Both paths need rows that do not
interact: no batch statistics, no dropout. Weight vectors are flat, in the order of `trainable`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import torch
from torch import Tensor, nn

from rllib_ntk.core.passes import Factor, forward, linear_stack, product, with_pull_back
from rllib_ntk.core.process_group import SOLO, ProcessGroup

type Scalar = Callable[[Tensor], Tensor]
"""Maps the network's outputs [n, outputs] to one number per row."""

_BLOCK = 1024  # states


@dataclass(frozen=True)
class Tangent:
    """The network's linearisation at n states."""

    values: Tensor
    factors: list[Factor]

    def kernel(self, other: Tangent | None = None) -> Tensor:
        """J Jᵀ, or J J_otherᵀ."""
        if other is None and len(self.values) > _BLOCK:
            return self._mirrored_kernel()
        total = self.values.new_zeros(len(self.values), len((other or self).values))
        for mine, theirs in zip(self.factors, (other or self).factors, strict=True):
            inputs = product(mine.inputs, theirs.inputs.T)
            if mine.bias:
                inputs += 1
            total.addcmul_(inputs, product(mine.gradients, theirs.gradients.T))
        return total

    def _mirrored_kernel(self) -> Tensor:
        """Only the blocks on and below the diagonal are computed."""
        total = self.values.new_empty(len(self.values), len(self.values))
        for start in range(0, len(total), _BLOCK):
            rows, earlier = slice(start, start + _BLOCK), slice(start)
            block = self.map(itemgetter(rows))
            total[rows, rows] = block.kernel()
            total[rows, earlier] = below = block.kernel(self.map(itemgetter(earlier)))
            total[earlier, rows] = below.T
        return total

    def diagonal(self) -> Tensor:
        parts = [(f.inputs.square().sum(1) + f.bias) * f.gradients.square().sum(1) for f in self.factors]
        return torch.stack(parts).sum(0)

    def weight_change(self, coefficients: Tensor) -> Tensor:
        """Jᵀc."""
        weighted = (f._replace(gradients=f.gradients * coefficients[:, None]) for f in self.factors)
        return torch.cat([part.reshape(-1) for factor in weighted for part in factor.summed()])

    def along(self, direction: Tensor) -> Tensor:
        """J v: how each value changes as the weights move along `direction`."""
        total, start = torch.zeros_like(self.values), 0
        for factor in self.factors:
            rows, columns = factor.gradients.shape[1], factor.inputs.shape[1]
            end = start + rows * columns
            block = direction[start:end].view(rows, columns)
            if rows < columns:  # through the narrower side
                total += (product(factor.inputs, block.T) * factor.gradients).sum(1)
            else:
                total += (product(factor.gradients, block) * factor.inputs).sum(1)
            if factor.bias:
                total += factor.gradients @ direction[end : end + rows]
            start = end + rows * factor.bias
        return total

    def map(self, change: Callable[[Tensor], Tensor]) -> Tangent:
        """The tangent with `change` applied to every per-row tensor."""
        factors = [Factor(change(f.inputs), change(f.gradients), f.bias) for f in self.factors]
        return Tangent(change(self.values), factors)


def linearise(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    """The values of `scalar(network(inputs))` [n], with their Jacobian in the weights, factored if it can be."""
    layers = linear_stack(network)
    if layers is None:
        return linearise_general(network, inputs, scalar)
    outputs, backward = forward(layers, inputs)
    values, pull_back = with_pull_back(scalar, outputs)
    return Tangent(values, backward(pull_back(torch.ones_like(values))))


def linearise_general(network: nn.Module, inputs: Tensor, scalar: Scalar) -> Tangent:
    """For any network: the Jacobian itself, held as a single factor."""
    with torch.no_grad():
        outputs = network(inputs)
    values, pull_back = with_pull_back(scalar, outputs)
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


def shared_kernel(mine: Tangent, count: int, group: ProcessGroup = SOLO) -> Tensor:
    """The whole kernel of `count` states. Each learner computes the rows of its own share."""
    everyone = None if group.size == 1 else mine.map(lambda rows: group.gather(rows, count))
    return group.gather(mine.kernel(everyone), count)
