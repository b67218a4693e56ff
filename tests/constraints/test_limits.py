import numpy as np
import pytest

from rllib_ntk.constraints.declarations import Budget
from rllib_ntk.constraints.problem import Steps
from rllib_ntk.errors import EnvironmentFault, InputError

STEPS = Steps(
    observations=np.float32([[0, 0, 0], [2, 0, 0], [-3, 0, 1]]),
    actions=np.array([-1, 0, 1]),
    rewards=np.array([1.0, 2.0, 3.0]),
    terminated=np.array([False, False, True]),
    truncated=np.array([False, True, False]),
    readings=None,
)
INFOS = [{}, {"cost": np.array([0.5]), "parts": {"a": [1, 2]}}, {"outcome": "collision", "crashed": np.True_}]


def costs_of(problem, steps=STEPS, infos=INFOS):
    readings = [problem.costs.read(*step, set()) for step in zip(*steps[:4], infos, strict=True)]
    return problem.costs(steps._replace(readings=readings))


def budgeted(build, *costs, **keys):
    return build(budgets=[Budget(cost=cost, at_most=1) for cost in costs], **keys)


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (1, [1, 1, 1]),
        ("abs(x) > 1", [0, 1, 1]),
        ("reward * terminated - truncated", [0, -1, 3]),
        ("action", [-1, 0, 1]),
        ("action == left", [1, 0, 0]),
        ("'left' != action", [0, 1, 1]),
        ("action == -1", [1, 0, 0]),
        ("action in move", [1, 0, 1]),
        ("action not in [left, 0]", [0, 0, 1]),
        ("action == sign(x) - 1", [1, 1, 0]),
        ("info.cost", [0, 0.5, 0]),
        ("info['parts'].a[1]", [0, 2, 0]),
        ("info.crashed and flag", [0, 0, 1]),
        ("info.outcome == 'collision'", [0, 0, 1]),
        ("info.outcome in ['success', 'off_road']", [0, 0, 0]),
        ("info.items", [0, 0, 0]),
        (
            lambda obs, action, reward, terminated, info: obs[0] + action * reward + terminated + len(info),
            [-1, 4, 3],
        ),
    ],
)
def test_costs(build, cost, expected):
    assert costs_of(budgeted(build, cost, "x")).T.tolist() == [expected, [0, 2, -3]]


def test_costs_of_box_actions(build, box_actions):
    problem = budgeted(build, "action[0] + 10 * action.gas", actions=box_actions)
    assert costs_of(problem, STEPS._replace(actions=np.arange(6).reshape(3, 2)))[:, 0].tolist() == [
        10,
        32,
        54,
    ]


@pytest.mark.parametrize("inside", ["abs(x) < 1", lambda observation: abs(observation[0]) < 1])
def test_stay_in_costs_one_outside(build, inside):
    problem = build(budgets=[Budget(stay_in=inside, at_least=0.99)])
    (limit,) = problem.limits
    assert (limit.limit, limit.sign, limit.once) == (0.01, 1, True)
    assert costs_of(problem)[:, 0].tolist() == [0, 1, 1]


def test_limits(build):
    (limit,) = build(
        budgets=[Budget(cost="info.a + info.b.c * info.a", at_least=2, over="discounted")]
    ).limits
    assert (limit.name, limit.sign, limit.gamma, limit.reads) == ("budget 1", -1, 0.99, ("a", "b.c"))


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ("action == lfet", "Did you mean 'left'"),
        ("action == 5", "no action 5"),
        ("info", "needs a key"),
        ("info.outcome", "Compare it"),
        ("info.parts", "one number"),
        (lambda *step: None, "one number"),
    ],
)
def test_bad_costs(build, cost, message):
    with pytest.raises(InputError, match=message):
        costs_of(budgeted(build, cost))


def test_nan_from_the_environment_is_not_hidden(build):
    with pytest.raises(EnvironmentFault, match=r"info\.cost is nan"):
        costs_of(budgeted(build, "info.cost > 0"), infos=[{}, {}, {"cost": np.nan}])


@pytest.mark.parametrize(
    ("key", "seen"),
    [("cots", "cost"), ("Cost", "cost"), ("crash", "crashed"), ("a.colision", "a.collision")],
)
def test_a_misspelt_info_key_is_refused(build, key, seen):
    with pytest.raises(InputError, match=f"Did you mean '{seen}'"):
        budgeted(build, f"info.{key}").check_info_keys({seen, "speed"})


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        (["cost"], ["cost", "costs"]),
        (["cost_hit", "cost_hot"], ["cost_hit"]),
        (["cost_2"], ["cost_1"]),
        (["cost"], []),
        (["diagnostics.crash"], ["diagnostics", "diagnostics.speed"]),
    ],
)
def test_a_rare_info_key_is_no_misspelling(build, keys, seen):
    assert budgeted(build, *(f"info.{key}" for key in keys)).check_info_keys(seen) is None


@pytest.mark.parametrize(
    ("cost", "sense", "step", "last"),
    [
        ("abs(x) > 1", "at_most", 1, 1),
        ("terminated and reward <= -100", "at_most", 0, 1),
        ("3 * flag + 1000 * (info.heat > 5) * truncated", "at_most", 3, 1003),
        ("abs(action)", "at_least", 0, 0),
        ("clip(info.heat, -2, 7)", "at_least", 2, 2),
        ("info.heat", "at_most", np.inf, np.inf),
    ],
)
def test_the_most_that_a_step_can_cost(build, cost, sense, step, last):
    costs = build(budgets=[Budget(cost=cost, **{sense: 1})]).costs
    assert (costs.most_harm(0, last=False), costs.most_harm(0, last=True)) == (step, last)


@pytest.mark.parametrize(
    ("inside", "info", "outside"),
    [
        ("x < 1", {}, True),
        ("x < 1 and info.level > 0", {}, True),
        ("x < 1 or action == left", {}, False),
        ("info.level > 0", {}, False),
        ("info.level > 0", {"level": -1}, True),
        (lambda observation: observation[0] < 1, {}, True),
    ],
)
def test_a_start_is_outside_only_if_no_first_step_could_matter(build, inside, info, outside):
    costs = build(budgets=[Budget(stay_in=inside, probability=0.9), Budget(cost="x", at_most=1)]).costs
    assert costs.at_start(np.float32([2, 0, 0]), info).tolist() == [outside, False]
