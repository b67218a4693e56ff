"""What a run's training saw that bears on later verdicts."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rllib_ntk.evaluate.playing import Played


@dataclass(frozen=True)
class History:
    """Empty for a policy whose training is not known."""

    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of its episodes
    costs: dict[str, np.ndarray] = field(default_factory=dict)  # of the same, by budget
    info_seen: frozenset[str] = frozenset()
    env_steps: int = 0
    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    hurried: bool = False  # it was stopped by the clock

    def including(self, played: Played, budgets: list[str]) -> Self:
        """With what these further episodes have shown of the costs."""
        costs = {
            name: np.append(self.costs.get(name, ()), column)
            for name, column in zip(budgets, played.costs.T, strict=True)
        }
        return replace(self, costs=costs, info_seen=self.info_seen | played.info_seen)
