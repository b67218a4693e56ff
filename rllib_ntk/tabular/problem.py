"""Constrained MDPs small enough to solve exactly.

    P* = max_π V(π)  subject to  C_i(π) ≤ limit_i

V and C_i are expected discounted sums, with the first step undiscounted. An `at_least` budget is the
same with its cost and limit negated. A terminal state is one that loops on itself and pays nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rllib_ntk.errors import InputError


class InfeasibleError(InputError):
    """No policy keeps all the costs within their limits."""

    def __init__(self, limits: np.ndarray) -> None:
        super().__init__(limits)

    def __str__(self) -> str:
        return f"No policy keeps its costs within limits {self.args[0].tolist()}. Raise at least one limit."


@dataclass(frozen=True)
class Evaluation:
    """A policy's discounted return, and its discounted costs [m]."""

    value: float
    costs: np.ndarray


@dataclass(frozen=True)
class Optimum:
    """P*, the multipliers λ* [m], and a policy [S, A] that attains P*."""

    value: float
    multipliers: np.ndarray
    policy: np.ndarray


@dataclass(frozen=True, eq=False)
class TabularProblem:
    """transitions [S, A, S], reward [S, A], costs [m, S, A], limits [m], start [S] and 0 ≤ gamma < 1."""

    transitions: np.ndarray
    reward: np.ndarray
    costs: np.ndarray
    limits: np.ndarray
    start: np.ndarray
    gamma: float

    def __post_init__(self) -> None:
        if not 0 <= self.gamma < 1:
            raise InputError(f"gamma is {self.gamma}; give a discount with 0 <= gamma < 1.")
        if np.ndim(self.reward) != 2:
            raise InputError(f"reward has shape {np.shape(self.reward)}; give a [states, actions] table.")
        states, actions = np.shape(self.reward)
        budgets = np.size(self.limits)
        checked = {
            "transitions": _distributions("transitions", self.transitions, (states, actions, states)),
            "reward": _table("reward", self.reward, (states, actions)),
            "costs": _table("costs", self.costs, (budgets, states, actions)),
            "limits": _table("limits", self.limits, (budgets,)),
            "start": _distributions("start", self.start, (states,)),
        }
        for name, array in checked.items():
            object.__setattr__(self, name, array)

    def occupancy(self, policy: ArrayLike) -> np.ndarray:
        """ρ(s, a) = Σ_t γ^t P(s_t = s, a_t = a) for a policy table [S, A]. It sums to 1 / (1 − γ)."""
        table = _distributions("policy", policy, self.reward.shape)
        return np.linalg.solve(self._bellman_matrix(table).T, self.start)[:, None] * table

    def evaluate(self, policy: ArrayLike) -> Evaluation:
        """The exact return and costs of a policy table [S, A]."""
        occupancy = self.occupancy(policy)
        return Evaluation(float((self.reward * occupancy).sum()), (self.costs * occupancy).sum(axis=(1, 2)))

    def action_values(self, policy: ArrayLike, reward: np.ndarray) -> np.ndarray:
        """Q [S, A] of a policy table, for any reward table [S, A]."""
        table = _distributions("policy", policy, self.reward.shape)
        return self.backup(reward, np.linalg.solve(self._bellman_matrix(table), (table * reward).sum(axis=1)))

    def backup(self, reward: np.ndarray, values: np.ndarray) -> np.ndarray:
        """r(s, a) + γ E[values(s′)], as [S, A]."""
        return reward + self.gamma * (self.transitions @ values)

    def penalised_reward(self, multipliers: np.ndarray) -> np.ndarray:
        """r − Σ λ_i c_i, as [S, A]."""
        return self.reward - np.einsum("i,isa->sa", multipliers, self.costs)

    def lagrangian(self, evaluation: Evaluation, multipliers: np.ndarray) -> float:
        """L(π, λ) = V(π) − Σ λ_i (C_i(π) − limit_i)."""
        return float(evaluation.value - multipliers @ (evaluation.costs - self.limits))

    def _bellman_matrix(self, policy: np.ndarray) -> np.ndarray:
        """I − γ P_π."""
        return np.eye(len(policy)) - self.gamma * (policy[:, None, :] @ self.transitions)[:, 0]


def solve_primal(problem: TabularProblem) -> Optimum:
    """Solve the linear program over occupation measures ρ ≥ 0:

        max Σ ρ r  subject to  Σ ρ c_i ≤ limit_i  and  Σ_a ρ(s′, a) = start(s′) + γ Σ ρ(s, a) P(s′ | s, a).

    ρ is not normalised, so limits and multipliers are in the problem's own units. The policy is
    ρ(s, a) / ρ(s), and uniform on the states that it never visits.
    """
    import cvxpy as cp

    states, actions = problem.reward.shape
    occupancy = cp.Variable(states * actions, nonneg=True)
    outflow = np.repeat(np.eye(states), actions, axis=1)
    inflow = problem.gamma * problem.transitions.reshape(-1, states).T
    flow = (outflow - inflow) @ occupancy == problem.start
    budgets = [
        cost.ravel() @ occupancy <= limit for cost, limit in zip(problem.costs, problem.limits, strict=True)
    ]
    program = cp.Problem(cp.Maximize(problem.reward.ravel() @ occupancy), [flow, *budgets])
    # HiGHS ends on a vertex, so unused actions get exactly zero; an interior-point solver leaves dust.
    program.solve(solver=cp.SCIPY, scipy_options={"method": "highs"})
    if program.status != cp.OPTIMAL:
        raise InfeasibleError(problem.limits)
    visits = np.maximum(occupancy.value, 0).reshape(states, actions)
    visits[visits.sum(axis=1) == 0] = 1
    multipliers = np.array([float(budget.dual_value) for budget in budgets])
    return Optimum(float(program.value), multipliers, visits / visits.sum(axis=1, keepdims=True))


def _table(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; give an array of shape {shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity; give finite numbers.")
    return array


def _distributions(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Rows that sum to 1 exactly: a float32 policy's rounding would be magnified by 1 / (1 − γ)."""
    array = _table(name, values, shape)
    totals = array.sum(axis=-1, keepdims=True)
    if array.min() < 0 or np.abs(totals - 1).max() > 1e-5:
        raise InputError(f"{name} must hold probabilities: none negative, summing to 1 along the last axis.")
    return array / totals
