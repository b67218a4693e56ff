import numpy as np
import pytest

from rllib_ntk.core.qp import smallest_change, smallest_returns
from tests.oracles import smallest_change_cvxpy, smallest_returns_cvxpy


def random_program(seed):
    """A kernel whose rows differ in size, shortfalls of both signs, and a mix of equalities."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 25)
    jacobian = rng.normal(size=(count, 60)) * rng.uniform(0.1, 0.5, (count, 1))
    return jacobian @ jacobian.T, rng.normal(size=count), rng.random(count) < seed % 3 / 2


@pytest.mark.parametrize("seed", range(12))
def test_smallest_change_equals_cvxpy(seed):
    kernel, shortfall, equal = random_program(seed)
    ridge = np.resize([1e-7, 1e-3], len(equal))
    expected = smallest_change_cvxpy(kernel, shortfall, equal, ridge)
    np.testing.assert_allclose(smallest_change(kernel, shortfall, equal, ridge), expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_smallest_returns_equals_cvxpy(seed):
    kernel, shortfall, equal = random_program(seed)
    effect = np.linspace(0.2, 1, len(equal))[:, None] * kernel
    expected = smallest_returns_cvxpy(effect, shortfall, equal)
    np.testing.assert_allclose(smallest_returns(effect, shortfall, equal), expected, atol=1e-4)


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_solutions_do_not_depend_on_the_kernels_size(size):
    kernel, shortfall, equal = random_program(1)
    ridge = np.full(len(equal), 1e-7)
    for solve in (smallest_returns, lambda *program: smallest_change(*program, ridge)):
        scaled = solve(size * kernel, shortfall, equal)
        np.testing.assert_allclose(size * scaled, solve(kernel, shortfall, equal), atol=1e-9)


def test_slack_inequalities_need_nothing():
    kernel, shortfall, equal = random_program(0)
    assert not smallest_returns(kernel, -abs(shortfall), equal).any()
    assert not smallest_change(kernel, -abs(shortfall), equal, np.full(len(equal), 1e-7)).any()


@pytest.mark.parametrize("seed", range(5))
def test_singular_equalities_give_the_pseudo_inverse(seed):
    rng = np.random.default_rng(seed)
    jacobian = rng.normal(size=(9, 4))
    kernel, shortfall, equal = jacobian @ jacobian.T, jacobian @ rng.normal(size=4), np.ones(9, bool)

    returns = smallest_returns(kernel, shortfall, equal)
    mu = smallest_change(kernel, shortfall, equal, np.full(9, 1e-7))

    np.testing.assert_allclose(returns, np.linalg.pinv(kernel, 1e-10) @ shortfall, atol=1e-6)
    np.testing.assert_allclose(jacobian.T @ mu, np.linalg.pinv(jacobian) @ shortfall, atol=1e-5)


def test_a_conflict_is_infeasible_until_slack_splits_the_difference():
    # With g = G₀ − G₁ the rows ask for g ≥ 3 and g ≤ −1.
    program = np.array([[1.0, -1], [-1, 1]]), np.array([3.0, 1]), np.zeros(2, bool)
    assert smallest_returns(*program) is None
    assert smallest_returns_cvxpy(*program) is None
    np.testing.assert_allclose(smallest_returns(*program, slack=1e-3), [0.5, -0.5], atol=1e-5)
