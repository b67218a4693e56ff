"""Find the states of a region where the network is furthest from its bound."""

import numpy as np
import torch

from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.learning.teacher import Teacher

STARTS, STEPS = 32, 6  # of the gradient search, per region and update
GRID_POINTS = 30  # per region, as in Remark 8's demonstration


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
            return self._climb(rng, STARTS)
        return np.concatenate(
            [self._pick(index, grid) for (index, _), grid in zip(self.regions, self.grids, strict=True)]
        )

    def _climb(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Signed gradient steps of shrinking size, kept inside the box. A step that leaves `when` is not taken."""
        starts = [states_in(self.problem, region, count, rng) for _, region in self.regions]
        states, sizes = np.concatenate(starts), list(map(len, starts))
        rows, owner = np.arange(len(states)), np.repeat([index for index, _ in self.regions], sizes)
        low, high = np.repeat(np.array([region.box for _, region in self.regions]), sizes, axis=0).transpose(
            1, 0, 2
        )
        stride = (high - low) * (self.problem.observations.categories == 0)
        policy = self.teacher.policy
        for step in range(1, STEPS + 1):
            at = policy.tensor(states).requires_grad_()
            (slope,) = torch.autograd.grad(self.teacher.misses(policy.network(at))[rows, owner].sum(), at)
            moved = (
                (states + stride * 0.6**step * slope.sign().cpu().numpy())
                .clip(low, high)
                .astype(states.dtype)
            )
            states = np.where(self.problem.fired(moved)[rows, owner, None], moved, states)
        # Learners on different hardware could otherwise come to hold different states.
        return np.unique(self.teacher.team.broadcast(policy.tensor(states)).cpu().numpy(), axis=0)

    def _pick(self, index: int, grid: np.ndarray) -> np.ndarray:
        """The largest shortfall c − p, or the largest return that would make it up alone: (c − p) p / K."""
        kept = np.zeros((len(grid), len(self.problem.conditions)), bool)
        kept[:, index] = True
        rows, policy = self.teacher.worst(grid, kept, len(grid))[0], self.teacher.policy
        tangent = rows.linearise(policy.network.mlp, policy.head.cell_logits)
        p = tangent.values.clamp(-30, 30).sigmoid()
        score = rows.target.sigmoid() - p
        if self.strategy == "max_return":
            score = score / (p * (1 - p) ** 2 * tangent.diagonal())
        return grid[torch.where(rows.equal, score.abs(), score).argsort()[-1:].cpu().numpy()]
