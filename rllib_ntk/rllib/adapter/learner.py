"""The projection onto the points, after each update of any of RLlib's torch Learners."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.projection import project
from rllib_ntk.core.rows import Rows
from rllib_ntk.core.weights import flat_weights, set_weights
from rllib_ntk.enforce.teaching import logit
from rllib_ntk.errors import InputError
from rllib_ntk.rllib.adapter.module import UNGUARDED, Guarded


class _Logits(nn.Module):
    """A module's own logits, as a plain network."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, flat: Tensor) -> Tensor:
        observations = flat.reshape(-1, *self.module.problem.observations.root.shape)
        return self.module._forward_train({Columns.OBS: observations, UNGUARDED: True})[
            Columns.ACTION_DIST_INPUTS
        ]


class Projecting:
    """Goes before the Learner's class among the bases. An update that leaves the points out of reach is undone."""

    module: Any
    config: Any
    metrics: Any
    device: Any

    def build(self) -> None:
        super().build()  # type: ignore[misc]
        self._last_good: dict[str, Tensor] = {}
        self._restore_points()

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        self._restore_points()
        super().after_gradient_based_update(timesteps=timesteps)  # type: ignore[misc]

    def _restore_points(self) -> None:
        group = (
            ProcessGroup(torch.distributed.get_rank(), self.config.num_learners)
            if self.config.num_learners > 1
            else ProcessGroup(0, 1)
        )
        for name in self.module.keys():  # noqa: SIM118
            module = self.module[name].unwrapped()
            if not (isinstance(module, Guarded) and len(points := module.problem.points)):
                continue
            if module.is_stateful():  # type: ignore[attr-defined]
                raise InputError(
                    f"{name}: a point is one observation, and this module also has a memory. Write rules."
                )
            fields = (
                points.states.astype("float32"),
                points.sides,
                logit(points.target),
                points.equal,
                points.target > 0,
            )
            network, rows = (
                _Logits(module),
                Rows(*(torch.tensor(each, device=self.device) for each in fields)),
            )
            if project(network, lambda logits: logits, rows, group=group).converged:
                self._last_good[name] = flat_weights(network)
            elif name in self._last_good:
                set_weights(network, self._last_good[name])
            else:
                raise InputError(
                    f"{name}: the module cannot meet its points. Move opposed ones apart, or widen it."
                )
            excess = rows.score(network, lambda logits: logits).sigmoid() - rows.target.sigmoid()
            self.metrics.log_value(
                (name, "worst_margin"), torch.where(rows.equal, -excess.abs(), excess).min().item(), window=1
            )
