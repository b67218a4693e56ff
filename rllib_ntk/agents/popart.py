"""Predictions in units of their targets' running deviation, so that any scale is learned alike."""

import torch
from torch import Tensor, nn

MEMORY = 0.9  # of the targets' running moments, per update


class PopArt(nn.Module):
    """A network whose last layer absorbs each change of those units (van Hasselt et al., 2016)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(signals, dtype=torch.float64))
        self.register_buffer("deviation", torch.zeros(signals, dtype=torch.float64))

    def last_layer(self) -> tuple[Tensor, Tensor]:
        """Views of its weight and bias, with the signals along their last axis."""
        raise NotImplementedError

    @torch.no_grad()
    def standardise(self, targets: Tensor) -> Tensor:
        """Move the moments toward those of `targets` [n, signals], leave the predictions alone, and scale them."""
        memory = MEMORY * (self.deviation > 0).double()
        mean = memory * self.mean + (1 - memory) * targets.mean(0)
        variance = memory * self.deviation**2 + (1 - memory) * (targets - mean).square().mean(0)
        deviation = variance.sqrt().clamp(min=1e-3 * mean.abs())
        divisor = torch.where(deviation > 0, deviation, 1)
        # A critic that has not seen its signal vary has nothing to preserve: it starts at the new mean.
        stretch, (weight, bias) = self.deviation / divisor, self.last_layer()
        weight.mul_(stretch)
        bias.mul_(stretch).add_(torch.where(self.deviation > 0, (self.mean - mean) / divisor, 0))
        self.mean, self.deviation = mean, deviation
        return (targets - mean) / divisor
