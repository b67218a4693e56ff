"""Independent parts: a Gaussian for each entry of a Box, and a softmax for each categorical part."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.normal import LOG_ROOT_TAU, log_normal_mass, truncated_normal
from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.deciding import Draw, choose
from rllib_ntk.policy.guard_gradient import guarded_log_probabilities
from rllib_ntk.policy.heads.head import Head, OddsBound, categorical_divergence, categorical_odds_bound
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.transfers import beside, download, upload

INITIAL_STD = 0.6  # in half-widths of the action space
MIN_STD = 1e-5
LEAST_WHOLE_STD = 0.3  # in steps of a whole number, where an agent sets the deviation
REACH, OVERREACH_WEIGHT = 1.5, 0.05  # a mean further than REACH half-widths from the centre is pulled back
_FAR = 1e6  # stands for an infinite interval end, whose gradient would be NaN
MAX_MEAN = 1e5  # in half-widths, in a proof; well short of _FAR


class Product(Head):
    """The Gaussians' deviations do not depend on the state. A draw is clipped to the Box, and rounded if that is whole.

    The guard reweights the cells and keeps the Gaussian's shape within each. The deviation is no weight of
    the network, so corrections move the mean only; it is capped where a bounded interval needs that.
    """

    max_log_std: Tensor
    reach: Tensor
    scaling: Tensor
    _downloaded: np.ndarray

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.actions, self.cells = actions, cells = problem.actions, problem.cells
        self.count, ordered = actions.ordered, actions.is_ordered
        self.centre, self.half_width = actions.centre[ordered], actions.half_width[ordered]
        self.smooth = (
            slice(None) if actions.continuous else np.flatnonzero(~actions.whole[ordered])
        )  # of the outputs
        self.noise_size = int((~actions.whole).sum())
        self._lay_out_pieces()
        self._ranks = np.array([actions.is_ordered[parts].any() for parts in cells.factors])[:, None]
        self._is_discrete = np.array([actions.whole[parts].any() for parts in cells.factors])
        counts = actions.counts[~ordered, None]
        self._is_option = np.arange(counts.max(initial=0)) < counts
        self._options = (actions.outputs[~ordered, None] + np.arange(counts.max(initial=0))) * self._is_option
        bounded = np.isfinite(actions.high - actions.low)[ordered]
        self.register_buffer(
            "max_log_std", torch.from_numpy(np.log(self._widest_std(problem))).float(), persistent=False
        )
        self.register_buffer("reach", torch.tensor(np.where(bounded, REACH, _FAR)).float(), persistent=False)
        self.register_buffer(
            "scaling",
            torch.tensor(np.array([self.centre, self.half_width])[:, self.smooth]),
            persistent=False,
        )
        self.log_std = nn.Parameter(self.max_log_std.clamp(max=math.log(INITIAL_STD)))

    @staticmethod
    def takes(actions: ActionLayout) -> bool:
        return True

    def _lay_out_pieces(self) -> None:
        """A cell's logit is a sum of `_columns`: of the Gaussians' pieces, then the options, then a zero."""
        actions, cells, part = self.actions, self.cells, self.cells.piece_part
        normal = actions.is_ordered[part] & (cells.sizes[part] > 1)
        position, half = np.arange(len(part)) - cells.first_piece[part], actions.whole[part] / 2
        low = np.where(position == 0, -np.inf, cells.piece_low - half)
        high = np.where(position == cells.sizes[part] - 1, np.inf, cells.piece_high + half)
        self._ends = ((np.array([low, high]) - actions.centre[part]) / actions.half_width[part]).clip(
            -_FAR, _FAR
        )[:, normal]
        self._means = actions.outputs[part[normal]]
        option = normal.sum() + actions.outputs[part] - self.count + position
        option[actions.is_ordered[part]] = -1
        columns = np.where(normal, normal.cumsum() - 1, option)
        self._columns = np.append(columns, -1)[cells.pieces]
        self._is_cut = np.append(~actions.whole[part], False)[cells.pieces]

    def _widest_std(self, problem: Problem) -> np.ndarray:
        """The deviation at which a centred Gaussian still meets, with room, every bound on a bounded interval."""
        points, actions = problem.points, self.actions
        bounds = {
            (cells.tobytes(), target) for cells, target in zip(points.cells, points.target, strict=True)
        }
        bounds |= {(each.cells.tobytes(), min(each.target, 0.99)) for each in problem.conditions}
        widest = np.ones(actions.parts)
        for key, target in bounds:
            cells = np.frombuffer(key, bool)
            low, high = self.cells.low[cells].min(0), self.cells.high[cells].max(0)
            is_open = actions.whole & ((low <= actions.low) | (high >= actions.high)) | ~actions.is_ordered
            width = np.where(is_open, np.inf, high - low + actions.whole) / actions.half_width
            missing = (1 - target) / (4 * max(1, np.isfinite(width).sum()))
            widest = np.minimum(widest, width / 2 / -NormalDist().inv_cdf(missing / 2))
        return widest[actions.is_ordered]

    @torch.no_grad()
    def keep_in_range(self) -> None:
        self.log_std.clamp_(min=math.log(MIN_STD)).clamp_(max=self.max_log_std)

    def deviation(self) -> Tensor:
        return self.log_std.detach().exp()

    def set_deviation(self, deviation: float) -> None:
        least = LEAST_WHOLE_STD * self.actions.whole[self.actions.is_ordered] / self.half_width
        self.log_std.data.copy_(upload(np.log(np.maximum(deviation, least)), self.log_std.device))
        self.keep_in_range()

    def scale_deviation(self, factors: np.ndarray) -> None:
        self.log_std.data += upload(np.log(factors), self.log_std.device)
        self.keep_in_range()

    def regulariser(self, outputs: Tensor) -> Tensor:
        """A loss on means far outside the Box, where every action is clipped alike and nothing brings them back."""
        means = outputs[:, : self.count] if self.actions.options else outputs
        return OVERREACH_WEIGHT * (means.abs() - self.reach).relu().square().sum()

    def divergence(self, before: Tensor, after: Tensor) -> Tensor:
        total = ((before - after)[:, : self.count] / self.deviation()).square().sum(1) / 2
        if not self.actions.options:
            return total
        absent, options = upload(~self._is_option, before.device), beside(before, self._options)
        logits = (each[:, options].masked_fill(absent, -1e30) for each in (before, after))
        return total + categorical_divergence(*logits).sum(1)

    def to_host(self, outputs: Tensor) -> np.ndarray:
        """From a GPU the deviations come along, for no further wait."""
        if outputs.is_cpu:
            return super().to_host(outputs)
        found, self._downloaded = download(outputs, self.log_std)
        return found

    def _std(self) -> np.ndarray:
        return np.exp(
            self.log_std.numpy(force=True) if self.log_std.is_cpu else self._downloaded, dtype=np.float64
        )

    def mean_and_std(self, outputs: Any) -> tuple[Any, np.ndarray]:
        """Of the ordered parts, in the environment's units."""
        std = self._std()
        return outputs[:, : self.count] * self.half_width + self.centre, self.half_width * std

    def _terms(self, outputs: Any, of_interval: Callable[..., Any], xp: Any) -> Any:
        """[n, cells, parts of a factor]. `of_interval` scores a Gaussian's piece from its standardised ends."""
        std: Any
        if xp is torch:
            outputs, std = outputs.double(), self.log_std.double().exp()
            ends = upload(self._ends, outputs.device)
        else:
            std, ends = self._std(), self._ends
        blocks = [outputs[:, self.count : self.actions.size], outputs[:, :1] * 0.0]
        if len(self._means):
            means = beside(outputs, self._means)
            mean, std = outputs[:, means], std[means]
            blocks.insert(0, of_interval((ends[0] - mean) / std, (ends[1] - mean) / std, xp))
        return xp.hstack(blocks)[:, beside(outputs, self._columns)]

    def cell_logits(self, outputs: Any, xp: Any = torch) -> Any:
        return self._terms(outputs, log_normal_mass, xp).sum(2)

    def preference(self, outputs: Any, guarded: Any, xp: Any) -> Any:
        """With a Gaussian in the factor, each cell's highest density. Its mass would favour wide cells."""
        if not len(self._means):
            return guarded
        return xp.where(self._ranks, self.cells.padded(self._terms(outputs, _log_peak, xp).sum(2)), guarded)

    def at_mode(self, outputs: Any, chosen: Any, xp: Any) -> Any:
        actions = self.actions
        mean = outputs[:, actions.outputs] * actions.half_width + actions.centre
        if self.cells.cut or not actions.continuous:
            low, high = self.cells.box(chosen, xp)
            mean = xp.minimum(xp.maximum(mean, low), high)
        return actions.rounded(mean, xp)

    def draw(self, outputs: np.ndarray, guarded: Any, rng: np.random.Generator, noise: Any) -> Draw:
        mean, std = (each[..., self.smooth] for each in self.mean_and_std(outputs))
        if guarded is None:
            actions, logp = mean + std * noise, np.zeros(len(mean))
            cells = self.cells.index(actions)
        else:
            (cells, logp), smooth = choose(guarded, rng), ~self.actions.whole
            actions, high = self.cells.box(cells)
            if not self.noise_size:
                return Draw(actions, cells, logp)
            low, high = actions[:, smooth], high[:, smooth]
            noise, log_mass = truncated_normal((low - mean) / std, (high - mean) / std, noise)
            actions[:, smooth], logp = np.clip(mean + std * noise, low, high), logp - log_mass.sum(1)
        log_volume = np.log(std / self.half_width[self.smooth]) + LOG_ROOT_TAU
        return Draw(actions, cells, logp - (noise**2 / 2 + log_volume).sum(1))

    def applied(self, actions: np.ndarray) -> np.ndarray:
        return self.actions.rounded(actions)

    def evaluate(
        self, outputs: Tensor, actions: Tensor, cells: Tensor, active: ActiveSet | None
    ) -> tuple[Tensor, Tensor]:
        """Densities are in half-widths, and the continuous parts' entropy is that before the guard."""
        log_std: Tensor
        means, log_std, (centre, half_width) = outputs, self.log_std, self.scaling
        if not self.actions.continuous:
            smooth, parts = beside(outputs, self.smooth), beside(outputs, np.flatnonzero(~self.actions.whole))
            means, actions, log_std = outputs[:, smooth], actions[:, parts], log_std[smooth]
        scaled = (actions - centre) / half_width
        noise = (scaled.to(outputs.dtype) - means) * (-log_std).exp()
        log_volume = log_std.sum() + LOG_ROOT_TAU * len(log_std)
        logp, entropy = (
            -noise.square().sum(1) / 2 - log_volume,
            (log_volume + len(log_std) / 2) * len(outputs),
        )
        if active is None and self.actions.continuous:
            return logp, entropy
        terms, padded = self._terms(outputs, log_normal_mass, torch), self.cells.padded
        of_cells = guarded_log_probabilities(logits := padded(terms.sum(2)), self.cells.valid, active)
        if not self.actions.continuous:
            discrete = beside(outputs, np.flatnonzero(self._is_discrete))
            entropy = entropy - (of_cells.exp() * of_cells)[:, discrete].sum().to(logp.dtype)
            logits = padded((terms * upload(self._is_cut, outputs.device)).sum(2))
        return logp + (of_cells - logits).gather(2, cells[:, :, None]).sum((1, 2)).to(logp.dtype), entropy

    def imitation(self, outputs: Tensor, guarded: np.ndarray) -> Tensor:
        """The guarded means, by Stein's identity: that of a cell is μ + σ² ∂ log(its mass) / ∂μ. And the marginals."""
        with torch.enable_grad():
            given = outputs.detach().requires_grad_()
            logits = self.cell_logits(given)
            (slope,) = torch.autograd.grad((logits * logits.new_tensor(guarded)).sum(), given)
        means = outputs[:, : self.count] + slope[:, : self.count] * self.deviation() ** 2
        return torch.hstack([means, (slope[:, self.count :] + 1e-12).log()])

    def _parts_of(self, sides: np.ndarray) -> list[int]:
        return self.cells.factors[self.cells.starts.searchsorted((sides >= 0).argmax())]

    def can_bound(self, sides: np.ndarray) -> bool:
        """A set of continuous parts, or of one categorical part."""
        parts = self._parts_of(sides)
        return not self.actions.whole[parts].any() or (
            len(parts) == 1 and not self.actions.is_ordered[parts[0]]
        )

    def odds_bound(self, outputs: Tensor, sides: np.ndarray) -> OddsBound:
        """The cells make a box of actions, or its outside. A box's mass falls as the mean leaves its middle."""
        actions, cells, parts = self.actions, self.cells, self._parts_of(sides)
        if actions.whole[parts].any():
            own = np.full(actions.size, -1)
            own[actions.outputs[parts[0]] + np.arange(actions.counts[parts[0]])] = sides[sides >= 0]
            return categorical_odds_bound(outputs, own == 1, own == 0)
        ends = ((cells.corners - actions.centre) / actions.half_width).clip(-_FAR, _FAR)[:, sides >= 0][
            :, :, parts
        ]
        (lows, highs), chosen = torch.from_numpy(ends), torch.from_numpy(sides[sides >= 0] == 1)
        low, high = lows[chosen].amin(0), highs[chosen].amax(0)
        inside = bool((((lows >= low) & (highs <= high)).all(1) == chosen).all())
        if not inside:
            low, high = lows[~chosen].amin(0), highs[~chosen].amax(0)
        std = self.log_std.detach().double().exp()[actions.outputs[parts]]
        axes = torch.eye(actions.size, dtype=torch.float64)[actions.outputs[parts]]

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


def _log_peak(low: Any, high: Any, xp: Any) -> Any:
    """The standard normal's highest log-density on an interval, up to a constant."""
    gap = xp.maximum(xp.maximum(low, -high), 0.0)
    return -gap * gap / 2
