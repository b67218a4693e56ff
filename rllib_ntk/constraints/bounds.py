"""A declared bound in the one form that the solvers use, and whether several can hold at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.actions import Cells
from rllib_ntk.constraints.declarations import ActionBound

LEAST_PROBABILITY = 1e-9  # below this the linear program cannot tell a probability from 0


class Bound(NamedTuple):
    """The summed probability of ``cells`` is at least ``target``, or equals it."""

    cells: np.ndarray
    target: float
    equal: bool

    @property
    def vacuous(self) -> bool:
        return self.target == 0


def complement(probability: float) -> float:
    """1 − p without the rounding noise, so that at_most 0.07 and at_least 0.93 are the same bound."""
    return round(1 - probability, 15)


def normalise(declaration: ActionBound, cells: Cells) -> Bound:
    chosen = cells.select(declaration.action)
    key, value = declaration.bound
    if key == "at_most" or (key == "equals" and value == 0):
        return Bound(~chosen, complement(value), False)
    return Bound(chosen, value, key == "equals" and value < 1)


def can_hold(bounds: Sequence[Bound]) -> bool:
    """Whether some distribution meets all bounds and is positive on every cell that no mask removes."""
    cells = np.array([bound.cells for bound in bounds])
    equal = np.array([bound.equal for bound in bounds])
    if len(bounds) == 1 or (not equal.any() and cells.all(axis=0).any()):
        return True
    target = np.array([bound.target for bound in bounds])
    rows = np.unique(cells[:, cells[target == 1].all(axis=0)], axis=1)
    return rows.size > 0 and _largest_floor(rows, target, equal) > LEAST_PROBABILITY


def _largest_floor(rows: np.ndarray, target: np.ndarray, equal: np.ndarray) -> float:
    """The largest t such that some p = q + t with q ≥ 0 meets the rows; 0 if none does."""
    from scipy.optimize import LinearConstraint, milp

    sums = np.vstack([rows, np.ones(rows.shape[1])])
    matrix = np.column_stack([sums, sums.sum(axis=1)])
    meets = LinearConstraint(matrix, np.r_[target, 1], np.r_[np.where(equal, target, np.inf), 1])
    result = milp(np.r_[np.zeros(rows.shape[1]), -1], constraints=meets)
    return -result.fun if result.success else 0.0
