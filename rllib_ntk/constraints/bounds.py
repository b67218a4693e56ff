"""A declared bound in the one form that the solvers use."""

from dataclasses import dataclass, field

import numpy as np

from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.declarations import ActionBound
from rllib_ntk.errors import InputError
from rllib_ntk.spaces.actions import Selection


@dataclass(frozen=True, eq=False)
class Bound:
    """The summed probability of `cells` is at least `target`, or equals it. `scope` is the cells of their factor."""

    cells: np.ndarray
    target: float
    equal: bool
    scope: slice = field(default_factory=lambda: slice(None))

    @property
    def vacuous(self) -> bool:
        return self.target == 0

    @property
    def exact(self) -> bool:
        """Whether it forbids actions outright. That outranks any bound on their probability."""
        return self.target == 1

    @property
    def rest(self) -> np.ndarray:
        """The other cells of the factor."""
        return self.sides == 0

    @property
    def sides(self) -> np.ndarray:
        """1 for its cells, 0 for the rest, and -1 for those of other factors."""
        sides = np.full(len(self.cells), -1, np.int8)
        sides[self.scope] = self.cells[self.scope]
        return sides

    def lower_bounds(self) -> list[Bound]:
        """An equality is a lower bound on its set, and another on the rest."""
        own = Bound(self.cells, self.target, False, self.scope)
        return [own, Bound(self.rest, 1 - self.target, False, self.scope)] if self.equal else [own]


def complement(probability: float) -> float:
    """1 − p without the rounding noise, so that at_most 0.07 and at_least 0.93 are the same bound."""
    return round(1 - probability, 15)


def normalise(declaration: ActionBound, selection: Selection, cells: Cells) -> Bound:
    """The declared bound on a set of actions, as a lower bound or an equality on a set of cells."""
    (chosen, scope), (key, value) = cells.select(selection), declaration.bound
    if chosen[scope].all():
        raise InputError(
            f"{declaration.action!r} covers every action, so its probability is always 1. Leave some out."
        )
    bound = Bound(chosen, value, key == "equals" and value < 1, scope)
    return Bound(bound.rest, complement(value), False, scope) if declaration.is_upper else bound
