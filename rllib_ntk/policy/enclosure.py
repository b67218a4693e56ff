"""The least probability that the bare network can give a set of actions, over boxes of raw observations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.halfspaces import Halfspaces
from rllib_ntk.core.bounds import Relaxation, layers_of
from rllib_ntk.policy.distributions import Gaussian
from rllib_ntk.policy.policy import Policy

MAX_NUMBERS = 20_000_000  # in the largest matrix that one box needs
BATCH_NUMBERS, MAX_BATCH = 1_000_000, 512
HEAD_ERROR = 1e-12  # in probability: the softmax and the Gaussian's cells are computed in float64
MAX_MEAN = 1e5  # in half-widths; well short of the number that stands for an infinite interval end
SLOPE_BLAME = 0.2  # a steep input causes no slack, but splitting it sets the weak corner apart

Question = tuple[Tensor, Callable[[Tensor], Tensor]]
"""Combinations [n, m, outputs] of the outputs, and the log-odds as a rising function of their values [n, m]."""


class Floor(NamedTuple):
    probability: np.ndarray  # [n]: no state of the box has less
    odds: np.ndarray  # [n]: the same in log-odds
    corner: np.ndarray  # [n, features]: where the bound is weakest
    blame: np.ndarray  # [n, features]: how much splitting each one should help


def obstacle(policy: Policy) -> str | None:
    """Why the network cannot be bounded, if it cannot."""
    if policy.architecture.rbf:
        return "bounds do not pass through radial basis functions"
    if layers_of(policy.network.mlp) is None:
        return "the network is not a Sequential of linear layers with ReLU or tanh between them"
    return "the network is too wide to bound" if Enclosure(policy).numbers > MAX_NUMBERS else None


class Enclosure:
    """For the weights as they are now. A categorical feature's codes range over [0, 1] until it has one value."""

    def __init__(self, policy: Policy, halfspaces: Halfspaces | None = None) -> None:
        self.policy, self.layers = policy, layers_of(policy.network.mlp) or []
        layout, encoder = policy.problem.observations, policy.network.encoder
        self.mean, self.scale = encoder.mean.numpy(), encoder.scale.numpy()
        self.continuous, whole = encoder.continuous.numpy(), encoder.categorical.numpy()
        self.coded = np.repeat(whole, layout.categories[whole])  # the feature behind each code
        self.code_values = np.arange(encoder.codes) - np.repeat(
            encoder.code_start.numpy(), layout.categories[whole]
        )
        self.halfspaces = halfspaces and self._scaled(halfspaces)
        widths = [encoder.size, *(len(layer.bias) for layer in self.layers)]
        self.numbers = max(widths) * 2 * max(min(widths[:2]), *widths[2:], widths[-1])
        self.batch = int(np.clip(BATCH_NUMBERS // self.numbers, 1, MAX_BATCH))

    @torch.no_grad()
    def floor(self, low: np.ndarray, high: np.ndarray, cells: np.ndarray) -> Floor:
        relaxation = Relaxation(self.layers, *self._inputs(low, high), self.halfspaces)
        head = self.policy.head
        if isinstance(head, Gaussian):
            combinations, odds_of = _gaussian_question(head, torch.tensor(cells), len(low))
        else:
            outputs = self.policy.network.mlp(relaxation.centre.to(self.policy.network.encoder.dtype))
            combinations, odds_of = _softmax_question(outputs.double(), torch.tensor(cells))
        planes = relaxation.below(combinations)
        with torch.enable_grad():
            least = relaxation.least(planes).requires_grad_()
            odds = odds_of(least)
            (importance,) = torch.autograd.grad(odds.sum(), least)
        importance = importance.nan_to_num() + 1e-9
        slope = (importance[:, None] @ planes.slope)[:, 0]
        blame = relaxation.blame(planes, importance) + SLOPE_BLAME * slope.abs() * relaxation.radius
        odds = torch.where(least.isfinite().all(1), odds, -torch.inf).nan_to_num(nan=-torch.inf)
        corner = np.where(self._per_feature(slope) > 0, low, high)
        return Floor(odds.sigmoid().numpy() - HEAD_ERROR, odds.numpy(), corner, self._per_feature(blame))

    def _inputs(self, low: np.ndarray, high: np.ndarray) -> tuple[Tensor, Tensor]:
        possible = (low[:, self.coded] <= self.code_values) & (self.code_values <= high[:, self.coded])
        certain = possible & (low == high)[:, self.coded]
        least, most = ((end[:, self.continuous] - self.mean) / self.scale for end in (low, high))
        return torch.from_numpy(np.hstack([least, certain])), torch.from_numpy(np.hstack([most, possible]))

    def _per_feature(self, per_input: Tensor) -> np.ndarray:
        total = per_input.new_zeros(len(per_input), self.policy.problem.observations.size)
        owner = torch.from_numpy(np.r_[self.continuous, self.coded])
        return total.index_add_(1, owner, per_input.nan_to_num()).numpy()

    def _scaled(self, halfspaces: Halfspaces) -> tuple[Tensor, Tensor]:
        """In the network's inputs. One that involves a single feature is already part of the boxes."""
        normals, limits = halfspaces
        useful = ~normals[:, self.coded].any(1) & (np.count_nonzero(normals, axis=1) > 1)
        normals = normals[useful][:, self.continuous]
        limits = limits[useful] - normals @ self.mean + 1e-12 * abs(normals) @ abs(self.mean)
        codes = np.zeros((len(normals), len(self.coded)))
        return torch.from_numpy(np.hstack([normals * self.scale, codes])), torch.from_numpy(limits)


def _softmax_question(outputs: Tensor, cells: Tensor) -> Question:
    """For any distribution w on the set, logsumexp(z_set) ≥ w · z + H(w). The w at the box's centre is tight there."""
    mix = outputs.masked_fill(~cells, -torch.inf).softmax(1)
    entropy = torch.special.entr(mix).sum(1)
    rivals = torch.eye(len(cells), dtype=torch.float64)[~cells]
    return mix[:, None] - rivals, lambda leads: entropy - (-leads).logsumexp(1)


def _gaussian_question(head: Gaussian, cells: Tensor, count: int) -> Question:
    """The cells make a box of actions, or its outside. A box's mass falls as the mean leaves its middle."""
    low, high = head.low[cells].amin(0), head.high[cells].amax(0)
    inside = bool((((head.low >= low) & (head.high <= high)).all(1) == cells).all())
    if not inside:
        low, high = head.low[~cells].amin(0), head.high[~cells].amax(0)
    std, axes = head.log_std.detach().double().exp(), torch.eye(len(low), dtype=torch.float64)

    def mass(mean: Tensor) -> Tensor:
        return torch.special.ndtr((high - mean) / std) - torch.special.ndtr((low - mean) / std)

    def odds(ends: Tensor) -> Tensor:
        least, most = ends[:, : len(low)], -ends[:, len(low) :]
        if inside:
            probability = torch.minimum(mass(least), mass(most)).prod(1)
        else:
            probability = 1 - mass(((low + high) / 2).clamp(least, most)).prod(1)
        return torch.where(ends.abs().amax(1) < MAX_MEAN, probability.logit(eps=1e-15), -torch.inf)

    return torch.cat([axes, -axes]).expand(count, -1, -1), odds
