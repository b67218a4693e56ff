import copy
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks.highway_env_speed import follow_lane
from rllib_ntk.envs.highway.fast_road import FastRoad
from rllib_ntk.envs.highway.pilot import FAILURE_PENALTY, HighwayPilot
from rllib_ntk.envs.highway.reference_road import ReferenceRoad
from rllib_ntk.envs.highway.road import Car
from rllib_ntk.envs.highway.sensors import BOUNDS, sense
from rllib_ntk.errors import InputError

ACTIONS = HighwayPilot.action_names


def play(env, policy, seed):
    """The steps of one episode."""
    steps = [env.step(policy(env.reset(seed=seed)[0]))]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(policy(steps[-1][0])))
    return steps


def poses(road):
    return [(car.x, car.y, car.heading, car.speed, car.lane) for car in road.cars]


def in_lane_with(pedal):
    return lambda observation: ACTIONS[pedal][follow_lane(observation) % 5]


def test_passes_the_gymnasium_checker():
    check_env(HighwayPilot(), skip_render_check=True)


def test_fast_road_reproduces_highway_env_step_for_step():
    random = np.random.default_rng(0)
    policies = [
        follow_lane,
        in_lane_with("full_throttle"),
        in_lane_with("full_brake"),
        lambda _: random.integers(25),
        lambda observation: follow_lane(observation) if random.random() < 0.6 else random.integers(25),
    ]
    outcomes, steps_changing_lane = set(), 0
    for seed, policy in enumerate(policies * 2):
        fast, reference = HighwayPilot(), HighwayPilot(simulator="highway-env")
        observation, info = fast.reset(seed=seed)
        np.testing.assert_array_equal(observation, reference.reset(seed=seed)[0])
        while not info:
            action = policy(observation)
            observation, reward, terminated, truncated, info = fast.step(action)
            expected = reference.step(action)
            np.testing.assert_allclose(poses(fast.road), poses(reference.road), rtol=0, atol=1e-6)
            np.testing.assert_allclose(observation, expected[0], rtol=1e-6, atol=1e-6)
            assert (reward, terminated, truncated, info) == (pytest.approx(expected[1]), *expected[2:])
            assert observation in fast.observation_space
            steps_changing_lane += any(abs(car.heading) > 0.05 for car in fast.road.cars[1:])
        outcomes.add(info["outcome"])
    assert outcomes == {"success", "off_road", "collision", "too_slow"}
    assert steps_changing_lane > 20


def test_collisions_agree_with_highway_env_at_close_quarters():
    random = np.random.default_rng(0)
    verdicts = Counter()
    for _ in range(400):
        pilot = Car(500.0, 4.0, random.uniform(-0.3, 0.3), random.uniform(10, 40), 1)
        y = random.uniform(0, 8)
        other = Car(
            random.uniform(490, 514), y, random.uniform(-0.3, 0.3), random.uniform(15, 26), round(y / 4)
        )
        roads = FastRoad(pilot), ReferenceRoad(pilot)
        for road in roads:
            road.add(other)
        verdicts[tuple(road.step(0.0, 0.0) for road in roads)] += 1
    assert set(verdicts) == {(True, True), (False, False)}


def test_sensors_report_the_nearest_car_of_each_lane():
    cars = [
        Car(0.0, 4.5, 0.01, 25.0, 1),
        Car(70.0, 4.0, 0.0, 26.0, 1),
        Car(35.0, 2.1, 0.0, 20.0, 1),  # astride the left lane and the pilot's
        Car(-3.0, 8.0, 0.0, 27.0, 2),  # alongside
        Car(-110.0, 0.0, 0.0, 22.0, 0),  # out of range
    ]
    assert dict(zip(BOUNDS, sense(cars), strict=True)) == {
        **{name: 100 if name.endswith("gap") else 0 for name in BOUNDS},
        **{
            "front_gap": 30,
            "front_relative_speed": -5,
            "front_left_gap": 30,
            "front_left_relative_speed": -5,
        },
        **{"rear_right_gap": 0, "rear_right_relative_speed": 2, "right_occupied": 1},
        **{"y": 6.5, "heading": 0.01, "speed": 25},
    }


@pytest.mark.parametrize(
    ("policy", "cars", "outcome"),
    [
        (lambda _: ACTIONS["coast_hard_left"], 0, "off_road"),
        (in_lane_with("full_brake"), 0, "too_slow"),
        (in_lane_with("full_throttle"), 12, "collision"),
    ],
)
def test_a_failure_terminates_with_a_penalty(policy, cars, outcome):
    steps = play(HighwayPilot(cars=cars), policy, seed=1)
    assert steps[-1][1:] == (-FAILURE_PENALTY, True, False, {"outcome": outcome})
    assert not any(info for *_, info in steps[:-1])


def test_success_truncates_and_a_slower_drive_earns_less():
    def cruise(speed):
        return lambda seen: in_lane_with("light_throttle" if seen[-1] < speed else "light_brake")(seen)

    slow, quick = (play(HighwayPilot(cars=0), cruise(speed), seed=0) for speed in (15, 29))
    assert slow[-1][2:] == quick[-1][2:] == (False, True, {"outcome": "success"})
    assert len(slow) > 1.5 * len(quick)
    assert sum(step[1] for step in slow) < sum(step[1] for step in quick) <= 30


def test_neither_chance_nor_doing_nothing_finishes():
    random = np.random.default_rng(0)
    for policy in (lambda _: random.integers(25), lambda _: ACTIONS["coast_straight"]):
        outcomes = [play(HighwayPilot(), policy, seed)[-1][4]["outcome"] for seed in range(100)]
        assert outcomes.count("success") <= 1


@pytest.mark.parametrize("simulator", ["fast", "highway-env"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_continues_exactly(simulator, clone):
    env = HighwayPilot(simulator=simulator)
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        observation = env.step(follow_lane(observation))[0]
    twin = clone(env)
    for _ in range(30):
        action = follow_lane(observation)
        observation = env.step(action)[0]
        np.testing.assert_array_equal(twin.step(action)[0], observation)
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


def test_renders_the_moving_scene_without_a_display():
    env = HighwayPilot(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(ACTIONS["coast_straight"])
    assert (before.shape, before.dtype) == ((120, 900, 3), np.uint8)
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    "setting",
    [{"carz": 3}, {"cars": 100}, {"cars": 2.5}, {"distance": "far"}, {"distance": 0}, {"simulator": "quick"}],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        HighwayPilot(**setting)


def test_the_fast_road_does_not_import_highway_env():
    script = (
        "import sys; from rllib_ntk.envs.highway import pilot, stock;"
        "env = pilot.HighwayPilot(); env.reset(); env.step(12);"
        "print('highway_env' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
