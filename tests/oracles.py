"""The two quadratic programs, stated in cvxpy."""

import cvxpy as cp
import numpy as np


def smallest_change_cvxpy(
    kernel: np.ndarray, shortfall: np.ndarray, equal: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    mu = cp.Variable(len(shortfall))
    cost = cp.quad_form(mu, cp.psd_wrap(kernel + np.diag(ridge * kernel.diagonal()))) / 2 - shortfall @ mu
    cp.Problem(cp.Minimize(cost), [cp.multiply(~equal, mu) >= 0]).solve(solver=cp.CLARABEL)
    return mu.value


def smallest_returns_cvxpy(effect: np.ndarray, shortfall: np.ndarray, equal: np.ndarray) -> np.ndarray | None:
    returns = cp.Variable(len(shortfall))
    excess = effect @ returns - shortfall
    cp.Problem(cp.Minimize(cp.sum_squares(returns)), [excess >= 0, cp.multiply(equal, excess) == 0]).solve(
        solver=cp.CLARABEL
    )
    return returns.value
