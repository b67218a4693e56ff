"""Gradient steps on flat weights, so that summing over learners, clipping and stepping are one operation each.

They use torch's functional forms: its optimiser classes import its compiler, which takes over a second.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rllib_ntk.core.weights import flat_zeros, on_host

MAX_GRADIENT_NORM, EPSILON = 0.5, 1e-6
PIECE_NUMBERS = 1_000_000
_ADAMS = ("exp_avg", "exp_avg_sq")
_MOMENTS = {"adam": _ADAMS, "adamw": _ADAMS, "rmsprop": ("square_avg",), "sgd": ()}


def piece_rows(widths: Sequence[int], device: torch.device) -> int:
    """On a CPU a network with wide layers takes a minibatch in pieces, whose activations stay in the cache."""
    return max(32, PIECE_NUMBERS // max(widths)) if device.type == "cpu" else 2**31


class Optimiser:
    """Steps `weights`, which become views of a single vector. The other hyperparameters are torch's defaults."""

    def __init__(self, weights: Sequence[nn.Parameter], kind: str, lr: float, clips: bool = True) -> None:
        self.kind, self.lr, self.max_norm = kind, lr, MAX_GRADIENT_NORM if clips and kind != "sgd" else None
        self.weights = list(weights)
        self.flat, views = flat_zeros(weights)
        for weight, view in zip(weights, views, strict=True):
            weight.data = view.copy_(weight.data)
        self.moments = {name: torch.zeros_like(self.flat) for name in _MOMENTS[kind]}
        if self.moments:
            self.moments["step"] = self.flat.new_zeros((), dtype=torch.float32)

    def gradient(self, loss: Tensor) -> Tensor:
        """Of `loss` in the weights, flat."""
        parts = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    def step(self, gradient: Tensor, share: float = 1.0) -> None:
        """Down `gradient`, which this may overwrite, at a `share` of the learning rate."""
        lr = share * self.lr
        if self.max_norm:
            gradient /= (torch.linalg.vector_norm(gradient) / self.max_norm).clamp_(min=1)
        if self.kind == "sgd":
            self.flat.sub_(gradient, alpha=lr)
            return
        *moments, steps = ([moment] for moment in self.moments.values())
        shared: dict[str, Any] = {"state_steps": steps, "lr": lr, "eps": EPSILON, "maximize": False}
        if self.kind == "rmsprop":
            shared |= {"alpha": 0.99, "weight_decay": 0, "momentum": 0, "centered": False, "foreach": False}
            rmsprop([self.flat], [gradient], moments[0], [], [], **shared)
            return
        decays = self.kind == "adamw"
        shared |= {"weight_decay": 0.01 * decays, "decoupled_weight_decay": decays, "amsgrad": False}
        adam(
            [self.flat], [gradient], moments[0], moments[1], [], fused=True, beta1=0.9, beta2=0.999, **shared
        )

    def state(self) -> dict[str, Any]:
        """The moments only: the learning rate belongs to the config, where a tuner may change it."""
        return on_host(self.moments)

    def load_state(self, state: dict[str, Any]) -> None:
        """An empty state is that before the first step."""
        for name, moment in self.moments.items():
            moment.copy_(torch.tensor(state[name] if state else 0))
