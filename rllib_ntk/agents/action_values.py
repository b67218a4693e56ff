"""Twin critics of states and actions, each with outputs for the reward and for every cost."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rllib_ntk.agents.popart import PopArt
from rllib_ntk.policy.convolutions import convolutions
from rllib_ntk.spaces.observations import Image


class ActionValues(PopArt):
    """The ordered parts of an action are inputs. Each value of a categorical part has outputs of its own.

    Q is the mean over those parts (Seyde et al., 2023), so it never enumerates their combinations. Layer
    normalisation keeps it from running away at actions that were never tried (Ball et al., 2023).
    """

    def __init__(
        self, inputs: int, hidden: list[int], options: int, signals: int, images: Sequence[Image] = ()
    ) -> None:
        super().__init__(signals)
        self.convolutions: nn.Module | None
        self.convolutions, inputs = convolutions(images, inputs) if images else (None, inputs)
        self.shape = max(1, options), signals
        shapes = list(pairwise([inputs, *hidden, self.shape[0] * signals]))
        self.weights = [nn.Parameter(torch.zeros(2, width, outputs)) for width, outputs in shapes]
        self.biases = [nn.Parameter(torch.zeros(2, 1, outputs)) for _, outputs in shapes]
        self.registered = nn.ParameterList([*self.weights, *self.biases])
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            for each in weight, bias:
                nn.init.uniform_(each, -(weight.shape[1] ** -0.5), weight.shape[1] ** -0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """[2, n, options, signals], standardised."""
        hidden = (self.convolutions(inputs) if self.convolutions else inputs).expand(2, -1, -1)
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = layer_norm(torch.baddbmm(bias, hidden, weight), bias.shape[-1:]).relu_()
        return torch.baddbmm(self.biases[-1], hidden, self.weights[-1]).unflatten(2, self.shape)

    def first_layer(self) -> tuple[Tensor, Tensor]:
        return self.weights[0].mT, self.biases[0][:, 0]

    def last_layer(self) -> tuple[Tensor, Tensor]:
        return self.weights[-1].unflatten(2, self.shape), self.biases[-1].unflatten(2, self.shape)


def chosen(values: Tensor, options: Tensor) -> Tensor:
    """[2, n, signals], from the critics' `values` and the `options` [n, parts] that the categorical parts took."""
    if not options.shape[1]:
        return values.squeeze(2)
    return values.gather(2, options[None, :, :, None].expand(2, -1, -1, values.shape[3])).mean(2)
