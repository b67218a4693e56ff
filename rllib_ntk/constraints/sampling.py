"""Draw states from a region."""

import numpy as np

from rllib_ntk.constraints.problem import Condition, Problem

_DRAWS = 8  # batches of draws, each four times the last, before a `when` is taken to leave nothing of its box


def states_in(problem: Problem, region: Condition, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` uniform draws from a region. Fewer where its `when` leaves very little of the box."""
    assert region.box is not None
    (low, high), layout = region.box, problem.observations
    whole = layout.categories > 0
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high) + 1, high)
    for attempt in range(_DRAWS):
        draws = rng.uniform(
            low, high, (min(count * 4**attempt, max(count, 1_000_000 // layout.size)), layout.size)
        )
        draws = np.where(whole, np.floor(draws), draws).astype(layout.dtype)
        inside = draws[region.holds(draws)]
        if len(inside) >= count:
            break
    return inside[:count]
