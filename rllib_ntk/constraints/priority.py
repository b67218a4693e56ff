"""Which bounds can hold together, which of them win where they cannot, and which imply others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_ntk.constraints.bounds import Bound

LEAST_PROBABILITY = 1e-9  # below this the linear program cannot tell a probability from 0


def lower_bounds(demands: Sequence[Bound]) -> tuple[np.ndarray, np.ndarray]:
    """Sets [k, cells] and targets [k]."""
    sides = [side for demand in demands for side in demand.lower_bounds()]
    return np.array([side.cells for side in sides]), np.array([side.target for side in sides])


def feasible_point(demands: Sequence[Bound], positive: bool = False) -> np.ndarray | None:
    """Probabilities of the cells that meet every demand with the most room, or None if there are none.

    With `positive`, they must give every cell that no mask removes some probability, as a softmax does.
    """
    point = np.zeros(len(demands[0].cells))
    for scope in {demand.scope.start: demand.scope for demand in demands}.values():
        sets, targets = lower_bounds([demand for demand in demands if demand.scope == scope])
        if (found := _in_one_factor(sets[:, scope], targets, positive)) is None:
            return None
        point[scope] = found
    return point


def _in_one_factor(sets: np.ndarray, targets: np.ndarray, positive: bool) -> np.ndarray | None:
    common, soft = sets.all(0), targets < 1
    if common.any():
        return common / common.sum()
    allowed, disjoint = np.asarray(sets[~soft].all(0)), ~(sets @ sets.T)
    if not allowed.any() or (disjoint & (targets + targets[:, None] > 1 + 1e-6)).any():
        return None  # the usual conflict needs no solver
    from scipy.optimize import linprog

    # The unknowns are q ≥ 0 and the room t. The distribution is q, or q + t where it must be positive.
    rows = 1.0 * (sets & allowed)[soft]
    best = linprog(
        np.append(np.zeros(len(allowed)), -1),
        A_ub=np.column_stack([-rows, -rows.sum(1) if positive else np.ones(len(rows))]),
        b_ub=-targets[soft],
        A_eq=[np.append(allowed, positive * allowed.sum())],
        b_eq=[1],
        bounds=[*((0, float(open_)) for open_ in allowed), (None, 1)],
    ).x
    if best is None or best[-1] <= (LEAST_PROBABILITY if positive else -LEAST_PROBABILITY):
        return None
    return np.maximum(best[:-1], 0) + positive * best[-1] * allowed


def winners(demands: Sequence[Bound]) -> list[int]:
    """The positions of those that are kept. Given in order of priority, each is if it holds with those kept so far."""
    if not demands or feasible_point(demands) is not None:
        return list(range(len(demands)))
    kept: list[int] = []
    for position, demand in enumerate(demands):
        if feasible_point([*(demands[i] for i in kept), demand]) is not None:
            kept.append(position)
    return kept


def least_conflict(demands: Sequence[Bound], positive: bool = False) -> list[int]:
    """The positions of some that cannot hold together, none of which can be left out. Empty if all can."""
    members = list(range(len(demands)))
    if feasible_point(demands, positive) is not None:
        return []
    for member in members[::-1]:
        rest = [other for other in members if other != member]
        if rest and feasible_point([demands[i] for i in rest], positive) is None:
            members = rest
    return members


def implications(sets: np.ndarray, targets: np.ndarray, allowed: Any) -> Any:
    """bool [n, k, k]: whether bound j implies bound i, given the cells `allowed` [n, cells] in each of n cases.

    `sets` [k, cells] are of 0 and 1. `allowed` may be an array, or a value of an ONNX graph.
    """
    return ((allowed[:, None] * (1 - sets)) @ sets.T == 0) & (targets >= targets[:, None])


def needed(active: Any, sets: np.ndarray, targets: np.ndarray, allowed: Any) -> Any:
    """`active` [n, k], less each bound that the masks or another bound imply. Of two alike, the later stays."""
    wanted, implied = active & (allowed @ (1 - sets).T > 0), implications(sets, targets, allowed)
    later = np.triu(np.ones((len(targets), len(targets)), bool), 1)
    return wanted & ~(implied & (~implied.mT | later) & wanted[:, None]).any(2)


def narrowed(open_: Any, wanted: Any, xp: Any = np) -> Any:
    """bool [..., cells]: those of `open_` that are `wanted`. Where none is, the earlier demands win."""
    both = open_ & wanted
    return xp.where(both.any(-1)[..., None], both, open_)
