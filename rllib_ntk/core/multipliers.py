"""Dual steps. A violation is positive where a budget is exceeded, whichever way its limit points."""

from typing import NamedTuple

import numpy as np

SMOOTHING = 0.5
MAX_MULTIPLIER = 30.0  # of `pid`, in deviations of the reward's advantage; the reward no longer counts
ERROR_RANGE = (-1.0, 2.0)


def scheduled(step: float, schedule: str, half_life: float, update: int) -> float:
    """The step size at `update`. Every schedule but `constant` has halved it at `half_life`."""
    age = update / half_life
    return (
        step
        * {
            "constant": 1,
            "inverse_sqrt": (1 + 3 * age) ** -0.5,
            "inverse": 1 / (1 + age),
            "exponential": 0.5**age,
        }[schedule]
    )


def ascent(multipliers: np.ndarray, violations: np.ndarray, step: float) -> np.ndarray:
    """λ ← [λ + η · violation]₊. For V ≥ c that is [λ − η (V − c)]₊."""
    return np.maximum(multipliers + step * violations, 0)


class Controller(NamedTuple):
    """Ascent with a proportional term, as an augmented Lagrangian has: it damps the circling of plain ascent.

    I ← [I + η e]₊ and λ = [I + k ē]₊, where e is a violation without units and ē its moving average.
    """

    integral: np.ndarray
    recent: np.ndarray

    def moved(self, errors: np.ndarray, step: float) -> "Controller":
        errors = errors.clip(*ERROR_RANGE)
        integral = ascent(self.integral, errors, step).clip(max=MAX_MULTIPLIER)
        return Controller(integral, SMOOTHING * self.recent + (1 - SMOOTHING) * errors)

    def multipliers(self, proportional: float) -> np.ndarray:
        return ascent(self.integral, self.recent, proportional)
