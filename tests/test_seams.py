"""A new agent, head or collector is one class and one line that lists it."""

import gymnasium
import numpy as np
import pytest
import torch

from rllib_ntk import ConstrainedPGConfig, Point, Rule, load_policy
from rllib_ntk.agents.agent import Agent
from rllib_ntk.collect import COLLECTORS
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.single import SingleCollector
from rllib_ntk.experiment.settings import AGENTS
from rllib_ntk.policy.heads import HEADS, Categorical


class AlwaysLeft(Agent):
    losses = ()

    @classmethod
    def request(cls, batch_steps, env_steps, envs):
        return Request(50)

    def update(self, rollout):
        for _ in range(100):
            loss = -self.policy.outputs(rollout.observations).log_softmax(1)[:, 0].mean()
            self.optimiser.step(self.optimiser.gradient(loss))
            AlwaysLeft.losses += (loss.item(),)
        return {"policy_loss": loss.item()}


class Sharp(Categorical):
    def cell_logits(self, outputs, xp=torch):
        return 3 * outputs


class Watchful(SingleCollector):
    rollouts = 0

    @staticmethod
    def takes(env):
        return isinstance(env.action_space, gymnasium.spaces.Discrete)

    def sample(self, request):
        Watchful.rollouts += 1
        return super().sample(request)


@pytest.fixture
def train(tmp_path):
    def train():
        constraints = [
            Point(at={"angle": 0.1}, action="right", at_least=0.9),
            Rule(when="angle > 0.15", action="right", at_least=1),
        ]
        config = ConstrainedPGConfig().environment("CartPole-v1").constraints(constraints)
        algo = config.training(batch_steps=50).run(out=tmp_path, stop={"env_steps": 100}).build_algo()
        while not algo.done:
            algo.train()
        algo.stop()
        policy = load_policy(tmp_path)
        assert policy.point_margins().min() >= 0 and policy.probs([[0, 0, 0.2, 0]])[0, 1] == 1
        return policy

    return train


def test_an_agent(train, monkeypatch):
    monkeypatch.setitem(AGENTS, "ppo", f"{__name__}:AlwaysLeft")
    train()
    assert AlwaysLeft.losses[0] > 2 * AlwaysLeft.losses[99]


def test_a_head(train, monkeypatch):
    monkeypatch.setattr("rllib_ntk.policy.heads.HEADS", [Sharp, *HEADS])
    policy, states = train(), np.float32([[0, 0, 0.1, 0]])
    np.testing.assert_allclose(
        policy.probs(states), torch.softmax(3 * policy.outputs(states).detach(), 1), 1e-5
    )


def test_a_collector(train, monkeypatch):
    monkeypatch.setattr("rllib_ntk.collect.COLLECTORS", [Watchful, *COLLECTORS])
    train()
    assert Watchful.rollouts == 2
