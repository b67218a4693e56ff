"""The update against textbook versions of itself."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import Budget, ConstrainedPGConfig, InputError, Point, Rule, load_policy
from rllib_ntk.collect.collector import Request
from rllib_ntk.core.optimiser import MAX_GRADIENT_NORM
from rllib_ntk.core.weights import flat_weights
from rllib_ntk.enforce import fictitious_returns
from tests.short_training import PAPER, Training
from tests.tiny_envs import Cue, Lottery, Plane

PLAIN = {"scale_inputs": False, "precision": "float64", "initialisation": "pytorch"}
POINTS = [
    Point(at={"x": [-0.5, 0.5], "y": 0.8}, action=1, at_least=0.8),
    Point(at={"y": -0.8}, action=0, equals=0.4),
]


def lottery():
    return Lottery([], lengths=(3, 5, 12))


def standard(values):
    return (values - values.mean()) / values.std()


def textbook_advantages(training, batch, trace):
    """GAE, which at a trace of None is the Monte Carlo return less the baseline."""
    valuer = training.trainer.agent.value_function
    critics, gamma = valuer and valuer.critics, training.settings.gamma
    values, reached = (
        critics.values(torch.tensor(states))[:, 0].tolist() if critics else [0] * len(states)
        for states in (batch.observations, batch.reached)
    )
    advantages = np.zeros(len(batch))
    for t in reversed(range(len(batch))):
        if batch.last[t]:
            beyond = reached.pop()
            value_after, later = (beyond if trace and not batch.terminated[t] else 0), 0
        later = batch.rewards[t] + gamma * value_after - values[t] + gamma * (trace or 1) * later
        advantages[t], value_after = later, values[t]
    return advantages


def reinforce_returns(training, batch):
    """Standardised over the batch, or in the paper's method episode by episode."""
    cuts = np.flatnonzero(batch.last)[:-1] + 1 if training.settings.enforce == "fictitious_returns" else []
    episodes = np.split(textbook_advantages(training, batch, None), cuts)
    return torch.tensor(np.concatenate([standard(returns) for returns in episodes]))


def distribution(network, batch):
    return torch.distributions.Categorical(logits=network(torch.tensor(batch.observations).double()))


def descend(optimiser, loss, clip=None):
    optimiser.zero_grad()
    loss.backward()
    if clip:
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip)
    optimiser.step()


def assert_same(network, training):
    torch.testing.assert_close(
        flat_weights(training.policy.network.mlp), flat_weights(network), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("enforce", ["project", "fictitious_returns"])
def test_without_constraints_it_is_reinforce(enforce):
    training = Training(lottery, **PAPER | {"enforce": enforce})
    network = deepcopy(training.policy.network.mlp)
    optimiser = torch.optim.SGD(network.parameters(), training.settings.lr)
    for _ in range(3):
        batch = training.collector.sample(Request(episodes=3))
        logp = distribution(network, batch).log_prob(torch.tensor(batch.actions))
        descend(optimiser, -(reinforce_returns(training, batch) * logp).sum())
        training.trainer.update(batch)
        assert_same(network, training)


def test_without_constraints_it_is_a2c():
    training = Training(lottery, loss="a2c", optimizer="sgd", epochs=1, entropy=0.1, **PLAIN)
    network = deepcopy(training.policy.network.mlp)
    optimiser = torch.optim.SGD(network.parameters(), training.settings.lr)
    for _ in range(3):
        batch = training.collector.sample(Request(episodes=3))
        advantages, policy = (
            torch.tensor(textbook_advantages(training, batch, None)),
            distribution(network, batch),
        )
        gain = advantages * policy.log_prob(torch.tensor(batch.actions))
        training.trainer.update(batch)
        # The one departure: advantages are in units of their running deviation.
        unit = training.trainer.lagrangian.advantage_variance[0] ** 0.5
        descend(optimiser, -(gain / unit + 0.1 * policy.entropy()).sum())
        assert_same(network, training)


def test_without_constraints_it_is_ppo():
    training = Training(lottery, entropy=0.1, lr=0.03, epochs=6, **PLAIN)
    network, clipped = deepcopy(training.policy.network.mlp), False
    optimiser = torch.optim.Adam(network.parameters(), 0.03, eps=1e-6)
    for _ in range(3):
        batch = training.collector.sample(Request(steps=50))
        advantages = torch.tensor(
            standard(textbook_advantages(training, batch, training.settings.gae_lambda))
        )
        for _ in range(6):
            policy = distribution(network, batch)
            ratio = (policy.log_prob(torch.tensor(batch.actions)) - torch.tensor(batch.logp)).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
            descend(optimiser, -(gain + 0.1 * policy.entropy()).mean(), MAX_GRADIENT_NORM)
            clipped |= bool((gain != ratio * advantages).any())
        training.trainer.update(batch)
        assert_same(network, training)
    assert clipped


@pytest.mark.parametrize("minibatch", [10_000, 3])
def test_the_papers_method_is_sgd_on_each_augmented_minibatch(monkeypatch, minibatch):
    solved, augment = [], fictitious_returns.augment
    monkeypatch.setattr(
        fictitious_returns, "augment", lambda *given: solved.append(augment(*given)) or solved[-1]
    )
    training = Training(Plane, POINTS, **PAPER, hidden=[300], lr=1e-3, minibatch=minibatch)
    network, points = deepcopy(training.policy.network.mlp), training.problem.points
    optimiser = torch.optim.SGD(network.parameters(), 1e-3)

    batch = training.run(1, episodes=1).batch

    for members, (fictitious, _) in zip(torch.arange(len(batch)).split(minibatch), solved, strict=True):
        logp = distribution(network, batch).log_prob(torch.tensor(batch.actions))
        constrained = network(torch.tensor(points.states)).log_softmax(1)[torch.tensor(points.cells)]
        returns = torch.cat([reinforce_returns(training, batch)[members], fictitious])
        descend(optimiser, -returns @ torch.cat([logp[members], constrained]))
    assert solved[0].returns.all()
    assert_same(network, training)
    assert training.run(5, episodes=1).column("worst_margin")[-1] > -2e-3


@pytest.mark.parametrize("settings", [PAPER, PLAIN])
def test_slack_inequalities_change_nothing(settings):
    loose = [Point(at={"x": [-1, 1]}, action=0, at_least=0.01), Rule(when="x > 0", action=1, at_most=0.99)]
    bound, free = (Training(lottery, given, lr=1e-3, **settings).run(3, episodes=2) for given in (loose, []))
    assert not bound.column("rounds").any()
    assert_same(free.policy.network.mlp, bound)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_rule_that_never_fires_leaves_a_default_run_the_same_to_the_bit(env, tmp_path):
    idle = Rule(when="obs[0] > 100", action=0 if env == "CartPole-v1" else {0: [0.5, None]}, at_least=1)
    for name, constraints in ("told", [idle]), ("untold", []):
        config = ConstrainedPGConfig().environment(env).constraints(constraints).debugging(seed=3)
        algo = config.run(out=tmp_path / name, stop={"env_steps": 3000}).build_algo()
        while not algo.done:
            algo.train()
        algo.stop()
    np.testing.assert_equal(*(load_policy(tmp_path / name).weights() for name in ("told", "untold")))


def test_the_losses_figures_are_those_of_the_textbook():
    training = Training(lottery, lr=0.03, epochs=1, **PLAIN).run(1)
    batch = training.collector.sample(Request(200))
    training.policy.network.mlp[-1].bias.data += torch.tensor([0.3, -0.3])
    advantages = standard(textbook_advantages(training, batch, 0.8))
    ratio = training.policy.probs(batch.observations)[np.arange(200), batch.actions] / np.exp(batch.logp)
    metrics = training.trainer.update(batch)
    assert metrics["policy_loss"] == pytest.approx(
        -np.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages).mean()
    )
    assert metrics["kl"] == pytest.approx(np.mean(ratio - 1 - np.log(ratio)))
    assert (
        0 < metrics["clip_fraction"] == np.mean(abs(ratio - 1) > 0.2) and metrics["explained_variance"] < 0.2
    )


def everything(seed=0):
    constraints = [*POINTS, Rule(when="x > 0.7", action=[0, 1], at_least=0.9)]
    return Training(Plane, constraints, [Budget(cost="action == 0", at_most=2)], seed=seed, minibatch=20)


def test_the_same_seed_gives_the_same_run():
    first, again, other = (everything(seed).run(2, 50).policy.weights() for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["network.mlp.0.weight"], other["network.mlp.0.weight"])


def test_a_restored_run_goes_on_exactly():
    original, restored = everything().run(2, 50), everything(seed=1)
    restored.trainer.load_state(original.trainer.state())
    restored.collector.load_state(original.collector.state())
    np.testing.assert_equal(restored.run(2, 50).trainer.state(), original.run(2, 50).trainer.state())


def test_new_input_statistics_leave_the_policy_and_the_critics_unchanged():
    space, offset = spaces.Box(-np.inf, np.inf, (2,)), np.zeros(2)
    training = Training(lambda: Cue(space, lambda cue, rng: offset + cue + rng.normal(size=2))).run(2)
    encoder, states = training.policy.network.encoder, training.batch.observations

    def predictions():
        return training.policy.probs(states), training.trainer.agent.value_function.critics.values(
            encoder(torch.tensor(states))
        )

    for optimiser in training.trainer.agent.optimiser, training.trainer.agent.value_function.optimiser:
        optimiser.step = lambda *given: None
    before, offset[:] = predictions(), [100, -3]
    training.run(1)

    assert encoder.mean[0] > 20 and encoder.scale[0] > 20
    for old, new in zip(before, predictions(), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-4)


def test_a_rate_that_overflows_is_named_and_leaves_the_last_good_policy():
    training = Training(Plane, optimizer="sgd", lr=1e30)
    before = training.policy.weights()
    with pytest.raises(InputError, match=r"algorithm\.lr"):
        training.run(1)
    np.testing.assert_equal(training.policy.weights(), before)


@pytest.mark.parametrize("name", ["convolutional", "Residual", "frozen"])
def test_a_users_own_network_learns_and_keeps_its_points(name):
    point = Point(at={"x": 1, "y": 1}, action=1, at_least=0.8)
    training = Training(Plane, [point], network=f"tests.networks:{name}").run(12)
    assert training.column("worst_margin").min() > -1e-6
    assert training.policy.probs([[-0.5, -0.5]])[0, 0] > 0.8


def test_a_users_network_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"must map \[n, 2\] to \[n, 3\]"):
        Training(Plane, network="tests.networks:wrong_width")


def test_a_minibatch_in_pieces_gives_the_same_step(monkeypatch):
    def trained():
        rule = Rule(when="x > 0", action=1, at_least=0.7)
        return Training(Plane, [rule], precision="float64", penalty=0.1).run(2, steps=200).policy.weights()

    whole = trained()
    monkeypatch.setattr("rllib_ntk.core.optimiser.PIECE_NUMBERS", 1)
    for name, weights in trained().items():
        np.testing.assert_allclose(weights, whole[name], atol=1e-6)
