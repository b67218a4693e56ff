"""What every agent does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.agents.lagrangian import Lagrangian
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.optimiser import Optimiser
from rllib_ntk.core.weights import trainable
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.experiment.settings import value_at
from rllib_ntk.policy.encoder import Layer

FIRST_CORRELATION, CORRELATED_STEPS = 0.95, 10_000
RAMP = 10  # after a warm-up, the learning rate rises over this many times its length


class Agent(ABC):
    """Turns rollouts into gradient steps of the policy, on the reward less the multipliers times the costs.

    With several learners, each has one agent, and all see the same rollout and draw the same random numbers. So
    branch only on values that all have alike, take gradients on `group.shard`, and `group.sum` them.
    """

    defaults: ClassVar[dict[str, Any]] = {}  # for the settings that are left out
    envs_per_runner: ClassVar[int] = 1
    replays: ClassVar[bool] = False  # it learns from all earlier rollouts, so the run stores them

    def __init__(self, enforcer: Enforcer, lagrangian: Lagrangian, rng: np.random.Generator) -> None:
        self.enforcer, self.lagrangian, self.rng = enforcer, lagrangian, rng
        self.policy, self.settings, self.group = enforcer.policy, lagrangian.settings, enforcer.group
        weights = [*trainable(self.policy.network.mlp), *trainable(self.policy.head)]
        self.optimiser = Optimiser(weights, str(self.settings.optimizer), value_at(self.settings.lr, 0))
        self.optimiser.max_norm = self.settings.grad_clip or self.optimiser.max_norm

    @classmethod
    @abstractmethod
    def request(cls, batch_steps: int | None, env_steps: int, envs: int) -> Request:
        """What to collect next, after `env_steps` steps, with `envs` environments on each runner.

        It does not depend on the run's stops, so a run that is extended equals one that was longer from the start.
        """

    def start(self) -> None:  # noqa: B027
        """Before a new run's first episode, once the policy meets the points."""

    @abstractmethod
    def update(self, rollout: Rollout) -> dict[str, float]:
        """Learn from it, and return metrics. The multipliers move before this, and the points are restored after."""

    def remember(self, rollout: Rollout) -> None:  # noqa: B027
        """For an agent that `replays`: keep it. This comes before `update`, and again after `load_state`."""

    def descend(self, gradient: Tensor, rows: Tensor, count: int, pace: float = 1.0) -> None:
        """One step of the policy, by this learner's `gradient` of a loss that is summed over `count` states.

        `rows` of the rollout go to the enforcer.
        """
        if warm_up := self.settings.warm_up_steps:
            if self.lagrangian.env_steps <= warm_up:
                return
            pace *= min(1, (self.lagrangian.env_steps / warm_up - 1) / RAMP)
        gradient = self.group.sum(gradient)
        if self.settings.optimizer != "sgd":
            gradient /= count
        self.enforcer.adjust(gradient, rows, self.rng)
        self.optimiser.step(gradient, pace)
        self.policy.head.keep_in_range()

    def first_layers(self) -> list[Layer]:
        """Those of its own networks that read the policy's inputs, so that a change of scaling can be folded in."""
        return []

    def state(self) -> dict[str, Any]:
        """Plain values and arrays, without any hyperparameter."""
        return {"optimiser": self.optimiser.state()}

    def load_state(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state(state["optimiser"])


def early_correlation(env_steps: int) -> float:
    """Of a continuous action's noise between steps. Independent noise cancels out, and explores little.

    It ends early, so that costs are then measured on the policy that will be saved.
    """
    return FIRST_CORRELATION * max(0, 1 - env_steps / CORRELATED_STEPS) ** 0.25


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Networks that are built inside this get weights that depend on `rng` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        yield
