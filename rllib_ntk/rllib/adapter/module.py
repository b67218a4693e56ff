"""The guard, around any RLModule that gives logits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis.target_network_api import TARGET_NETWORK_ACTION_DIST_INPUTS
from torch import Tensor

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.policy.guard import Guard
from rllib_ntk.policy.guard_gradient import NEVER, guarded_log_probabilities
from rllib_ntk.rllib.adapter.connector import NOTES, notes_at
from rllib_ntk.rllib.module import rows_of

UNGUARDED = "unguarded"  # a key of a batch that asks for the module's own logits


class Guarded:
    """Goes before the user's class among the bases. RLlib draws the actions, from the guarded logits."""

    problem: ClassVar[Problem]
    reads_raw: ClassVar[bool]  # no connector changes its observations

    @cached_property
    def guard(self) -> Guard:
        return Guard(self.problem)

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._guarded(super()._forward_inference, batch, kwargs)  # type: ignore[misc]

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._guarded(super()._forward_exploration, batch, kwargs)  # type: ignore[misc]

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._guarded(super()._forward_train, batch, kwargs)  # type: ignore[misc]

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        """APPO compares with this older copy of the policy."""
        return self._guarded(super().forward_target, batch, {}, TARGET_NETWORK_ACTION_DIST_INPUTS)  # type: ignore[misc]

    def _guarded(
        self,
        forward: Callable[..., Any],
        batch: dict[str, Any],
        keys: dict[str, Any],
        column: str = Columns.ACTION_DIST_INPUTS,
    ) -> dict[str, Any]:
        if UNGUARDED in batch:  # also where one of the module's methods calls another
            return forward(batch, **keys)
        notes = batch[NOTES] if NOTES in batch else self._notes(batch)
        batch = batch.copy()
        batch[UNGUARDED] = notes
        outputs = forward(batch, **keys)
        if column not in outputs:
            raise InputError(
                f"{type(self).__name__} gives no {column}, and the guard needs the logits. Return them."
            )
        outputs = {
            key: value for key, value in outputs.items() if key not in (Columns.ACTIONS, Columns.ACTION_LOGP)
        }
        return outputs | {column: self._lifted(outputs[column], notes), NOTES: notes}

    def _lifted(self, logits: Tensor, notes: Tensor) -> Tensor:
        """Both may have an axis for time."""
        cells = self.problem.cells
        fired, illegal = np.split(
            notes.numpy(force=True).reshape(-1, notes.shape[-1]) > 0, [-cells.count], axis=1
        )
        if not (fired.any() or illegal.any()):
            return logits
        active = self.guard.active_sets(np.ascontiguousarray(fired), ~illegal if illegal.any() else None)
        logp = guarded_log_probabilities(cells.padded(logits.reshape(-1, cells.count)), cells.valid, active)
        return cells.joined(logp).clamp(min=NEVER).reshape(logits.shape)

    def _notes(self, batch: dict[str, Any]) -> Tensor:
        """For a module that is called without its connectors."""
        problem = self.problem
        if not self.reads_raw or problem.monitors or (problem.mask and problem.mask.given):
            raise InputError(
                "its constraints need more than the batch holds. Run its env-to-module connectors first."
            )
        flat = problem.observations.flatten_batch(rows_of(problem.observations.root, batch[Columns.OBS]))
        return torch.from_numpy(notes_at(self.guard, flat, None))
