"""The statistics by which the network standardises its inputs."""

from typing import Any

import numpy as np

from rllib_ntk.constraints.observations import UNBOUNDED
from rllib_ntk.constraints.problem import Problem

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


class InputStatistics:
    """Running moments and extremes of the continuous features."""

    def __init__(self, problem: Problem) -> None:
        self.features = np.flatnonzero(problem.observations.categories == 0)
        points = problem.points.states[:, self.features]
        self.count, self.mean, self.squares = 0, np.zeros(len(self.features)), np.zeros(len(self.features))
        self.low, self.high = points.min(0, initial=np.inf), points.max(0, initial=-np.inf)
        self.varied_by_points = self.high > self.low

    def add(self, observations: np.ndarray) -> None:
        values = _in_range(observations[:, self.features], self.mean if self.count else None)
        shift, total = values.mean(0) - self.mean, self.count + len(values)
        self.squares = self.squares + len(values) * (values.var(0) + shift**2 * self.count / total)
        self.count, self.mean = total, self.mean + shift * len(values) / total
        self.low, self.high = np.minimum(self.low, values.min(0)), np.maximum(self.high, values.max(0))

    def scale(self, otherwise: np.ndarray) -> np.ndarray:
        """The deviations. A feature that has not varied yet keeps the scale that it had."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        return np.where(
            self.high > self.low, np.maximum(np.sqrt(self.squares / self.count), reach / MAX_REACH), otherwise
        )

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("count", "mean", "squares", "low", "high")}

    def load_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
