from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Budget
from rllib_ntk.learning.experience import advantages_and_targets, learning_signals
from tests.short_training import Training, problem_for, settings_with
from tests.tiny_envs import Lottery

SUM = Budget(cost="x", at_most=1)


def estimate(ending, budget=SUM, costs=(1, 1), settled=(False, False), **settings):
    """Two steps with a reward of 1 each. Every critic says 0 at both, and 10 at the state reached."""
    batch = SimpleNamespace(
        signals=np.column_stack([[1.0, 1.0], costs]),
        settled=np.array(settled)[:, None],
        clock=np.arange(2),
        last=np.array([False, True]),
        terminated=np.array([False, ending == "terminated"]),
        truncated=np.array([False, ending == "truncated"]),
    )
    problem = problem_for(spaces.Discrete(2), budgets=[budget])
    settings = settings_with(**{"gamma": 0.5, "gae_lambda": 1} | settings)
    return advantages_and_targets(batch, np.zeros((2, 2)), np.full((1, 2), 10.0), problem, settings, 2)


@pytest.mark.parametrize(
    ("ending", "reward", "cost"),
    [("terminated", 1, 1), ("truncated", 1 + 0.5 * 10, 1), ("cut", 1 + 0.5 * 10, 1 + 10)],
)
def test_the_reward_goes_on_past_a_time_limit_and_a_cost_only_past_a_cut(ending, reward, cost):
    assert estimate(ending)[1].tolist() == [[1 + 0.5 * reward, 1 + cost], [reward, cost]]


@pytest.mark.parametrize("loss", ["reinforce", "a2c"])
@pytest.mark.parametrize("ending", ["truncated", "cut"])
def test_monte_carlo_losses_never_bootstrap(loss, ending):
    assert estimate(ending, loss=loss)[1].tolist() == [[1 + 0.5, 1 + 1], [1, 1]]


def test_a_discounted_cost_has_its_own_discount_and_weighs_late_steps_less():
    advantages, targets = estimate("cut", Budget(cost="x", at_most=1, over="discounted", gamma=0.25))
    assert targets[:, 1].tolist() == [1 + 0.25 * 3.5, 1 + 0.25 * 10]
    assert advantages[:, 1].tolist() == [targets[0, 1], targets[1, 1] * 0.25 / 0.5]


def test_nothing_is_at_stake_once_a_set_has_been_left():
    advantages, _ = estimate("cut", Budget(stay_in="x < 0", probability=0.9), (1, 0), (False, True))
    assert advantages[:, 1].tolist() == [1, 0]


def test_with_no_discount_at_all_every_step_learns_from_its_own_reward():
    assert estimate("cut", gamma=0)[0].tolist() == [[1, 12], [1, 11]]


def test_a_mean_costs_signal_sums_to_what_the_verdict_measures_whatever_the_length():
    budget = {"cost": "info.cost", "over": "mean", "at_most": 0.1}
    training = Training(lambda: Lottery([]), budgets=[budget], envs=1)
    batch = training.sampler.sample(episodes=30)
    signals = learning_signals(batch, training.problem, length=7)[:, 1]
    sums = np.add.reduceat(signals, np.flatnonzero(batch.clock == 0))
    assert sums == pytest.approx([7 * (episode.costs[0] - 0.1) for episode in batch.episodes])
