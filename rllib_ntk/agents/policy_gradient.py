"""What the on-policy agents share: passes over one rollout, up the gradient of an advantage-weighted objective."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.agents.advantages import advantages_and_targets
from rllib_ntk.agents.agent import CORRELATED_STEPS, Agent, seeded
from rllib_ntk.agents.lagrangian import Lagrangian
from rllib_ntk.agents.narrowing import FACTOR, SLOWS_FROM, too_wide
from rllib_ntk.agents.value_function import ValueFunction
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.losses import approximate_kl
from rllib_ntk.core.optimiser import piece_rows
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.experiment.settings import value_at
from rllib_ntk.policy.encoder import Layer

SLOWEST, POWER, FULL_FROM = 0.1, 0.75, 0.5  # of the learning-rate schedule
MOST_FRAMES = 256  # in a minibatch, by default
METRICS = "policy_loss", "entropy", "kl", "clip_fraction"


class PolicyGradient(Agent):
    """Minimises Σ (surrogate − entropy weight · entropy), divided by the minibatch's size unless by SGD."""

    has_critics: ClassVar[bool] = True
    bootstraps: ClassVar[bool] = False  # its advantages are GAE's, and not those of whole returns
    minibatches: ClassVar[int] = 1  # in each pass, by default

    def __init__(self, enforcer: Enforcer, lagrangian: Lagrangian, rng: np.random.Generator) -> None:
        super().__init__(enforcer, lagrangian, rng)
        self.narrowed = 1.0  # the share of the deviation that narrowing has left
        self._start_afresh()

    def _start_afresh(self) -> None:
        """All that depends on the size of the rewards."""
        self.value_function: ValueFunction | None = None
        if self.has_critics:
            with seeded(self.rng):
                self.value_function = ValueFunction(self.policy, self.settings, self.bootstraps, self.group)
        self.pace, self.updates, self.deviations = 1.0, 0, 0.0

    @abstractmethod
    def surrogate(self, logp: Tensor, old_logp: Tensor, advantages: Tensor) -> Tensor:
        """[n]: each step's loss."""

    @abstractmethod
    def normalised(self, advantages: np.ndarray, rollout: Rollout) -> np.ndarray:
        """The Lagrangian's advantages [n], as the surrogate takes them."""

    def update(self, rollout: Rollout) -> dict[str, float]:
        size, length = self.settings.minibatch or -(-len(rollout) // self.minibatches), self.lagrangian.length
        if self.policy.network.encoder.images and self.bootstraps:
            size = self.settings.minibatch or min(size, MOST_FRAMES)
        if self.value_function:
            advantages, metrics = self.value_function.learn(rollout, length, size, self.rng)
        else:
            advantages, metrics = (
                advantages_and_targets(rollout, self.policy.problem, self.settings.gamma, length)[0],
                {},
            )
        weighed = advantages * self.lagrangian.weights(advantages.var(0))
        combined = weighed.sum(1)
        self._set_pace(float(advantages[:, 0].std()), combined.std() / (weighed.std(0).max() or 1))
        has_explored = self.lagrangian.env_steps + self.settings.head_start >= CORRELATED_STEPS
        narrows = self.settings.adaptive_pace and has_explored
        wide = too_wide(self.policy, rollout, combined, self.group) if narrows else np.zeros(0, bool)
        metrics |= self._descend(rollout, self.normalised(combined, rollout), size)
        if wide.any():
            self.policy.head.scale_deviation(np.where(wide, FACTOR, 1))
            self.narrowed *= FACTOR
            self._start_afresh()
        return metrics

    def _set_pace(self, deviation: float, left: float) -> None:
        """The share of the learning rate and the clip range to use: less once advantages are smaller than they were.

        `left` is the share of them that the costs' do not cancel. Standardised advantages and Adam make every update
        equally large, so that noise would undo a solved task.
        """
        self.updates, self.deviations = self.updates + 1, self.deviations + deviation
        if self.settings.adaptive_pace and self.deviations:
            solved = min(1, deviation * self.updates / self.deviations / FULL_FROM) ** POWER
            self.pace = max(SLOWEST, float(solved * min(1, left)))

    def _descend(self, rollout: Rollout, advantages: np.ndarray, size: int) -> dict[str, float]:
        policy, tensor, count = self.policy, self.policy.tensor, len(rollout)
        inputs, encode = policy.network.encoder.when_needed(tensor(rollout.observations))
        old_logp, weights = (
            tensor(each).to(policy.network.encoder.dtype) for each in (rollout.logp, advantages)
        )
        steps = inputs, tensor(rollout.actions), tensor(rollout.cells), old_logp, weights
        active = policy.guard.at(rollout.observations, rollout.fired, rollout.masks, policy.guarded)
        # With no advantage to weigh it against, Adam would make full steps of the bonus, and undo what points taught.
        bonus = value_at(self.settings.entropy, self.lagrangian.env_steps) * bool(advantages.any())
        pace = self.pace * min(1, self.narrowed / SLOWS_FROM)
        piece = piece_rows([policy.network.encoder.size, *policy.architecture.hidden], policy.device)
        for passes_left in reversed(range(self.settings.epochs or 1)):
            order = self.rng.permutation(count) if self.bootstraps and size < count else np.arange(count)
            rows, totals = tensor(order), old_logp.new_zeros(len(METRICS))
            shuffled = [each.index_select(0, rows) for each in steps]
            for start in range(0, count, size):
                end = min(start + size, count)
                shard = self.group.shard(end - start)
                first, last = start + shard.start, start + shard.stop
                gradient: Any = 0
                for at in range(first, last, piece) or [first]:  # an empty shard has a gradient too
                    mine = slice(at, min(at + piece, last))
                    inputs, actions, cells, old_logp, weights = (each[mine] for each in shuffled)
                    outputs = policy.network.in_training(encode(inputs))
                    logp, entropy = policy.head.evaluate(
                        outputs, actions, cells, active and active.rows(order[mine])
                    )
                    surrogate = self.surrogate(logp, old_logp, weights).sum()
                    loss = surrogate.sub(entropy, alpha=bonus)
                    for term in policy.head.regulariser(outputs), self.enforcer.penalty(rows[mine]):
                        loss = loss + term if torch.is_tensor(term) else loss
                    gradient = self.optimiser.gradient(loss).add_(gradient)
                    if not passes_left:
                        totals += self._measured(surrogate, entropy, logp, old_logp)
                self.descend(gradient, rows[start:end], end - start, pace)
        return dict(zip(METRICS, (self.group.sum(totals) / count).tolist(), strict=True))

    @torch.no_grad()
    def _measured(self, surrogate: Tensor, entropy: Tensor, logp: Tensor, old_logp: Tensor) -> Tensor:
        clipped = (logp - old_logp).expm1().abs() > self.pace * self.settings.clip
        sums = surrogate, entropy, approximate_kl(logp, old_logp).sum(), clipped.sum()
        return torch.stack([each.to(logp.dtype) for each in sums])

    def first_layers(self) -> list[Layer]:
        return [self.value_function.critics.first_layer()] if self.value_function else []

    def state(self) -> dict[str, Any]:
        own = {"value_function": self.value_function.state()} if self.value_function else {}
        return (
            super().state() | own | {"schedule": [self.updates, self.deviations], "narrowed": self.narrowed}
        )

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.updates, self.deviations = state["schedule"]
        self.narrowed = state.get("narrowed", 1.0)
        if self.value_function:
            self.value_function.load_state(state["value_function"])
