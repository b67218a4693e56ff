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

    def __init__(self, policy: Policy, tolerance: float = TOLERANCE, deterministic: bool = False) -> None:
        self.policy, self.problem, self.tolerance = policy, policy.problem, tolerance
        self.deterministic, count = deterministic, len(self.problem.conditions)
        self.states, self.conflicts, self.network, self.guarded, self.broken, self.unheld = np.zeros(
            (6, count), int
        )
        self.worst: list[dict[str, Any] | None] = [None] * count
        self.steps, self.breaches = (
            0,
            np.zeros(len(self.problem.counted), int),
        )  # of each `require`, and the mask
        self.first_breach: dict[int, str] = {}

    def watch(self, rollout: Rollout) -> None:
        self.steps, self.breaches = self.steps + len(rollout), self.breaches + rollout.broken.sum(0)
        for column in np.flatnonzero(rollout.broken.any(0)).tolist():
            state = rollout.observations[rollout.broken[:, column].argmax()]
            self.first_breach.setdefault(column, self.problem.describe_state(state))
        rows = rollout.fired.any(1)
        self.add(rollout.observations[rows], rollout.masks[rows], rollout.kept[rows])

    def add(
        self, states: np.ndarray, masks: np.ndarray | None = None, kept: np.ndarray | None = None
    ) -> None:
        """`kept` [n, conditions] is which won their conflicts, where that is known from the steps taken."""
        rows = max(1, _NUMBERS_AT_ONCE // self.problem.cells.count)
        for start in range(0, len(states), rows):
            self._count(
                *(each if each is None else each[start : start + rows] for each in (states, masks, kept))
            )

    def _count(self, states: Any, masks: Any, kept: Any) -> None:
        fired, policy = self.problem.fired(states), self.policy
        kept = policy.guard.kept(fired, policy.guard.legal(states, fired, masks)) if kept is None else kept
        bare, guarded = (
            policy.cell_probabilities(states, on, masks, self.deterministic) for on in (False, True)
        )
        self.states += fired.sum(0)
        self.conflicts += (fired & ~kept).sum(0)
        for index, condition in enumerate(self.problem.conditions):
            here = fired[:, index]
            p = bare[here] @ condition.cells
            margins, undisputed = _margins(condition, p, MASK_TAUGHT_TO), kept[here, index]
            met = margins >= -self.tolerance
            self.network[index] += met.sum()
            self.broken[index] += (undisputed & ~met).sum()
            held = (_margins(condition, guarded[here] @ condition.cells, 1) >= -TOLERANCE) & undisputed
            self.guarded[index] += held.sum()
            self.unheld[index] += (undisputed & ~held).sum()
            if undisputed.any():
                row = np.where(undisputed, margins, np.inf).argmin()
                self._keep_if_worse(index, states[here][row], float(margins[row]))

    def _keep_if_worse(self, index: int, state: np.ndarray, margin: float) -> None:
        worst = self.worst[index]
        if worst is None or margin < worst["margin"]:
            self.worst[index] = {"state": self.problem.describe_state(state), "margin": margin}

    def figures(self, index: int) -> dict[str, Any]:
        """Shares are of all states where it fired. `broken` and `worst` leave out those where it lost a conflict.

        So does `unheld`, which counts those where even the guarded action misses it, as a deterministic one can.
        """
        states = int(self.states[index])
        return {
            "states": states,
            "conflicts": int(self.conflicts[index]),
            "broken": int(self.broken[index]),
            "unheld": int(self.unheld[index]),
            "network_share": int(self.network[index]) / states if states else None,
            "guarded_share": int(self.guarded[index]) / states if states else None,
            "worst": self.worst[index],
        }


def box_figures(like: Compliance, index: int, rng: np.random.Generator) -> dict[str, Any]:
    """A region's figures on uniform draws from it, most of which no episode visits."""
    problem, compliance = like.problem, Compliance(like.policy, like.tolerance, like.deterministic)
    count = max(1, min(BOX_SAMPLES, _NUMBERS_AT_ONCE // problem.observations.size))
    compliance.add(states_in(problem, problem.conditions[index], count, rng))
    return compliance.figures(index)


def _margins(condition: Condition, p: np.ndarray, for_mask: float) -> np.ndarray:
    if condition.target == 1:
        return p - for_mask
    return -abs(p - condition.target) if condition.equal else p - condition.target
