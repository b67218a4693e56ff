"""The states that a loss teaches on, and the penalty loss."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import Point, Rule
from rllib_ntk.enforce.samples import NOISE, augmented_samples, neighbours
from rllib_ntk.enforce.teaching import Memory, Teacher, logit
from rllib_ntk.train.trainer import build_policy
from tests.short_training import Training, policy_for, problem_for, settings_with
from tests.tiny_envs import Plane

EAST, NORTH = Rule(when="x > 0.9", action=0, at_least=0.9), Rule(when="y > 0.9", action=1, at_least=0.9)


def policy_on(space):
    return build_policy(problem_for(spaces.Discrete(2), space=space), settings_with())


def taught(visited, remembered=()):
    policy = policy_for(spaces.Discrete(3), [EAST, NORTH])
    policy.network.encoder.scale[:] = 0.01
    teacher, memory = Teacher(policy, 0.5), Memory(policy, 10_000)
    remembered = np.array(remembered, np.float32).reshape(-1, 2)
    memory.add(remembered, teacher.kept(remembered))
    return augmented_samples(teacher, np.array(visited, np.float32), memory, np.random.default_rng(0))


def test_neighbours_spread_in_each_features_own_scale():
    policy = policy_on(spaces.Box(-np.inf, np.inf, (2,)))
    policy.network.encoder.scale[:] = torch.tensor([1e-3, 1e3])
    near = neighbours(policy, np.zeros((20_000, 2)), np.random.default_rng(0))
    # A normal variable times one that is uniform on [0, NOISE] has a variance of NOISE² / 3.
    np.testing.assert_allclose(near.std(0), np.array([1e-3, 1e3]) * NOISE / 3**0.5, rtol=0.05)


def test_neighbours_are_observations():
    policy = policy_on(spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Discrete(3, start=5)]))
    near = neighbours(policy, np.tile([1.0, 6.0], (500, 1)), np.random.default_rng(0))
    assert near.dtype == np.float32 and 0 <= near[:, 0].min() < near[:, 0].max() == 1
    assert set(near[:, 1]) == {5, 6, 7} and np.mean(near[:, 1] == 6) > 0.5


def test_a_rule_that_seldom_fired_is_taught_as_much_as_a_common_one():
    states, kept = taught([[0, 0]] * 400, remembered=[[1, 0]] * 999 + [[0, 1]])
    np.testing.assert_array_equal(kept, states > 0.9)
    assert kept.sum(0) == pytest.approx([200, 200], abs=5)


def test_the_loser_of_a_conflict_is_not_taught():
    assert taught([[1, 1]] * 10)[1].tolist() == [[True, False]] * 10


def test_where_nothing_fires_nothing_is_taught():
    states, kept = taught([[0, 0]] * 10)
    assert len(states) == 10 and not kept.any()


def test_the_penalty_on_points_is_their_mean_shortfall_at_every_step():
    points = [
        Point(at={"x": 0.5}, action=1, at_least=0.9),
        Point(at={"x": -0.5}, action=1, equals=0.1),
        Point(at={"y": 0.5}, action=1, at_least=0.01),
    ]
    training = Training(Plane, points, enforce="none", penalty=3, scale_inputs=False)
    odds = logit(training.policy.probs([[0.5, 0], [-0.5, 0]])[:, 1])
    shortfalls = [np.log(9) - odds[0], odds[1] + np.log(9), 0]
    penalty = training.trainer.enforcer.penalty(torch.arange(16)).item()
    assert penalty == pytest.approx(3 * 16 * np.mean(shortfalls), rel=1e-4)


@pytest.mark.parametrize("where", [Point, Rule])
def test_the_penalty_alone_teaches_against_the_reward(where):
    place = {"at": {"x": 0.8}} if where is Point else {"when": "x > 0.5"}
    free, penalised = (
        Training(Plane, [where(**place, action=1, at_least=0.9)], enforce="none", guard=False, penalty=weight)
        .run(8)
        .policy.probs([[0.8, 0]])[0, 1]
        for weight in (0, 1)
    )
    assert free < 0.2 and penalised > 0.85
