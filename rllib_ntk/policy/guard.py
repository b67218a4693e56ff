"""The guard: where a rule or region fires and the network falls short, the closest distribution that obeys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Condition
from rllib_ntk.core.lifting import lift, witness_for

LOGIT_RANGE = 80.0  # a lower logit is raised to this far below the top one, so that it can still be lifted
MASK_TAUGHT_TO = 0.99  # no softmax reaches 1, so a network that gets this far counts as obeying a mask
CACHED_PLANS, CACHED_NUMBERS = 4096, 4_000_000


class Plan(NamedTuple):
    """What to enforce where a given set of conditions fires. Stacked, each field has a leading axis."""

    kept: np.ndarray  # [conditions]: fires, and does not conflict with those that outrank it
    allowed: np.ndarray  # [cells]: what the exact masks leave
    sets: np.ndarray  # [bounds, cells] of 0 and 1
    targets: np.ndarray  # [bounds]; 0 is padding
    witness: np.ndarray  # [cells]: a distribution that meets them all

    def rows(self, index: Any) -> "Plan":
        return Plan(*(field[index] for field in self))


class Guarded(NamedTuple):
    probabilities: np.ndarray  # [n, cells]
    tight: np.ndarray  # [n, bounds]
    acted: np.ndarray  # [n]


class Guard:
    """Which bounds can hold together depends only on which conditions fire, so each pattern's plan is cached.

    Any number of threads may share it: the cache only maps a pattern to a plan, and no plan is ever changed.
    """

    def __init__(self, conditions: Sequence[Condition], cells: int) -> None:
        self.conditions, self.cells = conditions, cells
        self._cache: dict[bytes, Plan] = {}
        self._capacity = max(16, min(CACHED_PLANS, CACHED_NUMBERS // (len(conditions) + 4 * cells)))

    def plans(self, fired: np.ndarray) -> Plan:
        """The stacked plans for `fired` [n, conditions]."""
        plans, numbers = self._look_up(fired)
        width = max(1, *(len(plan.targets) for plan in plans))
        sets, targets = np.zeros((len(plans), width, self.cells)), np.zeros((len(plans), width))
        for row, plan in enumerate(plans):
            sets[row, : len(plan.targets)], targets[row, : len(plan.targets)] = plan.sets, plan.targets
        kept, allowed, _, _, witness = zip(*plans, strict=True)
        return Plan(np.array(kept), np.array(allowed), sets, targets, np.array(witness)).rows(numbers)

    def kept(self, fired: np.ndarray) -> np.ndarray:
        """`fired`, less the conditions that lose a conflict."""
        plans, numbers = self._look_up(fired)
        return np.array([plan.kept for plan in plans])[numbers]

    def _look_up(self, fired: np.ndarray) -> tuple[list[Plan], np.ndarray]:
        """The plans of the distinct patterns, and which of them each row has."""
        patterns: dict[bytes, int] = {}
        numbers = np.array([patterns.setdefault(row.tobytes(), len(patterns)) for row in fired], int)
        return [self._cached(key) for key in patterns or [bytes(len(self.conditions))]], numbers

    def _cached(self, pattern: bytes) -> Plan:
        if (plan := self._cache.get(pattern)) is None:
            if len(self._cache) >= self._capacity:
                self._cache = {}
            plan = self._cache[pattern] = self.plan(np.frombuffer(pattern, bool))
        return plan

    def can_hold(self, members: Sequence[int]) -> bool:
        """Whether some distribution meets all of these conditions."""
        sets, targets = zip(*(bounds_of(self.conditions[index]) for index in members), strict=True)
        return witness_for(np.vstack(sets), np.concatenate(targets)) is not None

    def plan(self, fired: np.ndarray) -> Plan:
        """Take the conditions in order of priority, and keep each one that can hold with those kept so far."""
        kept, witness = np.zeros_like(fired), np.full(self.cells, 1 / self.cells)
        sets, targets = np.zeros((0, self.cells), bool), np.zeros(0)
        for index in np.flatnonzero(fired).tolist():
            new_sets, new_targets = bounds_of(self.conditions[index])
            trial = np.vstack([sets, new_sets]), np.append(targets, new_targets)
            if (found := witness_for(*trial)) is not None:
                kept[index], witness, (sets, targets) = True, found, trial
        allowed = sets[targets == 1].all(0)
        needed = _needed(sets & allowed, targets, allowed)
        return Plan(kept, allowed, 1.0 * (sets & allowed)[needed], targets[needed], witness)


def bounds_of(condition: Condition) -> tuple[np.ndarray, np.ndarray]:
    """A condition as lower bounds on sets: an equality is one on its set and one on the rest."""
    if condition.equal and condition.target < 1:
        return np.array([condition.cells, ~condition.cells]), np.array(
            [condition.target, 1 - condition.target]
        )
    return condition.cells[None], np.array([condition.target])


def _needed(sets: np.ndarray, targets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Leave out a bound that the masks or another bound imply: it would only slow the sweeps."""
    needed = (sets != allowed).any(1)
    for i in range(len(sets)):
        needed[i], wanted = False, needed[i]
        needed[i] = wanted and not (needed & (targets >= targets[i]) & (sets <= sets[i]).all(1)).any()
    return needed


def masked_softmax(logits: Any, allowed: Any, xp: Any = np) -> Any:
    top = xp.amax(xp.where(allowed, logits, -1e300), -1)[:, None]
    weights = xp.exp((logits - top).clip(-LOGIT_RANGE, 0)) * allowed
    return weights / weights.sum(-1)[:, None]


def guarded(logits: np.ndarray, plans: Plan) -> Guarded:
    """Guard float64 cell logits [n, cells]. Where every bound holds already this is their softmax."""
    p, tight = lift(masked_softmax(logits, plans.allowed), plans.sets, plans.targets, plans.witness)
    acted = np.asarray(tight.any(1))
    if not plans.allowed.all():
        acted |= masked_softmax(logits, True).sum(1, where=plans.allowed) < MASK_TAUGHT_TO
    return Guarded(p, tight, acted)
