"""A declared bound in the one form that the solvers use."""

from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.declarations import ActionBound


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
    """The declared bound as a lower bound or an equality on a set of cells."""
    chosen = cells.select(declaration.action)
    key, value = declaration.bound
    if key == "at_most" or (key == "equals" and value == 0):
        return Bound(~chosen, complement(value), False)
    return Bound(chosen, value, key == "equals" and value < 1)
