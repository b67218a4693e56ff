"""Find the states of a region where the network is furthest from its bound."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.conditions import Box, Condition
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.enforce.teaching import Teacher
from rllib_ntk.policy.policy import Policy

STARTS, STEPS = 32, 6  # of the gradient search, per region and update
GRID_POINTS = 30  # per region, as in Remark 8's demonstration


def weaker_states(
    policy: Policy,
    states: np.ndarray,
    box: Box,
    room: Callable[[Tensor], Tensor],
    applies: Callable[[np.ndarray], np.ndarray],
    read: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Move `states` [n, features] to where the network has less `room`, by signed gradient steps of shrinking size.

    They stay in the `box`, and where the constraint `applies`, which depends on the features `read` only.
    """
    stride = (box[1] - box[0]) * (policy.problem.observations.categories == 0)
    for step in range(1, steps + 1 if len(states) and stride.any() else 0):
        at = policy.tensor(states).requires_grad_()
        before = room(at)
        (slope,) = torch.autograd.grad(before.sum(), at)
        moved = (
            (states - stride * 0.6**step * slope.nan_to_num().sign().cpu().numpy())
            .clip(*box)
            .astype(states.dtype)
        )
        # A step that leaves `when` can still be taken along the features that `when` does not read.
        moved = np.where(applies(moved)[:, None] | ~read, moved, states)
        better = (room(policy.tensor(moved)) < before).cpu().numpy() & applies(moved)
        states = np.where(better[:, None], moved, states)
    return states


class RegionSearch:
    """`gradient` climbs from random starts. Remark 8's two strategies pick one of a fixed set of states."""

    def __init__(self, teacher: Teacher, strategy: str) -> None:
        self.teacher, self.strategy, self.problem = teacher, strategy, teacher.policy.problem
        self.regions = [(index, region) for index, region in enumerate(self.problem.conditions) if region.box]
        if strategy != "gradient":
            rng = np.random.default_rng(0)
            self.grids = [states_in(self.problem, region, GRID_POINTS, rng) for _, region in self.regions]

    def find(self, rng: np.random.Generator) -> np.ndarray:
        """States of all regions, [n, features]."""
        if not self.regions:
            return np.zeros((0, self.problem.observations.size), self.problem.observations.dtype)
        if self.strategy == "gradient":
            return np.concatenate([self._climb(index, region, rng) for index, region in self.regions])
        return np.concatenate(
            [self._pick(index, grid) for (index, _), grid in zip(self.regions, self.grids, strict=True)]
        )

    def _climb(self, index: int, region: Condition, rng: np.random.Generator) -> np.ndarray:
        policy = self.teacher.policy

        def room(states: Tensor) -> Tensor:
            return -self.teacher.misses(policy.network(states))[:, index]

        assert region.box
        starts, read = states_in(self.problem, region, STARTS, rng), region.features_read()
        states = weaker_states(policy, starts, region.box, room, region.holds, read, STEPS)
        # Learners on different hardware could otherwise come to hold different states.
        return np.unique(self.teacher.group.broadcast(policy.tensor(states)).cpu().numpy(), axis=0)

    def _pick(self, index: int, grid: np.ndarray) -> np.ndarray:
        """The largest shortfall c − p, or the largest return that would make it up alone: (c − p) p / K."""
        kept = np.zeros((len(grid), len(self.problem.conditions)), bool)
        kept[:, index] = True
        rows, policy = self.teacher.worst(grid, kept, len(grid)), self.teacher.policy
        tangent = rows.linearise(policy.network.mlp, policy.head.cell_logits)
        p = tangent.values.clamp(-30, 30).sigmoid()
        score = rows.target.sigmoid() - p
        if self.strategy == "max_return":
            score = score / (p * (1 - p) ** 2 * tangent.diagonal())
        return grid[torch.where(rows.equal, score.abs(), score).argsort()[-1:].cpu().numpy()]
