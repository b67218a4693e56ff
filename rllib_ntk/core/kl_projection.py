"""The distribution closest to q, in KL, that puts at least c_i on each set A_i.

It is p ∝ q · Π_i w_i^[a ∈ A_i] with every w_i ≥ 1. Setting one w_i at a time to its best value is
coordinate ascent on the concave dual. `sweep` and `blend` use only operations that NumPy and torch
share, so that an exported policy runs the same code.
"""

from itertools import compress
from typing import Any

import numpy as np

MAX_SWEEPS = 100
TOLERANCE = 1e-8
FEW_NUMBERS = 64  # of rows × cells, up to which plain Python is quicker than NumPy
_TINY = 1e-300


def sweep(p: Any, weights: list[Any], sets: Any, targets: Any, xp: Any = np) -> tuple[Any, list[Any]]:
    """One pass over the sets. p is [n, cells], sets [n, k, cells] of 0 and 1, targets [n, k], weights k of [n]."""
    updated = []
    for i, weight in enumerate(weights):
        inside = p * sets[:, i]
        outside = p - inside
        wanted = targets[:, i] * outside.sum(-1) / ((1 - targets[:, i]) * inside.sum(-1) + _TINY)
        factor = xp.maximum(wanted, 1 / weight)
        p = outside + inside * factor[:, None]
        p = p / p.sum(-1)[:, None]
        updated.append(weight * factor)
    return p, updated


def blend(p: Any, feasible: Any, sets: Any, targets: Any, xp: Any = np) -> Any:
    """Mix in just enough of `feasible`, which meets every bound, to close what the sweeps left open."""
    mass = (sets * p[:, None]).sum(-1)
    short = xp.clip(targets - mass - 10 * TOLERANCE, 0, None)
    room = xp.maximum((sets * feasible[:, None]).sum(-1) - mass, short + _TINY)
    return p + xp.amax(short / room, -1)[:, None] * (feasible - p)


def kl_project(
    q: np.ndarray, sets: np.ndarray, targets: np.ndarray, feasible: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lifted distributions [n, cells], and which bounds are tight [n, k]. A target of 0 is no bound."""
    p, tight = q.copy(), np.zeros(targets.shape, bool)
    (rows,) = ((sets @ q[:, :, None])[:, :, 0] < targets).any(1).nonzero()
    if not len(rows):
        return p, tight
    if len(rows) * q.shape[1] <= FEW_NUMBERS:
        left = [row for row in rows.tolist() if not _on_floats(p[row], tight[row], sets[row], targets[row])]
        if not left:
            return p, tight
        rows = np.array(left)
    width = targets[rows].any(0).nonzero()[0][-1] + 1  # the rest is padding
    moved, sets, targets = q[rows], sets[rows, :width], targets[rows, :width]
    raised = np.ones(targets.shape)
    for _ in range(MAX_SWEEPS):
        moved, updated = sweep(moved, list(raised.T), sets, targets)
        raised = np.array(updated).T
        p[rows] = moved
        tight[rows, :width] = binding = raised > 1 + TOLERANCE
        gap = targets - (sets @ moved[:, :, None])[:, :, 0]
        (left,) = (np.abs(gap, out=gap, where=binding) > TOLERANCE).any(1).nonzero()
        if not len(left):
            return p, tight
        if len(left) < len(rows):
            rows, moved, raised, sets, targets = (part[left] for part in (rows, moved, raised, sets, targets))
    p[rows] = blend(moved, feasible[rows], sets, targets)
    return p, tight


def _on_floats(p: np.ndarray, tight: np.ndarray, sets: np.ndarray, targets: np.ndarray) -> bool:
    """The same sweeps for one row, which skip each bound that is slack. If they converge, it fills `p` and `tight`."""
    masses, total, raised = p.tolist(), 1.0, [1.0] * len(targets)
    bounds = list(enumerate(zip(sets.tolist(), targets.tolist(), strict=True)))
    for _ in range(MAX_SWEEPS):
        settled = True
        for i, (members, target) in bounds:
            inside = sum(compress(masses, members))
            gap = target - inside / total
            if gap > TOLERANCE or (gap < -TOLERANCE and raised[i] > 1 + TOLERANCE):
                factor = max(target * (total - inside) / ((1 - target) * inside + _TINY), 1 / raised[i])
                masses = [mass * factor if member else mass for mass, member in zip(masses, members)]  # noqa: B905
                total, raised[i], settled = sum(masses), raised[i] * factor, False
                if not 1e-100 < total < 1e100:
                    return False
        if settled:
            p[:], tight[:] = [mass / total for mass in masses], [each > 1 + TOLERANCE for each in raised]
            return True
    return False


def pull_back(gradient: np.ndarray, p: np.ndarray, tight_sets: np.ndarray) -> np.ndarray:
    """Turn a gradient in log p into the gradient in q's logits.

    Tight sets and the total keep their mass: with those as the rows of B and P = diag(p),
    d log p = (I − Bᵀ(B P Bᵀ)⁺ B P) dz.
    """
    rows = np.concatenate([np.ones_like(p)[:, None], tight_sets], axis=1)
    weighted = rows * p[:, None]
    gram = weighted @ rows.transpose(0, 2, 1) + 1e-11 * np.eye(rows.shape[1])
    pushed = np.linalg.solve(gram, rows @ gradient[:, :, None])
    return gradient - (pushed.transpose(0, 2, 1) @ weighted)[:, 0]
