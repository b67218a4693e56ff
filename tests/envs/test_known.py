import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rllib_ntk.envs.known import Vocabulary, merged, vocabulary
from rllib_ntk.envs.making import make_env


@pytest.mark.parametrize(
    "name",
    [
        "Acrobot-v1",
        "CartPole-v1",
        "LunarLander-v3",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
    ],
)
def test_every_entry_and_action_has_a_name(name):
    env = make_env(name, {})
    names = vocabulary(env)
    assert (len(names.features),) == env.observation_space.shape
    assert list(names.actions.values()) == list(range(getattr(env.action_space, "n", 0)))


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
