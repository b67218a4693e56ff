"""A softmax over Discrete actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.guard import ActiveSet
from rllib_ntk.policy.guard_gradient import guarded_log_probabilities
from rllib_ntk.policy.heads.head import Draw, Head, OddsBound, choose, softmax
from rllib_ntk.spaces.actions import ActionLayout


class Categorical(Head):
    """The outputs are logits, and each action is a cell."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.start = problem.actions.start

    @staticmethod
    def takes(actions: ActionLayout) -> bool:
        return not actions.continuous

    def cell_logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def draw(
        self, outputs: Tensor, guarded: np.ndarray | None, rng: np.random.Generator, noise: np.ndarray
    ) -> Draw:
        cells, logp = choose(softmax(outputs.numpy().astype(np.float64)) if guarded is None else guarded, rng)
        return Draw(cells, cells, logp)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions + self.start

    def evaluate(
        self, outputs: Tensor, actions: Tensor, cells: Tensor, active: ActiveSet | None
    ) -> tuple[Tensor, Tensor]:
        logp = outputs.log_softmax(1) if active is None else guarded_log_probabilities(outputs, active)
        return logp.gather(1, cells[:, None]).view(-1), -(logp.exp() * logp).sum()

    def divergence(self, before: Tensor, after: Tensor) -> Tensor:
        return (before.softmax(1) * (before.log_softmax(1) - after.log_softmax(1))).sum(1)

    def imitation(self, outputs: Tensor, guarded: np.ndarray) -> Tensor:
        return outputs.new_tensor(np.log(guarded + 1e-12))

    def odds_bound(self, outputs: Tensor, cells: Tensor) -> OddsBound:
        """For any distribution w on the set, logsumexp(z_set) ≥ w · z + H(w). The w at `outputs` is tight there."""
        mix = outputs.masked_fill(~cells, -torch.inf).softmax(1)
        entropy = torch.special.entr(mix).sum(1)
        rivals = torch.eye(len(cells), dtype=torch.float64)[~cells]
        return mix[:, None] - rivals, lambda leads: entropy - (-leads).logsumexp(1)

    def exported(self, outputs: Any, xp: Any) -> tuple[Any, dict[str, Any]]:
        return outputs, {}
