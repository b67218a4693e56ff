import gymnasium
import numpy as np
import pytest
import torch

from rllib_ntk import Budget
from rllib_ntk.agents import value_function as valuation
from rllib_ntk.agents.advantages import advantages_and_targets
from rllib_ntk.collect.collector import Request
from tests.short_training import Training
from tests.tiny_envs import Plane


def test_advantages_are_the_new_batchs_own_under_the_critics_as_they_were():
    training = Training(Plane).run(2, steps=50)
    valuer, batch = training.trainer.agent.value_function, training.collector.sample(Request(50))
    values, reached = (
        valuer.critics.values(training.policy.network.encoder(torch.tensor(states))).numpy()
        for states in (batch.observations, batch.reached)
    )
    expected, _ = advantages_and_targets(
        batch, training.problem, 0.9, 1, values, reached, 0.8, valuer.centring.centre
    )

    advantages, _ = valuer.learn(batch, 1, 64, np.random.default_rng(0))

    assert len(valuer.recent) == 3
    np.testing.assert_allclose(advantages, expected, atol=1e-5)


@pytest.mark.parametrize(("limit", "value"), [("REPLAY_STEPS", 100), ("REPLAY_NUMBERS", 200)])
def test_the_replay_holds_the_latest_batches_that_fit(monkeypatch, limit, value):
    monkeypatch.setattr(valuation, limit, value)
    training = Training(Plane).run(4, steps=30).run(1, steps=20)
    assert list(map(len, training.trainer.agent.value_function.recent)) == [30, 30, 20]
    assert training.run(1, steps=120).trainer.agent.value_function.state()["replay"] == []


def test_replay_keeps_what_an_earlier_batch_taught(monkeypatch):
    def value_after_a_batch_that_pays_nothing():
        training = Training(Plane, gamma=0, epochs=100, scale_inputs=False)
        valuer, rng = training.trainer.agent.value_function, np.random.default_rng(0)
        for pay in 1, 0:
            batch = training.collector.sample(Request(64))
            batch.rewards[:], valuer.centring.centre = pay, np.zeros(1)
            valuer.learn(batch, 1, 64, rng)
        return valuer.critics.values(torch.tensor(batch.observations)).mean().item()

    assert value_after_a_batch_that_pays_nothing() == pytest.approx(0.5, abs=0.2)
    monkeypatch.setattr(valuation, "REPLAY_STEPS", 1)
    assert value_after_a_batch_that_pays_nothing() == pytest.approx(0, abs=0.1)


def test_a_restored_valuation_learns_alike():
    original, restored = (Training(Plane, budgets=[Budget(cost="x", at_most=1)], seed=s) for s in (0, 1))
    restored.trainer.load_state(original.run(2, steps=70).trainer.state())
    batch = original.collector.sample(Request(8))
    first, second = (
        t.trainer.agent.value_function.learn(batch, 1, 64, np.random.default_rng(0))
        for t in (original, restored)
    )
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("offset", [1000, -1e6])
def test_a_constant_in_the_reward_changes_nothing_while_episodes_end_alike(offset):
    plain, shifted = (
        Training(lambda constant=constant: Plane(lambda state, action: constant + (action == 0))).run(6)
        for constant in (0, offset)
    )
    np.testing.assert_allclose(shifted.policy.probs([[0, 0]]), plain.policy.probs([[0, 0]]), atol=1e-3)
    assert plain.policy.probs([[0, 0]])[0, 0] > 0.6


def test_a_reward_for_staying_alive_is_not_taken_off():
    training = Training(lambda: gymnasium.make("CartPole-v1")).run(3, 256)
    states = training.policy.network.encoder(torch.tensor(training.batch.observations))
    assert training.trainer.agent.value_function.critics.values(states).mean() > 2
