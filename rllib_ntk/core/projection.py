"""Restore the constraints exactly, by the smallest weight change.

Each round solves min ½ μᵀKμ − bᵀμ for the shortfalls b, moves the weights by Jᵀμ, and looks at the
real network again. It does not depend on how the weights came to be where they are.
"""

from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.core.kernel import shared_kernel
from rllib_ntk.core.process_group import SOLO, ProcessGroup
from rllib_ntk.core.qp import smallest_change
from rllib_ntk.core.rows import CellLogits, Rows, SolverStats
from rllib_ntk.core.weights import move_weights
from rllib_ntk.transfers import download, upload

MAX_ROUNDS = 200
MAX_STEP = 1.0  # in weight norm, per round: the linearisation is not to be trusted further
WORST_ROWS = 200  # of each kind, join those that were active in the last round
HARD_RIDGE, SOFT_RIDGE = 1e-7, 1e-3
EQUAL_TOLERANCE = 1e-4  # in log-odds, so at most 2.5e-5 in probability
OVERSHOOT = 1e-2  # an inequality is aimed this far inside, so that curvature leaves it met
SOFT_TOLERANCE = 0.1
HALVINGS = 4  # of a step that leaves soft rows worse off, before it is taken back
ANCHOR_RIDGE = 1e-3  # of an anchor at even odds. One that is nearly certain gives way more.
FAR_INSIDE = 1.0  # a row with this much room is left out of the QP


class Projection(NamedTuple):
    """How a call of `project` came out."""

    converged: bool  # every hard row holds
    duals: np.ndarray  # Σ |μ| over the rounds: how hard each row had to push


def project(
    network: nn.Module,
    cell_logits: CellLogits,
    rows: Rows,
    stats: SolverStats | None = None,
    group: ProcessGroup = SOLO,
    soft_rounds: int = 0,
    max_rounds: int = MAX_ROUNDS,
    anchors: Rows | None = None,
) -> Projection:
    """Move the weights until the hard rows hold. Soft rows take part in the first `soft_rounds`.

    With `anchors`, those rounds prefer changes that leave the anchors' log-odds alone: a natural gradient.
    """
    stats = stats or SolverStats()
    odds = rows.score(network, cell_logits, group)
    miss, hard, equal = download(rows.miss(odds), rows.hard, rows.equal)
    tolerance = np.where(hard, np.where(equal, EQUAL_TOLERANCE, 0.0), SOFT_TOLERANCE)
    duals, active, mixed = np.zeros(len(rows)), np.zeros_like(hard), not hard.all()
    for done in range(max_rounds + 1):
        if (miss <= tolerance).all():
            return Projection(True, duals)
        if done >= soft_rounds and mixed:
            rest = project(network, cell_logits, rows[rows.hard], stats, group, 0, max_rounds - done)
            duals[hard] += rest.duals
            return Projection(rest.converged, duals)
        if done == max_rounds or not np.isfinite(miss).all():
            break
        chosen, worst = _working_set(hard, miss, active), _squared(miss)
        there = upload(chosen, odds.device)
        mu, change = correction(network, cell_logits, rows[there], odds[there], stats, group, anchors)
        move_weights(network, change)
        miss, pushed = download(rows.miss(odds := rows.score(network, cell_logits, group)), mu.abs())
        active[chosen] = pushed != 0
        duals[chosen] += pushed
        # Soft rows may be beyond the network. Chasing the worst of them then breaks the rest, by more each round.
        for halving in range(HALVINGS + 1 if mixed else 0):
            if _squared(miss) < worst:
                break
            change, soft_rounds = (change / 2, soft_rounds) if halving < HALVINGS else (change, 0)
            move_weights(network, -change)
            (miss,) = download(rows.miss(odds := rows.score(network, cell_logits, group)))
    return Projection(bool((miss <= tolerance)[hard].all()), duals)


def _squared(miss: np.ndarray) -> float:
    return float(np.square(miss.clip(min=0)).sum())


def _working_set(hard: np.ndarray, miss: np.ndarray, active: np.ndarray) -> np.ndarray:
    chosen = active.copy()
    for kind in hard, ~hard:
        near = np.flatnonzero(kind & (miss > -FAR_INSIDE))
        chosen[near[miss[near].argsort()[-WORST_ROWS:]]] = True
    return np.flatnonzero(chosen)


def correction(
    network: nn.Module,
    cell_logits: CellLogits,
    rows: Rows,
    odds: Tensor,
    stats: SolverStats,
    group: ProcessGroup,
    anchors: Rows | None = None,
) -> tuple[Tensor, Tensor]:
    """One round's μ and Jᵀμ, for rows that score `odds`. The first learner solves, and all get the same change."""
    count, ridges = len(rows), torch.full_like(odds, SOFT_RIDGE).masked_fill_(rows.hard, HARD_RIDGE)
    if anchors:
        fisher = 4 * anchors.target.sigmoid() * (-anchors.target).sigmoid()
        ridges = torch.cat([ridges, ANCHOR_RIDGE / fisher.clamp(min=1e-4)])
        rows, odds = Rows.join([rows, anchors]), torch.cat([odds, anchors.target])
    started, mine = perf_counter(), group.shard(len(rows))
    tangent = rows[mine].linearise(network, cell_logits)
    kernel, shortfall, equal, ridge = download(
        shared_kernel(tangent, len(rows), group), rows.target - odds, rows.equal, ridges
    )
    computed, solution = perf_counter(), np.zeros(len(rows))
    if group.rank == 0:
        solution = _clipped_solution(kernel, shortfall + OVERSHOOT * ~equal, equal, ridge)
    mu = group.broadcast(upload(solution, odds.device))
    stats.rounds += 1
    stats.rows = max(stats.rows, len(rows))
    stats.kernel_seconds += computed - started
    stats.qp_seconds += perf_counter() - computed
    return mu[:count], group.sum(tangent.weight_change(mu[mine]))


def _clipped_solution(
    kernel: np.ndarray, shortfall: np.ndarray, equal: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    for stiffening in (1, 1e2, 1e4, 1e6):
        mu = smallest_change(kernel, shortfall, equal, ridge * stiffening)
        if mu is not None:
            return mu * MAX_STEP / max(np.sqrt(abs(mu @ kernel @ mu)), MAX_STEP)
    return np.zeros_like(shortfall)
