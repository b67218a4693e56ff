"""cvxpy says which actions are allowed, and which of them is nearest."""

import cvxpy as cp
import numpy as np
import pytest
from gymnasium.spaces import Box

from rllib_ntk import InputError, Require
from rllib_ntk.policy.guard import Guard
from tests.short_training import problem_for

SPACE = Box(-1, 1, (3,))
SETS = {
    "-0.2 <= x + action[0] <= 0.4": lambda x, y, a: [x + a[0] >= -0.2, x + a[0] <= 0.4],
    "action[0] + 2 * action[1] - y * action[2] <= x": lambda x, y, a: [a[0] + 2 * a[1] - y * a[2] <= x],
    "abs(x * action[0]) + abs(y * action[1]) + abs(action[2]) <= 0.3": lambda x, y, a: [
        cp.norm1(cp.multiply([x, y, 1], a)) <= 0.3
    ],
    "max(x * action[0], 0) + max(3 * y * action[1], 0) <= 0.1": lambda x, y, a: [
        cp.pos(x * a[0]) + cp.pos(3 * y * a[1]) <= 0.1
    ],
    "hypot(action[0] - x, action[1] - y) <= 0.2": lambda x, y, a: [cp.norm(a[:2] - np.array([x, y])) <= 0.2],
    "action[0] ** 2 + action[2] ** 2 <= 0.5 and action[0] + action[1] >= 1 + x": lambda x, y, a: [
        cp.sum_squares(a[::2]) <= 0.5,
        a[0] + a[1] >= 1 + x,
    ],
    "action[0] + action[1] + action[2] == x": lambda x, y, a: [cp.sum(a) == x],
}


def mapped(texts, states, drawn):
    guard = Guard(problem_for(SPACE, [Require(require=text) for text in texts]))
    actions = guard.mapped(states, guard.problem.fired(states), None, drawn, None)
    return actions, guard.problem.requirements.broken(states, actions)


@pytest.mark.parametrize("text", SETS)
def test_it_lands_in_the_set_wherever_there_is_one_and_near_the_nearest_point(text):
    rng = np.random.default_rng(0)
    states, drawn = (
        rng.uniform(-1, 1, (40, 2)).astype(np.float32),
        rng.normal(0, 0.8, (40, 3)).clip(-1, 1).astype(np.float32).astype(float),
    )
    actions, broken = mapped([text], states, drawn)
    assert np.isfinite(actions).all() and (abs(actions) <= 1).all()
    for state, start, action, (is_broken,) in zip(states.tolist(), drawn, actions, broken, strict=True):
        a = cp.Variable(3)
        constraints = [*SETS[text](*state, a), cp.abs(a) <= 1]
        distance = cp.Problem(cp.Minimize(cp.norm(a - start)), constraints).solve()
        assert is_broken == np.isinf(distance)
        if not is_broken:
            a.value = action
            assert max(np.max(each.violation()) for each in constraints) <= (1e-6 if "==" in text else 0)
            assert np.linalg.norm(action - start) <= 1.25 * distance + 1e-4


def test_where_two_cannot_both_hold_the_earlier_does():
    texts = ["action[0] + action[1] >= 1 + x", "hypot(action[0], action[1]) <= 0.5", "action[2] <= -0.5"]
    _, broken = mapped(texts, np.float32([[0.5, 0], [-0.9, 0]]), np.zeros((2, 3)))
    assert broken.tolist() == [[False, True, False], [False, False, False]]


@pytest.mark.parametrize(
    "text",
    [
        "abs(action[0]) >= 0.5",
        "action[0] * action[1] <= 0",
        "sin(action[0]) <= 0",
        "action[0] != 0",
        "action[0] < -0.5 or action[0] > 0.5",
        "x * abs(action[0]) <= 1",
    ],
)
def test_a_set_that_is_not_convex_is_refused(text):
    with pytest.raises(InputError, match="not convex in the action: "):
        problem_for(SPACE, [Require(require=text)])
