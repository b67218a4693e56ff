import gymnasium
import highway_env  # noqa: F401  (registers the stock ids)
import numpy as np
import pytest

from rllib_ntk.constraints.declarations import Budget
from rllib_ntk.constraints.problem import Problem, Steps
from rllib_ntk.envs.highway.stock import vocabulary_of
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout


def true_features(env, lanes):
    """The derived features, from the simulator's own state."""
    ego = env.vehicle
    lane = ego.lane_index[2]
    seen = env.road.close_vehicles_to(ego, 200, count=4, see_behind=False)

    def nearest(in_lane, ahead_only):
        for car in seen:
            ahead = car.position[0] - ego.position[0]
            if abs(car.position[1] - 4 * in_lane) < 3 and (ahead > 0 or not ahead_only):
                return abs(ahead) - 5, max(ego.velocity[0] - car.velocity[0], 0)
        return 200, 0

    return {
        "speed": ego.velocity[0],
        "lateral_speed": ego.velocity[1],
        "lane_position": ego.position[1] / 4,
        "lane": lane,
        "lane_offset": ego.lane_offset[1],
        "sight": abs(seen[3].position[0] - ego.position[0]) - 5 if len(seen) == 4 else 200,
        "headway": nearest(lane, True)[0],
        "closing_speed": nearest(lane, True)[1],
        "left_gap": nearest(lane - 1, False)[0] if lane > 0 else 0,
        "right_gap": nearest(lane + 1, False)[0] if lane < lanes - 1 else 0,
        "left_closing_speed": nearest(lane - 1, True)[1],
        "right_closing_speed": nearest(lane + 1, True)[1],
    }


def evaluate(env, names, observations):
    """Each named feature on each observation, read as the cost of a budget."""
    features, actions, define = vocabulary_of(env)
    layout = ObservationLayout.from_space(env.observation_space, features)
    budgets = [Budget(f"total_{name}", cost=name, at_most=0) for name in names]
    problem = Problem(layout, ActionLayout.from_space(env.action_space, actions), define, [], budgets)
    zeros = np.zeros(len(observations), dtype=int)
    flat = layout.flatten_batch(observations)
    return problem.costs(Steps(flat, zeros, zeros * 0.0, zeros > 0, zeros > 0, [[]] * len(zeros)))


@pytest.mark.parametrize(
    ("env_id", "config"),
    [
        ("highway-fast-v0", {"vehicles_count": 8}),
        ("highway-v0", {"vehicles_count": 3, "simulation_frequency": 5}),
    ],
)
def test_derived_features_match_the_simulator(env_id, config):
    env = gymnasium.make(env_id, config=config)
    random = np.random.default_rng(0)
    env.reset(seed=0)
    observations, truths = [], []
    for _ in range(60):
        observation, _, terminated, truncated, _ = env.step(random.integers(5))
        if terminated or truncated:
            observation, _ = env.reset()
        observations.append(observation)
        truths.append(true_features(env.unwrapped, env.unwrapped.config["lanes_count"]))
    expected = np.array([list(truth.values()) for truth in truths])
    np.testing.assert_allclose(evaluate(env, truths[0], observations), expected, atol=1e-3)
    assert (np.ptp(expected[:, -6:], axis=0) > 1).all()


def test_action_names_are_highway_envs_own():
    actions = vocabulary_of(gymnasium.make("highway-fast-v0"))[1]
    assert actions == {"LANE_LEFT": 0, "IDLE": 1, "LANE_RIGHT": 2, "FASTER": 3, "SLOWER": 4}


def test_other_observations_get_no_names_and_the_actions_keep_theirs():
    absolute = {"observation": {"type": "Kinematics", "absolute": True}}
    features, actions, define = vocabulary_of(gymnasium.make("highway-fast-v0", config=absolute))
    assert (features, define) == (None, {}) and "FASTER" in actions
