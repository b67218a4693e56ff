"""The statistics by which the network standardises its inputs."""

from typing import Any

import numpy as np
import torch

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.encoder import Layer
from rllib_ntk.policy.policy import Policy
from rllib_ntk.spaces.parts import UNBOUNDED
from rllib_ntk.transfers import beside

MAX_REACH = 8.0  # no state seen or constrained lies further from the mean than this many scales


def expected_spread(problem: Problem, starts: np.ndarray, growth: float) -> tuple[np.ndarray, np.ndarray]:
    """A guess at each feature's mean and scale before any step, from the constraints and from start states.

    Episodes begin closer together than they go on, so the starts' spread is taken `growth` times, up to
    a unit and to what the observation space leaves room for.
    """
    layout, named, starts = problem.observations, _named_states(problem), _in_range(starts)
    starting = starts.std(0, dtype=np.float64)
    room = np.minimum(
        (layout.high - layout.low) / 8, np.where(starting > 0, np.minimum(growth * starting, 1), 1)
    )
    scale = np.maximum.reduce([starting, room, named.std(0) if len(named) else room])
    mean = (named if len(named) else starts).mean(0, dtype=np.float64)
    return mean, np.maximum(np.where(scale > 0, scale, 1), np.abs(starts - mean).max(0) / MAX_REACH)


def first_scaling(problem: Problem, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network's input scaling before the first episode.

    Where points differ by less than states will, the user is saying that a small difference matters, and
    the scale meets her half way. Otherwise the smallest weight change would all but ignore that feature.
    """
    mean, scale = expected_spread(problem, starts, growth=20)
    points = problem.points.states
    spread = points.std(0) if len(points) else scale
    return mean, np.where(spread > 0, np.sqrt(scale * np.clip(spread, scale / 25, scale)), scale)


def _in_range(states: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """In float64, with the `usual` value, or the mean of the others, in place of each "nothing in range"."""
    real = abs(states) < UNBOUNDED
    if usual is None:
        usual = states.sum(0, np.float64, where=real) / np.maximum(real.sum(0), 1)
    return np.where(real, states, usual)


def _named_states(problem: Problem) -> np.ndarray:
    corners = [corner for condition in problem.conditions if condition.box for corner in condition.box]
    return np.vstack([problem.points.states, *corners])


class Normaliser:
    """Keeps a policy's input scaling at the running moments of its continuous features.

    Each change is folded into the first layers that read those inputs, so that their outputs stay as they were.
    """

    def __init__(self, policy: Policy, enabled: bool, folds_guess: bool) -> None:
        """With `folds_guess`, even the change from the first, guessed scaling keeps the outputs."""
        self.policy, problem = policy, policy.problem
        self._scaled = ~policy.network.encoder.is_pixel
        self.features = np.flatnonzero(problem.observations.categories == 0)[self._scaled]
        self.enabled, self.guessed = enabled and len(self.features) > 0, True
        points = problem.points.states[:, self.features]
        self.count, self.mean, self.squares = 0, np.zeros(len(self.features)), np.zeros(len(self.features))
        self.low, self.high = points.min(0, initial=np.inf), points.max(0, initial=-np.inf)
        # At first only the features that tell points apart carry anything. For the rest, the scale was a guess.
        self._kept_at_first = (self.high > self.low) | folds_guess

    def start(self, starts: np.ndarray) -> None:
        """Guess the scaling from the constraints and from `starts` [n, features], the first states of episodes."""
        if self.enabled:
            mean, scale = (part[self.features] for part in first_scaling(self.policy.problem, starts))
            self._rescale(mean, scale, [])

    def _rescale(self, mean: np.ndarray, scale: np.ndarray, layers: list[Layer], keep: Any = None) -> None:
        """A feature whose `scale` is 0 keeps the one that it had."""
        encoder = self.policy.network.encoder
        whole = torch.stack([encoder.mean, encoder.scale])
        columns, new = (
            beside(whole, np.flatnonzero(self._scaled)),
            self.policy.tensor(np.array([mean, scale])),
        )
        new[1] = torch.where(new[1] > 0, new[1], whole[1, columns])
        whole[:, columns] = new
        encoder.rescale(whole[0], whole[1], layers, None if encoder.images else keep)

    def update(self, observations: np.ndarray, others: list[Layer]) -> None:
        """Take in a rollout's states. `others` are the first layers of the other networks that share the encoder."""
        guessed, self.guessed, own = self.guessed, False, self.policy.network.first_layer()
        if not self.enabled or not (guessed or own):
            return  # a network that cannot absorb a change keeps the first rollout's scaling
        self._add(observations)
        layers = ([own] if own else []) + ([] if guessed else others)
        keep = self.policy.tensor(self._kept_at_first) if guessed else None
        self._rescale(self.mean, self._scale(), layers, keep)

    def load_weights(self, weights: dict[str, np.ndarray], others: list[Layer]) -> None:
        """Give the policy weights, which bring their own scaling, and leave the `others`' outputs as they were."""
        mean, scale = (self.policy.tensor(weights[f"network.encoder.{key}"]) for key in ("mean", "scale"))
        encoder = self.policy.network.encoder
        encoder.rescale(mean, scale, [] if encoder.images else others)
        self.policy.load_weights(weights)
        self.guessed = False

    def _add(self, observations: np.ndarray) -> None:
        values = _in_range(observations[:, self.features], self.mean if self.count else None)
        shift, total = values.mean(0) - self.mean, self.count + len(values)
        self.squares = self.squares + len(values) * (values.var(0) + shift**2 * self.count / total)
        self.count, self.mean = total, self.mean + shift * len(values) / total
        self.low, self.high = np.minimum(self.low, values.min(0)), np.maximum(self.high, values.max(0))

    def _scale(self) -> np.ndarray:
        """The deviations, and 0 for a feature that has not varied yet."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        return np.where(
            self.high > self.low, np.maximum(np.sqrt(self.squares / self.count), reach / MAX_REACH), 0
        )

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("count", "mean", "squares", "low", "high", "guessed")}

    def load_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
