"""Returns and advantages of several signals at once: the reward, and each budget's cost."""

import numpy as np


def discounted_sums(terms: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """x[t] = terms[t] + carry[t] · x[t + 1], along the first axis. `carry` is 0 where a sum ends.

    By doubling: after k passes each entry holds the next 2ᵏ terms.
    """
    sums, carry = np.array(terms, np.float64), np.array(carry, np.float64)
    reach = 1
    while reach < len(sums) and carry.any():
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] = carry[:-reach] * carry[reach:]
        carry[-reach:] = 0
        reach *= 2
    return sums


def generalised_advantages(
    signals: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    discounts: np.ndarray,
    last: np.ndarray,
    trace: float | np.ndarray,
) -> np.ndarray:
    """GAE: A[t] = δ[t] + trace · discounts[t] · A[t + 1], with δ = signal + discount · V′ − V.

    All are [steps, signals] but `last` [steps], which marks the last step of each segment of an episode.
    `discounts` is 0 where a signal's sum ends, so that nothing is bootstrapped there.
    """
    errors = signals + discounts * next_values - values
    return discounted_sums(errors, trace * discounts * ~last[:, None])


def standardised(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Zero mean and unit deviation within each group (numbered from 0); zero in a group with no spread."""
    sizes = np.bincount(groups)
    centred = values - (np.bincount(groups, values) / sizes)[groups]
    deviation = np.sqrt(np.bincount(groups, centred**2) / sizes)[groups]
    spread = deviation > 1e-12 * np.abs(values)
    return np.divide(centred, deviation, out=np.zeros_like(centred), where=spread & (deviation > 0))


def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """1 − Var(targets − values) / Var(targets): 1 for a perfect critic, and 0 for one that is no use."""
    return float(1 - (targets - values).var() / targets.var()) if targets.var() > 0 else 0.0
