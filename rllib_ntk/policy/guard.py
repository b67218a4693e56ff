"""The guard: where a rule or region fires and the network falls short, the closest distribution that obeys."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Condition
from rllib_ntk.core.lifting import lift, witness_for

LOGIT_RANGE = 80.0  # a lower logit is raised to this far below the top one, so that it can still be lifted


class Plan(NamedTuple):
    """What to enforce where a given set of conditions fires. Stacked, each field has a leading axis."""

    kept: np.ndarray  # [conditions]: fires, and does not conflict with those before it in the file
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
    """Which bounds can hold together depends only on which conditions fire, so each pattern is planned once."""

    def __init__(self, conditions: Sequence[Condition], cells: int) -> None:
        self.conditions, self.cells = conditions, cells
        nothing = np.zeros(len(conditions), bool)
        self._numbers, self._table = {nothing.tobytes(): 0}, _joined([self.plan(nothing).rows(None)])

    def plans(self, fired: np.ndarray) -> Plan:
        """The stacked plans for `fired` [n, conditions]."""
        numbers = self._look_up(fired)
        return self._table.rows(numbers)

    def kept(self, fired: np.ndarray) -> np.ndarray:
        """`fired`, less the conditions that lose a conflict."""
        numbers = self._look_up(fired)
        return self._table.kept[numbers]

    def _look_up(self, fired: np.ndarray) -> np.ndarray:
        keys = [pattern.tobytes() for pattern in fired]
        if new := {key: fired[row] for row, key in enumerate(keys) if key not in self._numbers}:
            self._table = _joined([self._table, *(self.plan(pattern).rows(None) for pattern in new.values())])
            self._numbers.update(zip(new, count(len(self._numbers))))
        return np.array([self._numbers[key] for key in keys], int)

    def plan(self, fired: np.ndarray) -> Plan:
        """Take the conditions in file order, and keep each one that can hold with those kept so far."""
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


def _joined(stacks: Sequence[Plan]) -> Plan:
    width = max(1, *(plans.targets.shape[1] for plans in stacks))
    return Plan(*map(np.concatenate, zip(*(_padded(plans, width) for plans in stacks), strict=True)))


def _padded(plans: Plan, width: int) -> Plan:
    if not (missing := width - plans.targets.shape[1]):
        return plans
    ends = (0, 0), (0, missing)
    return plans._replace(sets=np.pad(plans.sets, (*ends, (0, 0))), targets=np.pad(plans.targets, ends))


def masked_softmax(logits: Any, allowed: Any, xp: Any = np) -> Any:
    top = xp.amax(xp.where(allowed, logits, -1e300), -1)[:, None]
    weights = xp.exp((logits - top).clip(-LOGIT_RANGE, 0)) * allowed
    return weights / weights.sum(-1)[:, None]


def guarded(logits: np.ndarray, plans: Plan) -> Guarded:
    """Guard float64 cell logits [n, cells]. Where every bound holds already this is their softmax."""
    p, tight = lift(masked_softmax(logits, plans.allowed), plans.sets, plans.targets, plans.witness)
    return Guarded(p, tight, tight.any(1) | ~plans.allowed[np.arange(len(p)), logits.argmax(1)])
