import pickle
from dataclasses import replace

import numpy as np
import pytest

from rllib_ntk.envs.random_mdp import RandomMDP
from rllib_ntk.errors import InputError
from rllib_ntk.tabular.problem import InfeasibleError, TabularProblem, solve_primal


def bandit(limit):
    """One state. Action 0 pays 3 and costs 1; action 1 pays 1 and is free. Sums are doubled by γ = 0.5."""
    return TabularProblem([[[1], [1]]], [[3, 1]], [[[1, 0]]], [limit], [1], 0.5)


def test_a_binding_budget_gives_a_mixed_policy():
    # 2p ≤ 0.5 gives p = 0.25 and a return of 2 (1 + 2p); each unit of cost buys 3 − 1 of reward.
    optimum = solve_primal(bandit(0.5))
    assert optimum.value == pytest.approx(3)
    assert optimum.multipliers == pytest.approx([2])
    assert optimum.policy[0] == pytest.approx([0.25, 0.75])


def test_a_slack_budget_is_the_same_as_none():
    slack = solve_primal(bandit(5))
    free = solve_primal(replace(bandit(5), costs=np.zeros((0, 1, 2)), limits=[]))
    assert slack.value == free.value == pytest.approx(6)
    assert slack.multipliers == pytest.approx([0])


def test_an_infeasible_problem_is_refused():
    with pytest.raises(InfeasibleError, match=r"limits \[-0.1\]") as caught:
        solve_primal(bandit(-0.1))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_evaluation_matches_the_sum_written_out():
    problem = RandomMDP(seed=1).tabular()
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 10)
    where, value, costs = problem.start, 0.0, np.zeros(2)
    for step in range(400):
        pairs = where[:, None] * policy
        value += problem.gamma**step * (pairs * problem.reward).sum()
        costs += problem.gamma**step * (pairs * problem.costs).sum(axis=(1, 2))
        where = np.einsum("sa,sat->t", pairs, problem.transitions)
    exact = problem.evaluate(policy)
    assert exact.value == pytest.approx(value)
    assert exact.costs == pytest.approx(costs)
    state_values = (policy * problem.action_values(policy, problem.reward)).sum(axis=1)
    assert problem.start @ state_values == pytest.approx(value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 1.0}, "gamma is 1.0"),
        ({"reward": [3, 1]}, "reward has shape"),
        ({"reward": [[np.nan, 1]]}, "reward holds NaN"),
        ({"limits": [1, 2]}, "costs has shape"),
        ({"transitions": [[[0.5], [1]]]}, "transitions must hold probabilities"),
    ],
)
def test_a_malformed_problem_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(bandit(1), **change)


def test_a_policy_must_hold_probabilities():
    with pytest.raises(InputError, match="policy must hold probabilities"):
        bandit(1).evaluate([[1.5, -0.5]])
