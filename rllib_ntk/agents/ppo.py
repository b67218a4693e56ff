"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from rllib_ntk.agents.agent import early_correlation
from rllib_ntk.agents.policy_gradient import PolicyGradient
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.losses import clipped_surrogate_loss
from rllib_ntk.core.returns import standardised

FIRST_BATCH, LARGEST_BATCH, GROWTH = 512, 8192, 1 / 200  # the last is a share of the steps so far


class PPO(PolicyGradient):
    """Several passes over each rollout, with the probability ratio clipped."""

    defaults: ClassVar[dict[str, Any]] = {"entropy": 0.003, "adaptive_pace": True, "epochs": 8}
    envs_per_runner, bootstraps, minibatches = 8, True, 4

    @classmethod
    def request(cls, batch_steps: int | None, env_steps: int, envs: int) -> Request:
        """Small batches learn the most per step at first. Larger ones later average out noise."""
        grown = int(np.clip(int(GROWTH * env_steps) // 256 * 256, FIRST_BATCH, LARGEST_BATCH))
        return Request(batch_steps or max(grown, 16 * envs), None, early_correlation(env_steps))

    def surrogate(self, logp: Tensor, old_logp: Tensor, advantages: Tensor) -> Tensor:
        return clipped_surrogate_loss(logp, old_logp, advantages, self.pace * self.settings.clip)

    def normalised(self, advantages: np.ndarray, rollout: Rollout) -> np.ndarray:
        return standardised(advantages, np.zeros(len(advantages), int))
