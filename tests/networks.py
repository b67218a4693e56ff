"""Networks of many shapes, and their Jacobian by the slow and obvious route."""

from itertools import pairwise

import torch
from torch import nn


def stack(*widths, activation=nn.ReLU, bias=True):
    layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape, bias=bias), activation())]
    return nn.Sequential(*layers[:-1])


def convolutional(inputs, outputs):
    return nn.Sequential(
        nn.Unflatten(1, (1, inputs)),
        nn.Conv1d(1, 8, 3, padding=1),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(8 * inputs, outputs),
    )


def normalised(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, outputs))


def shared(inputs, outputs):
    twice = nn.Linear(16, 16)
    return nn.Sequential(nn.Linear(inputs, 16), twice, nn.Tanh(), twice, nn.Tanh(), nn.Linear(16, outputs))


def frozen(inputs, outputs):
    network = stack(inputs, 16, 16, outputs)
    network[0].requires_grad_(False)
    return network


def in_place(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ELU(inplace=True), nn.Linear(16, outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body, self.skip = stack(inputs, 16, outputs), nn.Linear(inputs, outputs)
        self.dropout, self.unused = nn.Dropout(0.5), nn.Linear(1, 1)

    def forward(self, inputs):
        return self.dropout(self.body(inputs)) + self.skip(inputs)


def wrong_width(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)


def jacobian(network, inputs, scalar):
    """[n, trainable weights] of `scalar(network(inputs))`, differentiated as one function of the whole batch."""
    weights = {name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad}
    parts = torch.func.jacrev(lambda w: scalar(torch.func.functional_call(network, w, (inputs,))))(weights)
    return torch.cat([part.flatten(1) for part in parts.values()], dim=1)
