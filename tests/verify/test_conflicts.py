from itertools import product
from math import inf

import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Rule
from rllib_ntk.train.trainer import build_policy
from rllib_ntk.verify.conflicts import find_conflict
from tests.short_training import problem_for, settings_with

PLANE = spaces.Box(-inf, inf, (2,))


def guarded_by(rules, space, actions=2):
    return build_policy(problem_for(spaces.Discrete(actions), rules, space=space), settings_with())


@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        ("x + 0.5 * y > 0.1", "x + 0.5 * y <= 0.1", False),
        ("x > y", "y > x", False),
        ("x > 3", "abs(x) < 2", False),
        ("x >= 0.7", "x <= 0.7", True),
        ("x > 1e6 and y < -77", "y > -77.001", True),
        ("hypot(x - 40, y) < 0.01", "x > 0", True),
    ],
)
def test_on_an_unbounded_space(first, second, clash):
    policy = guarded_by(
        [Rule(when=first, action=0, at_least=1), Rule(when=second, action=1, at_least=1)], PLANE
    )
    found = find_conflict(policy, 1, inf)
    assert (found.excluded, found.state is not None) == (not clash, clash)
    assert not clash or policy.problem.fired(found.state[None]).all()


def test_a_python_condition_is_never_ruled_out():
    rules = [
        Rule(when=lambda observation: False, action=0, at_least=1),
        Rule(when="x > 0", action=1, at_least=1),
    ]
    assert find_conflict(guarded_by(rules, PLANE), 1, inf) == (False, None, ())


@pytest.mark.parametrize("seed", range(25))
def test_it_agrees_with_trying_every_state(seed, monkeypatch):
    monkeypatch.setattr("rllib_ntk.verify.conflicts.DRAWS", 1)
    rng = np.random.default_rng(seed)

    def clause():
        return f"{rng.choice(['x', 'y', 'x + y', 'x * y'])} {rng.choice(['<', '>=', '==', '>'])} {rng.integers(8)}"

    rules = [
        Rule(
            when=f"{clause()} and {clause()}",
            action=rng.choice(3, rng.integers(1, 3)),
            at_least=rng.choice([0.4, 0.7, 1]),
        )
        for _ in range(6)
    ]
    policy = guarded_by(rules, spaces.MultiDiscrete([7, 7]), actions=3)
    fired = policy.problem.fired(np.float32(list(product(range(7), repeat=2))))
    for index, loses in enumerate((fired & ~policy.guard.kept(fired)).any(0)):
        found = find_conflict(policy, index, inf)
        assert (found.excluded, found.state is not None) == (not loses, loses)
