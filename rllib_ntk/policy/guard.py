"""The guard: where a rule or region fires and the network falls short, the closest distribution that obeys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.priority import feasible_point, lower_bounds, needed, winners
from rllib_ntk.constraints.problem import Condition
from rllib_ntk.core.kl_projection import kl_project

LOGIT_RANGE = 80.0  # a lower logit is raised to this far below the top one, so that it can still be lifted
MASK_TAUGHT_TO = 0.99  # no softmax reaches 1, so a network that gets this far counts as obeying a mask
CACHED_PATTERNS, CACHED_NUMBERS = 4096, 4_000_000


class ActiveSet(NamedTuple):
    """What to enforce where a given set of conditions fires. Stacked, each field has a leading axis."""

    kept: np.ndarray  # [conditions]: fires, and does not conflict with those that outrank it
    allowed: np.ndarray  # [cells]: what the exact masks leave
    sets: np.ndarray  # [bounds, cells] of 0 and 1
    targets: np.ndarray  # [bounds]; 0 is padding
    feasible: np.ndarray  # [cells]: a distribution that meets them all

    def rows(self, index: Any) -> "ActiveSet":
        return ActiveSet(*(field[index] for field in self))


class Guarded(NamedTuple):
    """The guard's distributions, which bounds they meet with equality, and where it changed anything."""

    probabilities: np.ndarray  # [n, cells]
    tight: np.ndarray  # [n, bounds]
    acted: np.ndarray  # [n]


class Guard:
    """Which bounds can hold together depends only on which conditions fire, so each pattern's active set is cached.

    Any number of threads may share it: the cache only maps a pattern to its active set, which is never changed.
    """

    def __init__(self, conditions: Sequence[Condition], cells: int) -> None:
        self.conditions, self.cells = conditions, cells
        self._cache: dict[bytes, ActiveSet] = {}
        self._capacity = max(16, min(CACHED_PATTERNS, CACHED_NUMBERS // (len(conditions) + 4 * cells)))

    def active_sets(self, fired: np.ndarray) -> ActiveSet:
        """The stacked active sets for `fired` [n, conditions]."""
        active_sets, numbers = self._look_up(fired)
        width = max(1, *(len(found.targets) for found in active_sets))
        sets, targets = np.zeros((len(active_sets), width, self.cells)), np.zeros((len(active_sets), width))
        for row, found in enumerate(active_sets):
            sets[row, : len(found.targets)], targets[row, : len(found.targets)] = found.sets, found.targets
        kept, allowed, _, _, feasible = zip(*active_sets, strict=True)
        return ActiveSet(np.array(kept), np.array(allowed), sets, targets, np.array(feasible)).rows(numbers)

    def kept(self, fired: np.ndarray) -> np.ndarray:
        """`fired`, less the conditions that lose a conflict."""
        active_sets, numbers = self._look_up(fired)
        return np.array([found.kept for found in active_sets])[numbers]

    def _look_up(self, fired: np.ndarray) -> tuple[list[ActiveSet], np.ndarray]:
        """The active sets of the distinct patterns, and which of them each row has."""
        patterns: dict[bytes, int] = {}
        numbers = np.array([patterns.setdefault(row.tobytes(), len(patterns)) for row in fired], int)
        return [self._cached(key) for key in patterns or [bytes(len(self.conditions))]], numbers

    def _cached(self, pattern: bytes) -> ActiveSet:
        if (found := self._cache.get(pattern)) is None:
            if len(self._cache) >= self._capacity:
                self._cache = {}
            found = self._cache[pattern] = self.active_set(np.frombuffer(pattern, bool))
        return found

    def active_set(self, fired: np.ndarray) -> ActiveSet:
        """For one pattern `fired` [conditions]."""
        kept, indices = np.zeros_like(fired), np.flatnonzero(fired)
        kept[indices[winners([self.conditions[i] for i in indices.tolist()])]] = True
        if not (conditions := [self.conditions[i] for i in np.flatnonzero(kept).tolist()]):
            everything = np.ones(self.cells, bool)
            return ActiveSet(
                kept, everything, np.zeros((0, self.cells)), np.zeros(0), everything / self.cells
            )
        (sets, targets), feasible = lower_bounds(conditions), feasible_point(conditions)
        allowed, soft = sets[targets == 1].all(0), targets < 1
        sets, targets = 1.0 * (sets & allowed)[soft], targets[soft]
        (left,) = needed(np.ones((1, len(sets)), bool), sets, targets, allowed[None])
        return ActiveSet(kept, allowed, sets[left], targets[left], np.asarray(feasible))


def masked_softmax(logits: Any, allowed: Any, xp: Any = np) -> Any:
    """The softmax of `logits` [n, cells] over the cells that are `allowed`."""
    top = xp.amax(xp.where(allowed, logits, -1e300), -1)[:, None]
    weights = xp.exp((logits - top).clip(-LOGIT_RANGE, 0)) * allowed
    return weights / weights.sum(-1)[:, None]


def guarded(logits: np.ndarray, active_sets: ActiveSet) -> Guarded:
    """Guard float64 cell logits [n, cells]. Where every bound holds already this is their softmax."""
    p, tight = kl_project(
        masked_softmax(logits, active_sets.allowed),
        active_sets.sets,
        active_sets.targets,
        active_sets.feasible,
    )
    acted = np.asarray(tight.any(1))
    if not active_sets.allowed.all():
        acted |= masked_softmax(logits, True).sum(1, where=active_sets.allowed) < MASK_TAUGHT_TO
    return Guarded(p, tight, acted)
