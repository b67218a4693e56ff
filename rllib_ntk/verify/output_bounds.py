"""The least probability that the bare network can give a set of actions, over boxes of raw observations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.expressions.halfspaces import Halfspaces
from rllib_ntk.policy.policy import Policy
from rllib_ntk.verify.bound_propagation import Planes, Relaxation, layers_of

MAX_NUMBERS = 20_000_000  # in the largest matrix that one box needs
BATCH_NUMBERS, MAX_BATCH = 1_000_000, 512
HEAD_ERROR = 1e-12  # in probability: the softmax and the Gaussian's cells are computed in float64
SLOPE_SCORE = 0.2  # a steep input causes no slack, but splitting it sets the weak corner apart


class Floor(NamedTuple):
    """Lower bounds on a set's probability, one for each box."""

    probability: np.ndarray  # [n]: no state of the box has less
    odds: np.ndarray  # [n]: the same in log-odds
    corner: np.ndarray  # [n, features]: where the bound is weakest
    branching_score: np.ndarray  # [n, features]: how much splitting each one should help


def obstacle(policy: Policy, sides: np.ndarray) -> str | None:
    """Why the network's probability of a set cannot be bounded, if it cannot."""
    if not policy.head.can_bound(sides):
        return "bounds cover continuous parts of an action, or a single categorical one"
    if policy.architecture.rbf:
        return "bounds do not pass through radial basis functions"
    if layers_of(policy.network.mlp) is None:
        return "the network is not a Sequential of linear layers with ReLU or tanh between them"
    return "the network is too wide to bound" if OutputBounds(policy).numbers > MAX_NUMBERS else None


class OutputBounds:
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
        is_slim = len(self.layers) == 3  # no box has a width × width matrix
        per_box = max(widths) * 2 * max(widths[0], widths[-1]) if is_slim else self.numbers
        self.batch = int(np.clip(BATCH_NUMBERS // per_box, 1, MAX_BATCH))

    @torch.no_grad()
    def floor(self, low: np.ndarray, high: np.ndarray, cells: np.ndarray) -> Floor:
        relaxation = Relaxation(self.layers, *self._inputs(low, high), self.halfspaces)
        outputs = self.policy.network.mlp(relaxation.centre.to(self.policy.network.encoder.dtype))
        combinations, odds_of = self.policy.head.odds_bound(outputs.double(), cells)
        planes = relaxation.below(combinations)
        least = relaxation.least(planes)
        odds, importance, slope = _weighed(least, planes, odds_of)
        if relaxation.can_aim:
            relaxation.aim(relaxation.centre - slope.sign() * relaxation.radius)  # at the weakest corner
            planes = relaxation.below(combinations)
            least = torch.maximum(least, relaxation.least(planes))
            odds, importance, slope = _weighed(least, planes, odds_of)
        branching_score = (
            relaxation.branching_score(planes, importance) + SLOPE_SCORE * slope.abs() * relaxation.radius
        )
        odds = torch.where(least.isfinite().all(1), odds, -torch.inf).nan_to_num(nan=-torch.inf)
        corner = np.where(self._per_feature(slope) > 0, low, high)
        return Floor(
            odds.sigmoid().numpy() - HEAD_ERROR, odds.numpy(), corner, self._per_feature(branching_score)
        )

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


@torch.enable_grad()
def _weighed(
    least: Tensor, planes: Planes, odds_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The odds [n] that the planes' `least` values give, how much each counts [n, m], and their joint slope."""
    least = least.detach().requires_grad_()
    odds = odds_of(least)
    importance = torch.autograd.grad(odds.sum(), least)[0].nan_to_num() + 1e-9
    return odds.detach(), importance, (importance[:, None] @ planes.slope)[:, 0]
