"""Which rules and regions can hold together, worked out ahead, since an ONNX graph solves no linear program.

k conditions fire in 2^k patterns, but there are few largest compatible sets, and any set is compatible
exactly if it lies within one of those.
"""

import logging
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.priority import feasible_point, least_conflict, lower_bounds
from rllib_ntk.errors import InputError

MAX_SETS = 4096
MAX_CHECKS = 10_000  # most of them a linear program
OWN_WITNESSES = 4096

type Members = tuple[bool, ...]
logger = logging.getLogger("rllib_ntk")


def compatible_sets(conditions: Sequence[Bound]) -> tuple[np.ndarray, np.ndarray]:
    """Sets [m, conditions], smallest first, and for each a distribution [m, cells] that obeys all of it."""
    demands = [(condition.cells.tobytes(), condition.target, condition.equal) for condition in conditions]
    firsts, demand_of = np.unique([demands.index(demand) for demand in demands], return_inverse=True)
    largest = _Search([conditions[i] for i in firsts]).largest()[:, demand_of]
    table = sorted(_with_subsets(conditions, set(map(tuple, largest.tolist()))), key=_smallest_first)
    return np.array(table), np.array([feasible_point(_chosen(conditions, members)) for members in table])


def _with_subsets(conditions: Sequence[Bound], largest: set[Members]) -> set[Members]:
    """Conditions that share no cell have many witnesses, and where the sweeps do not converge the choice shows.

    So each such subset is listed, to get the same feasible as in the guard, as far as there is room.
    """

    def disjoint(members: Members) -> bool:
        return any(members) and not lower_bounds(_chosen(conditions, members))[0].all(0).any()

    subsets: set[Members] = set()
    for members in sorted(filter(disjoint, largest), key=_smallest_first):
        if max(len(subsets), 2 ** sum(members)) > OWN_WITNESSES:
            logger.warning(
                "Too many rules can fire together with no action in common to list each case. The exported "
                "policy meets the same bounds, but where those leave next to no room, such as 0.3 and 0.7 on "
                "disjoint actions, it may pick another distribution than load_policy does."
            )
            break
        subsets.update(filter(disjoint, product(*({False, member} for member in members))))
    return largest | subsets


def _smallest_first(members: Members) -> tuple[int, Members]:
    return sum(members), members


def _chosen(conditions: Sequence[Bound], members: Members | np.ndarray) -> list[Bound]:
    return [conditions[i] for i in np.flatnonzero(members).tolist()]


class _Search:
    """Start from the set of all conditions, and split every set that holds a conflict until none does."""

    def __init__(self, conditions: Sequence[Bound]) -> None:
        self.conditions, self.sets = conditions, np.ones((1, len(conditions)), bool)
        self._holds: dict[bytes, bool] = {}

    def largest(self) -> np.ndarray:
        for i, j in combinations(range(len(self.conditions)), 2):  # most conflicts, at little cost
            first, second = self.conditions[i], self.conditions[j]
            if first.target + second.target > 1 + 1e-6 and not (first.cells & second.cells).any():
                self._split([i, j])
        while (broken := next((row for row in self.sets if not self._hold(row)), None)) is not None:
            self._split(np.flatnonzero(broken)[least_conflict(_chosen(self.conditions, broken))].tolist())
        return self.sets

    def _hold(self, members: np.ndarray) -> bool:
        if (key := members.tobytes()) not in self._holds:
            self._refuse_past(len(self._holds), MAX_CHECKS, "combinations to check")
            self._holds[key] = feasible_point(_chosen(self.conditions, members)) is not None
        return self._holds[key]

    def _split(self, conflict: list[int]) -> None:
        holding = self.sets[:, conflict].all(1)
        others = self.sets[~holding]
        parts = np.vstack([self.sets[holding] & (np.arange(len(self.conditions)) != i) for i in conflict])
        sticks_out = parts.astype(np.float32) @ (~others).T.astype(np.float32) > 0
        self.sets = np.vstack([others, parts[sticks_out.all(1)]])
        self._refuse_past(len(self.sets), MAX_SETS, "sets that can hold together")

    @staticmethod
    def _refuse_past(count: int, limit: int, what: str) -> None:
        if count > limit:
            raise InputError(
                f"constraints: the rules and regions conflict in too many ways to export (over {limit:,} "
                f"{what}). Let more of them ask for the same actions with the same bound."
            )
