"""Dealing out an update's steps, so that one slow runner does not set the pace for all."""

from collections import deque
from statistics import median_low

import numpy as np

SLOW, SLOW_SECONDS, SLOW_CALLS = 2.0, 0.25, 3  # times the usual, later by this much, and this often in a row
LEAST_STEPS = 16  # for a slow runner, so that its pace can still be told


class Shares:
    """They are equal unless a runner is far slower than most, so the clock has no say in a healthy run."""

    def __init__(self, indices: list[int]) -> None:
        self._paces = {index: deque([0.0], SLOW_CALLS) for index in indices}  # seconds a step

    def note(self, index: int, steps: int, seconds: float) -> None:
        self._paces[index].append(seconds / max(1, steps))

    def of(self, steps: int) -> dict[int, int]:
        """By runner. Each gets one step at least."""
        paces = np.array([min(each) for each in self._paces.values()])
        usual, equal = median_low(paces), steps // len(paces)
        slow = (paces > SLOW * usual) & ((paces - usual) * equal > SLOW_SECONDS)
        speeds = np.divide(usual, paces, out=np.ones(len(paces)), where=slow)
        shares = slow * np.maximum(steps * speeds / speeds.sum() + 1e-6, min(LEAST_STEPS, equal)).astype(int)
        left, others = steps - shares.sum(), (~slow).sum()
        shares[~slow] = [max(1, len(range(place, left, others))) for place in range(others)]
        return dict(zip(self._paces, shares.tolist(), strict=True))
