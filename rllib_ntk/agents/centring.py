"""Taking a constant off every step's reward and costs, where that changes no advantage."""

from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem


class Centring:
    """While all episodes end alike, a constant is the same to every policy. A large one would drown the rest."""

    def __init__(self, problem: Problem) -> None:
        self.plain = [limit.over != "mean" and not limit.once for limit in problem.limits]
        self.centre: np.ndarray | None = None
        self.endings: list[int] = []  # up to two of the lengths seen; negative if truncated

    def after(self, rollout: Rollout) -> np.ndarray | float:
        """[1 + budgets]: the first rollout's means, or 0 once two episodes have ended differently."""
        if self.centre is None:
            self.centre = np.append(rollout.rewards.mean(), rollout.costs.mean(0) * self.plain)
        lengths = np.where(rollout.terminated, 1, -1) * (rollout.timesteps + 1)
        self.endings = sorted({*self.endings, *lengths[rollout.terminated | rollout.truncated].tolist()})[:2]
        return self.centre if len(self.endings) < 2 else 0.0

    def state(self) -> dict[str, Any]:
        return {"centre": self.centre, "endings": self.endings}

    def load_state(self, state: dict[str, Any]) -> None:
        self.centre, self.endings = state["centre"], state["endings"]
