import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Point, Rule
from rllib_ntk.core.projection import Projection
from rllib_ntk.enforce import distillation
from rllib_ntk.enforce.teaching import Memory
from tests.short_training import distil_on, policy_for

VISITED, FRESH = np.random.default_rng(0).uniform(-1, 1, (2, 600, 2)).astype(np.float32)
EAST, WEST = FRESH[FRESH[:, 0] > 0.5], FRESH[FRESH[:, 0] < -0.3]
RULE = Rule(when="x > 0.5", action=1, at_least=0.9)


def distil(policy, steps=200):
    memory = Memory(policy, 1000)
    memory.visit(VISITED)
    memory.add(VISITED, policy.problem.fired(VISITED))
    env_steps = steps * distillation.ENV_STEPS_PER_STEP
    distil_on(policy, memory, env_steps, VISITED[:50])


def test_the_network_comes_to_obey_on_fresh_states_and_stays_itself_far_from_the_rule():
    policy = policy_for(spaces.Discrete(3), [RULE], hidden=[256])
    before = policy.probs(WEST)
    assert policy.probs(EAST, guard=False)[:, 1].max() < 0.9
    distil(policy, steps=1000)
    assert policy.probs(EAST, guard=False)[:, 1].min() > 0.9
    assert np.abs(policy.probs(WEST) - before).mean() < 0.05


@pytest.mark.parametrize(("met", "steps"), [(distillation.MET, range(100, 400)), (0, [400])])
def test_a_large_network_that_obeys_takes_fewer_steps(monkeypatch, met, steps):
    taken, step = [], distillation.Optimiser.step
    monkeypatch.setattr(distillation.Optimiser, "step", lambda *given: taken.append(step(*given)))
    monkeypatch.setattr(distillation, "LARGE", 1000)
    monkeypatch.setattr(distillation, "MET", met)
    policy = policy_for(spaces.Discrete(3), [RULE], hidden=[64, 64])
    distil(policy, steps=400)
    assert len(taken) in steps
    assert policy.probs(EAST, guard=False)[:, 1].min() > 0.9


def test_a_low_bound_that_holds_already_is_left_alone():
    rule = Rule(when="x > 0.5", action=1, at_least=0.2)
    policy = policy_for(spaces.Discrete(3), [rule], initialisation="uniform_policy")
    distil(policy, steps=500)
    np.testing.assert_allclose(policy.probs(EAST), 1 / 3, atol=0.02)


def test_a_gaussians_mean_moves_into_the_interval_and_its_deviation_stays():
    policy = policy_for(spaces.Box(-2, 6, (1,)), [Rule(when="x > 0.5", action={0: [3, None]}, at_least=0.9)])
    _, std = policy.mean_and_std(EAST)
    distil(policy, steps=1000)
    assert policy.probs(EAST, guard=False)[:, 1].min() > 0.9
    assert policy.mean_and_std(EAST)[1] == std


def test_the_points_hold_afterwards():
    policy = policy_for(spaces.Discrete(3), [Point(at={"x": 0}, action=0, at_least=0.8), RULE], hidden=[256])
    distil(policy, steps=1000)
    assert policy.point_margins().min() >= 0
    assert policy.probs(EAST, guard=False)[:, 1].mean() > 0.9


@pytest.mark.parametrize("cause", ["never fired", "points not restored", "no gain"])
def test_otherwise_the_policy_stays_as_it_was(monkeypatch, cause):
    rule = Rule(when="x > 5", action=1, at_least=0.9) if cause == "never fired" else RULE
    if cause == "points not restored":
        monkeypatch.setattr(distillation, "project", lambda *_: Projection(False, None))
    if cause == "no gain":
        monkeypatch.setattr(distillation, "LR", 1e7)
    policy = policy_for(spaces.Discrete(3), [rule])
    before = policy.weights()
    distil(policy, steps=5)
    np.testing.assert_equal(policy.weights(), before)
