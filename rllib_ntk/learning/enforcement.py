"""Keep the network to its constraints as it learns, by the method that `enforce` names."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.fictitious_returns import augment
from rllib_ntk.core.projection import EQUAL_TOLERANCE, project
from rllib_ntk.core.rows import Effort, Rows
from rllib_ntk.core.team import Team
from rllib_ntk.core.weights import flat_weights, set_weights
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.first_fit import fit_points
from rllib_ntk.learning.nudging import nudge
from rllib_ntk.learning.regions import RegionSearch
from rllib_ntk.learning.teacher import Memory, Teacher, point_rows
from rllib_ntk.policy.distributions import Gaussian
from rllib_ntk.policy.policy import Policy

PAPER_ROWS = 256  # the worst flagged states of a minibatch
SHRINKING = (1.0, 0.5, 0.125)  # the shares of an update that are tried before it is undone

logger = logging.getLogger("rllib_ntk")


class Enforcement:
    def __init__(self, policy: Policy, settings: Settings, team: Team) -> None:
        self.policy, self.settings, self.team = policy, settings, team
        self.paper = settings.enforce == "fictitious_returns"
        self.teacher = Teacher(policy, 0.0 if self.paper else settings.margin, team)
        self.search = RegionSearch(self.teacher, settings.region_search)
        self.memory = Memory(policy, settings.memory)
        self.effort = Effort()
        names = [constraint.name for constraint in policy.problem.constraints]
        self.pressure = np.zeros(len(names))  # per constraint, summed over the updates' projections
        self._positions = np.array(
            [names.index(condition.name) for condition in policy.problem.conditions], int
        )

    def start(self, spread: tuple[np.ndarray, np.ndarray]) -> None:
        """Before the first episode."""
        if self.settings.enforce in ("project", "once"):
            fit_points(self.policy, spread, self.effort, self.team)

    def load_state(self, state: dict[str, Any]) -> None:
        """The constraints may have been edited since, so they are looked at afresh."""
        self.memory.load_state(state["memory"])
        self.pressure[:] = state["pressure"]
        if isinstance(self.policy.head, Gaussian):
            self.policy.head.keep_in_range()
        if (
            self.settings.enforce == "project"
            and self.policy.point_margins().min(initial=0) < -EQUAL_TOLERANCE
        ):
            fit_points(self.policy, self.policy.scaling, self.effort, self.team)

    def fictitious_gradient(
        self, ascent: Tensor, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """What the paper's augmented rows add to the policy gradient of a minibatch with these states."""
        rows = point_rows(self.policy)
        if self.policy.problem.conditions:
            states, kept = self._with_searched(states, kept, rng)
            flagged = kept.any(1)
            rows = Rows.join([rows, self.teacher.worst(states[flagged], kept[flagged], PAPER_ROWS)[0]])
        if not len(rows):
            return torch.zeros_like(ascent)
        assert self.settings.lr
        network, cell_logits = self.policy.network.mlp, self.policy.head.cell_logits
        return augment(network, cell_logits, rows, ascent, self.settings.lr, self.effort, self.team).gradient

    def restore(
        self, before: Tensor, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator, teach: bool
    ) -> float:
        """Project after the step from the weights `before`. Returns the share of that step that could be kept.

        At 0 the points are not restored, and the caller must go back to its last good policy.
        Without `teach`, flagged states are only remembered.
        """
        if self.settings.enforce != "project":
            return 1.0
        if self.policy.problem.conditions:
            self.memory.visit(states)
            self.memory.add(*self._with_searched(states, kept, rng))
            if teach:
                conditions, pressure = nudge(self.teacher, self.memory, states, rng, self.effort)
                np.add.at(self.pressure, self._positions[conditions], pressure)
        network, rows = self.policy.network.mlp, point_rows(self.policy)
        if not len(rows):
            return 1.0
        after = flat_weights(network)
        for share in SHRINKING:
            if share < 1:
                set_weights(network, torch.lerp(before, after, share))
            projection = project(network, self.policy.head.cell_logits, rows, self.effort, self.team)
            if projection.converged:
                np.add.at(self.pressure, self.policy.problem.points.owner, projection.pressure.cpu().numpy())
                break
        else:
            share = 0.0
        if share < 1 and self.team.rank == 0:
            fate = f"shrunk to {share:.0%}" if share else "undone"
            logger.warning(
                "The points could not be restored after an update, so it was %s. A lower lr may help.", fate
            )
        return share

    def _with_searched(
        self, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, followed by the regions' worst states."""
        found = self.search.find(rng)
        return np.concatenate([states, found]), np.concatenate([kept, self.teacher.kept(found)])
