"""Small policies whose behaviour is known, for the tests of proof and repair."""

import numpy as np
import torch
from gymnasium import spaces

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.policy import Policy
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout

SQUARE = spaces.Box(-1, 1, (2,))
TWO_ACTIONS = spaces.Discrete(2)


def random_policy(*constraints, observations=SQUARE, actions=TWO_ACTIONS, seed=0, guard=True, **architecture):
    """With features named x, y, z, w."""
    size = ObservationLayout.from_space(observations).size
    layout = ObservationLayout.from_space(observations, list("xyzw"[:size]))
    problem = Problem(layout, ActionLayout.from_space(actions), constraints=constraints)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return Policy(
            problem, Architecture(**{"hidden": (16, 16), "initialisation": "pytorch"} | architecture), guard
        )


def with_weights(policy, *weights):
    with torch.no_grad():
        for parameter, values in zip(policy.network.mlp.parameters(), weights, strict=True):
            parameter.copy_(torch.tensor(np.array(values, float)))
    return policy


def linear_policy(*constraints, slope, offset=0.0, **options):
    """The log-odds of action 1 are slope · inputs + offset."""
    policy = random_policy(*constraints, hidden=(), **options)
    return with_weights(policy, [np.zeros(len(slope)), slope], [0, offset])
