"""One value network per signal (the reward, then each cost), evaluated together as batched products."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rllib_ntk.agents.popart import PopArt
from rllib_ntk.policy.convolutions import convolutions
from rllib_ntk.spaces.observations import Image


class Critics(PopArt):
    """V(s) for each signal. They share the convolutions that read any images."""

    def __init__(self, inputs: int, hidden: list[int], signals: int, images: Sequence[Image] = ()) -> None:
        super().__init__(signals)
        self.convolutions: nn.Module | None
        self.convolutions, inputs = convolutions(images, inputs) if images else (None, inputs)
        shapes = list(pairwise([inputs, *hidden, 1]))
        self.weights = [nn.Parameter(torch.zeros(signals, outputs, width)) for width, outputs in shapes]
        self.biases = [nn.Parameter(torch.zeros(signals, 1, outputs)) for _, outputs in shapes]
        self.registered = nn.ParameterList([*self.weights, *self.biases])
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            for matrix in weight.data:
                nn.init.orthogonal_(matrix, gain=2**0.5)
            nn.init.uniform_(bias, -0.5, 0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """[signals, n], standardised."""
        hidden = (self.convolutions(inputs) if self.convolutions else inputs).expand(
            len(self.weights[0]), -1, -1
        )
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = torch.baddbmm(bias, hidden if weight is self.weights[0] else hidden.relu_(), weight.mT)
        return hidden.squeeze(2)

    def first_layer(self) -> tuple[Tensor, Tensor]:
        return self.weights[0], self.biases[0][:, 0]

    @torch.no_grad()
    def values(self, inputs: Tensor) -> Tensor:
        """[n, signals], in the signals' own units."""
        return self.forward(inputs).T * self.deviation + self.mean

    def last_layer(self) -> tuple[Tensor, Tensor]:
        return self.weights[-1].movedim(0, 2), self.biases[-1].movedim(0, 2)
