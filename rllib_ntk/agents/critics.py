"""One value network per signal (the reward, then each cost), evaluated together as batched products."""

from itertools import pairwise

import torch
from torch import Tensor, nn

MEMORY = 0.9  # of the targets' running moments, per update


class Critics(nn.Module):
    """They predict in units of their targets' running deviation, so any scale is learned alike.

    That is PopArt (van Hasselt et al., 2016).
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, hidden: list[int], signals: int) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *hidden, 1]))
        self.weights = [nn.Parameter(torch.zeros(signals, outputs, width)) for width, outputs in shapes]
        self.biases = [nn.Parameter(torch.zeros(signals, 1, outputs)) for _, outputs in shapes]
        self.registered = nn.ParameterList([*self.weights, *self.biases])
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            for matrix in weight.data:
                nn.init.orthogonal_(matrix, gain=2**0.5)
            nn.init.uniform_(bias, -0.5, 0.5)
        self.register_buffer("mean", torch.zeros(signals, dtype=torch.float64))
        self.register_buffer("deviation", torch.zeros(signals, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        """[signals, n], standardised."""
        hidden = inputs.expand(len(self.weights[0]), -1, -1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = torch.baddbmm(bias, hidden if weight is self.weights[0] else hidden.relu_(), weight.mT)
        return hidden.squeeze(2)

    def first_layer(self) -> tuple[Tensor, Tensor]:
        return self.weights[0], self.biases[0][:, 0]

    @torch.no_grad()
    def values(self, inputs: Tensor) -> Tensor:
        """[n, signals], in the signals' own units."""
        return self.forward(inputs).T * self.deviation + self.mean

    @torch.no_grad()
    def standardise(self, targets: Tensor) -> Tensor:
        """Move the running moments toward those of `targets`, leave the predictions as they are, and scale them."""
        memory = MEMORY * (self.deviation > 0).double()
        mean = memory * self.mean + (1 - memory) * targets.mean(0)
        variance = memory * self.deviation**2 + (1 - memory) * (targets - mean).square().mean(0)
        deviation = variance.sqrt().clamp(min=1e-3 * mean.abs())
        divisor = torch.where(deviation > 0, deviation, 1)
        # A critic that has not seen its signal vary has nothing to preserve: it starts at the new mean.
        stretch = (self.deviation / divisor)[:, None, None]
        self.weights[-1].mul_(stretch)
        shift = torch.where(self.deviation > 0, (self.mean - mean) / divisor, 0)
        self.biases[-1].mul_(stretch).add_(shift[:, None, None])
        self.mean, self.deviation = mean, deviation
        return (targets - mean) / divisor
