"""A diagonal Gaussian over a Box of actions."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.guard import ActiveSet
from rllib_ntk.policy.guard_gradient import guarded_log_probabilities
from rllib_ntk.policy.heads.head import Draw, Head, OddsBound, choose
from rllib_ntk.spaces.actions import ActionLayout

INITIAL_STD = 0.6  # in half-widths of the action space
MIN_STD = 1e-3
REACH, OVERREACH_WEIGHT = 1.5, 0.05  # a mean further than REACH half-widths from the centre is pulled back
_FAR = 1e6  # stands for an infinite interval end, whose gradient would be NaN
_LOG_ROOT_TAU = math.log(math.tau) / 2
MAX_MEAN = 1e5  # in half-widths, in a proof; well short of _FAR


class Gaussian(Head):
    """A diagonal Gaussian whose deviation does not depend on the state. Actions are clipped to the Box.

    The guard reweights the cells and keeps the Gaussian's shape within each. The deviation is no weight of
    the network, so corrections move the mean only; it is capped where a bounded interval needs that.
    """

    low: Tensor
    high: Tensor
    max_log_std: Tensor
    reach: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.actions, self.cells = problem.actions, problem.cells
        self.noise_size = self.actions.size
        bounded = np.isfinite(self.actions.low) & np.isfinite(self.actions.high)
        self.centre, self.half_width = self.actions.centre, self.actions.half_width
        self.cut = np.flatnonzero([len(cuts) for cuts in self.cells.cuts]).tolist()
        for name, ends in ("low", self.cells.low), ("high", self.cells.high):
            scaled = np.clip((ends - self.centre) / self.half_width, -_FAR, _FAR)
            self.register_buffer(name, torch.from_numpy(scaled), persistent=False)
        self.register_buffer(
            "max_log_std", torch.from_numpy(np.log(self._widest_std(problem))).float(), persistent=False
        )
        self.register_buffer("reach", torch.tensor(np.where(bounded, REACH, _FAR)).float(), persistent=False)
        self.log_std = nn.Parameter(self.max_log_std.clamp(max=math.log(INITIAL_STD)))

    @staticmethod
    def takes(actions: ActionLayout) -> bool:
        return actions.continuous

    def _widest_std(self, problem: Problem) -> np.ndarray:
        """The deviation at which a centred Gaussian still meets, with room, every bound on a bounded interval."""
        bounds = {
            (cells.tobytes(), target)
            for cells, target in zip(problem.points.cells, problem.points.target, strict=True)
        }
        bounds |= {
            (condition.cells.tobytes(), min(condition.target, 0.99)) for condition in problem.conditions
        }
        widest = np.ones(self.actions.size)
        for key, target in bounds:
            cells = np.frombuffer(key, bool)
            width = (self.cells.high[cells].max(0) - self.cells.low[cells].min(0)) / self.half_width
            missing = (1 - target) / (4 * max(1, np.isfinite(width).sum()))
            widest = np.minimum(widest, width / 2 / -NormalDist().inv_cdf(missing / 2))
        return widest

    @torch.no_grad()
    def keep_in_range(self) -> None:
        self.log_std.clamp_(min=math.log(MIN_STD)).clamp_(max=self.max_log_std)

    def deviation(self) -> Tensor:
        return self.log_std.detach().exp()

    def set_deviation(self, deviation: float) -> None:
        self.log_std.data.fill_(math.log(deviation))
        self.keep_in_range()

    def regulariser(self, outputs: Tensor) -> Tensor:
        """A loss on means far outside the Box, where every action is clipped alike and nothing brings them back."""
        return OVERREACH_WEIGHT * (outputs.abs() - self.reach).relu().square().sum()

    def divergence(self, before: Tensor, after: Tensor) -> Tensor:
        return ((before - after) / self.log_std.detach().exp()).square().sum(1) / 2

    def mean_and_std(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """In the environment's units."""
        return self.centre + self.half_width * outputs.numpy(), self.half_width * np.exp(
            self.log_std.detach().numpy()
        )

    def cell_logits(self, outputs: Tensor) -> Tensor:
        mean, std = outputs.double()[:, None, self.cut], self.log_std.double().exp()[self.cut]
        low, high = (self.low[:, self.cut] - mean) / std, (self.high[:, self.cut] - mean) / std
        return log_normal_mass(low, high).sum(2)

    def draw(
        self, outputs: Tensor, guarded: np.ndarray | None, rng: np.random.Generator, noise: np.ndarray
    ) -> Draw:
        mean, std = self.mean_and_std(outputs)
        if guarded is None:
            actions, logp = mean + std * noise, np.zeros(len(mean))
            cells = self.cells.index(actions)
        else:
            cells, logp = choose(guarded, rng)
            logp -= self.cell_logits(outputs).numpy()[np.arange(len(cells)), cells]
            low, high = self.cells.low[cells], self.cells.high[cells]
            noise = _truncated_normal((low - mean) / std, (high - mean) / std, noise)
            # Rounding to the environment's precision must not carry an action out of its cell.
            low, high = low.astype(self.actions.dtype), high.astype(self.actions.dtype)
            actions = np.clip(mean + std * noise, np.nextafter(low, high), np.nextafter(high, low))
        return Draw(
            actions, cells, logp - (noise**2 / 2 + np.log(std / self.half_width) + _LOG_ROOT_TAU).sum(1)
        )

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.clip(self.actions.low, self.actions.high).astype(self.actions.dtype)

    def evaluate(
        self, outputs: Tensor, actions: Tensor, cells: Tensor, active: ActiveSet | None
    ) -> tuple[Tensor, Tensor]:
        """The log-densities of `actions`, in half-widths, and the sum of the entropies before the guard."""
        scaled = (actions - actions.new_tensor(self.centre)) / actions.new_tensor(self.half_width)
        noise = (scaled.to(outputs.dtype) - outputs) * (-self.log_std).exp()
        log_volume = self.log_std.sum() + _LOG_ROOT_TAU * len(self.log_std)
        logp = -noise.square().sum(1) / 2 - log_volume
        if active is not None:
            logits = self.cell_logits(outputs)
            reweighting = guarded_log_probabilities(logits, active) - logits
            logp = logp + reweighting.gather(1, cells[:, None])[:, 0].to(logp.dtype)
        return logp, (log_volume + len(self.log_std) / 2) * len(logp)

    def imitation(self, outputs: Tensor, guarded: np.ndarray) -> Tensor:
        """The guarded distribution's mean, by Stein's identity: that of a cell is μ + σ² ∂ log(its mass) / ∂μ."""
        with torch.enable_grad():
            mean = outputs.detach().requires_grad_()
            logits = self.cell_logits(mean)
            (slope,) = torch.autograd.grad((logits * logits.new_tensor(guarded)).sum(), mean)
        return outputs + slope * (2 * self.log_std.detach()).exp()

    def odds_bound(self, outputs: Tensor, cells: Tensor) -> OddsBound:
        """The cells make a box of actions, or its outside. A box's mass falls as the mean leaves its middle."""
        low, high = self.low[cells].amin(0), self.high[cells].amax(0)
        inside = bool((((self.low >= low) & (self.high <= high)).all(1) == cells).all())
        if not inside:
            low, high = self.low[~cells].amin(0), self.high[~cells].amax(0)
        std, axes = self.log_std.detach().double().exp(), torch.eye(len(low), dtype=torch.float64)

        def mass(mean: Tensor) -> Tensor:
            return torch.special.ndtr((high - mean) / std) - torch.special.ndtr((low - mean) / std)

        def odds(ends: Tensor) -> Tensor:
            least, most = ends[:, : len(low)], -ends[:, len(low) :]
            if inside:
                probability = torch.minimum(mass(least), mass(most)).prod(1)
            else:
                probability = 1 - mass(((low + high) / 2).clamp(least, most)).prod(1)
            return torch.where(ends.abs().amax(1) < MAX_MEAN, probability.logit(eps=1e-15), -torch.inf)

        return torch.cat([axes, -axes]).expand(len(outputs), -1, -1), odds

    def exported(self, outputs: Any, xp: Any) -> tuple[Any, dict[str, Any]]:
        std, logits = self.log_std.detach().double().exp().numpy(), xp.zeros_like(outputs[:, [0]])
        if self.cut:
            mean = outputs[:, None, self.cut]
            low, high = ((ends.numpy()[:, self.cut] - mean) / std[self.cut] for ends in (self.low, self.high))
            logits = log_normal_mass(low, high, xp).sum(2)
        spread = xp.full_like(outputs, 1) * (std * self.half_width)
        return logits, {"mean": outputs * self.half_width + self.centre, "std": spread}


def log_normal_mass(low: Any, high: Any, xp: Any = torch) -> Any:
    """log(Φ(high) − Φ(low)). An exported policy runs this too, with its own `xp`."""
    flip = low + high > 0  # work in the left tail, where log Φ is accurate
    low, high = xp.where(flip, -high, low), xp.where(flip, -low, high)
    upper = xp.special.log_ndtr(high.clip(max=40))
    gap = xp.special.log_ndtr(xp.maximum(low, high.detach().clip(max=0) - 40)) - upper
    return upper + xp.log(-xp.expm1(gap.clip(max=-1e-300)))


def _truncated_normal(low: np.ndarray, high: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The quantile that standard normal `noise` has. It is found in logs, so that far tails work."""
    from scipy.special import log_ndtr, ndtr, ndtri_exp

    flip = low > -high
    lower, upper = log_ndtr(np.where(flip, -high, low)), log_ndtr(np.where(flip, -low, high))
    share = ndtr(np.where(flip, -noise, noise)).clip(1e-16, 1 - 1e-16)
    drawn = ndtri_exp(upper + np.log(share + (1 - share) * np.exp(lower - upper)))
    return np.where(flip, -drawn, drawn)
