"""Gradient steps on flat weights, so that summing over learners, clipping and stepping are one operation each."""

from typing import Any

import torch
from torch import Tensor, nn

from rllib_ntk.core.kernel import flat_weights, trainable
from rllib_ntk.core.team import Team

MAX_GRADIENT_NORM = 0.5


class Optimiser:
    """Steps one module, whose weights become views of a single vector."""

    def __init__(self, module: nn.Module, kind: str, lr: float) -> None:
        self.weights, self.clips = trainable(module), kind != "sgd"
        self.flat = nn.Parameter(flat_weights(module))
        self.gradient = self.flat.grad = torch.zeros_like(self.flat)
        for weight, part in zip(
            self.weights, self.flat.data.split([w.numel() for w in self.weights]), strict=True
        ):
            weight.data = part.view_as(weight)
        self.torch_optimiser: torch.optim.Optimizer = {
            "adam": lambda: torch.optim.Adam([self.flat], lr, eps=1e-6, fused=True),
            "adamw": lambda: torch.optim.AdamW([self.flat], lr, eps=1e-6, fused=True),
            "rmsprop": lambda: torch.optim.RMSprop([self.flat], lr, eps=1e-6),
            "sgd": lambda: torch.optim.SGD([self.flat], lr),
        }[kind]()

    def differentiate(self, loss: Tensor, team: Team) -> Tensor:
        """Set `gradient` to that of the learners' summed losses."""
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return team.sum(torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient))

    def slow_to(self, share: float) -> None:
        """Step at this share of the learning rate."""
        self.torch_optimiser.param_groups[0]["lr"] = share * self.torch_optimiser.defaults["lr"]

    def step(self) -> None:
        if self.clips:
            self.gradient *= (MAX_GRADIENT_NORM / self.gradient.norm()).clamp_(max=1)
        self.torch_optimiser.step()

    def state(self) -> dict[str, Any]:
        """The moments only: the learning rate belongs to the config, where a tuner may change it."""
        return {
            name: value.cpu().numpy().copy()
            for name, value in self.torch_optimiser.state.get(self.flat, {}).items()
        }

    def load_state(self, state: dict[str, Any]) -> None:
        moments = {0: {name: torch.tensor(value) for name, value in state.items()}} if state else {}
        self.torch_optimiser.load_state_dict(self.torch_optimiser.state_dict() | {"state": moments})
