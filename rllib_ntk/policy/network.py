"""The policy's network: an encoder, then a stack of linear layers or the user's own module."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from rllib_ntk.constraints.callables import Call
from rllib_ntk.core.passes import linear_stack
from rllib_ntk.core.wide_layers import is_wide, through
from rllib_ntk.errors import InputError
from rllib_ntk.policy.convolutions import convolutions
from rllib_ntk.policy.encoder import Encoder
from rllib_ntk.spaces.observations import Image, ObservationLayout

MAX_WEIGHTS = 500_000_000
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


@dataclass(frozen=True)
class Architecture:
    """What it takes to build the network again. The fields are the `algorithm` settings of the same names."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    network: str | None = None
    rbf: int | None = None
    initialisation: str = "uniform_policy"
    precision: str = "float32"
    convolutions: bool | None = False


class Network(nn.Module):
    """Raw flat observations in; logits, or the means of a Gaussian in half-widths of the action space, out."""

    def __init__(self, layout: ObservationLayout, outputs: int, architecture: Architecture) -> None:
        super().__init__()
        dtype = getattr(torch, architecture.precision)
        reads_images = architecture.convolutions and not (architecture.network or architecture.rbf)
        self.encoder = Encoder(layout, architecture.rbf, dtype, layout.images if reads_images else [])
        build = _users_own if architecture.network else partial(_layers, images=self.encoder.images)
        # In eval mode throughout: a bound on a probability means nothing under dropout or batch statistics.
        self.mlp = build(self.encoder.size, outputs, architecture).to(dtype).eval()
        self._layers = linear_stack(self.mlp)
        self._has_wide_layers = any(map(is_wide, self._layers or ()))

    def forward(self, flat: Tensor) -> Tensor:
        return self.mlp(self.encoder.forward(flat))

    def in_training(self, inputs: Tensor) -> Tensor:
        """`mlp` of a minibatch of encoded `inputs`."""
        return (
            through(self._layers or (), inputs)
            if self._has_wide_layers and inputs.is_cpu
            else self.mlp(inputs)
        )

    def first_layer(self) -> tuple[Tensor, Tensor] | None:
        """The weight and bias that can absorb a change of the input scaling, if there are such."""
        first = next(iter(self._layers or ()), None)
        return (first.weight, first.bias) if isinstance(first, nn.Linear) and first.bias is not None else None


def _layers(inputs: int, outputs: int, architecture: Architecture, images: list[Image]) -> nn.Module:
    first, inputs = convolutions(images, inputs) if images else (None, inputs)
    shapes = list(pairwise([inputs, *architecture.hidden, outputs]))
    if sum(rows * columns for rows, columns in shapes) > MAX_WEIGHTS:
        raise InputError(
            f"algorithm.hidden: {list(architecture.hidden)} makes over {MAX_WEIGHTS:,} weights. Use fewer."
        )
    linear = [nn.Linear(*shape) for shape in shapes]
    if architecture.initialisation == "uniform_policy":
        for layer in linear:
            nn.init.orthogonal_(layer.weight, gain=0.01 if layer is linear[-1] else 2**0.5)
        nn.init.zeros_(linear[-1].bias)
    activation = ACTIVATIONS[architecture.activation]
    inner = (part for layer in linear[:-1] for part in (layer, activation()))
    return nn.Sequential(*[first] if first else [], *inner, linear[-1])


def _users_own(inputs: int, outputs: int, architecture: Architecture) -> nn.Module:
    call = f"algorithm.network: {architecture.network}({inputs}, {outputs})"
    try:
        build = Call(str(architecture.network)).load()
    except InputError as error:
        raise InputError(f"algorithm.network: {error}") from None
    try:
        module = build(inputs, outputs)
        shape = tuple(module.float().eval()(torch.zeros(2, inputs)).shape)
    except Exception as error:
        raise InputError(
            f"{call} must give a torch module that takes [n, {inputs}]; it raised {error!r}."
        ) from error
    if shape != (2, outputs):
        raise InputError(
            f"{call} must map [n, {inputs}] to [n, {outputs}], and gave {list(shape)} for n = 2."
        )
    return module
