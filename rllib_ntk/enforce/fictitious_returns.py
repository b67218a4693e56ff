"""The first paper's method: each SGD step is taken on its minibatch plus made-up returns at constrained states."""

import numpy as np
from torch import Tensor

from rllib_ntk.core.fictitious_returns import augment
from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.rows import Rows
from rllib_ntk.core.weights import trainable
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.enforce.teaching import point_rows
from rllib_ntk.experiment.settings import Settings, value_at
from rllib_ntk.policy.policy import Policy

WORST_ROWS = 256  # of a minibatch's flagged states


class FictitiousReturns(Enforcer):
    """`enforce: fictitious_returns`. It meets the bounds to first order, and teaches with no margin."""

    tolerance, repairs = 2e-3, True

    def __init__(self, policy: Policy, settings: Settings, group: ProcessGroup) -> None:
        super().__init__(policy, settings.model_copy(update={"margin": 0.0}), group)
        self._size = sum(weight.numel() for weight in trainable(policy.network.mlp))

    def observe(self, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> None:
        super().observe(states, kept, rng)
        self._states, self._kept = states, kept

    def adjust(self, gradient: Tensor, rows: Tensor, rng: np.random.Generator) -> None:
        policy, constrained, members = self.policy, point_rows(self.policy), rows.cpu().numpy()
        if policy.problem.conditions:
            states, kept = self.with_weak_states(self._states[members], self._kept[members], rng)
            flagged = kept.any(1)
            constrained = Rows.join(
                [constrained, self.teacher.worst(states[flagged], kept[flagged], WORST_ROWS)]
            )
        if len(constrained):
            own, lr = (
                gradient[: self._size],
                value_at(self.settings.lr, 0),
            )  # the head's own weights come last
            own -= augment(
                policy.network.mlp, policy.head.cell_logits, constrained, -own, lr, self.stats, self.group
            ).gradient

    def admit(self, last_margin: float) -> bool:
        return bool((self.policy.point_margins() >= min(last_margin, -self.tolerance)).all())
