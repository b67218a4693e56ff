"""States on which the penalty loss teaches the rules: flagged ones, and their neighbours.

A rule can be evaluated anywhere, so it can be taught before it is needed. Neighbours go to the loss and
not to the projection: some lie where opposed rules touch, and those would be the projection's worst rows.
"""

import numpy as np

from rllib_ntk.learning.teacher import Memory, Teacher

NOISE = 0.3  # in the features' running deviations


def lessons(
    teacher: Teacher, visited: np.ndarray, memory: Memory, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As many states as were visited, and the conditions taught at each.

    They are drawn from the visited states, and from perturbed copies of those and of remembered ones,
    the latter evenly over the conditions so that a rule that seldom fires is not forgotten.
    """
    layout, count = teacher.policy.problem.observations, len(visited)
    remembered = [rows for rows in map(np.flatnonzero, memory.kept.T) if len(rows)]
    centres = [
        visited,
        *(memory.states[rng.choice(rows, -(-count // len(remembered)))] for rows in remembered),
    ]
    near, scale = np.concatenate(centres), teacher.policy.network.encoder.scale.cpu().numpy()
    near[:, layout.categories == 0] += (NOISE * scale * rng.standard_normal((len(near), len(scale)))).astype(
        near.dtype
    )
    states = np.concatenate([visited, near.clip(layout.low, layout.high)], dtype=layout.dtype)
    fired = teacher.policy.problem.fired(states)
    flagged = np.flatnonzero(fired.any(1))
    chosen = rng.choice(flagged, count, replace=len(flagged) < count) if len(flagged) else np.arange(count)
    return states[chosen], teacher.policy.guard.plans(fired[chosen]).kept
