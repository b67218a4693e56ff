import pickle
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rllib_ntk.envs.random_mdp import RandomMDP
from rllib_ntk.errors import InputError
from rllib_ntk.tabular.problem import solve_primal


def test_it_follows_the_gymnasium_api():
    check_env(pickle.loads(pickle.dumps(RandomMDP())), skip_render_check=True)


@pytest.mark.parametrize("seed", range(10))
def test_both_budgets_bind_and_there_is_something_to_learn(seed):
    env = RandomMDP(seed)
    problem = env.tabular()
    optimum = solve_primal(problem)
    assert optimum.multipliers.min() > 0.09
    assert problem.evaluate(optimum.policy).costs == pytest.approx(env.limits)
    assert 0 < problem.evaluate(np.full((10, 4), 0.25)).value <= 0.85 * optimum.value
    assert solve_primal(replace(problem, limits=0.95 * problem.limits)).value < optimum.value


def test_sampled_episodes_agree_with_exact_evaluation():
    env = RandomMDP(seed=3)
    choices = np.arange(10) % 4
    sums = np.zeros((400, 3))
    for episode, total in enumerate(sums):
        state, _ = env.reset(seed=episode)
        for step in range(100):
            state, reward, terminated, truncated, info = env.step(choices[state])
            total += 0.9**step * np.array([reward, info["cost_0"], info["cost_1"]])
            assert (terminated, truncated) == (False, step == 99)
    exact = env.tabular().evaluate(np.eye(4)[choices])
    errors = sums.mean(axis=0) - [exact.value, *exact.costs]
    assert (np.abs(errors) < 4 * sums.std(axis=0) / np.sqrt(len(sums))).all()


def test_the_arguments_choose_the_mdp():
    assert RandomMDP(seed=1).limits != RandomMDP(seed=2).limits
    assert RandomMDP(states=6, actions=3, budgets=1).tabular().costs.shape == (1, 6, 3)


@pytest.mark.parametrize("bad", [{"states": 10**6}, {"actions": 1}, {"seed": -1}, {"horizon": 1.5}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(InputError, match=f"{next(iter(bad))} is"):
        RandomMDP(**bad)
