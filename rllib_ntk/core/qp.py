"""The two quadratic programs, solved by DAQP.

Both are rescaled to unit rows first, so that the solver's tolerances mean the same for any network.
"""

import daqp
import numpy as np

_EQUALITY = 5  # DAQP's code for a row that holds with equality
_UNBOUNDED = 1e30


def smallest_change(
    kernel: np.ndarray, shortfall: np.ndarray, equal: np.ndarray, ridge: np.ndarray
) -> np.ndarray | None:
    """min ½ μᵀ(K + ridge ∘ diag K)μ − bᵀμ with μ ≥ 0, free where `equal`. None if the solver fails.

    Jᵀμ is then the smallest weight change that makes up the shortfalls b, to first order.
    """
    count = len(shortfall)
    norm = np.sqrt(np.maximum(kernel.diagonal(), 1e-200))
    hessian = kernel / np.outer(norm, norm)
    np.fill_diagonal(hessian, 1 + ridge)
    linear = -shortfall / norm
    size = np.where(equal, np.abs(linear), -linear).max()
    if size <= 0:
        return np.zeros(count)
    lower = np.where(equal, -_UNBOUNDED, 0.0)
    solution, _, status, _ = daqp.solve(
        hessian,
        linear / size,
        np.empty((0, count)),
        np.full(count, _UNBOUNDED),
        lower,
        np.zeros(count, np.intc),
    )
    if status < 1 or not np.isfinite(solution).all():
        return None
    return np.where(equal | (solution > 1e-9), solution, 0.0) * size / norm


def smallest_returns(
    effect: np.ndarray, shortfall: np.ndarray, equal: np.ndarray, slack: float = 0.0
) -> np.ndarray | None:
    """Eq. 7: min ‖G‖² with M G ≥ b, and M G = b where `equal` (Eq. 5). None if that is infeasible.

    With `slack`, row i may miss by slack · ‖M_i‖ · s_i at a price of s_i², which is always feasible.
    """
    count = len(shortfall)
    norm = np.maximum(np.linalg.norm(effect, axis=1), 1e-200)
    rows, lower = effect / norm[:, None], shortfall / norm
    size = np.where(equal, np.abs(lower), lower).max()
    if size <= 0:
        return np.zeros(count)
    if slack:
        rows = np.hstack([rows, slack * np.eye(count)])
    unknowns = rows.shape[1]
    lower = np.maximum(lower / size, -_UNBOUNDED)
    upper = np.where(equal, lower, _UNBOUNDED)
    sense = np.where(equal, _EQUALITY, 0).astype(np.intc)
    solution, _, status, _ = daqp.solve(
        np.eye(unknowns), np.zeros(unknowns), rows, upper, lower, sense, primal_tol=1e-8
    )
    return solution[:count] * size if status >= 1 and np.isfinite(solution).all() else None
