"""From raw flat observations to the network's inputs: scaling, one-hot codes, radial basis functions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.errors import InputError
from rllib_ntk.spaces.observations import Image, ObservationLayout
from rllib_ntk.spaces.parts import UNBOUNDED

MAX_CODES = 100_000  # one-hot entries, or radial basis functions
OUT_OF_RANGE = 10.0  # the input for the largest float32, which sensors give for "nothing in range"

type Layer = tuple[Tensor, Tensor]
"""A weight [..., outputs, inputs] and a bias [..., outputs]."""


class Encoder(nn.Module):
    """The continuous features as (x − mean) / scale, followed by a one-hot code for each categorical one.

    With `rbf`, a grid of Gaussian bumps over the observation space stands in for the scaled features.
    The pixels of its `images` are only brought into [0, 1].
    """

    continuous: Tensor
    categorical: Tensor
    code_start: Tensor
    mean: Tensor
    scale: Tensor
    centres: Tensor

    def __init__(
        self, layout: ObservationLayout, rbf: int | None, dtype: torch.dtype, images: Sequence[Image] = ()
    ) -> None:
        super().__init__()
        continuous, categorical = np.flatnonzero(layout.categories == 0), np.flatnonzero(layout.categories)
        counts = layout.categories[categorical]
        self.rbf, self.dtype, self.codes = rbf, dtype, int(counts.sum())
        self.open_ended = bool(np.isinf(layout.high - layout.low).any())
        self.size = (rbf ** len(continuous) if rbf else len(continuous)) + self.codes
        if (self.size if rbf else self.codes) > MAX_CODES:
            cause = (
                f"algorithm.rbf: {rbf} along each of {len(continuous)} features"
                if rbf
                else "env: its discrete observations"
            )
            raise InputError(f"{cause} would make over {MAX_CODES:,} inputs. Use fewer.")
        fixed = {
            "continuous": continuous,
            "categorical": categorical,
            "code_start": (np.cumsum(counts) - counts - layout.low[categorical]).astype(np.int64),
            "centres": np.arange(rbf or 0, dtype=np.float64),
        }
        for name, value in fixed.items():
            self.register_buffer(name, torch.from_numpy(value), persistent=False)
        mean, scale = (
            _grid(layout, continuous, rbf) if rbf else (np.zeros(len(continuous)), np.ones(len(continuous)))
        )
        self.is_pixel = np.isin(continuous, np.r_[(slice(0), *(image.span for image in images))])
        self._shifts = not self.is_pixel.all()  # pixels keep a mean of 0
        self.images = [image._replace(start=int(continuous.searchsorted(image.start))) for image in images]
        scale[self.is_pixel] = layout.high[continuous][self.is_pixel].clip(min=1)
        self.register_buffer("mean", torch.from_numpy(mean))
        self.register_buffer("scale", torch.from_numpy(scale))

    def forward(self, flat: Tensor) -> Tensor:
        raw = flat[:, self.continuous] if self.codes else flat
        if self.images:  # in place, on one copy
            inputs = raw.to(self.dtype, copy=True)
            if self._shifts:
                inputs -= self.mean.to(self.dtype)
            inputs *= self.scale.reciprocal().to(self.dtype)
        else:
            inputs = (raw - self.mean) / self.scale
        if self.open_ended:
            inputs = torch.where(raw.abs() < UNBOUNDED, inputs, raw.sign() * OUT_OF_RANGE)
        inputs = inputs.to(self.dtype)
        if self.rbf:
            bumps = torch.exp(-0.5 * (inputs[:, :, None] - self.centres.to(self.dtype)) ** 2)
            # Products of smaller tails would be denormal numbers, which slow every matrix product.
            inputs, *others = torch.where(bumps > 1e-4, bumps, 0).unbind(1)
            for other in others:
                inputs = (inputs[:, :, None] * other[:, None, :]).flatten(1)
        if self.codes:
            codes = inputs.new_zeros(flat.shape[0], self.codes)
            inputs = torch.cat(
                [inputs, codes.scatter(1, flat[:, self.categorical].long() + self.code_start, 1.0)], 1
            )
        return inputs

    def when_needed(self, flat: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Rows to draw minibatches from, and what turns those into inputs. Frames are too large to encode at once."""
        return (flat, self.forward) if self.images else (self.forward(flat), lambda inputs: inputs)

    @torch.no_grad()
    def rescale(self, mean: Tensor, scale: Tensor, layers: list[Layer], keep: Tensor | None = None) -> None:
        """Take new statistics, and fold the change into first `layers` so that their outputs stay put.

        Features outside `keep` are not folded.
        """
        shift, stretch = (mean - self.mean) / self.scale, scale / self.scale
        if keep is not None:
            shift, stretch = shift * keep, torch.where(keep, stretch, 1)
        for weight, bias in layers:
            columns = weight[..., : len(mean)]
            bias += columns.double() @ shift
            columns *= stretch
        self.mean.copy_(mean)
        self.scale.copy_(scale)


def _grid(layout: ObservationLayout, features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the spacing that put the grid's centres at 0, 1, … along each feature."""
    if not len(features):
        raise InputError(
            "algorithm.rbf: the observation has no continuous feature to lay a grid on. Remove rbf."
        )
    low, width = layout.low[features], layout.high[features] - layout.low[features]
    if not np.isfinite(width).all():
        name = layout.names[features[np.isfinite(width).argmin()]]
        raise InputError(
            f"algorithm.rbf: the grid spans the observation space, and {name} is unbounded. Bound it."
        )
    return low, np.where(width > 0, width, 1) / (count - 1)
