"""Dual steps. A violation is positive where a budget is exceeded, whichever way its limit points."""

from typing import NamedTuple

import numpy as np

MAX_MULTIPLIER = 30.0  # of `pid`, in deviations of the reward's advantage; the reward no longer counts
ERROR_RANGE, MAX_CARRIED = (-1.0, 2.0), 10.0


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


def ascent(multipliers: np.ndarray, violations: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    """λ ← [λ + η · violation]₊. For V ≥ c that is [λ − η (V − c)]₊."""
    return np.maximum(multipliers + step * violations, 0)


class Controller(NamedTuple):
    """The PID-Lagrangian of Stooke et al. (2020), with no derivative term. It damps the circling of plain ascent.

    I ← [I + η e]₊ and λ = [I + k ē]₊, where e is a violation without units and ē its moving average.
    """

    integral: np.ndarray
    recent: np.ndarray
    carried: np.ndarray

    def moved(
        self, errors: np.ndarray, urgency: np.ndarray, step: float, weight: float, over: np.ndarray
    ) -> Controller:
        """After `errors`, of which the positive count by `urgency`, and which have this `weight` in the average.

        What is clipped off an error is carried to the next steps, or a rare large cost would be undercounted.
        Where a budget is known to be `over`, negative errors count by `urgency` too. Otherwise, with few episodes to
        an error, the lucky ones would outweigh the rest, and the multiplier would settle outside the limit.
        """
        due = errors + self.carried
        errors = due.clip(*ERROR_RANGE)
        carried = (due - errors).clip(0, MAX_CARRIED)
        errors = np.where(over | (errors > 0), urgency * errors, errors)
        integral = ascent(self.integral, errors, step).clip(max=MAX_MULTIPLIER)
        return Controller(integral, self.recent + weight * (errors - self.recent), carried)

    def multipliers(self, proportional: float) -> np.ndarray:
        return ascent(self.integral, self.recent, proportional)
