"""Choose the plane through the observation space that shows the most of a policy and its constraints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rllib_ntk.policy.policy import Policy

RESOLUTION = 120
REACH = 3.0  # standard deviations
MAX_CANDIDATES = 64
PROBES = 128


@dataclass
class Plane:
    """A grid of states along which to draw a policy."""

    features: list[int]  # one or two
    ticks: list[np.ndarray]  # the values along each
    base: np.ndarray  # where the other features are held

    def states(self) -> np.ndarray:
        """Row by row of the picture: the first feature varies fastest."""
        grids = np.meshgrid(*self.ticks)
        states = np.tile(self.base, (grids[0].size, 1))
        states[:, self.features] = np.column_stack([grid.ravel() for grid in grids])
        return states

    def image(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*(len(ticks) for ticks in reversed(self.ticks)), *values.shape[1:])


def choose_plane(policy: Policy, statistics: dict[str, Any]) -> Plane:
    """The features that constraints use the most, weighed by how much the policy depends on them."""
    layout = policy.problem.observations
    base, low, high = _extent(policy, statistics)
    use = _use(policy)
    candidates = np.argsort(-(use + (high > low)), kind="stable")[:MAX_CANDIDATES]
    scores = (0.1 + use[candidates]) * (0.02 + _sensitivity(policy, low, high, candidates))
    features = sorted(candidates[np.argsort(-scores, kind="stable")[:2]].tolist())
    ticks = []
    for i in features:
        even = np.linspace(
            low[i], high[i] if high[i] > low[i] or layout.categories[i] else low[i] + 1, RESOLUTION
        )
        ticks.append(np.unique(even.round()) if layout.categories[i] else even)
    return Plane(features, ticks, _through_constraints(policy, features, base))


def _extent(policy: Policy, statistics: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A usual state, and a box around the usual states, the points and the regions."""
    problem, layout, encoder = policy.problem, policy.problem.observations, policy.network.encoder
    continuous = layout.categories == 0
    centre, reach = np.where(continuous, 0, layout.low), np.full(layout.size, np.inf)
    if statistics.get("count"):
        centre[continuous] = statistics["mean"]
        reach[continuous] = REACH * np.sqrt(statistics["squares"] / statistics["count"])
    else:
        bounded = continuous & np.isfinite(layout.high - layout.low)
        if not encoder.rbf:
            centre[continuous] = encoder.mean.numpy()
            reach[continuous] = REACH * encoder.scale.numpy()
        centre[bounded], reach[bounded] = (layout.low[bounded] + layout.high[bounded]) / 2, np.inf
    corners = [corner for condition in problem.conditions if condition.box for corner in condition.box]
    named = np.vstack([problem.points.states, *corners, centre])
    least, most, room = named.min(0), named.max(0), 0.1 * np.ptp(named, axis=0)
    low, high = np.minimum(centre - reach, least - room), np.maximum(centre + reach, most + room)
    floor, ceiling = np.minimum(layout.low, least), np.maximum(layout.high, most)
    low, high = np.maximum(low, floor), np.minimum(high, ceiling)
    return centre, low, high


def _use(policy: Policy) -> np.ndarray:
    """For each feature, the share of the constraints that single out values of it."""
    problem = policy.problem
    points, use = problem.points, np.zeros(problem.observations.size)
    for owner in np.unique(points.owner):
        states = points.states[points.owner == owner]
        # A grid along a feature says that the feature does not matter there.
        use += np.where(np.ptp(states, axis=0) > 0, 0.25, states[0] != 0)
    for condition in problem.conditions:
        use[list(condition.test.features)] += 1
    return use / max(1, len(problem.constraints))


def _sensitivity(policy: Policy, low: np.ndarray, high: np.ndarray, features: np.ndarray) -> np.ndarray:
    """How far the network's outputs move when one feature is drawn again, relative to the most."""
    states = np.random.default_rng(0).uniform(low, high, (PROBES, len(low)))
    states = np.where(policy.problem.observations.categories > 0, states.round(), states)
    before, moves = response(policy, states), []
    for i in features:
        changed = states.copy()
        changed[:, i] = np.roll(states[:, i], 1)
        moves.append(np.abs(response(policy, changed) - before).mean())
    return np.array(moves) / (max(moves) or 1)


def response(policy: Policy, states: np.ndarray) -> np.ndarray:
    """Of the network alone: a Discrete's probabilities, or else the likeliest value of each part."""
    if not policy.problem.actions.single:
        return policy.mode(states, guard=False).applied
    return policy.cell_probabilities(states, guard=False)


def _through_constraints(policy: Policy, features: list[int], usual: np.ndarray) -> np.ndarray:
    """Of the usual state, the points' median and the regions' centres, the one whose plane cuts most regions."""
    problem = policy.problem
    boxes = [condition.box for condition in problem.conditions if condition.box]
    others = np.setdiff1d(np.arange(len(usual)), features)
    bases = [np.quantile(problem.points.states, 0.5, 0, method="lower")] if len(problem.points) else []
    bases += [usual, *(np.clip(usual, low, high) for low, high in boxes)]
    cut = [sum(((low <= base) & (base <= high))[others].all() for low, high in boxes) for base in bases]
    return bases[np.array(cut).argmax()]
