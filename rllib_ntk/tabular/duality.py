"""The dual of a tabular problem, found without its linear program.

    d(λ) = max_π L(π, λ),    D* = min_{λ ≥ 0} d(λ)

Paternain, Chamon, Calvo-Fullana and Ribeiro show that D* = P*, although V is not concave in π.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rllib_ntk.errors import InputError
from rllib_ntk.tabular.problem import Evaluation, InfeasibleError, TabularProblem, solve_primal

MAX_CUTS = 1000


@dataclass(frozen=True)
class DualMinimum:
    """D*, the multipliers [m] that attain it, and how many best responses it took."""

    value: float
    multipliers: np.ndarray
    iterations: int


def best_response(problem: TabularProblem, multipliers: np.ndarray) -> np.ndarray:
    """A deterministic policy [S, A] that maximises L(·, λ), by value iteration on r − Σ λ_i c_i."""
    reward = problem.penalised_reward(multipliers)
    tolerance = 1e-13 * np.abs(reward).max() / (1 - problem.gamma)
    values = np.zeros(len(reward))
    while True:
        action_values = problem.backup(reward, values)
        previous, values = values, action_values.max(axis=1)
        # A change that is the same in every state cannot alter the greedy policy.
        if not np.ptp(values - previous) > tolerance:
            return np.eye(reward.shape[1])[action_values.argmax(axis=1)]


def dual_function(problem: TabularProblem, multipliers: ArrayLike) -> float:
    """d(λ), an upper bound on P* for every λ ≥ 0."""
    weights = np.asarray(multipliers, dtype=np.float64)
    if weights.shape != problem.limits.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(
            f"multipliers is {weights.tolist()}; give a list of {problem.limits.size} finite numbers >= 0."
        )
    return problem.lagrangian(problem.evaluate(best_response(problem, weights)), weights)


def minimise_dual(
    problem: TabularProblem,
    respond: Callable[[np.ndarray], np.ndarray] | None = None,
    tolerance: float = 1e-9,
) -> DualMinimum:
    """Minimise d by Kelley's cutting planes.

    Each best response π_j gives a plane L(π_j, ·) that lies under d. The next λ is the lowest point of
    the planes' upper envelope, until a new response no longer lifts the envelope there by `tolerance`
    (relative). `respond` maps λ to a policy table; give one to maximise over a smaller class of policies.
    """
    respond = respond or partial(best_response, problem)
    worst_return = problem.reward.min() / (1 - problem.gamma)
    cuts = [problem.evaluate(respond(np.zeros_like(problem.limits)))]
    radius = 1.0
    while len(cuts) < MAX_CUTS:
        multipliers, envelope, confined = _lowest_point(problem, cuts, radius)
        cuts.append(problem.evaluate(respond(multipliers)))
        value = max(problem.lagrangian(cut, multipliers) for cut in cuts)
        precision = tolerance * (1 + abs(value))
        # By weak duality, any feasible policy would keep d above the worst possible return.
        if value < worst_return - precision:
            raise InfeasibleError(problem.limits)
        if value - envelope <= precision:
            if not confined:
                return DualMinimum(value, multipliers, len(cuts))
            radius *= 10
    raise RuntimeError(f"The dual's minimum was not found in {MAX_CUTS} cuts; use a larger tolerance.")


def duality_gap(problem: TabularProblem) -> float:
    """D* − P*, each found by its own method."""
    return minimise_dual(problem).value - solve_primal(problem).value


def _lowest_point(
    problem: TabularProblem, cuts: list[Evaluation], radius: float
) -> tuple[np.ndarray, float, bool]:
    """The envelope's minimiser over 0 ≤ λ ≤ radius, its height, and whether the radius holds it back."""
    from scipy.optimize import linprog

    budgets = problem.limits.size
    result = linprog(
        c=[0.0] * budgets + [1.0],
        A_ub=[[*(problem.limits - cut.costs), -1.0] for cut in cuts],
        b_ub=[-cut.value for cut in cuts],
        bounds=[(0, radius)] * budgets + [(None, None)],
    )
    multipliers = np.maximum(result.x[:-1], 0)
    # Recomputed, so that the solver's own tolerance cannot keep the caller from stopping.
    height = max(problem.lagrangian(cut, multipliers) for cut in cuts)
    return multipliers, height, bool((result.upper.marginals < -1e-12).any())
