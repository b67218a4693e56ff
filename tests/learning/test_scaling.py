import numpy as np
from gymnasium import spaces

from rllib_ntk import Point
from rllib_ntk.learning.scaling import MAX_REACH, InputStatistics
from tests.short_training import problem_for


def test_running_moments_equal_those_of_all_the_batches():
    statistics = InputStatistics(problem_for(spaces.Discrete(2)))
    states = np.random.default_rng(0).normal([1e6, 0], [1, 1e-3], (100, 2))
    for batch in np.split(states, [1, 30]):
        statistics.add(batch)
    np.testing.assert_allclose(statistics.mean, states.mean(0))
    np.testing.assert_allclose(statistics.scale(np.ones(2)), states.std(0))


def test_a_constant_feature_keeps_its_scale_and_a_far_point_stays_in_reach():
    statistics = InputStatistics(
        problem_for(spaces.Discrete(2), [Point(at={"x": 1}, action=0, at_least=0.9)])
    )
    statistics.add(np.array([[-1e-6, 0], [1e-6, 0]]))
    np.testing.assert_allclose(statistics.scale(np.array([5.0, 7.0])), [1 / MAX_REACH, 7])
