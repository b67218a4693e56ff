"""The gradient of a loss that is a sum over rows, as one flat vector."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from rllib_ntk.core.passes import forward, linear_stack, pieces
from rllib_ntk.core.weights import flat_zeros, trainable

Loss = Callable[[Tensor, slice], Tensor]
"""From the network's outputs at some rows of the inputs, to those rows' part of the sum. It may read weights too."""


class Gradient:
    """In the network's weights, followed by `others`. `parts` are views of `flat`, one for each."""

    def __init__(self, network: nn.Module, others: Sequence[nn.Parameter] = ()) -> None:
        self.network, self.weights = network, [*trainable(network), *others]
        self.flat, self.parts = flat_zeros(self.weights)
        self._layers = linear_stack(network)

    def of(self, loss: Loss, inputs: Tensor, whole: bool = False) -> Tensor:
        """With `whole`, the loss gets all the rows at once, and so need not be a sum."""
        self.flat.zero_()
        for rows in pieces(() if whole else self._layers or (), inputs):
            self._add(loss, inputs, rows)
        return self.flat

    def _add(self, loss: Loss, inputs: Tensor, rows: slice) -> None:
        if self._layers is None:
            total = loss(self.network(inputs[rows]), rows)
            self._accumulate(torch.autograd.grad(total, self.weights, allow_unused=True))
            return
        outputs, backward = forward(self._layers, inputs[rows])
        total = loss(outputs.requires_grad_(), rows)
        in_outputs, *direct = torch.autograd.grad(total, [outputs, *self.weights], allow_unused=True)
        if in_outputs is not None:
            self._accumulate(part for factor in backward(in_outputs) for part in factor.summed())
        self._accumulate(direct)

    def _accumulate(self, gradients: Iterable[Tensor | None]) -> None:
        for part, gradient in zip(self.parts, gradients, strict=False):
            if gradient is not None:
                part += gradient
