"""Count how often a policy meets each rule and region on the states that it is shown."""

from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Condition
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy

TOLERANCE = 1e-4  # in probability
BOX_SAMPLES = 4096  # per region
_NUMBERS_AT_ONCE = 1_000_000


class Compliance:
    """The network alone meets `at_least: 1` where it reaches 0.99, since no softmax reaches 1."""

    def __init__(self, policy: Policy, tolerance: float = TOLERANCE) -> None:
        self.policy, self.problem, self.tolerance = policy, policy.problem, tolerance
        count = len(self.problem.conditions)
        self.states, self.conflicts, self.network, self.guarded, self.broken = np.zeros((5, count), int)
        self.worst: list[dict[str, Any] | None] = [None] * count

    def watch(self, rollout: Rollout) -> None:
        self.add(rollout.observations[rollout.fired.any(1)])

    def add(self, states: np.ndarray) -> None:
        rows = max(1, _NUMBERS_AT_ONCE // self.problem.cells.count)
        for start in range(0, len(states), rows):
            self._count(states[start : start + rows])

    def _count(self, states: np.ndarray) -> None:
        fired = self.problem.fired(states)
        kept = self.policy.guard.kept(fired)
        bare, guarded = (self.policy.cell_probabilities(states, guard) for guard in (False, True))
        self.states += fired.sum(0)
        self.conflicts += (fired & ~kept).sum(0)
        for index, condition in enumerate(self.problem.conditions):
            here = fired[:, index]
            p = bare[here] @ condition.cells
            margins, undisputed = _margins(condition, p, MASK_TAUGHT_TO), kept[here, index]
            met = margins >= -self.tolerance
            self.network[index] += met.sum()
            self.broken[index] += (undisputed & ~met).sum()
            self.guarded[index] += (
                _margins(condition, guarded[here] @ condition.cells, 1) >= -TOLERANCE
            ).sum()
            if undisputed.any():
                row = np.where(undisputed, margins, np.inf).argmin()
                self._keep_if_worse(index, states[here][row], float(margins[row]))

    def _keep_if_worse(self, index: int, state: np.ndarray, margin: float) -> None:
        worst = self.worst[index]
        if worst is None or margin < worst["margin"]:
            self.worst[index] = {"state": self.problem.describe_state(state), "margin": margin}

    def figures(self, index: int) -> dict[str, Any]:
        """Shares are of all states where it fired. `broken` and `worst` leave out those where it lost a conflict."""
        states = int(self.states[index])
        return {
            "states": states,
            "conflicts": int(self.conflicts[index]),
            "broken": int(self.broken[index]),
            "network_share": int(self.network[index]) / states if states else None,
            "guarded_share": int(self.guarded[index]) / states if states else None,
            "worst": self.worst[index],
        }


def box_figures(policy: Policy, index: int, tolerance: float, rng: np.random.Generator) -> dict[str, Any]:
    """A region's figures on uniform draws from it, most of which no episode visits."""
    problem, compliance = policy.problem, Compliance(policy, tolerance)
    count = max(1, min(BOX_SAMPLES, _NUMBERS_AT_ONCE // problem.observations.size))
    compliance.add(states_in(problem, problem.conditions[index], count, rng))
    return compliance.figures(index)


def _margins(condition: Condition, p: np.ndarray, for_mask: float) -> np.ndarray:
    if condition.target == 1:
        return p - for_mask
    return -abs(p - condition.target) if condition.equal else p - condition.target
