"""Constraints that oppose the reward, through whole updates."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import Point, Region, Rule
from rllib_ntk.core.weights import flat_weights
from rllib_ntk.enforce import projection
from tests.short_training import PAPER, Training, distil_on
from tests.tiny_envs import Plane

POINTS = [
    Point(at={"x": [-0.5, 0, 0.5], "y": 0.8}, action=1, at_least=0.9),
    Point(at={"x": 0.8}, action=[0, 1], at_most=0.3),
    Point(at={"x": -0.8}, action=0, equals=0.5),
]
STATES = np.random.default_rng(0).uniform(-1, 1, (400, 2)).astype(np.float32)
RIGHT, LEFT = STATES[STATES[:, 0] > 0.5], STATES[STATES[:, 0] < -0.5]
ON_THE_RIGHT = {
    "point": lambda **bound: Point(at={"x": [0.5, 1], "y": [-1, 0, 1]}, **bound),
    "region": lambda **bound: Region(within={"x": [0.5, 1]}, **bound),
    "rule": lambda **bound: Rule(when="x > 0.5", **bound),
}


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop", "sgd"])
def test_points_hold_at_the_start_and_after_every_update_with_any_optimiser(optimizer):
    training = Training(Plane, POINTS, optimizer=optimizer, lr=2e-3 if optimizer == "sgd" else 1e-2).run(15)
    assert min(figures["worst_margin"] for figures in training.figures) > -1e-4
    assert training.column("step_kept").min() == 1
    assert training.policy.probs([[0, -0.8]])[0, 0] > 0.7


def test_points_fitted_only_once_are_unlearned():
    training = Training(Plane, POINTS, enforce="once").run(10)
    assert training.figures[0]["worst_margin"] > -1e-4 and training.figures[-1]["worst_margin"] < -0.05


def fail_projections(monkeypatch, count):
    project, failures = projection.project, iter(range(count))

    def failing(*given):
        result = project(*given)
        return result if next(failures, None) is None else result._replace(converged=False)

    monkeypatch.setattr(projection, "project", failing)


def test_an_update_that_cannot_be_restored_is_shrunk(monkeypatch, caplog):
    loose = [Point(at={"x": 0}, action=0, at_least=0.01)]
    whole, shrunk = (Training(Plane, loose, scale_inputs=False) for _ in range(2))
    before, after = flat_weights(whole.policy.network.mlp), flat_weights(whole.run(1).policy.network.mlp)
    fail_projections(monkeypatch, 1)

    (share,) = shrunk.run(1).column("step_kept")

    assert 0 < share < 1 and f"shrunk to {share:.0%}" in caplog.text
    torch.testing.assert_close(flat_weights(shrunk.policy.network.mlp), before + share * (after - before))


def test_an_update_that_cannot_be_restored_at_all_is_undone(monkeypatch, caplog):
    training = Training(Plane, POINTS).run(2, steps=16)
    critics, states = training.trainer.agent.value_function.critics, torch.tensor(STATES)
    training.trainer.agent.value_function.optimiser.step = lambda gradient: None
    weights, values = training.policy.weights(), critics.values(training.policy.network.encoder(states))
    fail_projections(monkeypatch, len(projection.SHRINKING))

    figures = training.run(1).figures[-1]

    assert figures["step_kept"] == 0 and figures["worst_margin"] > -1e-4 and "undone" in caplog.text
    np.testing.assert_equal(training.policy.weights(), weights)
    np.testing.assert_allclose(critics.values(training.policy.network.encoder(states)), values, atol=1e-4)
    assert training.run(1).figures[-1]["step_kept"] == 1


@pytest.mark.parametrize("kind", ["region", "rule"])
def test_with_no_guard_the_network_is_taught_as_it_trains(kind):
    training = Training(Plane, [ON_THE_RIGHT[kind](action=1, at_least=0.9)], lr=3e-3, guard=False).run(40)
    assert np.mean(training.policy.probs(RIGHT)[:, 1] >= 0.9) > 0.9
    assert training.policy.probs(LEFT)[:, 0].mean() > 0.7


@pytest.mark.parametrize("search", ["max_deviation", "max_return"])
def test_the_papers_method_meets_a_region_by_either_strategy(search):
    region = ON_THE_RIGHT["region"](action=1, at_least=0.9)
    training = Training(Plane, [region], **PAPER, hidden=[300], lr=1e-4, region_search=search)
    assert training.run(15, episodes=1).policy.probs(RIGHT)[:, 1].min() > 0.85


def test_the_papers_method_follows_a_rule_and_remembers_nothing():
    training = Training(Plane, [ON_THE_RIGHT["rule"](action=1, at_least=0.9)], **PAPER, hidden=[300], lr=1e-4)
    assert training.run(15, episodes=1).policy.probs(RIGHT)[:, 1].mean() > 0.85
    assert not training.column("memory").any()


def test_a_mask_is_never_broken_and_its_loser_is_counted_and_not_taught():
    rules = [Rule(when="x > -2", action=2, at_least=1), Rule(when="x > 0", action=1, at_least=0.9)]
    training = Training(Plane, rules).run(4)
    assert {action for env in training.envs for action in env.received} == {2}
    assert (training.batch.fired != training.batch.kept).any(1).sum() == (
        training.batch.observations[:, 0] > 0
    ).sum()
    assert not training.trainer.enforcer.memory.kept[:, 1].any()


def test_the_memory_keeps_only_the_latest_flagged_states():
    training = Training(Plane, [ON_THE_RIGHT["rule"](action=1, at_least=0.9)], memory=50).run(5)
    memory, states = training.trainer.enforcer.memory.states, training.batch.observations
    latest = states[states[:, 0] > 0.5][-50:]
    assert training.column("memory").max() == len(memory) == 50
    np.testing.assert_array_equal(memory[-len(latest) :], latest)


@pytest.mark.parametrize("interval", [[3, None], [2.5, 4]], ids=["one-sided", "two-sided"])
@pytest.mark.parametrize("kind", ON_THE_RIGHT)
def test_intervals_hold_on_a_continuous_task_in_the_environments_units(kind, interval):
    training = Training(
        lambda: Plane(lambda state, action: -abs(action[0]), spaces.Box(-2, 6, (1,))),
        [ON_THE_RIGHT[kind](action={0: interval}, at_least=0.9)],
        gamma=0.1,
    ).run(15)
    policy, rng = training.policy, np.random.default_rng(0)
    distil_on(policy, training.trainer.enforcer.memory, 10_000, training.batch.observations)
    states = np.resize(training.problem.points.states if kind == "point" else RIGHT, (3000, 2))

    for guard, least in (True, 0.88), (False, 0.85):
        actions = policy.decide(states, rng, guard).applied
        assert np.mean((actions >= interval[0]) & (actions <= (interval[1] or 6))) > least
    assert kind != "point" or training.column("worst_margin").min() > -1e-4
    if interval[1] is None:  # a bounded interval caps the deviation, and learning takes longer
        assert abs(policy.mean_and_std(LEFT)[0].mean()) < 2
    assert all(action in env.action_space for env in training.envs for action in env.received)
