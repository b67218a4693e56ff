"""A network's weights as one flat vector, in the order of `trainable`."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.transfers import download


def trainable(network: nn.Module) -> list[nn.Parameter]:
    """The weights that training may change, in the order of every flat vector."""
    return [weight for weight in network.parameters() if weight.requires_grad]


def flat_weights(network: nn.Module) -> Tensor:
    """A copy of the trainable weights, as one vector."""
    return torch.cat([weight.detach().reshape(-1) for weight in trainable(network)])


def flat_zeros(weights: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A vector with room for `weights`, and a view of it in the shape of each."""
    flat = weights[0].new_zeros(sum(weight.numel() for weight in weights))
    return flat, _views(flat, weights)


@torch.no_grad()
def move_weights(network: nn.Module, change: Tensor) -> None:
    """Add a flat `change` to the weights."""
    for weight, part in _split(network, change):
        weight += part


@torch.no_grad()
def set_weights(network: nn.Module, weights: Tensor) -> None:
    """The inverse of `flat_weights`."""
    for weight, part in _split(network, weights):
        weight.copy_(part)


def _split(network: nn.Module, flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    weights = trainable(network)
    return zip(weights, _views(flat, weights), strict=True)


def _views(flat: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


def arrays_of(network: nn.Module) -> dict[str, np.ndarray]:
    """A copy of its weights and buffers, by name."""
    return on_host(network.state_dict())


def on_host(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """A copy of each."""
    return dict(zip(tensors, download(*tensors.values()), strict=True))


def load_arrays(network: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    """The inverse of `arrays_of`."""
    network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
