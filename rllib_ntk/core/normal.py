"""The standard normal distribution on an interval, accurate in the far tails."""

import math
from typing import Any

import numpy as np

LOG_ROOT_TAU = math.log(math.tau) / 2


def log_normal_mass(low: Any, high: Any, xp: Any) -> Any:
    """log(Φ(high) − Φ(low)), on the arrays of torch, NumPy or an ONNX graph."""
    if xp is np:
        from scipy.special import log_ndtr
    else:
        log_ndtr = xp.special.log_ndtr
    flip = low + high > 0  # work in the left tail, where log Φ is accurate
    low, high = xp.where(flip, -high, low), xp.where(flip, -low, high)
    upper, fixed = log_ndtr(high.clip(max=40)), high if xp is np else high.detach()
    gap = log_ndtr(xp.maximum(low, fixed.clip(max=0) - 40)) - upper
    return upper + xp.log(-xp.expm1(gap.clip(max=-1e-300)))


def truncated_normal(low: np.ndarray, high: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The quantile within each interval that standard normal `noise` has, and the log of the interval's mass."""
    from scipy.special import log_ndtr, ndtr, ndtri_exp

    flip = low > -high
    lower, upper = log_ndtr(np.where(flip, -high, low)), log_ndtr(np.where(flip, -low, high))
    share, gap = (
        ndtr(np.where(flip, -noise, noise)).clip(1e-16, 1 - 1e-16),
        np.minimum(lower - upper, -1e-300),
    )
    drawn = ndtri_exp(upper + np.log(share + (1 - share) * np.exp(gap)))
    return np.where(flip, -drawn, drawn), upper + np.log(-np.expm1(gap))
