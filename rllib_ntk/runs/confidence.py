"""One-sided confidence bounds on the mean of episodes' costs."""

from math import inf, sqrt

import numpy as np

ERROR_RATE = 0.05
FEW = 10  # fewer episodes than this apart from the best value make a cost rare


def cost_bounds(
    costs: np.ndarray, sign: int, size: float | None, error: float = ERROR_RATE
) -> tuple[float, float]:
    """A lower and an upper bound, each wrong with probability about `error`; exactly so for costs of 0 and 1.

    `size` is what a costly episode cost in training, or None for the assumption that it costs 1. The bound that
    could certify a rare cost (the upper one if `sign` is +1) allows for an unseen episode of that size, or of 0.
    """
    if size in (None, 1) and np.isin(costs, (0, 1)).all():
        events = int(costs.sum())
        return 1 - rate_bound(len(costs) - events, len(costs), error), rate_bound(events, len(costs), error)
    harm = sign * costs
    unseen = sign * size if size is not None else float(not costs.any())
    rare = (harm > harm.min()).sum() < FEW
    most, least = _upper(harm, max(unseen, 0) if rare else -inf, error), -_student(-harm, error)
    low, high = sorted((sign * least, sign * most))
    return (max(0.0, low) if costs.min() >= 0 else low), high


def rate_bound(events: int, trials: int, error: float = ERROR_RATE) -> float:
    """Clopper and Pearson's upper bound on a probability."""
    from scipy.special import betaincinv

    return 1.0 if events == trials else float(betaincinv(events + 1, trials - events, 1 - error))


def _student(values: np.ndarray, error: float) -> float:
    from scipy.special import stdtrit

    count = len(values)
    return (
        float(values.mean() + stdtrit(count - 1, 1 - error) * values.std(ddof=1) / sqrt(count))
        if count > 1
        else inf
    )


def _upper(values: np.ndarray, unseen: float, error: float) -> float:
    """Student's bound, or Fay and Feuer's gamma bound where that is higher.

    The latter counts one more episode as bad as the worst (or as `unseen`). It stays honest for skewed costs,
    where a sample with few bad episodes has a small mean and a small variance together.
    """
    from scipy.special import gammaincinv

    count, floor, student = len(values), values.min(), _student(values, error)
    extra = (max(values.max(), unseen) - floor) / count
    if not extra:
        return student
    mean, variance = (values - floor).mean() + extra, values.var() / count + extra**2
    return float(max(student, floor + gammaincinv(mean**2 / variance, 1 - error) * variance / mean))
