"""States on which a loss teaches the rules: flagged ones, and their neighbours.

A rule can be evaluated anywhere, so it can be taught before it is needed. Neighbours go to a loss and
not to the projection: some lie where opposed rules touch, and those would be the projection's worst rows.
"""

import numpy as np

from rllib_ntk.enforce.teaching import Memory, Teacher
from rllib_ntk.policy.policy import Policy

NOISE = 0.25  # at most, in the features' running deviations


def neighbours(policy: Policy, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A perturbed copy of each state, inside the observation space. A category is now and then drawn anew."""
    layout, scale = policy.problem.observations, policy.network.encoder.scale.cpu().numpy()
    near = states.astype(np.float64)
    reach = rng.uniform(0, NOISE, (len(near), 1))
    near[:, layout.categories == 0] += reach * scale * rng.standard_normal((len(near), len(scale)))
    whole = np.flatnonzero(layout.categories)
    redrawn = layout.low[whole] + rng.integers(layout.categories[whole], size=(len(near), len(whole)))
    near[:, whole] = np.where(rng.random(redrawn.shape) < 1 / layout.size, redrawn, near[:, whole])
    return near.clip(np.minimum(layout.low, states.min(0)), np.maximum(layout.high, states.max(0))).astype(
        layout.dtype
    )


def around(
    policy: Policy, visited: np.ndarray, copies: int, memory: Memory, rng: np.random.Generator
) -> np.ndarray:
    """The `visited` states, `copies` neighbours of each, and the neighbours of as many remembered states.

    The remembered ones are drawn evenly over the conditions, so that a rule that seldom fires is not forgotten.
    """
    groups = [rows for rows in map(np.flatnonzero, memory.kept.T) if len(rows)]
    remembered = [memory.states[rng.choice(rows, -(-len(visited) // len(groups)))] for rows in groups]
    near = neighbours(policy, np.concatenate([*[visited] * copies, *remembered]), rng)
    return np.concatenate([visited, *(states[:1] for states in remembered), near])


def augmented_samples(
    teacher: Teacher, visited: np.ndarray, memory: Memory, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As many flagged states as there are `visited` ones, from `around` those, and the conditions taught at each."""
    states, count = around(teacher.policy, visited, 1, memory, rng), len(visited)
    fired = teacher.policy.problem.fired(states)
    flagged = np.flatnonzero(fired.any(1))
    chosen = rng.choice(flagged, count, replace=len(flagged) < count) if len(flagged) else np.arange(count)
    return states[chosen], teacher.policy.guard.kept(fired[chosen])
