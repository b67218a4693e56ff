"""One-sided confidence bounds on the mean of episodes' costs."""

import numpy as np

ERROR_RATE = 0.05


def upper_bound(values: np.ndarray, ceiling: float, error: float = ERROR_RATE) -> float:
    """A bound on the mean of a quantity that never exceeds `ceiling`, from independent `values` of it.

    This is Gaffke's bound: the 1 − `error` quantile of a mean over the values and the ceiling, with weights drawn
    uniformly from the simplex. No sample can exclude that the rest of the distribution lies at the ceiling, and the
    extra term stands for that. With two distinct values it is Clopper and Pearson's exact bound. With many
    episodes it approaches Student's.
    """
    distinct, counts = np.unique(np.append(values, ceiling), return_counts=True)
    low, width = distinct[0], distinct[-1] - distinct[0]
    if len(distinct) <= 2:
        return float(low + width * rate_bound(int(counts[-1]) - 1, len(values), error))
    from scipy.optimize import brentq

    shares = (distinct - low) / width
    mean = shares @ counts / counts.sum()
    start = mean + 0.5 * np.sqrt((shares - mean) ** 2 @ counts) / counts.sum()
    found = brentq(
        lambda level: _tail(shares - level, counts) - error, start, 1 - 1e-12, xtol=1e-14, rtol=1e-10
    )
    return float(low + width * found)


def rate_bound(events: int, trials: int, error: float = ERROR_RATE) -> float:
    """Clopper and Pearson's upper bound on a probability."""
    from scipy.special import betaincinv

    return 1.0 if events == trials else float(betaincinv(events + 1, trials - events, 1 - error))


def _tail(terms: np.ndarray, counts: np.ndarray) -> float:
    """P(Σ Eᵢ termsᵢ > 0) for unit exponentials E, where the terms' sum is negative.

    By Lugannani and Rice's saddlepoint formula. `terms` are in rising order, and each occurs `counts` times.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr

    terms = terms / terms[-1]
    saddle = brentq(lambda t: terms / (1 - t * terms) @ counts, 0, 1 - 1e-15, xtol=1e-15)
    root = np.sqrt(2 * np.log1p(-saddle * terms) @ counts)
    wald = saddle * np.sqrt((terms / (1 - saddle * terms)) ** 2 @ counts)
    return float(ndtr(-root) + np.exp(-(root**2) / 2) / np.sqrt(2 * np.pi) * (1 / wald - 1 / root))
