"""What the critics learn to predict: the reward and each cost, with where each one's sum ends.

Arrays are [steps, 1 + budgets], with the reward first.
"""

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.returns import generalised_advantages

COST_GAMMA, COST_TRACE = 0.99, 0.7


def reward_and_costs(rollout: Rollout, problem: Problem, length: float) -> np.ndarray:
    """Such that each budget's column sums over an episode to a rising function of its cost.

    For a mean m over T steps with limit d, each step is charged c − d, which sums to T (m − d). That would weigh
    long episodes more than the verdict does, so the last step adds (`length` − T) (m − d), for any fixed `length`.
    """
    costs, ends = rollout.costs.copy(), np.flatnonzero(rollout.last)
    over = (rollout.terminated | rollout.truncated)[ends]
    for column, limit in enumerate(problem.limits):
        if limit.over == "mean":
            costs[:, column] -= limit.limit
            excess = rollout.measured[:, column] - limit.limit
            costs[ends, column] += over * (length - rollout.timesteps[ends] - 1) * excess
    return np.column_stack([rollout.rewards, costs])


def discounts_of(rollout: Rollout, problem: Problem, gamma: float) -> np.ndarray:
    """0 where a sum ends. The reward goes on past a time limit, and a budget's sum ends with the episode.

    A plain sum is discounted too. Otherwise staying alive promises more cost, and falling over looks cheap. The
    multiplier still follows the sum itself.
    """
    gammas = [
        1 if limit.over == "mean" else min(limit.gamma, max(gamma, COST_GAMMA)) for limit in problem.limits
    ]
    exits = (rollout.costs != 0) & np.array([limit.once for limit in problem.limits], bool)
    over = (rollout.terminated | rollout.truncated)[:, None]
    return np.array([gamma, *gammas]) * ~np.column_stack([rollout.terminated, over | exits | rollout.settled])


def advantages_and_targets(
    rollout: Rollout,
    problem: Problem,
    gamma: float,
    length: float,
    values: np.ndarray | float = 0.0,
    reached_values: np.ndarray | float = 0.0,
    trace: float = 1.0,
    centre: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """GAE, from the critics' `values` at the steps and `reached_values` after each segment.

    With no values after and a `trace` of 1 it is the Monte Carlo return less the value.
    `centre` is taken off each step.
    """
    signals = reward_and_costs(rollout, problem, length) - centre
    values = np.broadcast_to(values, signals.shape)
    next_values = np.roll(values, -1, axis=0)
    next_values[rollout.last] = reached_values
    discounts = discounts_of(rollout, problem, gamma)
    traces = np.array([trace, *[trace if trace == 1 else min(trace, COST_TRACE)] * len(problem.limits)])
    advantages = generalised_advantages(signals, values, next_values, discounts, rollout.last, traces)
    targets, own = advantages + values, np.array([limit.gamma for limit in problem.limits])
    # A budget that discounts faster than the reward cares that much less about late steps.
    advantages[:, 1:] *= ~rollout.settled * (own / np.maximum(own, gamma)) ** rollout.timesteps[:, None]
    return advantages, targets
