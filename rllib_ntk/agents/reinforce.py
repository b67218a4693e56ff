"""REINFORCE (Williams, 1992), with and without a learned baseline. Both learn from whole episodes."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from rllib_ntk.agents.policy_gradient import PolicyGradient
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.losses import policy_gradient_loss
from rllib_ntk.core.returns import standardised


class ActorCritic(PolicyGradient):
    """The advantage is the return less a critic's value."""

    @classmethod
    def request(cls, batch_steps: int | None, env_steps: int, envs: int) -> Request:
        return Request(batch_steps, envs)

    def surrogate(self, logp: Tensor, old_logp: Tensor, advantages: Tensor) -> Tensor:
        return policy_gradient_loss(logp, advantages)

    def normalised(self, advantages: np.ndarray, rollout: Rollout) -> np.ndarray:
        return advantages


class Reinforce(ActorCritic):
    """The advantage is the return, standardised."""

    has_critics: ClassVar[bool] = False

    def normalised(self, advantages: np.ndarray, rollout: Rollout) -> np.ndarray:
        # Episode by episode is the first paper's way. It erases what tells a good episode from a bad one.
        apart = self.settings.enforce == "fictitious_returns"
        return standardised(advantages, (np.cumsum(rollout.last) - rollout.last) * apart)
