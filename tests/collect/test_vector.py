"""A vector environment gives what its copies would give one by one, in each autoreset mode."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rllib_ntk import Budget, EnvironmentFault, Require
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.vector import VectorCollector
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.runs.check import check
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.train.trainer import build_policy
from tests.short_training import settings_with
from tests.tiny_envs import Lottery
from tests.train.test_requirements import config_for, trained

BUDGETS = [
    Budget(cost="info.cost", at_most=1),
    Budget(cost="x", at_most=1),
    Budget(stay_in="x < 0.8", probability=0.5),
    Budget(cost='info.outcome == "long"', at_most=1),
    Budget(cost="info.parts.last[1]", at_most=1),
]


class Told(Lottery):
    """Its info also has a mask, and on the last step a text and a nested array. It insists on both constraints."""

    def __init__(self, log):
        super().__init__(log)
        self.action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.last = 0
        return super().reset(seed=seed)[0], self._mask()

    def _mask(self):
        self.legal = np.arange(4) != self.np_random.integers(4)
        return {"legal": self.legal}

    def step(self, action):
        assert self.legal[action] and action != self.last
        self.last, (*result, info) = action, super().step(action)
        if result[2] or result[3]:
            info |= {
                "outcome": "long" if self.length > 3 else "short",
                "parts": {"last": np.array([0, self.length])},
            }
        return *result, info | self._mask()


def collector_on(mode, log, copies=5):
    env = SyncVectorEnv([lambda: Told(log)] * copies, copy=False, autoreset_mode=mode)
    layouts = (
        ObservationLayout.from_space(env.single_observation_space, ["x", "y"]),
        ActionLayout.from_space(env.single_action_space),
    )
    problem = Problem(*layouts, {}, [Require(require="action != previous(action)")], BUDGETS, "info.legal")
    return VectorCollector(
        [env], 1, problem, build_policy(problem, settings_with()), np.random.SeedSequence(0)
    )


def by_the_books(steps):
    x, reward, cost = np.array(steps).T
    return [
        reward.sum(),
        len(steps),
        cost.sum(),
        x.sum(),
        max(*x, steps.start) >= 0.8,
        len(steps) > 3,
        len(steps),
    ]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_episode_is_as_the_environments_books_have_it(mode):
    collector = collector_on(mode, log := [])
    rollouts = [collector.sample(Request(70)) for _ in range(6)]
    episodes = [episode for rollout in rollouts for episode in rollout.episodes]
    found = [[episode.total_reward, episode.length, *episode.costs] for episode in episodes]
    np.testing.assert_allclose(found, [by_the_books(steps) for steps in log], atol=1e-5)
    assert [episode.outcome for episode in episodes] == [
        "long" if len(steps) > 3 else "short" for steps in log
    ]
    assert {"cost", "outcome == 'long'", "parts.last.1"} <= set(rollouts[-1].info_seen)
    assert not any(rollout.broken.any() for rollout in rollouts)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_whole_episodes_favour_no_length(mode):
    collector = collector_on(mode, [], copies=200)
    lengths = [
        each.length for rollout in collector.play(310, np.inf, 1000, 500, None) for each in rollout.episodes
    ]
    assert len(lengths) == 310 and np.mean(np.array(lengths) == 20) == pytest.approx(1 / 3, abs=0.08)
    assert not collector.running() and len(collector.sample(Request(None, 1)).episodes) == 200


def test_a_fault_names_its_cause():
    collector = collector_on(AutoresetMode.NEXT_STEP, [])
    collector.env.step = lambda actions: (np.zeros((5, 3)), np.zeros(5), np.zeros(5), np.zeros(5), {})
    with pytest.raises(EnvironmentFault, match=r"has shape \(5, 3\)"):
        collector.sample(Request(10))


def test_gymnasiums_own_cartpole_goes_through_the_commands(tmp_path):
    env = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    keys = {
        "env_config": {"max_episode_steps": 15},
        "budgets": [{"cost": "1", "at_most": 16}],
        "constraints": [{"when": "angle > 0", "action": "right", "at_least": 1}],
    }
    assert (
        check(config_for(env, tmp_path, **keys).to_experiment(), 300)["rollouts"]["shielded"]["max_return"]
        == 15
    )
    trained(env, tmp_path, steps=300, **keys)
    assert trained(env, tmp_path, **keys)["env_steps"] >= 600
    assert evaluate_run(tmp_path, 33)["episodes"] == 33


@pytest.mark.parametrize("wrap", [lambda pool: pool, gymnasium.vector.VectorWrapper], ids=["bare", "wrapped"])
def test_envpools_episodes_follow_the_collectors_seed(wrap):
    envpool = pytest.importorskip("envpool")

    def starts(seed):
        env = wrap(envpool.make_gymnasium("CartPole-v1", num_envs=4, max_episode_steps=5))
        spaces = (
            ObservationLayout.from_space(env.single_observation_space),
            ActionLayout.from_space(env.single_action_space),
        )
        problem = Problem(*spaces, {}, [], [])
        policy = build_policy(problem, settings_with())
        rollout = VectorCollector([env], 4, problem, policy, np.random.SeedSequence(seed)).sample(Request(40))
        assert [episode.length for episode in rollout.episodes] == [5] * 8
        return {state.tobytes() for state in rollout.observations[rollout.timesteps == 0]}

    assert starts(0) == starts(0) and len(starts(0) | starts(1)) == 16
