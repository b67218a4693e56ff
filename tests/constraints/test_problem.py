import itertools
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.declarations import Budget, Point, Region, Rule
from rllib_ntk.constraints.priority import feasible_point
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.spaces.observations import ObservationLayout

LEFT = {"action": "left", "at_least": 0.9}
RIGHT = {"action": "right", "at_least": 0.9}
ROWS = np.random.default_rng(0).uniform(-3, 3, (200, 3)).astype(np.float32)


def test_lists_make_a_grid_and_at_most_is_complemented(build):
    points = build(Point(at={"x": [1, 2], "obs[1]": [3, 4, 5]}, action="left", at_most=0.07)).points
    assert points.states.tolist() == [[x, v, 0] for x in (1, 2) for v in (3, 4, 5)]
    assert points.cells.tolist() == [[False, True, True]] * 6
    assert (points.target == 0.93).all() and not points.equal.any()


def test_the_same_point_counts_once_and_a_vacuous_bound_not_at_all(build):
    problem = build(
        Point(at={"x": [0.1, 0.1]}, action="idle", at_least=0.93),
        Point(at=[np.float32(0.1), -0.0, 0], action="move", at_most=0.07),
        Point(at={"x": 2}, action="idle", at_least=0),
        Rule(when="x > 0", action="idle", at_most=1),
    )
    assert problem.points.owner.tolist() == [0] and problem.conditions == []
    assert problem.constraints[2].name == "constraint 3"


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (Point("a", at={"xx": 1}, **LEFT), "Did you mean 'x'"),
        (Point("a", at={"x": 1, "obs[0]": 2}, **LEFT), "Give it once"),
        (Point("a", at={"twice": 1}, **LEFT), "derived"),
        (Point("a", at=[1, 2], **LEFT), "of 3 numbers"),
        (Point("a", at={"v": 1e100}, **LEFT), "too large"),
        (Point("a", at=dict.fromkeys(["x", "v", "flag"], range(1000)), **LEFT), "limit is 100,000"),
        (Point("a", at={}, action="lfet", at_least=0.9), "Did you mean 'left'"),
        (Point("a", at={}, action=2, at_least=0.9), "has -1 to 1"),
        (Point("a", at={}, action=["move", "idle"], at_least=0.9), "every action"),
        (Point("a", at={}, action={0: [0, 1]}, at_least=0.9), "needs a Box"),
        (Point("a", at={}, action=0, at_most=1e-20), "no softmax"),
        (Region("a", within={"x": [0, 1]}, **LEFT), "unbounded in v."),
        (Region("a", within={"v": [0, None]}, **LEFT), "unbounded in v."),
        (Region("a", within={"x": [10, 20], "v": 0}, **LEFT), "spans -5 to 5"),
        (Rule("a", when={"call": "math:nothing"}, **LEFT), "cannot import"),
        (Rule("a", when={"call": "__main__:nothing"}, **LEFT), "script that started training"),
    ],
)
def test_refusals(build, constraint, message):
    with pytest.raises(InputError, match=f"'a'.*{re.escape(message)}"):
        build(constraint, define={"twice": "2 * x"})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (0, "not an interval"),
        ({"gas": [2, 3]}, "no stretch"),
        ({"gas": [-0.4, 2]}, "every"),
        ({2: [0, 1]}, "0 to 1"),
    ],
)
def test_bad_intervals(build, box_actions, action, message):
    with pytest.raises(InputError, match=message):
        build(Rule(when="x > 0", action=action, at_least=0.9), actions=box_actions)


def test_names_are_unique_across_constraints_and_budgets(build):
    with pytest.raises(InputError, match="'a' is used 2 times"):
        build(Rule("a", when="x > 0", **LEFT), budgets=[Budget("a", cost="x", at_most=1)])


def at_one(name, action, **bound):
    return Point(name, at={"x": 1}, action=action, **bound)


@pytest.mark.parametrize(
    "group",
    [
        [at_one("a", "left", at_least=0.9), at_one("b", "right", at_least=0.9)],
        [at_one("a", "left", at_least=0.5), at_one("b", "right", at_least=0.5)],  # leaves idle nothing
        [at_one("a", "left", equals=0.3), at_one("b", "left", equals=0.4)],
        [at_one(name, action, at_least=0.4) for name, action in zip("abc", (-1, 0, 1), strict=True)],
        [at_one("a", "left", at_least=0.9), Rule("b", when="x > 0", **RIGHT)],
        [at_one("a", "left", at_least=0.01), Region("b", within={"v": 0}, action="left", at_most=0)],
    ],
)
def test_contradictions_name_those_at_fault_and_no_others(build, group):
    with pytest.raises(InputError, match="contradict each other at x=1, v=0, flag=0") as error:
        build(at_one("bystander", "move", at_least=0.001), *group)
    assert re.findall("'(.*?)'", str(error.value)) == [constraint.name for constraint in group]


@pytest.mark.parametrize(
    "others",
    [
        [at_one("b", "left", at_most=0.3)],
        [at_one("b", "right", equals=0.6)],
        [Point(at={"x": 1.001}, **RIGHT)],
        [Rule(when="x > 2", **RIGHT)],
        [Rule(when="x > 0", action="idle", at_most=0), Rule(when="x > 0", action="right", at_least=0.6)],
        [
            Rule(when="x > 0", action=action, at_least=0.6) for action in ("right", "idle")
        ],  # their own conflict
    ],
)
def test_compatible_bounds_are_accepted(build, others):
    assert build(at_one("a", "left", at_least=0.3), *others).points.owner[0] == 0


def test_feasibility_agrees_with_trying_every_distribution():
    """Targets are tenths, so with three cells a grid of 120ths has a point inside every feasible set."""
    rng = np.random.default_rng(0)
    grid = np.array(
        [(a, b, 120 - a - b) for a, b in itertools.product(range(1, 120), repeat=2) if a + b < 120]
    )
    answers = []
    for _ in range(150):
        bounds, meets = [], np.ones(len(grid), dtype=bool)
        for _ in range(rng.integers(2, 4)):
            cells, tenths, equal = (
                rng.permutation(3) < rng.integers(1, 3),
                rng.integers(1, 10),
                rng.random() < 0.3,
            )
            bounds.append(Bound(cells, tenths / 10, equal))
            meets &= (np.equal if equal else np.greater_equal)(grid @ cells, 12 * tenths)
        answers.append(meets.any())
        assert (feasible_point(bounds, positive=True) is not None) == answers[-1], bounds
    assert 0.2 < np.mean(answers) < 0.8


def test_a_region_takes_open_ends_from_the_space_and_holds_on_its_float32_edges(build):
    (region,) = build(Region(within={"x": [0.7, None], "v": [-0.1, 0.1]}, action=0, at_most=0)).conditions
    np.testing.assert_allclose(region.box, [[0.7, -0.1, 0], [5, 0.1, 1]], rtol=1e-7)
    edges = [[0.7, 0.1, 0], [5, -0.1, 1], [0.6999, 0, 0]]
    for dtype in (np.float32, np.float64):
        assert region.holds(np.array(edges, dtype)).tolist() == [True, True, False]
    assert (region.target, region.cells.tolist()) == (1, [True, False, True])


def test_categories_are_whole_numbers(build):
    layout = ObservationLayout.from_space(spaces.Discrete(5, start=1))
    (region,) = build(Region(within={"obs": [1.5, 9]}, **LEFT), observations=layout).conditions
    assert np.ravel(region.box).tolist() == [2, 5]
    with pytest.raises(InputError, match="whole number from 1 to 5"):
        build(Point(at={"obs": 0}, **LEFT), observations=layout)


def test_fired_agrees_with_each_condition_and_with_numpy(build):
    problem = build(
        Rule(when="lean > 1", **LEFT),
        Region(within={"v": [-1, 2]}, when="lean < 1", **LEFT),
        Region(within={"v": [0, 1]}, when=lambda observation: observation[0] > 0, **LEFT),
        Rule(when=True, **LEFT),
        define={"lean": "x + v / 2"},
    )
    x, v, _ = ROWS.T.astype(float)
    lean = x + v / 2
    expected = np.c_[lean > 1, (v >= -1) & (v <= 2) & (lean < 1), (v >= 0) & (v <= 1) & (x > 0), x == x]
    assert (problem.fired(ROWS) == expected).all()
    assert problem.fired(ROWS[:0]).shape == (0, 4) and build().fired(ROWS).shape == (200, 0)
    for condition, column in zip(problem.conditions, expected.T, strict=True):
        assert (condition.holds(ROWS) == column).all()
        may, must = condition.over_boxes(ROWS, ROWS)
        if callable(condition.when):
            assert may[column].all() and not must.any()
            with pytest.raises(InputError, match="cannot be exported"):
                condition.holds_on(ROWS, np)
        else:
            assert (may == column).all() and (must == column).all()


def test_a_callable_must_answer_with_a_truth(build):
    with pytest.raises(InputError, match="Return True or False"):
        build(Rule(when=lambda observation: None, **LEFT)).fired(ROWS)


def test_storing_keeps_behaviour(build):
    problem = build(Point(at={"x": -1}, **LEFT), Rule(when="far", **RIGHT), define={"far": "abs(x) > 2"})
    problem.conditions[0].holds(ROWS)
    stored = json.loads(json.dumps(problem.to_json(), allow_nan=False))
    for copy in (Problem.from_json(stored), pickle.loads(pickle.dumps(problem))):
        assert (copy.fired(ROWS) == problem.fired(ROWS)).all() and copy.to_json() == stored
    with pytest.raises(InputError, match="Upgrade"):
        Problem.from_json(stored | {"format": 3})


def test_stored_code_is_imported_only_if_allowed(build):
    stored = build(Rule("a", when=np.any, **LEFT)).to_json()
    assert Problem.from_json(stored, allow_code=True).conditions[0].when is np.any
    with pytest.raises(InputError, match="allow_code=True"):
        Problem.from_json(stored)
    stored = build(budgets=[Budget(stay_in=np.any, at_least=0.9)]).to_json()
    assert Problem.from_json(stored, budgets=False).limits == []
    with pytest.raises(InputError, match="allow_code=True"):
        Problem.from_json(stored)
    with pytest.raises(InputError, match=r"rule 'a': when: .*lambda"):
        build(Rule("a", when=lambda observation: True, **LEFT)).to_json()


def test_plain_words(build, box_actions):
    problem = build(
        Point("p", at={"x": [-2, -1]}, action=-1, at_least=0.95),
        Region("g", within={"v": [1, 2]}, when="x > 0", action=["left", "idle"], at_most=0),
        budgets=[Budget("b", cost="x > 1", at_most=5), Budget("s", stay_in="x < 1", at_least=0.99)],
    )
    assert [problem.describe(name) for name in "pgbs"] == [
        "At x=-2 or -1 (any other feature 0): choose left with probability at least 0.95.",
        "Wherever 1 <= v <= 2 and (x > 0): never choose left or idle.",
        "On average, an episode's sum of x > 1 is at most 5.",
        "Keep x < 1 for a whole episode with probability at least 0.99.",
    ]
    problem = build(Rule("r", when="x > 0", action={0: [0.2, None]}, equals=0.5), actions=box_actions)
    assert problem.describe("r") == "When x > 0: choose steer >= 0.2 with probability exactly 0.5."


def test_importing_needs_no_heavy_library():
    heavy = "{'torch', 'ray', 'scipy', 'gymnasium'}"
    code = f"import sys, rllib_ntk.constraints.problem; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
