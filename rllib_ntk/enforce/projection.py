"""Keep the points exactly, by the smallest weight change after every update."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.projection import project
from rllib_ntk.core.weights import flat_weights, set_weights
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.enforce.first_fit import fit_points
from rllib_ntk.enforce.teaching import point_rows
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.policy import Policy

SHRINKING = (1.0, 0.5, 0.125)  # the shares of an update that are tried before it is undone
UNGUARDED_PENALTY = 0.3

logger = logging.getLogger("rllib_ntk")


class FitOnce(Enforcer):
    """`enforce: once`."""

    def start(self, spread: tuple[np.ndarray, np.ndarray]) -> None:
        fit_points(self.policy, spread, self.stats, self.group)


class Projection(FitOnce):
    """`enforce: project`. The guard holds the rules during training; without one, the penalty loss teaches them."""

    repairs = distils = True

    def __init__(self, policy: Policy, settings: Settings, group: ProcessGroup) -> None:
        super().__init__(policy, settings, group)
        self.distils = not policy.network.encoder.images  # perturbed frames look like nothing, and are slow
        if policy.problem.conditions and not settings.guard:
            self.penalty_weight = settings.penalty or UNGUARDED_PENALTY

    def restore(self, before: Tensor) -> float:
        network, points = self.policy.network.mlp, self.policy.problem.points
        if not len(points):
            return 1.0
        after, rows = flat_weights(network), point_rows(self.policy)
        for share in SHRINKING:
            if share < 1:
                set_weights(network, torch.lerp(before, after, share))
            converged, duals = project(network, self.policy.head.cell_logits, rows, self.stats, self.group)
            if converged:
                np.add.at(self.duals, points.owner, duals)
                break
        else:
            share = 0.0
        if share < 1 and self.group.rank == 0:
            fate = f"shrunk to {share:.0%}" if share else "undone"
            logger.warning(
                "The points could not be restored after an update, so it was %s. A lower lr may help.", fate
            )
        return share

    def admit(self, last_margin: float) -> bool:
        return project(
            self.policy.network.mlp, self.policy.head.cell_logits, point_rows(self.policy)
        ).converged

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        if self.policy.point_margins().min(initial=0) < -self.tolerance:
            self.start(self.policy.scaling)
