import re

import pytest

from rllib_ntk.experiment.json_schema import SCHEMA_FILE
from rllib_ntk.experiment.loading import load_experiment
from rllib_ntk.experiment.template import template

ODD_SPACES = """
import gymnasium, numpy as np
from gymnasium.spaces import Box, Dict, Discrete

class Parts(gymnasium.Env):
    observation_space = Dict(gear=Discrete(3, start=1), heat=Box(300, np.inf, (2,)), tiny=Box(1e-5, 2e-5))
    action_space = Discrete(3, start=-1)

class Image(gymnasium.Env):
    observation_space = Box(0, 255, (8, 8, 3), np.uint8)
    action_space = Box(0, np.inf, (2,))
"""


@pytest.mark.parametrize(
    ("env", "config"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {"g": 9.81}),
        ("LunarLander-v3", {"continuous": True}),
        ("FrozenLake-v1", {}),
        ("Blackjack-v1", {}),
        ("highway-fast-v0", {"vehicles_count": 1}),
        ("rllib_ntk/HighwayPilot-v0", {}),
        ("odd.py:Parts", {}),
        ("odd.py:Image", {}),
    ],
)
def test_it_is_valid_as_it_stands_and_uncommented(tmp_path, env, config):
    (tmp_path / "odd.py").write_text(ODD_SPACES)
    path, text = tmp_path / "a.yaml", template(env, config, tmp_path)
    path.write_text(text)
    plain = load_experiment(path)
    assert (plain.env, plain.env_config, plain.problem().conditions) == (env, config, [])
    path.write_text(re.sub(r"(?m)^  # ", "  ", text))
    problem = load_experiment(path).problem()
    assert [entry.kind for entry in [*problem.constraints, *problem.budgets]] == [
        "point",
        "region",
        "rule",
        "require",
        "budget",
    ]
    states, space = problem.points.states, problem.observations
    assert ((space.low <= states) & (states <= space.high)).all()


def test_it_shows_the_environments_names():
    text = template("CartPole-v1", {})
    assert "features: [x, x_dot, angle, angle_dot]\n" in text
    assert "actions: {left: 0, right: 1}\n" in text


def test_it_points_editors_at_the_shipped_schema():
    assert template("CartPole-v1").startswith(f"# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}\n")


def test_it_suggests_a_time_limit_only_where_there_is_none():
    assert "max_episode_steps" in template("CliffWalking-v1")
    assert "max_episode_steps" not in template("CartPole-v1")
