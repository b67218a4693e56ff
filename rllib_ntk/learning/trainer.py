"""One update: a dual step, gradient steps on the Lagrangian advantage, and the correction through the kernel."""

from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.advantages import standardised
from rllib_ntk.core.gradient import Gradient
from rllib_ntk.core.rows import Effort, log_odds
from rllib_ntk.core.team import SOLO, Team
from rllib_ntk.core.weights import flat_weights, trainable
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.critics import Critics
from rllib_ntk.learning.enforcement import Enforcement
from rllib_ntk.learning.experience import Experience, advantages_and_targets, loss_slopes
from rllib_ntk.learning.lagrangian import Lagrangian
from rllib_ntk.learning.lessons import lessons
from rllib_ntk.learning.optimiser import Optimiser
from rllib_ntk.learning.scaling import InputStatistics, expected_spread, first_scaling
from rllib_ntk.learning.schedule import Pace, is_untold, minibatch_size
from rllib_ntk.learning.teacher import point_rows
from rllib_ntk.learning.valuation import Valuation
from rllib_ntk.policy.distributions import Gaussian
from rllib_ntk.policy.guard import Plan
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.policy import Policy


def build_policy(problem: Problem, settings: Settings, seed: int = 0) -> Policy:
    """An untrained policy. The same seed gives the same weights in every process."""
    given = settings.resolved().model_dump(include={field.name for field in fields(Architecture)})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(problem, Architecture(**given), settings.guard)


class Trainer:
    """Several of them stay identical: each sees the whole batch and works on its share of every minibatch."""

    def __init__(
        self, policy: Policy, settings: Settings, seed: np.random.SeedSequence, team: Team = SOLO
    ) -> None:
        self.policy, self.problem, self.team = policy, policy.problem, team
        self.settings = settings = settings.resolved()
        assert settings.optimizer and settings.lr
        self.rng = np.random.default_rng(seed)
        self.statistics = InputStatistics(self.problem)
        self.lagrangian = Lagrangian(self.problem, settings)
        self.enforcement = Enforcement(policy, settings, team)
        self.gradient = Gradient(policy.network.mlp, trainable(policy.head))
        self.optimisers = {"policy": Optimiser(self.gradient.weights, settings.optimizer, settings.lr)}
        self.pace = Pace(settings, is_untold(self.problem))
        self.valuation: Valuation | None = None
        if settings.loss != "reinforce":
            self.valuation = Valuation(policy, settings, int(self.rng.integers(2**31)), team)
            self.optimisers["critics"] = self.valuation.optimiser
        # A Learner replaces this by its own method, which subclasses can extend.
        self.loss: Callable[[Tensor, Experience, Plan | None], Tensor] = self.policy_loss
        self._entropy = torch.zeros(())
        self.scaling_is_a_guess = True  # until a batch has been seen, or weights are given

    @property
    def critics(self) -> Critics | None:
        return self.valuation.critics if self.valuation else None

    def start(self, starts: np.ndarray) -> dict[str, Any]:
        """Update 0, before the first episode. `starts` are observations from resets."""
        if self._scales_inputs:
            scaling = (part[self.statistics.features] for part in first_scaling(self.problem, starts))
            mean, scale = map(self.policy.tensor, scaling)
            self.policy.network.encoder.rescale(mean, scale, layers=[])
        self.enforcement.start(expected_spread(self.problem, starts, growth=3))
        return self._figures(step_kept=1.0)

    def update(self, batch: Batch) -> dict[str, Any]:
        fallback = self.policy.weights()
        self.enforcement.effort = Effort()
        self._rescale_inputs(batch)
        self.lagrangian.observe(batch)
        plans = self.policy.guard.plans(batch.fired) if self.problem.conditions else None
        kept = batch.fired if plans is None else plans.kept
        before = flat_weights(self.policy.network.mlp)
        advantages, critic_loss = self._advantages(batch)
        experience = self._experience(batch, advantages)
        entropy = self._descend(experience, plans if self.settings.guard else None, batch, kept)
        if not all(optimiser.flat.isfinite().all() for optimiser in self.optimisers.values()):
            self.policy.load_weights(fallback)
            raise InputError(
                f"algorithm.lr: at {self.settings.lr:g} the weights stopped being finite. Lower it."
            )
        step_kept = self.enforcement.restore(
            before, batch.observations, kept, self.rng, not self.lagrangian.exceeded
        )
        if not step_kept:
            self.load_weights(fallback)
        conflicts = int((batch.fired != kept).any(1).sum())
        return self._figures(
            step_kept=step_kept,
            guard_rate=float(batch.acted.mean()),
            conflicts=conflicts,
            lost=(batch.fired != kept).sum(0).tolist(),
            entropy=entropy,
            critic_loss=critic_loss,
        )

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """Weights bring their input scaling with them, and the critics read the same inputs."""
        self.scaling_is_a_guess = False
        if self.critics:
            mean, scale = (self.policy.tensor(weights[f"network.encoder.{key}"]) for key in ("mean", "scale"))
            self.policy.network.encoder.rescale(mean, scale, [self.critics.first_layer()])
        self.policy.load_weights(weights)

    @property
    def _scales_inputs(self) -> bool:
        return (
            bool(self.settings.scale_inputs) and not self.settings.rbf and len(self.statistics.features) > 0
        )

    def _rescale_inputs(self, batch: Batch) -> None:
        """Follow the states' statistics, without changing what the networks have learned."""
        first_batch, layer = self.scaling_is_a_guess, self.policy.network.first_layer()
        self.scaling_is_a_guess = False
        if not self._scales_inputs or not (first_batch or layer):
            return  # a network that cannot absorb a change keeps the first batch's scaling
        encoder, tensor = self.policy.network.encoder, self.policy.tensor
        self.statistics.add(batch.observations)
        layers = [layer] if layer else []
        if self.critics and not first_batch:
            layers.append(self.critics.first_layer())
        # At first only the features that tell points apart carry anything; for the rest the scale was a guess.
        keep = (
            tensor(self.statistics.varied_by_points)
            if first_batch and self.settings.enforce != "once"
            else None
        )
        encoder.rescale(
            tensor(self.statistics.mean),
            tensor(self.statistics.scale(encoder.scale.cpu().numpy())),
            layers,
            keep,
        )

    def _advantages(self, batch: Batch) -> tuple[np.ndarray, float]:
        """The Lagrangian's advantages, and the critics' loss."""
        if self.valuation:
            advantages, loss = self.valuation.learn(batch, self.lagrangian.length, self.rng)
        else:
            nothing, loss = np.zeros_like(batch.signals), 0.0
            advantages, _ = advantages_and_targets(
                batch, nothing, nothing[batch.last], self.problem, self.settings, self.lagrangian.length
            )
        combined = self.lagrangian.combine(advantages)
        self.pace.observe(advantages[:, 0], self.lagrangian.env_steps, bool(self.problem.limits))
        if self.settings.loss == "a2c":
            return combined, loss
        # Episode by episode is the paper's way. It erases what tells a good episode from a bad one.
        apart = self.enforcement.paper and self.settings.loss == "reinforce"
        return standardised(combined, (np.cumsum(batch.last) - batch.last) * apart), loss

    def _experience(self, batch: Batch, advantages: np.ndarray) -> Experience:
        tensor = self.policy.tensor
        inputs = self.policy.network.encoder(tensor(batch.observations))
        logp, weights = tensor(batch.logp).to(inputs.dtype), tensor(advantages).to(inputs.dtype)
        return Experience(
            inputs, tensor(batch.actions), tensor(batch.cells), logp, weights, *self._lessons(batch)
        )

    def _lessons(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if not (self.settings.penalty and self.problem.conditions):
            return (self.policy.tensor(batch.fired[:, :0]),) * 2
        states, kept = lessons(
            self.enforcement.teacher, batch.observations, self.enforcement.memory, self.rng
        )
        return self.policy.network.encoder(self.policy.tensor(states)), self.policy.tensor(kept)

    def _descend(self, experience: Experience, plans: Plan | None, batch: Batch, kept: np.ndarray) -> float:
        """The policy's gradient steps. Returns its mean entropy in the last pass."""
        count = len(batch)
        size = minibatch_size(self.settings, count)
        shuffles = size < count and self.settings.loss == "ppo"
        for _ in range(self.settings.epochs or 1):
            order = self.rng.permutation(count) if shuffles else np.arange(count)
            shuffled, planned = experience.rows(self.policy.tensor(order)), plans and plans.rows(order)
            self._entropy = experience.logp.new_zeros(())
            for start in range(0, count, size):
                members = order[start : start + size]
                descent = self._differentiate(shuffled, planned, start, len(members))
                if self.enforcement.paper:
                    own, states = descent[: self._network_size], batch.observations[members]
                    own -= self.enforcement.fictitious_gradient(-own, states, kept[members], self.rng)
                self.optimisers["policy"].step(descent, self.pace.share)
                if isinstance(self.policy.head, Gaussian):
                    self.policy.head.keep_in_range()
        return self.team.sum(self._entropy).item() / count

    def _differentiate(self, steps: Experience, plans: Plan | None, start: int, count: int) -> Tensor:
        """The gradient of the loss on `count` steps from `start`: of its sum for SGD, and else of its mean."""
        share = self.team.share(count)
        first = start + share.start

        def loss(outputs: Tensor, piece: slice) -> Tensor:
            rows = slice(first + piece.start, first + piece.stop)
            return self.loss(outputs, steps.rows(rows), plans and plans.rows(rows))

        total = self.team.sum(self.gradient.of(loss, steps.inputs[first : start + share.stop]))
        return total if self.settings.optimizer == "sgd" else total.div_(count)

    @property
    def _network_size(self) -> int:
        """The network's weights come first in the policy's flat vector, and a Gaussian's deviation last."""
        return sum(weight.numel() for weight in trainable(self.policy.network.mlp))

    def policy_loss(self, outputs: Tensor, steps: Experience, plans: Plan | None) -> Tensor:
        """Summed over `steps`, given the network's outputs there. Only its gradient means anything."""
        logp, entropy = self.policy.head.assess(outputs, steps.actions, steps.cells, plans)
        self._entropy = self._entropy + entropy.detach()
        loss = logp @ loss_slopes(logp.detach(), steps, self.settings, self.pace.share)
        if self.settings.entropy:
            loss = loss.sub(entropy, alpha=self.settings.entropy)
        if isinstance(self.policy.head, Gaussian):
            loss = loss + self.policy.head.overreach(outputs)
        return (
            loss.add(self._shortfalls(steps), alpha=self.settings.penalty) if self.settings.penalty else loss
        )

    def _shortfalls(self, steps: Experience) -> Tensor:
        """In log-odds: at each step's lesson, and per step the mean over the points."""
        network, total = self.policy.network.mlp, steps.logp.new_zeros(())
        if self.problem.conditions:
            misses = self.enforcement.teacher.misses(network(steps.lesson_inputs))
            total = total + (misses.relu() * steps.lesson_kept).sum()
        if len(rows := point_rows(self.policy)):
            odds = log_odds(self.policy.head.cell_logits(network(rows.inputs)), rows.cells)
            total = total + len(steps.logp) * rows.miss(odds).relu().mean().to(total.dtype)
        return total

    def _figures(self, **figures: float) -> dict[str, Any]:
        margins = self.policy.point_margins()
        return {
            "worst_margin": float(margins.min()) if len(margins) else None,
            "multipliers": self.lagrangian.multipliers.tolist(),
            "costs": self.lagrangian.costs.tolist(),
            "memory": len(self.enforcement.memory),
            **asdict(self.enforcement.effort),
            **figures,
        }

    def state(self) -> dict[str, Any]:
        """Nested dicts of arrays and plain values, without any hyperparameter."""
        return {
            "policy": self.policy.weights(),
            **(self.valuation.state() if self.valuation else {"critics": {}}),
            "rng": self.rng.bit_generator.state,
            "optimisers": {name: optimiser.state() for name, optimiser in self.optimisers.items()},
            "pace": self.pace.state(),
            "scaling_is_a_guess": self.scaling_is_a_guess,
            "statistics": self.statistics.state(),
            "lagrangian": self.lagrangian.state(),
            "memory": self.enforcement.memory.state(),
            "pressure": self.enforcement.pressure.copy(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.policy.load_weights(state["policy"])
        if self.valuation:
            self.valuation.load_state(state)
        self.rng.bit_generator.state = state["rng"]
        for name, optimiser in self.optimisers.items():
            optimiser.load_state(state["optimisers"][name])
        self.pace.load_state(state["pace"])
        self.statistics.load_state(state["statistics"])
        self.lagrangian.load_state(state["lagrangian"])
        self.scaling_is_a_guess = state["scaling_is_a_guess"]
        self.enforcement.load_state(state)
