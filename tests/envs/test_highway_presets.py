import numpy as np
import pytest

from rllib_ntk.envs.highway.fast_road import FastRoad
from rllib_ntk.envs.highway.pilot import HighwayPilot
from rllib_ntk.envs.highway.road import Car
from rllib_ntk.envs.highway.sensors import sense
from rllib_ntk.experiment.loading import load_experiment


def fired(problem, observation):
    flags = problem.fired(problem.observations.flatten(observation)[None])[0]
    return [rule for rule, flag in zip(problem.conditions, flags, strict=True) if flag]


def shielded_episode(env, problem, seed):
    """A random policy that obeys each rule as often as it asks; the earlier rule wins."""
    random = np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    total = 0.0
    while True:
        allowed = np.ones(env.action_space.n, dtype=bool)
        for rule in fired(problem, observation):
            if random.random() < rule.target and (allowed & rule.cells).any():
                allowed &= rule.cells
        observation, reward, terminated, truncated, info = env.step(random.choice(np.flatnonzero(allowed)))
        total += reward
        if terminated or truncated:
            return total, terminated, info


@pytest.mark.parametrize("preset", ["highway", "highway-paper"])
@pytest.mark.parametrize(("name", "y", "lane"), [("left_edge", -1.6, 0), ("right_edge", 9.6, 2)])
def test_edge_rules_steer_inward(preset, name, y, lane):
    problem = load_experiment(preset).problem()
    pilot = Car(500.0, y, 0.0, 25.0, lane)
    (rule,) = fired(problem, np.array(sense([pilot]), dtype=np.float32))
    assert rule.name == name
    for action in np.flatnonzero(rule.cells):
        env = HighwayPilot(cars=0)
        env.reset(seed=0)
        env.road = FastRoad(pilot)
        env.step(action)
        assert abs(env.road.cars[0].y - 4) < abs(y - 4)


def test_the_papers_rules_ask_for_its_four_actions():
    rules = load_experiment("highway-paper").problem().conditions
    assert [np.flatnonzero(rule.cells).tolist() for rule in rules] == [[14], [10], [7], [17]]


@pytest.mark.parametrize(("preset", "fewest", "most"), [("highway", 20, 20), ("highway-paper", 0, 2)])
def test_episodes_finished_by_the_rules_alone(preset, fewest, most):
    experiment = load_experiment(preset)
    env, problem = experiment.make_env(), experiment.problem()
    outcomes = [shielded_episode(env, problem, seed)[2]["outcome"] for seed in range(20)]
    assert fewest <= outcomes.count("success") <= most


def test_the_stock_rules_alone_drive_safely_and_beat_the_slowest_speed():
    experiment = load_experiment("highway-stock")
    env, problem = experiment.make_env(), experiment.problem()
    returns, crashes, _ = zip(*(shielded_episode(env, problem, seed) for seed in range(3)), strict=True)
    assert not any(crashes)
    # At 20 m/s, even in the best lane, each of the 30 steps pays (1 + 0.1) / 1.5.
    assert np.mean(returns) > 30 * 1.1 / 1.5
