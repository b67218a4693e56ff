"""The first paper's method: returns at the constrained states, such that one SGD step meets the bounds.

With p the constrained probabilities, J = ∂p/∂θ, Π = diag(p) and g the batch's policy gradient, training on
the batch augmented with returns G moves the weights by α(g + JᵀΠ⁻¹G). To first order the bounds c ask for

    α J Jᵀ Π⁻¹ G ≥ c − p − α J g      (Eq. 6; with = for an equality, Eq. 5)

and Eq. 7 picks the smallest such G. The paper's batch-by-constraint kernel is the single product J g.
"""

from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.core.kernel import shared_kernel
from rllib_ntk.core.process_group import SOLO, ProcessGroup
from rllib_ntk.core.qp import smallest_returns
from rllib_ntk.core.rows import CellLogits, Rows, SolverStats

SLACKS = (0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
MAX_STEP = 3.0  # in weight norm. Rows that all but conflict have an exact solution, and it is useless.


class Augmentation(NamedTuple):
    """The made-up returns, and what they do."""

    returns: Tensor  # G
    gradient: Tensor  # JᵀΠ⁻¹G: what the augmented rows add to the policy gradient


def augment(
    network: nn.Module,
    cell_logits: CellLogits,
    rows: Rows,
    gradient: Tensor,
    lr: float,
    stats: SolverStats | None = None,
    group: ProcessGroup = SOLO,
) -> Augmentation:
    """Solve for the fictitious returns, given the batch's flat policy gradient (of ascent)."""
    stats = stats or SolverStats()
    started, count, mine = perf_counter(), len(rows), group.shard(len(rows))
    # The tangent is that of the log-odds z, so ∂p = p(1 − p) ∂z and ∂log p = (1 − p) ∂z.
    tangent = rows[mine].linearise(network, cell_logits)
    odds = group.gather(tangent.values, count).clamp(-30, 30)
    p, rest = odds.sigmoid(), (-odds).sigmoid()
    drift = p * rest * group.gather(tangent.along(gradient.double()), count)
    shortfall = (rows.target.sigmoid() - p - lr * drift).cpu().numpy()
    equal, returns = rows.equal.cpu().numpy(), torch.zeros_like(p)
    if not equal.any() and (shortfall <= 0).all():
        return Augmentation(returns, torch.zeros_like(gradient))
    kernel = (shared_kernel(tangent, count, group) * rest * rest[:, None]).cpu().numpy()  # of log p
    computed = perf_counter()
    if group.rank == 0:
        returns.copy_(torch.from_numpy(_solve(kernel, p.cpu().numpy(), shortfall, equal, lr, stats)))
    group.broadcast(returns)
    stats.rounds += 1
    stats.rows = max(stats.rows, count)
    stats.kernel_seconds += computed - started
    stats.qp_seconds += perf_counter() - computed
    return Augmentation(returns, group.sum(tangent.weight_change((returns * rest)[mine])).to(gradient.dtype))


def _solve(
    kernel: np.ndarray, p: np.ndarray, shortfall: np.ndarray, equal: np.ndarray, lr: float, stats: SolverStats
) -> np.ndarray:
    """The exact solution if there is a usable one, else that with the least slack that gives one."""
    best = np.zeros_like(p)
    for slack in SLACKS:
        returns = smallest_returns(lr * p[:, None] * kernel, shortfall, equal, slack)
        if returns is not None:
            step = lr * np.sqrt(abs(returns @ kernel @ returns))
            if step <= MAX_STEP:
                return returns
            best = returns * MAX_STEP / step
        stats.slack = True
    return best
