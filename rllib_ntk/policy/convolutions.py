"""The convolutions that read an observation's images, for the policy and for its critics."""

from collections.abc import Sequence

import torch
from torch import nn

from rllib_ntk.core.passes import Branches, Planes
from rllib_ntk.spaces.observations import Image

# Channels, kernel and stride. The first is that of Mnih et al. (2013), for a side of 36 pixels or more.
LARGE, SMALL = ((16, 8, 4), (32, 4, 2)), ((16, 3, 1), (32, 3, 2))
LARGE_FROM, WIDEST = 36, 12  # further layers halve what is left until it is no wider than the latter


def convolutions(images: Sequence[Image], inputs: int) -> tuple[Branches, int]:
    """For `inputs` numbers that hold the `images`: the module, and how many it gives. The rest passes through."""
    branches = Branches([image.span for image in images], [_stack(image) for image in images], inputs)
    with torch.no_grad():
        return branches, branches(torch.zeros(1, inputs)).shape[1]


def _stack(image: Image) -> nn.Sequential:
    channels, *sides = (image.shape[2], *image.shape[:2]) if image.channels_last else image.shape
    layers: list[nn.Module] = [Planes(image.shape, image.channels_last)]
    plan = list(LARGE if min(sides) >= LARGE_FROM else SMALL)
    while plan or min(sides) > WIDEST:
        width, kernel, stride = plan.pop(0) if plan else (channels, 3, 2)
        layers += [convolution := nn.Conv2d(channels, width, kernel, stride), nn.ReLU()]
        nn.init.orthogonal_(convolution.weight, gain=2**0.5)
        channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
    return nn.Sequential(*layers, nn.Flatten())
