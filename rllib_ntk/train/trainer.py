"""One update: a dual step, the agent's gradient steps, and the correction through the kernel."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch

from rllib_ntk.agents.agent import Agent
from rllib_ntk.agents.lagrangian import Lagrangian
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.process_group import SOLO, ProcessGroup
from rllib_ntk.core.weights import flat_weights, on_host
from rllib_ntk.enforce import enforcer_for
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.settings import Settings, value_at
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.normaliser import Normaliser, expected_spread
from rllib_ntk.policy.policy import Policy


def build_policy(problem: Problem, settings: Settings, seed: int = 0) -> Policy:
    """An untrained policy. The same seed gives the same weights in every process."""
    given = settings.resolved().model_dump(include={field.name for field in fields(Architecture)})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(problem, Architecture(**given), settings.guard)


class Trainer:
    """All that a learner holds. Several stay identical: each sees the whole rollout, and works on its shard."""

    def __init__(
        self, policy: Policy, settings: Settings, seed: np.random.SeedSequence, group: ProcessGroup = SOLO
    ) -> None:
        self.policy, self.settings, self.group = policy, settings.resolved(), group
        self.rng = np.random.default_rng(seed)
        scales = bool(self.settings.scale_inputs) and not settings.rbf
        self.normaliser = Normaliser(policy, scales, folds_guess=settings.enforce == "once")
        self.lagrangian = Lagrangian(policy.problem, self.settings)
        self.enforcer = enforcer_for(policy, self.settings, group)
        self.agent: Agent = settings.agent(self.enforcer, self.lagrangian, self.rng)

    def start(self, starts: np.ndarray, origin: dict[str, np.ndarray] | None = None) -> dict[str, Any]:
        """Update 0, from any trained weights `origin`. `starts` [n, features] are observations from resets."""
        if origin:
            self.load_weights(origin)
        else:
            self.normaliser.start(starts)
        self.enforcer.start(expected_spread(self.policy.problem, starts, growth=3))
        self.agent.start()
        return self.metrics()

    def update(self, rollout: Rollout, remembered: bool = False) -> dict[str, Any]:
        """Learn from it, and return the metrics. If it raises, the policy is as it was.

        It is `remembered` if it has come back from the run's replay already.
        """
        policy = self.policy
        fallback = {name: each.clone() for name, each in policy.state_dict().items()}
        if not remembered:
            self.agent.remember(rollout)
        self.normaliser.update(rollout.observations, self.agent.first_layers())
        self.lagrangian.observe(rollout)
        self.enforcer.observe(rollout.observations, rollout.kept, self.rng)
        before = flat_weights(policy.network.mlp)
        self.agent.optimiser.lr = lr = value_at(self.settings.lr, self.lagrangian.env_steps)
        metrics = self.agent.update(rollout)
        if not (self.agent.optimiser.flat.isfinite().all() and np.isfinite(metrics.get("critic_loss", 0))):
            policy.load_state_dict(fallback)
            raise InputError(f"algorithm.lr: at {lr:g} the weights stopped being finite. Lower it.")
        if not (step_kept := self.enforcer.restore(before)):
            self.load_weights(on_host(fallback))
        return metrics | self.metrics(step_kept)

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """Replace the policy's, and keep what the agent's other networks have learned."""
        self.normaliser.load_weights(weights, self.agent.first_layers())

    def state(self) -> dict[str, Any]:
        """Nested dicts of arrays and plain values, without any hyperparameter."""
        own = {"policy": self.policy.weights(), "rng": self.rng.bit_generator.state}
        return own | {name: getattr(self, name).state() for name in _PARTS}

    def load_state(self, state: dict[str, Any]) -> None:
        self.policy.load_weights(state["policy"])
        self.policy.head.keep_in_range()
        self.rng.bit_generator.state = state["rng"]
        for name in _PARTS:
            getattr(self, name).load_state(state[name])

    def metrics(self, step_kept: float = 1.0) -> dict[str, Any]:
        """Those that do not come from the agent."""
        margins = self.policy.point_margins()
        return {
            "worst_margin": float(margins.min()) if len(margins) else None,
            "multipliers": self.lagrangian.multipliers.tolist(),
            "costs": self.lagrangian.costs.tolist(),
            "memory": len(self.enforcer.memory),
            **asdict(self.enforcer.stats),
            "step_kept": step_kept,
        }


_PARTS = "normaliser", "lagrangian", "agent", "enforcer"
