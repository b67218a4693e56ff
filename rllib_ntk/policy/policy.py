"""A policy: the network, the distribution that it parametrises, and the guard."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.weights import arrays_of, load_arrays
from rllib_ntk.errors import InputError
from rllib_ntk.policy.guard import Guard, guarded
from rllib_ntk.policy.heads import Gaussian, head_for
from rllib_ntk.policy.heads.head import Draw, softmax
from rllib_ntk.policy.network import Architecture, Network

_CHUNK = 2048  # rows at a time, to bound the memory that a wide network takes


class Decision(NamedTuple):
    """Actions, and what the guard had to do with them."""

    draw: Draw
    fired: np.ndarray  # [n, conditions]
    acted: np.ndarray  # [n]: the guard changed the distribution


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
        self.guard = Guard(problem.conditions, problem.cells.count)
        self.rng = np.random.default_rng()
        self.beyond: dict[
            int, tuple[float, float]
        ] = {}  # the range in training of features that left their space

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

    def probs(self, observations: Any, guard: bool | None = None) -> np.ndarray:
        """[n, actions]. For a Box action space, the probabilities of the cells in `problem.cells`."""
        return self.cell_probabilities(self.problem.observations.flatten_batch(observations), guard)

    def act(self, observation: Any, guard: bool | None = None, rng: np.random.Generator | None = None) -> Any:
        """A sampled action, ready for `env.step`. Pass `rng`, or set `policy.rng`, to make it repeatable."""
        flat = self.problem.observations.flatten_batch([observation])
        action = self.head.to_env(self.decide(flat, rng or self.rng, guard).draw.actions)[0]
        return action if action.ndim else action.item()

    def mean_and_std(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        """The Gaussian before the guard and before clipping, in the environment's units: [n, dims] and [dims]."""
        if not isinstance(self.head, Gaussian):
            raise InputError("this policy has discrete actions, so it has no mean. Call probs().")
        with torch.no_grad():
            return self.head.mean_and_std(
                self._finite_outputs(self.problem.observations.flatten_batch(observations))
            )

    def outputs(self, flat: np.ndarray) -> Tensor:
        """[n, outputs] of the network."""
        return self.network.forward(self.tensor(flat))

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` where the weights are."""
        return torch.tensor(array, device=self.network.encoder.mean.device)

    @torch.inference_mode()
    def cell_probabilities(self, flat: np.ndarray, guard: bool | None = None) -> np.ndarray:
        """[n, cells]."""
        if len(flat) > _CHUNK:
            return np.concatenate(
                [self.cell_probabilities(flat[i : i + _CHUNK], guard) for i in range(0, len(flat), _CHUNK)]
            )
        logits = self._logits(self._finite_outputs(flat))
        if self._guards(guard):
            return guarded(logits, self.guard.active_sets(self.problem.fired(flat))).probabilities
        return softmax(logits)

    @torch.inference_mode()
    def decide(
        self,
        flat: np.ndarray,
        rng: np.random.Generator,
        guard: bool | None = None,
        noise: np.ndarray | None = None,
    ) -> Decision:
        """Sample one action per row. `noise` [n, head.noise_size] is standard normal, and by default independent."""
        noise = rng.standard_normal((len(flat), self.head.noise_size)) if noise is None else noise
        outputs, fired = self._finite_outputs(flat), self.problem.fired(flat)
        if not (self._guards(guard) and fired.any()):
            return Decision(self.head.draw(outputs, None, rng, noise), fired, np.zeros(len(flat), bool))
        probabilities, _, acted = guarded(self._logits(outputs), self.guard.active_sets(fired))
        return Decision(self.head.draw(outputs, probabilities, rng, noise), fired, acted)

    def point_margins(self) -> np.ndarray:
        """For each point, p − c, or −|p − c| for an equality, of the bare network. Negative is broken."""
        points = self.problem.points
        excess = (self.cell_probabilities(points.states, guard=False) * points.cells).sum(1) - points.target
        return np.where(points.equal, -np.abs(excess), excess)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of everything that training changes."""
        return arrays_of(self)

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """The inverse of `weights`."""
        load_arrays(self, weights)

    def _finite_outputs(self, flat: np.ndarray) -> Tensor:
        outputs = self.outputs(flat)
        if not (finite := np.isfinite(outputs.numpy(force=True))).all():
            state = self.problem.describe_state(flat[finite.all(1).argmin()])
            raise InputError(
                f"the network's output is not finite at {state}, so it has no action there. "
                "Keep observations near the size that they had in training."
            )
        return outputs

    def _guards(self, guard: bool | None) -> bool:
        return bool(self.problem.conditions) and (self.guarded if guard is None else guard)

    def _logits(self, outputs: Tensor) -> np.ndarray:
        return self.head.cell_logits(outputs).cpu().numpy().astype(np.float64)
