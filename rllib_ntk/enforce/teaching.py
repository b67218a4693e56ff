"""Which states the network is corrected on: the points, a memory of flagged states, and regions' worst states."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.process_group import SOLO, ProcessGroup
from rllib_ntk.core.rows import Rows, log_odds
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.transfers import beside

EXTRA_PROBABILITY = 0.05
MAX_MEMORY_NUMBERS = 50_000_000
RECENT_STATES, RECENT_NUMBERS = 4096, 1_000_000
RECENT_STRIDE = 4  # consecutive states say much the same


def logit(p: np.ndarray) -> np.ndarray:
    """The log-odds of a probability."""
    return np.log(p) - np.log1p(-p)


def point_rows(policy: Policy) -> Rows:
    """The problem's points as hard rows, under the present input scaling."""
    points, tensor = policy.problem.points, policy.tensor
    inputs = policy.network.encoder(tensor(points.states))
    return Rows(
        inputs,
        tensor(points.sides),
        tensor(logit(points.target)),
        tensor(points.equal),
        tensor(np.ones_like(points.equal)),
    )


class Teacher:
    """Turns states where rules and regions fire into soft rows. The loser of a conflict is not taught there."""

    def __init__(self, policy: Policy, margin: float, group: ProcessGroup = SOLO, extra: float = 0) -> None:
        """`extra` is a further margin in log-odds, as far as it adds little probability: next to 1, all of it."""
        conditions = policy.problem.conditions
        self.policy, self.group = policy, group
        target = np.array([condition.target for condition in conditions], float)
        equal = np.array([condition.equal for condition in conditions], bool) & (target < 1)
        odds = logit(np.minimum(target, 1 - 1e-9)) + margin * ~equal
        taught = np.where(target < 1, odds, logit(np.array(MASK_TAUGHT_TO)))
        ceiling = logit(np.minimum(target + EXTRA_PROBABILITY, 1 - 1e-9))
        further = np.minimum(taught + extra * ~equal, ceiling)
        taught = np.maximum(taught, further)
        sides = np.array([condition.sides for condition in conditions], np.int8).reshape(
            -1, policy.problem.cells.count
        )
        self.sides, self.target, self.equal = map(policy.tensor, (sides, taught, equal))
        self._sets = torch.cat([self.sides == 1, self.sides == 0]).T

    def kept(self, states: np.ndarray) -> np.ndarray:
        """[n, conditions]: which are taught at each state."""
        return self.policy.guard.kept(self.policy.problem.fired(states))

    def misses(self, outputs: Tensor) -> Tensor:
        """[n, conditions]: how far the network is from each taught bound, in log-odds, were it to fire."""
        logits = self.policy.head.cell_logits(outputs)
        # The floor keeps both sides of a set above zero; past it, states are merely not ranked any further.
        weights = (logits - self._tops(logits.detach())).clamp(min=-60).exp()
        inside, outside = (weights @ self._sets.to(weights.dtype)).log().chunk(2, dim=1)
        shortfall = self.target.to(weights.dtype) - inside + outside
        return torch.where(self.equal, shortfall.abs(), shortfall)

    def _tops(self, logits: Tensor) -> Tensor:
        """For each cell, the highest logit of its factor. Padding repeats a cell of the same factor."""
        cells = self.policy.problem.cells
        tops = cells.padded(logits).amax(2)
        return tops if len(cells.factors) == 1 else tops[:, beside(tops, np.nonzero(cells.valid)[0])]

    def shortfall(self, outputs: Tensor, taught: Tensor) -> Tensor:
        """The hinge loss of the conditions `taught` [n, conditions], summed over the rows."""
        return (self.misses(outputs).relu() * taught).sum()

    def shortfall_at_points(self, rows: Rows) -> Tensor | float:
        """The mean hinge loss of these `point_rows`."""
        if not len(rows):
            return 0.0
        odds = log_odds(
            self.policy.head.cell_logits(self.policy.network.in_training(rows.inputs)), rows.cells
        )
        return rows.miss(odds).relu().mean().to(rows.inputs.dtype)

    @torch.no_grad()
    def worst(self, states: np.ndarray, kept: np.ndarray, count: int) -> Rows:
        """The `count` pairs of state and condition that miss by the most, as soft rows."""
        mine, encoder = self.group.shard(len(states)), self.policy.network.encoder
        misses = self.group.gather(self.misses(self.policy.outputs(states[mine])), len(states))
        state, condition = self.policy.tensor(kept).nonzero().T
        if len(state) > count:
            chosen = misses[state, condition].topk(count, sorted=False).indices
            state, condition = state[chosen], condition[chosen]
        inputs, equal = encoder(self.policy.tensor(states[state.cpu().numpy()])), self.equal[condition]
        return Rows(inputs, self.sides[condition], self.target[condition], equal, torch.zeros_like(equal))


class Memory:
    """The most recent flagged states, up to a fixed number, with the conditions taught at each.

    It also keeps a few `recent` states of any kind, to tell where the policy goes.
    """

    def __init__(self, policy: Policy, capacity: int) -> None:
        self.policy, layout = policy, policy.problem.observations
        self.capacity = max(1, min(capacity, MAX_MEMORY_NUMBERS // layout.size))
        self.states = self.recent = np.zeros((0, layout.size), layout.dtype)
        self._recent_count = max(1, min(RECENT_STATES, RECENT_NUMBERS // layout.size))
        self.kept = np.zeros((0, len(policy.problem.conditions)), bool)

    def __len__(self) -> int:
        return len(self.states)

    def visit(self, states: np.ndarray) -> None:
        """Note where the policy has been."""
        thinned = states[:: max(RECENT_STRIDE, 4 * len(states) // self._recent_count)]
        self.recent = np.concatenate([self.recent, thinned])[-self._recent_count :]

    def add(self, states: np.ndarray, kept: np.ndarray) -> None:
        """Remember those of `states` at which a condition is `kept`."""
        flagged = kept.any(1)
        self.states = np.concatenate([self.states, states[flagged]], dtype=self.states.dtype)[
            -self.capacity :
        ]
        self.kept = np.concatenate([self.kept, kept[flagged]])[-self.capacity :]

    def state(self) -> dict[str, Any]:
        return {"states": self.states, "recent": self.recent}

    def load_state(self, state: dict[str, Any]) -> None:
        """What fires where is worked out afresh, since a rule may have been edited."""
        self.states, self.kept = self.states[:0], self.kept[:0]
        self.recent = state["recent"].astype(self.states.dtype)
        self.add(state["states"], self.policy.guard.kept(self.policy.problem.fired(state["states"])))
