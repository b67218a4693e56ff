from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Budget
from rllib_ntk.agents.advantages import COST_GAMMA, advantages_and_targets, reward_and_costs
from rllib_ntk.collect.collector import Request
from tests.short_training import Training, problem_for, settings_with
from tests.tiny_envs import Lottery

SUM = Budget(cost="x", at_most=1)


def estimate(ending, budget=SUM, costs=(1, 1), settled=(False, False), **settings):
    """Two steps with a reward of 1 each. Every critic says 0 at both, and 10 at the state reached."""
    batch = SimpleNamespace(
        rewards=np.ones(2),
        costs=np.array(costs, float)[:, None],
        settled=np.array(settled)[:, None],
        timesteps=np.arange(2),
        last=np.array([False, True]),
        terminated=np.array([False, ending == "terminated"]),
        truncated=np.array([False, ending == "truncated"]),
    )
    problem = problem_for(spaces.Discrete(2), budgets=[budget])
    settings = settings_with(**{"gamma": 0.5, "gae_lambda": 1} | settings)
    reached = 10.0 * (settings.loss == "ppo")
    return advantages_and_targets(batch, problem, settings.gamma, 2, 0.0, reached, settings.gae_lambda)


@pytest.mark.parametrize(
    ("ending", "reward", "cost"),
    [("terminated", 1, 1), ("truncated", 1 + 0.5 * 10, 1), ("cut", 1 + 0.5 * 10, 1 + COST_GAMMA * 10)],
)
def test_the_reward_goes_on_past_a_time_limit_and_a_cost_only_past_a_cut(ending, reward, cost):
    assert estimate(ending)[1] == pytest.approx(
        np.array([[1 + 0.5 * reward, 1 + COST_GAMMA * cost], [reward, cost]])
    )


@pytest.mark.parametrize("loss", ["reinforce", "a2c"])
@pytest.mark.parametrize("ending", ["truncated", "cut"])
def test_monte_carlo_losses_never_bootstrap(loss, ending):
    assert estimate(ending, loss=loss)[1].tolist() == [[1 + 0.5, 1 + COST_GAMMA], [1, 1]]


def test_a_discounted_cost_has_its_own_discount_and_weighs_late_steps_less():
    advantages, targets = estimate("cut", Budget(cost="x", at_most=1, over="discounted", gamma=0.25))
    assert targets[:, 1].tolist() == [1 + 0.25 * 3.5, 1 + 0.25 * 10]
    assert advantages[:, 1].tolist() == [targets[0, 1], targets[1, 1] * 0.25 / 0.5]


def test_nothing_is_at_stake_once_a_set_has_been_left():
    advantages, _ = estimate("cut", Budget(stay_in="x < 0", probability=0.9), (1, 0), (False, True))
    assert advantages[:, 1].tolist() == [1, 0]


def test_with_no_discount_at_all_every_step_learns_from_its_own_reward():
    assert estimate("cut", gamma=0)[0][:, 0].tolist() == [1, 1]


def test_a_mean_costs_signal_sums_to_what_the_verdict_measures_whatever_the_length():
    budget = {"cost": "info.cost", "over": "mean", "at_most": 0.1}
    training = Training(lambda: Lottery([]), budgets=[budget], envs=1)
    batch = training.collector.sample(Request(episodes=30))
    signals = reward_and_costs(batch, training.problem, length=7)[:, 1]
    sums = np.add.reduceat(signals, np.flatnonzero(batch.timesteps == 0))
    assert sums == pytest.approx([7 * (episode.costs[0] - 0.1) for episode in batch.episodes])
