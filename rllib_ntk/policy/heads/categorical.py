"""A softmax over Discrete actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.deciding import Draw, choose
from rllib_ntk.policy.guard_gradient import guarded_log_probabilities
from rllib_ntk.policy.heads.head import Head, OddsBound, categorical_divergence, categorical_odds_bound
from rllib_ntk.spaces.actions import ActionLayout


class Categorical(Head):
    """The outputs are logits, and each action is a cell."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.start, self.valid = float(problem.actions.start), problem.cells.valid

    @staticmethod
    def takes(actions: ActionLayout) -> bool:
        return actions.single

    def cell_logits(self, outputs: Any, xp: Any = torch) -> Any:
        return outputs

    def draw(self, outputs: np.ndarray, guarded: Any, rng: np.random.Generator, noise: Any) -> Draw:
        cells, logp = choose(guarded, rng)
        return Draw(cells[:, 0], cells, logp)

    def applied(self, actions: np.ndarray) -> np.ndarray:
        return actions[:, None] + self.start

    def preference(self, outputs: Any, guarded: Any, xp: Any) -> Any:
        return guarded

    def at_mode(self, outputs: Any, chosen: Any, xp: Any) -> Any:
        return chosen + self.start

    def evaluate(
        self, outputs: Tensor, actions: Tensor, cells: Tensor, active: ActiveSet | None
    ) -> tuple[Tensor, Tensor]:
        logits = self.cell_logits(outputs)
        if active is None:
            p = (logp := logits.log_softmax(1)).exp()
        else:  # exp() is slow far below 0
            p = (logp := guarded_log_probabilities(logits[:, None], self.valid, active).squeeze(1)).softmax(1)
        return logp.gather(1, cells).view(-1), -(p * logp).sum()

    def divergence(self, before: Tensor, after: Tensor) -> Tensor:
        return categorical_divergence(before, after)

    def imitation(self, outputs: Tensor, guarded: np.ndarray) -> Tensor:
        return outputs.new_tensor(np.log(guarded + 1e-12))

    def odds_bound(self, outputs: Tensor, sides: np.ndarray) -> OddsBound:
        return categorical_odds_bound(outputs, sides == 1, sides == 0)
