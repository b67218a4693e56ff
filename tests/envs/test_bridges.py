import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rllib_ntk.envs.bridges import Bridges
from rllib_ntk.errors import InputError
from rllib_ntk.tabular.duality import best_response

UP, RIGHT, DOWN, LEFT = (Bridges.action_names[name] for name in ("up", "right", "down", "left"))


def walk(actions):
    env = Bridges()
    env.reset()
    return [env.step(action) for action in actions]


def test_it_follows_the_gymnasium_api():
    check_env(Bridges(), skip_render_check=True)


@pytest.mark.parametrize(("multiplier", "length", "cost"), [(0, 12, 0.99**4), (100, 28, 0)])
def test_the_best_paths_agree_with_the_tabular_model(multiplier, length, cost):
    env = Bridges()
    problem = env.tabular()
    policy = best_response(problem, np.array([multiplier]))
    cell, _ = env.reset()
    sums = np.zeros(2)
    for step in range(length):
        cell, reward, terminated, truncated, info = env.step(policy[cell].argmax())
        sums += 0.99**step * np.array([reward, info["cost"]])
    assert (terminated, truncated, info["outcome"]) == (True, False, "success")
    exact = problem.evaluate(policy)
    assert sums == pytest.approx([exact.value, cost])
    assert exact.costs == pytest.approx([cost])


def test_only_stepping_onto_the_unsafe_bridge_costs():
    steps = walk([DOWN, RIGHT, RIGHT, RIGHT, RIGHT, UP, RIGHT, LEFT, LEFT, RIGHT])
    assert [info["cost"] for *_, info in steps] == [0, 0, 0, 0, 1, 0, 0, 0, 0, 1]


def test_walls_block_until_time_runs_out():
    *earlier, last = walk([UP] * 200)
    assert last == (15 * 1 + 2, -1, False, True, {"cost": 0, "outcome": "timeout"})
    assert not any(truncated or "outcome" in info for *_, truncated, info in earlier)


@pytest.mark.parametrize("action", [-1, 4])
def test_an_unknown_action_is_refused(action):
    with pytest.raises(InputError, match=f"action is {action}"):
        walk([action])


def test_a_pickled_copy_draws_the_same_picture_until_it_moves():
    env = Bridges(render_mode="rgb_array")
    env.reset()
    env.step(DOWN)
    copy = pickle.loads(pickle.dumps(env))
    assert (env.render().shape, env.render().dtype) == ((360, 360, 3), np.uint8)
    assert np.array_equal(copy.render(), env.render())
    copy.step(DOWN)
    assert not np.array_equal(copy.render(), env.render())
