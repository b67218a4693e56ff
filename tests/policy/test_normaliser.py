import numpy as np
from gymnasium import spaces

from rllib_ntk import Point
from rllib_ntk.policy.normaliser import MAX_REACH, Normaliser
from tests.short_training import policy_for


def test_the_scaling_is_that_of_all_the_rollouts():
    policy, states = (
        policy_for(spaces.Discrete(2)),
        np.random.default_rng(0).normal([1e6, 0], [1, 1e-3], (100, 2)),
    )
    normaliser = Normaliser(policy, True, False)
    for part in np.split(states, [1, 30]):
        normaliser.update(part, [])
    np.testing.assert_allclose(policy.scaling, (states.mean(0), states.std(0)))


def test_a_constant_feature_keeps_its_scale_and_a_far_point_stays_in_reach():
    policy = policy_for(spaces.Discrete(2), [Point(at={"x": 1}, action=0, at_least=0.9)])
    policy.network.encoder.scale[:] = 7
    Normaliser(policy, True, False).update(np.array([[-1e-6, 0], [1e-6, 0]]), [])
    np.testing.assert_allclose(policy.scaling[1], [1 / MAX_REACH, 7])
