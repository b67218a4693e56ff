"""A policy: the network, the distribution that it parametrises, and the guard."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.constraints.action_mask import ActionMask
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.weights import arrays_of, load_arrays
from rllib_ntk.errors import InputError
from rllib_ntk.policy.deciding import Decider, Decision, Draw
from rllib_ntk.policy.few_rows import FewRows
from rllib_ntk.policy.guard import Guard
from rllib_ntk.policy.heads import Product, head_for
from rllib_ntk.policy.network import Architecture, Network
from rllib_ntk.transfers import upload

_CHUNK, _CHUNK_NUMBERS = (
    2048,
    5_000_000,
)  # rows and inputs at a time, to bound the memory that a wide network takes


class Policy(nn.Module):
    """`probs` and `act` take raw observations. The other methods take them flat, as `problem.observations` lays out.

    `guard=None` means as trained: with the guard, unless the experiment turned it off.
    """

    def __init__(self, problem: Problem, architecture: Architecture, guarded: bool = True) -> None:
        super().__init__()
        self.problem, self.architecture, self.guarded = problem, architecture, guarded
        self.network = Network(problem.observations, problem.actions.size, architecture)
        head = head_for(problem)
        self.head = head.to(torch.float64) if architecture.precision == "float64" else head
        self.guard = Guard(problem)
        self.decider, self._few_rows = Decider(self.guard, self.head), FewRows(self.network)
        self.rng = np.random.default_rng()
        self.beyond: dict[int, tuple[float, float]] = {}  # the range of each feature that left its space

    @property
    def domain(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each feature: the observation space, and wherever else training went."""
        low, high = self.problem.observations.low.copy(), self.problem.observations.high.copy()
        for feature, (least, most) in self.beyond.items():
            low[feature], high[feature] = min(low[feature], least), max(high[feature], most)
        return low, high

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and scale of the states that the network expects. An rbf grid expects the whole space."""
        encoder, layout = self.network.encoder, self.problem.observations
        mean, scale, features = np.zeros(layout.size), np.ones(layout.size), layout.categories == 0
        half = (encoder.rbf - 1) / 2 if encoder.rbf else 0
        mean[features] = (encoder.mean + half * encoder.scale).cpu().numpy()
        scale[features] = encoder.scale.cpu().numpy() * (half or 1)
        return mean, scale

    def probs(self, observations: Any, guard: bool | None = None, masks: Any = None) -> np.ndarray:
        """[n, actions] for a Discrete. Otherwise [n, cells]: one distribution for each factor of `problem.cells`.

        `masks` has one of the environment's masks for each observation. Without them, every action counts as legal.
        """
        flat = self.problem.observations.flatten_batch(observations)
        if masks is not None and len(masks) != len(flat):
            raise InputError(
                f"masks: there are {len(masks):,}, for {len(flat):,} observations. Give one for each."
            )
        return self.cell_probabilities(flat, guard, None if masks is None else self._checked(masks))

    def act(
        self,
        observation: Any,
        guard: bool | None = None,
        rng: np.random.Generator | None = None,
        *,
        deterministic: bool = False,
        mask: Any = None,
    ) -> Any:
        """An action that is ready for `env.step`: sampled, or the likeliest one that the guard leaves.

        `mask` is the environment's. Pass `rng`, or set `policy.rng`, to make sampling repeatable.
        """
        if self.problem.monitors.nodes:
            raise InputError(
                f"its constraints remember {self.problem.monitors.names[0]}, so it acts within an episode. Call "
                "`episode = policy.episode()` after each reset, and then `episode.act(observation)`."
            )
        flat = self.problem.observations.flatten_batch([observation])
        return self.problem.actions.for_env(self._action(flat, guard, rng, deterministic, mask))[0]

    def episode(self) -> PolicyEpisode:
        """Something to `act` with from one reset to the next. It holds what the constraints remember."""
        return PolicyEpisode(self)

    def _action(
        self, flat: np.ndarray, guard: bool | None, rng: Any, deterministic: bool, mask: Any
    ) -> np.ndarray:
        declared = self.problem.mask
        if mask is None and declared and declared.given:
            raise InputError(f"it was trained with action_mask: {declared.source}. Pass that as mask=.")
        masks = None if mask is None else self._checked([mask])
        return (
            self.mode(flat, guard, masks)
            if deterministic
            else self.decide(flat, rng or self.rng, guard, None, masks)
        ).applied

    def _checked(self, masks: Any) -> np.ndarray:
        reader = self.problem.mask or ActionMask("mask()", self.problem.observations, self.problem.actions)
        return np.array([reader.checked(mask) for mask in masks], bool).reshape(-1, reader.size)

    def mean_and_std(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        """The Gaussian before the guard and before clipping, in the environment's units: [n, dims] and [dims]."""
        if not (isinstance(self.head, Product) and self.head.count):
            raise InputError("this policy has discrete actions, so it has no mean. Call probs().")
        return self.head.mean_and_std(
            self.finite_outputs(self.problem.observations.flatten_batch(observations))
        )

    def outputs(self, flat: np.ndarray) -> Tensor:
        """[n, outputs] of the network."""
        return self.network.forward(self.tensor(flat))

    @property
    def device(self) -> torch.device:
        return self.network.encoder.mean.device

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` where the weights are."""
        return upload(array, self.device)

    def cell_probabilities(
        self, flat: np.ndarray, guard: bool | None = None, masks: Any = None, deterministic: bool = False
    ) -> np.ndarray:
        """[n, cells]. Those of the `deterministic` action are 1 at its cells."""
        if len(flat) > (rows := max(1, min(_CHUNK, _CHUNK_NUMBERS // flat.shape[1]))):
            parts = [slice(start, start + rows) for start in range(0, len(flat), rows)]
            return np.concatenate(
                [
                    self.cell_probabilities(
                        flat[part], guard, masks if masks is None else masks[part], deterministic
                    )
                    for part in parts
                ]
            )
        cells, on = self.problem.cells, self.guarded if guard is None else guard
        if deterministic:
            return cells.joined(
                1.0
                * (cells.index(self.mode(flat, guard, masks).applied)[:, :, None] == np.arange(cells.width))
            )
        active = self.guard.at(flat, self.problem.fired(flat), masks, on) if on or masks is not None else None
        return cells.joined(self.decider.distribution(self.finite_outputs(flat), active).probabilities)

    def decide(
        self,
        flat: np.ndarray,
        rng: np.random.Generator,
        guard: bool | None = None,
        noise: Any = None,
        masks: Any = None,
    ) -> Decision:
        """Sample one action per row. `noise` [n, head.noise_size] is standard normal, and by default independent."""
        on = self.guarded if guard is None else guard
        return self.decider.sample(self.finite_outputs(flat), flat, masks, on, rng, noise)

    def draw(self, flat: np.ndarray, rng: np.random.Generator, masks: Any) -> Draw:
        """As `decide`, without the action that the guard would map the draw to."""
        return self.decider.draw(self.finite_outputs(flat), flat, masks, self.guarded, rng).draw

    def mode(self, flat: np.ndarray, guard: bool | None = None, masks: Any = None) -> Decision:
        """The deterministic action of each row."""
        return self.decider.mode(
            self.finite_outputs(flat), flat, masks, self.guarded if guard is None else guard
        )

    def point_margins(self, deterministic: bool = False) -> np.ndarray:
        """For each point, p − c, or −|p − c| for an equality, of the bare network. Negative is broken."""
        points = self.problem.points
        if not len(points):
            return np.zeros(0)
        states = points.states.astype(self.problem.observations.dtype) if deterministic else points.states
        excess = (self.cell_probabilities(states, False, None, deterministic) * points.cells).sum(
            1
        ) - points.target
        return np.where(points.equal, -np.abs(excess), excess)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of everything that training changes."""
        return arrays_of(self)

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """The inverse of `weights`."""
        load_arrays(self, weights)

    def finite_outputs(self, flat: np.ndarray) -> np.ndarray:
        """[n, outputs] of the network, on the host."""
        if self._few_rows.takes(len(flat)):
            outputs = self._few_rows(flat)
        else:
            with torch.inference_mode():
                outputs = self.head.to_host(self.outputs(flat))
        if not (finite := np.isfinite(outputs)).all():
            state = self.problem.describe_state(flat[finite.all(1).argmin()])
            raise InputError(
                f"the network's output is not finite at {state}, so it has no action there. "
                "Keep observations near the size that they had in training."
            )
        return outputs


class PolicyEpisode:
    """A policy within one episode. Each action that it gives is taken to be applied."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.memory = policy, policy.problem.observations.first_memory

    def act(
        self,
        observation: Any,
        guard: bool | None = None,
        rng: np.random.Generator | None = None,
        *,
        deterministic: bool = False,
        mask: Any = None,
    ) -> Any:
        """As `Policy.act`."""
        problem = self.policy.problem
        flat = problem.observations.raw.flatten_batch([observation])
        flat = np.hstack([flat, self.memory[None]]) if len(self.memory) else flat
        applied = self.policy._action(flat, guard, rng, deterministic, mask)
        if len(self.memory):
            self.memory = problem.remembered(flat, applied)[0]
        return problem.actions.for_env(applied)[0]


class Deterministic:
    """Stands in for a policy in a collector, and takes its deterministic action."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.head, self.guard = policy, policy.head, policy.guard

    def decide(self, flat: np.ndarray, rng: Any, guard: bool | None, noise: Any, masks: Any) -> Decision:
        return self.policy.mode(flat, guard, masks)
