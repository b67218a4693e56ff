"""The hooks through which any agent keeps its network to the constraints."""

from typing import Any

import numpy as np
from torch import Tensor

from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.rows import SolverStats
from rllib_ntk.enforce.samples import augmented_samples
from rllib_ntk.enforce.teaching import Memory, Teacher, point_rows
from rllib_ntk.enforce.weak_states import RegionSearch
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.policy import Policy


class Enforcer:
    """`enforce: none`. It changes no weight, though it supplies the penalty loss if the settings ask for one."""

    tolerance = 1e-4  # in probability: how closely the network must meet a bound
    repairs = False  # the end of the run corrects the network until its regions are proved
    distils = False  # the end of the run teaches the network its rules

    def __init__(self, policy: Policy, settings: Settings, group: ProcessGroup) -> None:
        self.policy, self.settings, self.group = policy, settings, group
        self.teacher = Teacher(policy, settings.margin, group)
        self.search = RegionSearch(self.teacher, settings.region_search)
        self.memory, self.stats = Memory(policy, settings.memory), SolverStats()
        self.duals = np.zeros(
            len(policy.problem.constraints)
        )  # of each one's rows, summed over the projections
        self.penalty_weight = settings.penalty

    def start(self, spread: tuple[np.ndarray, np.ndarray]) -> None:
        """Before the first episode. `spread` is the mean and scale of the states that are likely to come."""

    def observe(self, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> None:
        """Before an update, with its rollout's states and the conditions [n, conditions] that hold sway at each."""
        self.stats = SolverStats()
        if self.policy.problem.conditions and (self.distils or self.penalty_weight):
            self.memory.visit(states)
            self.memory.add(
                *(self.with_weak_states(states, kept, rng) if self.penalty_weight else (states, kept))
            )
            if self.penalty_weight:
                samples, taught = augmented_samples(self.teacher, states, self.memory, rng)
                self._samples = (
                    self.policy.network.encoder(self.policy.tensor(samples)),
                    self.policy.tensor(taught),
                )

    def penalty(self, rows: Tensor) -> Tensor | float:
        """A term for a loss that is summed over `rows` of the rollout: the network's shortfalls, in log-odds."""
        if not self.penalty_weight or not len(rows):
            return 0.0
        total = len(rows) * self.teacher.shortfall_at_points(point_rows(self.policy))
        if self.policy.problem.conditions:
            inputs, taught = (each[rows % len(each)] for each in self._samples)
            total = total + self.teacher.shortfall(self.policy.network.mlp(inputs), taught)
        return self.penalty_weight * total

    def adjust(self, gradient: Tensor, rows: Tensor, rng: np.random.Generator) -> None:
        """Before each step, with the loss's flat gradient on those `rows` of the rollout. May change it in place."""

    def restore(self, before: Tensor) -> float:
        """After an update from the flat weights `before`. Returns the share of that step which could be kept.

        At 0 the points are not restored, and the caller must go back to its last good policy.
        """
        return 1.0

    def admit(self, last_margin: float) -> bool:
        """At the end, with weights that no update gave, such as an average. Whether they may be saved.

        It may correct them first. `last_margin` is the least margin at the points of the last weights trained.
        """
        return True

    def with_weak_states(
        self, states: np.ndarray, kept: np.ndarray, rng: np.random.Generator
    ) -> tuple[Any, Any]:
        """The same, followed by the regions' weakest states."""
        found = self.search.find(rng)
        return np.concatenate([states, found]), np.concatenate([kept, self.teacher.kept(found)])

    def state(self) -> dict[str, Any]:
        return {"memory": self.memory.state(), "duals": self.duals.copy()}

    def load_state(self, state: dict[str, Any]) -> None:
        """The constraints may have been edited since, so they are looked at afresh."""
        self.memory.load_state(state["memory"])
        self.duals[:] = state["duals"]
