import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Point, Region, Rule
from rllib_ntk.enforce.teaching import Memory, Teacher
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.runs.verify import verify
from rllib_ntk.verify.repair import repair
from tests.proof_policies import linear_policy, random_policy, with_weights

RIGHT = Region("right", within={"x": [0.4, 1]}, action=1, at_least=0.95)
LEFT = Region("left", within={"x": [-1, -0.4]}, when="x + y < 0", action=1, at_most=0.05)


def repaired(policy, memory=None, **settings):
    results = repair(
        policy,
        Settings(**settings),
        Memory(policy, 100) if memory is None else memory,
        np.random.default_rng(0),
    )
    return [proof.outcome for proof in results.values()]


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_regions_end_proved_and_the_points_hold(activation):
    point = Point(at={"x": 0, "y": 0.5}, action=0, equals=0.7)
    policy = random_policy(RIGHT, LEFT, point, activation=activation)
    assert [result["verdict"] for result in verify(policy)] == ["violated"] * 2
    assert repaired(policy) == [result["verdict"] for result in verify(policy)] == ["proved"] * 2
    assert policy.point_margins().min() > -1e-4


def test_a_gaussian_is_repaired():
    region = Region(within={"x": [0, 1]}, action={0: [0.2, 0.8]}, at_least=0.9)
    assert repaired(random_policy(region, actions=spaces.Box(-1, 1, (2,)))) == ["proved"]


@pytest.mark.parametrize("bound", [{"at_least": 1}, {"equals": 0.8}])
def test_the_network_is_brought_close_to_an_exact_bound(bound):
    policy = random_policy(Region(within={"x": [0.4, 1]}, action=1, **bound))
    assert repaired(policy) == ["proved"]
    assert (verify(policy)[0]["verdict"], verify(policy)[0]["network"]) == ("held by the guard", "proved")


def test_a_network_that_cannot_be_bounded_loses_its_counterexamples():
    assert repaired(random_policy(RIGHT, rbf=4)) == ["unknown"]


def test_repair_is_repeatable():
    first, second = random_policy(RIGHT, LEFT), random_policy(RIGHT, LEFT)
    assert repaired(first) == repaired(second) and same(first.weights(), second.weights())


@pytest.mark.parametrize(("slope", "seconds", "verdict"), [(8, 60, "proved"), (1, 0, "violated")])
def test_nothing_changes_without_need_or_without_time(slope, seconds, verdict):
    policy = linear_policy(RIGHT, slope=[slope, 0])
    before = policy.weights()
    assert repaired(policy, repair_seconds=seconds) == [verdict] and same(before, policy.weights())


def test_of_two_opposed_regions_that_touch_the_later_is_given_up():
    policy = random_policy(RIGHT, Region("rest", within={"x": [-1, 0.4]}, action=0, at_least=0.95))
    assert repaired(policy) == ["proved", "violated"]
    assert policy.probs(np.random.default_rng(0).uniform(-1, 1, (500, 2)), guard=False).max(1).mean() < 0.99


def test_a_region_that_the_points_rule_out_leaves_the_weights_alone():
    """A linear network cannot rise between two points where it is low."""
    points = Point(at={"x": [-1, 1]}, action=0, at_least=0.9)
    region = Region(within={"x": [-0.1, 0.1]}, action=1, at_least=0.9)
    policy = linear_policy(points, region, slope=[0, 0], offset=-3)
    before = policy.weights()
    assert repaired(policy) == ["violated"] and same(before, policy.weights())


def test_what_the_rules_taught_is_kept():
    rule, states = Rule(when="x < -0.5", action=0, at_least=0.9), np.float32([[-0.6, -0.5], [-0.6, 0.5]])
    kept = []
    for remembered in states[:0], states:
        policy = linear_policy(RIGHT, rule, slope=[0, 0], offset=-3)
        memory = Memory(policy, 100)
        memory.add(remembered, Teacher(policy, 0.5).kept(remembered))
        assert repaired(policy, memory) == ["proved"]
        kept.append(policy.probs(states, guard=False)[:, 0].min() >= 0.9)
    assert kept == [False, True]


def test_a_proof_out_of_reach_is_not_pursued(monkeypatch):
    """Two copies of a network cancel: the policy is constant, and the bounds cannot see it."""
    monkeypatch.setattr("rllib_ntk.verify.repair.HOPELESS_BOXES", 1000)
    monkeypatch.setattr("rllib_ntk.verify.repair.HOPELESS_SHARE", 0.9)
    region, first = (
        Region(within={"x": [-1, 1]}, action=1, at_least=0.9),
        np.random.default_rng(0).normal(size=(8, 4)),
    )
    policy = random_policy(region, observations=spaces.Box(-1, 1, (4,)), hidden=(16,))
    with_weights(
        policy, np.vstack([first, first]), np.zeros(16), [np.zeros(16), np.repeat([1e3, -1e3], 8)], [0, 3]
    )
    (result,) = repair(policy, Settings(), Memory(policy, 1), np.random.default_rng(0)).values()
    assert result.outcome == "unknown" and result.boxes < 5000
