import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import Rule
from rllib_ntk.core.rows import Effort
from rllib_ntk.learning import nudging
from rllib_ntk.learning.teacher import Memory, Teacher
from tests.short_training import policy_for

STATES = np.random.default_rng(0).uniform(-1, 1, (600, 2)).astype(np.float32)
FLAGGED = STATES[:, 0] > 0.5
EAST = Rule(when="x > 0.5", action=1, at_least=0.9)


def nudged(rules, rounds=1, actions=None):
    """The policy, each state's KL divergence from the untaught one, and the last round's answer."""
    policy, rng = policy_for(actions or spaces.Discrete(3), rules), np.random.default_rng(0)
    teacher, memory = Teacher(policy, 0.5), Memory(policy, 1000)
    memory.add(STATES, teacher.kept(STATES))
    with torch.no_grad():
        before = policy.outputs(STATES)
        answers = [nudging.nudge(teacher, memory, STATES, rng, Effort()) for _ in range(rounds)]
        return policy, policy.head.divergence(before, policy.outputs(STATES)).numpy(), answers[-1]


@pytest.mark.parametrize("when", ["x > 0.5", "x > 5"], ids=["met", "never fired"])
def test_with_nothing_to_teach_nothing_moves(when):
    _, moved, (conditions, pressure) = nudged([Rule(when=when, action=1, at_least=0.01)])
    assert not moved.any() and len(conditions) == len(pressure) == 0


@pytest.mark.parametrize(("actions", "action"), [(None, 1), (spaces.Box(-1, 1, (1,)), {0: [0.5, None]})])
def test_one_nudge_spills_little(actions, action):
    _, moved, _ = nudged([Rule(when="x > 0.5", action=action, at_least=0.999)], actions=actions)
    # Twice the limit, since the nudge measures it on a sample.
    assert 0 < np.mean(moved * ~FLAGGED) < 2 * nudging.MAX_SPILL


def test_nudges_teach_the_rule_and_anchors_keep_the_rest(monkeypatch):
    policy, anchored, _ = nudged([EAST], rounds=40)
    monkeypatch.setattr(nudging, "ANCHORS", 0)
    _, adrift, _ = nudged([EAST], rounds=40)
    west = STATES[:, 0] < 0
    assert np.mean(policy.probs(STATES[FLAGGED], guard=False)[:, 1] > 0.9) > 0.9
    assert anchored[west].mean() < adrift[west].mean() / 2


def test_a_long_memory_is_thinned_and_still_taught_whole(monkeypatch):
    monkeypatch.setattr(nudging, "SCORED", 10)
    policy, _, (conditions, _) = nudged([EAST], rounds=40)
    assert np.mean(policy.probs(STATES[FLAGGED], guard=False)[:, 1] > 0.9) > 0.9
    assert len(conditions) <= nudging.WORST // nudging.THINNING


def test_a_rule_that_fires_everywhere_is_taught_without_anchors():
    policy, _, _ = nudged([Rule(when="x > -2", action=1, at_least=0.9)], rounds=20)
    assert policy.probs(STATES, guard=False)[:, 1].min() > 0.9


def test_the_pressure_is_put_down_to_the_rule_that_was_short():
    _, _, (conditions, pressure) = nudged([Rule(when="y > 0", action=[0, 1], at_least=0.01), EAST])
    assert set(conditions) == {1} and pressure.sum() > 0
