import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.envs.bridges import Bridges
from rllib_ntk.errors import InputError
from rllib_ntk.tabular.duality import dual_function, duality_gap, minimise_dual
from rllib_ntk.tabular.problem import InfeasibleError, TabularProblem, solve_primal


def random_problem(seed, states=4, actions=3, budgets=2, gamma=0.9):
    """Its limits are just above a random policy's costs, so it is strictly feasible."""
    rng = np.random.default_rng(seed)
    problem = TabularProblem(
        rng.dirichlet(np.full(states, 0.5), (states, actions)),
        rng.normal(size=(states, actions)),
        rng.normal(size=(budgets, states, actions)),
        np.zeros(budgets),
        rng.dirichlet(np.ones(states)),
        gamma,
    )
    return replace(problem, limits=problem.evaluate(rng.dirichlet(np.ones(actions), states)).costs + 0.01)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6),
    st.integers(1, 8),
    st.integers(2, 4),
    st.integers(0, 3),
    st.sampled_from([0, 0.5, 0.9, 0.99]),
)
def test_the_dual_minimum_is_the_primal_optimum(seed, states, actions, budgets, gamma):
    problem = random_problem(seed, states, actions, budgets, gamma)
    primal, dual = solve_primal(problem), minimise_dual(problem)
    assert dual.value == pytest.approx(primal.value, abs=1e-6)
    assert dual_function(problem, primal.multipliers) == pytest.approx(primal.value, abs=1e-6)
    attained = problem.evaluate(primal.policy)
    assert attained.value == pytest.approx(primal.value, abs=1e-6)
    assert (attained.costs <= problem.limits + 1e-6).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_dual_function_is_the_best_of_all_deterministic_policies(seed):
    problem, multipliers = random_problem(seed), np.array([0.7, 2.0])
    evaluations = [problem.evaluate(list(rows)) for rows in itertools.product(np.eye(3), repeat=4)]
    best = max(problem.lagrangian(evaluation, multipliers) for evaluation in evaluations)
    assert dual_function(problem, multipliers) == pytest.approx(best)


def test_bridges_has_its_known_optimum_and_no_gap():
    problem = Bridges().tabular(limit=0.01, gamma=0.99)
    for solution in solve_primal(problem), minimise_dual(problem):
        assert solution.value == pytest.approx(-15.9900, abs=5e-5)
        assert solution.multipliers == pytest.approx([15.2296], abs=5e-5)
    assert abs(duality_gap(problem)) < 1e-6


def test_a_limit_that_can_only_just_be_met():
    assert abs(duality_gap(Bridges().tabular(limit=0))) < 1e-6


def test_an_infeasible_problem_is_refused():
    with pytest.raises(InfeasibleError):
        minimise_dual(Bridges().tabular(limit=-0.001))


def test_a_class_of_one_policy_has_that_policys_value():
    problem = replace(random_problem(0), limits=[100, 100])
    uniform = np.full((4, 3), 1 / 3)
    assert minimise_dual(problem, lambda _: uniform).value == pytest.approx(problem.evaluate(uniform).value)


@pytest.mark.parametrize("multipliers", [[1], [1, -1], [1, np.nan]])
def test_bad_multipliers_are_refused(multipliers):
    with pytest.raises(InputError, match="2 finite numbers"):
        dual_function(random_problem(0), multipliers)
