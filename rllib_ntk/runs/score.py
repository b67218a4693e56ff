"""One number by which a scheduler can compare runs in progress, with met constraints before return."""

import math

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.runs.compliance import TOLERANCE
from rllib_ntk.runs.progress import Progress

_LIFT = 1000  # more than asinh of any float, so that every return scores above 0


def standing(
    problem: Problem, progress: Progress, worst_margin: float | None, tolerance: float = TOLERANCE
) -> dict[str, float]:
    missed = shortfall(problem, progress, worst_margin, tolerance)
    return {"shortfall": missed, "score": score(missed, progress.mean_return)}


def excess(cost: float, limit: float, sign: int) -> float:
    """How far a cost is on the wrong side of its limit, as a share of it."""
    return max(sign * (cost - limit), 0) / (abs(limit) or 1)


def shortfall(
    problem: Problem, progress: Progress, worst_margin: float | None, tolerance: float = TOLERANCE
) -> float:
    """By how much the recent episodes miss the budgets, each as a share of its limit, and the network the points."""
    total = -worst_margin if worst_margin is not None and worst_margin < -tolerance else 0.0
    if progress.costs:
        for limit, cost in zip(problem.limits, np.mean(progress.costs, axis=0), strict=True):
            total += excess(float(cost), limit.limit, limit.sign)
    return total


def score(shortfall: float, mean_return: float | None) -> float:
    """Negative where something is missed, and then in order of the shortfall. Otherwise in order of return."""
    if shortfall > 0:
        return -shortfall
    return 0.0 if mean_return is None else _LIFT + math.asinh(mean_return)
