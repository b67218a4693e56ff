"""What there is to prove of one region or rule: at which states, and which bounds."""

from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from rllib_ntk.constraints.conditions import Box, Condition
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.core.rows import log_odds
from rllib_ntk.enforce.weak_states import weaker_states
from rllib_ntk.expressions.halfspaces import implied_halfspaces
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy

EQUAL_WITHIN = 0.05  # no network holds one probability over a whole region
DRAWS, STARTS, STEPS = 1024, 64, 10  # of the search for weak states
MAX_DOUBTFUL = 6  # earlier conditions that fire in only part of a box; each doubles the cases to look at


class Side(NamedTuple):
    """The probability of a set is at least `bound`."""

    cells: np.ndarray  # as `Bound.sides` marks them
    bound: float


def box_of(policy: Policy, condition: Condition) -> Box:
    """A region's written ends. Every other end is that of the policy's domain, since the condition fires there too."""
    low, high = policy.domain
    if condition.box is None:
        return low, high
    return np.where(condition.written[0], condition.box[0], low), np.where(
        condition.written[1], condition.box[1], high
    )


class Property:
    """A mask or an equality is `exact`: only the guard can hold it, and the property is a bound close by.

    With `yielding`, the property leaves out states where the condition loses a conflict, as training does.
    Its box must be finite. By default that is `box_of` the condition.
    """

    def __init__(self, policy: Policy, index: int, yielding: bool = True, box: Box | None = None) -> None:
        self.policy, self.index, self.yielding = policy, index, yielding
        self.problem, self.layout = policy.problem, policy.problem.observations
        self.condition = condition = self.problem.conditions[index]
        self.exact = condition.equal or condition.target == 1
        self.sides = [
            Side(each.sides, MASK_TAUGHT_TO if each.exact else each.target - EQUAL_WITHIN * condition.equal)
            for each in condition.lower_bounds()
        ]
        self.sides = [side for side in self.sides if side.bound > 0]
        self.whole = self.layout.categories > 0
        low, high = box or box_of(policy, condition)
        self.halfspaces = implied_halfspaces(condition.test, low, high)
        self.low, self.high = (end[0] for end in self.tighten(low[None], high[None]))
        self.yields_to: set[int] = set()  # the earlier conditions that it has been seen to lose to
        self._kept = cache(lambda pattern: policy.guard.kept(np.frombuffer(pattern, bool)[None])[0])
        self._fate = cache(self._possible_fates)

    def tighten(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes cut by the linear part of `when`, their ends moved inwards to values that can be observed."""
        low, high = self.halfspaces.shrink(low, high)
        return self._at_least(low), 0.0 - self._at_least(-high)

    def applies(self, states: np.ndarray) -> np.ndarray:
        """bool[n]."""
        fired = self.problem.fired(states)
        fired[:, self.index + 1 :] = False
        applies = fired[:, self.index].copy()
        if self.yielding:
            for row in np.flatnonzero(applies & fired[:, : self.index].any(1)):
                applies[row] = self._survives(fired[row])
        return applies

    def over_boxes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether it may apply somewhere in each box, and whether it must everywhere."""
        may, must = (np.array(answer) for answer in self.condition.over_boxes(low, high))
        if self.yields_to:
            earlier = [other.over_boxes(low, high) for other in self.problem.conditions[: self.index]]
            mays, musts = np.array(earlier).transpose(1, 2, 0)
            for row in np.flatnonzero(may & mays.any(1)):
                fates = self._fate(mays[row].tobytes(), musts[row].tobytes())
                may[row], must[row] = True in fates, must[row] and False not in fates
        return may, must

    def features_read(self) -> np.ndarray:
        """bool[features]: those that decide whether it applies."""
        return np.any(
            [self.problem.conditions[i].features_read() for i in (self.index, *self.yields_to)], axis=0
        )

    def room(self, states: torch.Tensor) -> torch.Tensor:
        """[n]: by how much the bare network clears the property, in log-odds."""
        logits = self.policy.head.cell_logits(self.policy.network(states)).double()
        return torch.stack(
            [
                log_odds(logits, torch.tensor(cells)) - np.log(bound / (1 - bound))
                for cells, bound in self.sides
            ]
        ).amin(0)

    def is_broken_at(self, state: np.ndarray) -> bool:
        """Asked as a user would: of the policy itself, on one state."""
        p = self.policy.cell_probabilities(state[None].astype(self.layout.dtype), guard=False)[0]
        return any(p[cells == 1].sum() < bound for cells, bound in self.sides)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` uniform draws of the states where it applies."""
        if (self.low > self.high).any():
            return np.zeros((0, self.layout.size), self.layout.dtype)
        states = states_in(self.problem, replace(self.condition, box=(self.low, self.high)), count, rng)
        return states[self.applies(states)]

    def search(self, rng: np.random.Generator) -> np.ndarray:
        """States where it applies and the network is weak: the worst of many draws, moved downhill."""
        states = self.draw(DRAWS, rng)
        with torch.no_grad():
            states = states[self.room(torch.tensor(states)).argsort()[:STARTS].numpy()]
        box = self.low, self.high
        return weaker_states(self.policy, states, box, self.room, self.applies, self.features_read(), STEPS)

    def _at_least(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            near = values.astype(self.layout.dtype)
        above = np.where(near < values, np.nextafter(near, np.inf), near)
        return np.where(self.whole, np.ceil(values), above)

    def _survives(self, fired: np.ndarray) -> bool:
        kept = self._kept(fired.tobytes())
        if not kept[self.index]:
            own = np.arange(len(kept)) == self.index
            winners = np.flatnonzero(kept).tolist()
            alone = [
                i
                for i in winners
                if not self._kept((own | (np.arange(len(kept)) == i)).tobytes())[self.index]
            ]
            self.yields_to.update(alone or winners)
        return bool(kept[self.index])

    def _possible_fates(self, may: bytes, must: bytes) -> set[bool]:
        """Whether it is kept, over every way in which the earlier conditions could fire."""
        fired = np.zeros(len(self.problem.conditions), bool)
        fired[: self.index], fired[self.index] = np.frombuffer(must, bool), True
        doubtful = np.flatnonzero(np.frombuffer(may, bool) & ~fired[: self.index])
        fates = set() if len(doubtful) <= MAX_DOUBTFUL else {True, False}
        for case in product((False, True), repeat=len(doubtful)):
            if len(fates) == 2:
                break
            fired[doubtful] = case
            fates.add(bool(self._kept(fired.tobytes())[self.index]))
        return fates
