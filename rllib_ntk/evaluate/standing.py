"""Feasible first, then return: the one order in which policies, trials and settings are compared."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rllib_ntk.constraints.problem import Limit

_LIFT = 1000  # more than asinh of any float, so that every return scores above 0


def excess(cost: float, limit: float, sign: int) -> float:
    """How far a cost is on the wrong side of its limit, as a share of it."""
    return max(sign * (float(cost) - limit), 0) / (abs(limit) or 1)


def shortfall(limits: Iterable[Limit], costs: Iterable[float]) -> float:
    """The summed `excess` of mean costs."""
    return sum(excess(cost, limit.limit, limit.sign) for limit, cost in zip(limits, costs, strict=False))


class Standing(NamedTuple):
    """No return makes up for a shortfall."""

    shortfall: float
    mean_return: float | None

    @property
    def score(self) -> float:
        """More is better. Negative where something is missed, and then in order of the shortfall."""
        if self.shortfall > 0:
            return -self.shortfall
        return 0.0 if self.mean_return is None else _LIFT + math.asinh(self.mean_return)
