import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rllib_ntk.constraints.costs import Steps
from rllib_ntk.envs.known import Vocabulary, merged, vocabulary
from rllib_ntk.envs.making import make_env
from rllib_ntk.experiment.loading import experiment_from


@pytest.mark.parametrize(
    "name",
    [
        "Acrobot-v1",
        "Blackjack-v1",
        "CartPole-v1",
        "CliffWalking-v1",
        "FrozenLake8x8-v1",
        "LunarLander-v3",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
        "Taxi-v3",
    ],
)
def test_every_entry_and_action_has_a_name(name):
    env = make_env(name, {})
    names = vocabulary(env)
    assert len(names.features) == np.size(env.reset()[0])
    assert list(names.actions.values()) == list(range(getattr(env.action_space, "n", 1)))


@pytest.mark.parametrize(
    ("name", "features", "truth"),
    [
        ("Acrobot-v1", ["angle1", "angle2"], lambda env: env.state[:2]),
        ("CliffWalking-v1", ["row", "column"], lambda env: np.unravel_index(env.s, env.shape)),
        ("FrozenLake8x8-v1", ["row", "column"], lambda env: divmod(env.s, 8)),
        ("Pendulum-v1", ["angle"], lambda env: [(env.state[0] + np.pi) % (2 * np.pi) - np.pi]),
        ("Taxi-v3", ["row", "column", "passenger", "destination"], lambda env: list(env.decode(env.s))),
    ],
)
def test_derived_features_are_the_simulators_own(name, features, truth):
    budgets = [{"name": feature, "cost": feature, "at_most": 1} for feature in features]
    experiment = experiment_from({"env": name, "budgets": budgets})
    problem, env = experiment.problem(), experiment.make_env()
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(30):
        observation, *rest = env.step(action := env.action_space.sample())
        step = Steps(
            problem.observations.flatten(observation)[None],
            *(np.array([x]) for x in (action, *rest[:-1], [])),
        )
        np.testing.assert_allclose(problem.costs(step)[0], truth(env.unwrapped), atol=1e-5)


@pytest.mark.parametrize("name", ["CliffWalking-v1", "FrozenLake-v1", "Taxi-v3"])
def test_moves_on_a_grid_go_where_they_say(name):
    env = make_env(name, {"is_slippery": False} if name == "FrozenLake-v1" else {})
    start, down, right = {"CliffWalking-v1": (13, 12, 1), "FrozenLake-v1": (9, 4, 1)}.get(
        name, (241, 100, 20)
    )
    reached = {move: env.unwrapped.P[start][action][0][1] for move, action in vocabulary(env).actions.items()}
    moves = [reached[move] - start for move in ("up", "down", "left", "right")]
    assert moves == [-down, down, -right, right]


@pytest.mark.parametrize(
    ("name", "more", "less", "feature"),
    [
        ("CartPole-v1", "right", "left", "x_dot"),
        ("MountainCar-v0", "right", "left", "x_dot"),
        ("Acrobot-v1", "positive", "negative", "angle2_dot"),
        ("LunarLander-v3", "main", "nothing", "y_dot"),
        ("LunarLander-v3", "left", "right", "angle_dot"),
    ],
)
def test_names_mean_what_they_say(name, more, less, feature):
    env = make_env(name, {})
    names = vocabulary(env)

    def after(action):
        env.reset(seed=0)
        return env.step(names.actions[action])[0][names.features.index(feature)]

    assert after(more) > after(less)


def test_names_of_spaces_that_have_changed_are_dropped():
    assert vocabulary(make_env("LunarLander-v3", {"continuous": True})).actions == {}
    stacked = vocabulary(gymnasium.wrappers.FrameStackObservation(CartPoleEnv(), 2))
    assert stacked == Vocabulary(None, {"left": 0, "right": 1}, {})


def test_an_environment_supplies_its_own():
    env = CartPoleEnv()
    env.feature_names, env.action_names, env.derived_features = tuple("abcd"), ["off", "on"], {"e": "a + b"}
    assert vocabulary(env) == Vocabulary(list("abcd"), {"off": 0, "on": 1}, {"e": "a + b"})


def test_stock_highway_has_a_headway():
    assert "headway" in vocabulary(make_env("highway-fast-v0", {"vehicles_count": 1})).define


BUILT_IN = Vocabulary(
    ["x", "v"], {"go": 0, "halt": 1}, {"fast": "v > 1", "risky": "fast and x > 0", "far": "x > 9"}
)


@pytest.mark.parametrize(
    ("features", "define", "kept"),
    [
        (None, {}, ["fast", "risky", "far"]),
        (["x", "speed"], {}, ["far"]),
        (["far", "v"], {}, ["fast"]),
        (None, {"fast": "v > 2"}, ["far", "fast"]),
        (None, {"x": "2 * obs[0]"}, ["fast", "x"]),
    ],
)
def test_built_in_definitions_go_with_the_names_they_rest_on(features, define, kept):
    names = merged(BUILT_IN, features, {}, define)
    assert list(names.define) == kept
    assert define.items() <= names.define.items()
    assert not set(names.features) & set(names.define)


def test_own_action_names_win():
    assert merged(BUILT_IN, None, {"halt": [0, 1]}, {}).actions == {"halt": [0, 1], "go": 0}


def test_a_wrapper_may_name_what_it_wraps():
    class Named(gymnasium.Wrapper):
        action_names = ("port", "starboard")

    found = vocabulary(gymnasium.wrappers.TimeLimit(Named(gymnasium.make("CartPole-v1")), 9))
    assert found.actions == {"port": 0, "starboard": 1} and found.features[0] == "x"
