"""Lower bounds on a network's outputs over boxes of inputs, by linear bound propagation (CROWN).

Over a box, each activation lies between two lines. Substituting them from the last layer to the first turns
a linear function of the outputs into a plane below it, whose least value on the box is at a corner.

The bounds hold for the network as it runs in float32, not only in exact arithmetic. A sum of k products,
in any order, is off by at most γ Σ|w||x| with γ = ku / (1 − ku) and u = 2⁻²⁴. Every neuron carries twice
that as an unknown error of its own. The second half covers this file's float64 arithmetic, whose u is 2⁻⁵³.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rllib_ntk.core.passes import linear_stack, product

UNIT = 2.0**-24
EXTRA_TERMS = 3  # in each sum: the bias, and rounding the input to float32
TANH_ERROR = 16 * UNIT  # library implementations are within a few units
UNDERFLOW, OVERFLOW = 1e-30, 1e37
TURN = 0.7  # of the way. Going all of it makes some other corner weak.


class Lines(NamedTuple):
    """lower_slope · z + lower_offset ≤ activation(z) ≤ upper_slope · z + upper_offset. All are [n, width]."""

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    reach: Tensor  # the largest |activation(z)|


def relu_lines(low: Tensor, high: Tensor) -> Lines:
    """Lines below and above a ReLU whose input is between `low` and `high`."""
    below, above = low.clamp(max=0), high.clamp(min=0)
    chord = above / (above - below).clamp(min=UNDERFLOW)
    return Lines((above > -below).double(), torch.zeros_like(low), chord, -below * chord + UNDERFLOW, above)


def tanh_lines(low: Tensor, high: Tensor) -> Lines:
    """Two lines parallel to the chord. tanh z − slope · z is extreme at an end, or where tanh′ = slope."""
    slope = ((high.tanh() - low.tanh()) / (high - low).clamp(min=UNDERFLOW)).clamp(0, 1)
    turn = (1 - slope).sqrt().atanh()
    places = torch.stack([low, high, turn.clamp(low, high), (-turn).clamp(low, high)])
    offsets = places.tanh() - slope * places
    reach = torch.maximum(-low, high).tanh() + TANH_ERROR
    return Lines(slope, offsets.amin(0) - TANH_ERROR, slope, offsets.amax(0) + TANH_ERROR, reach)


_LINES: dict[type, Callable[[Tensor, Tensor], Lines]] = {nn.ReLU: relu_lines, nn.Tanh: tanh_lines}


class Layer(NamedTuple):
    """A linear layer, with how to bound what follows it."""

    weight: Tensor
    bias: Tensor
    lines: Callable[[Tensor, Tensor], Lines] | None  # of the activation after it; the last layer has none

    def rounding(self, reach: Tensor) -> Tensor:
        """The largest error of each output, given the largest size of each input."""
        terms = (self.weight.shape[1] + EXTRA_TERMS) * UNIT
        size = product(reach, self.weight.abs().T) + self.bias.abs()
        return torch.where(
            (size < OVERFLOW) & (terms < 0.5), 2 * terms / (1 - terms) * size + UNDERFLOW, torch.inf
        )


def layers_of(network: nn.Module) -> list[Layer] | None:
    """A float64 copy of linear layers with ReLU or tanh between them. None for any other network."""
    modules = linear_stack(network) or []
    lines = [_LINES.get(type(module)) for module in modules[1::2]]
    linear = [module for module in modules[::2] if isinstance(module, nn.Linear)]
    if None in lines or len(linear) != len(lines) + 1:
        return None
    return [
        Layer(
            layer.weight.detach().double(),
            (torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()).double(),
            after,
        )
        for layer, after in zip(linear, [*lines, None], strict=True)
    ]


class Planes(NamedTuple):
    """slope · x + offset, for m functions on each of n boxes."""

    slope: Tensor  # [n, m, inputs]
    offset: Tensor  # [n, m]
    weights: list[Tensor]  # for each hidden layer, [n, m, width]: how much each neuron counts


class Relaxation:
    """A network over n boxes of inputs, of which only the part with `normals @ x ≤ limits` matters."""

    def __init__(
        self, layers: list[Layer], low: Tensor, high: Tensor, halfspaces: tuple[Tensor, Tensor] | None = None
    ) -> None:
        self.layers, self.centre, self.radius = layers, (low + high) / 2, (high - low) / 2
        self.halfspaces = list(zip(*halfspaces, strict=True)) if halfspaces else []
        self.errors = [layers[0].rounding(torch.maximum(-low, high))]
        self.lines: list[Lines] = []
        self._pulls: list[Tensor] = []  # how strongly each input moves each neuron
        for depth, layer in enumerate(layers[:-1]):
            assert layer.lines
            self.lines.append(layer.lines(*self._neuron_range(depth)))
            self.errors.append(layers[depth + 1].rounding(self.lines[-1].reach))

    def below(self, combinations: Tensor) -> Planes:
        """Planes below `combinations` [n, m, outputs] of the outputs."""
        last = self.layers[-1]
        offset = combinations @ last.bias - _apply(combinations.abs(), self.errors[-1])
        return self._substitute(combinations @ last.weight, offset)

    @property
    def can_aim(self) -> bool:
        return self.layers[0].lines is relu_lines

    def aim(self, inputs: Tensor) -> None:
        """Turn the lower lines of ReLUs towards those that touch them at `inputs`, one in each box.

        Any slope from 0 to 1 keeps a line below a ReLU (Xu et al., 2021).
        """
        for depth, (layer, lines) in enumerate(zip(self.layers, self.lines, strict=False)):
            if layer.lines is not relu_lines:
                return
            inputs = product(inputs, layer.weight.T).add_(layer.bias).relu_()
            self.lines[depth] = lines._replace(lower_slope=lines.lower_slope.lerp(inputs.sign(), TURN))

    def least(self, planes: Planes) -> Tensor:
        """[n, m]. By weak duality, adding λ (normal · x − limit) for any λ ≥ 0 keeps a plane below."""
        best = self._least_on_box(planes.slope, planes.offset)
        for normal, limit in self.halfspaces:
            for feature in normal.nonzero()[:, 0]:  # the best λ is one that cancels some input's slope
                price = (-planes.slope[..., feature] / normal[feature]).clamp(0, 1e6 / normal.abs().max())
                priced = planes.slope + price[..., None] * normal, planes.offset - price * limit
                best = torch.maximum(best, self._least_on_box(*priced))
        return best

    def branching_score(self, planes: Planes, importance: Tensor) -> Tensor:
        """[n, inputs]: the slack between the lines, shared among the inputs whose ranges cause it."""
        total = torch.zeros_like(self.radius)
        for weights, lines, pull in zip(planes.weights, self.lines, self._pulls, strict=True):
            slack = (importance[:, None] @ weights.abs())[:, 0] * (lines.upper_offset - lines.lower_offset)
            spread = _apply(pull, self.radius).clamp(min=UNDERFLOW)
            total += ((slack / spread)[:, None] @ pull)[:, 0]
        return total * self.radius

    def _neuron_range(self, depth: int) -> tuple[Tensor, Tensor]:
        (weight, bias, _), error = self.layers[depth], self.errors[depth]
        if depth == 0:
            self._pulls.append(weight.abs())
            middle, spread = self.centre @ weight.T + bias, self.radius @ weight.abs().T + error
            return middle - spread, middle + spread
        below, above = self._around_second() if depth == 1 else self._around(depth)
        self._pulls.append(below.slope.abs().add_(above.slope.abs()))
        low = self._least_on_box(below.slope, below.offset)
        return low, above.offset + _apply(above.slope, self.centre) + _apply(above.slope.abs(), self.radius)

    def _around(self, depth: int) -> tuple[Planes, Planes]:
        """Planes below and above each neuron of a hidden layer."""
        (weight, bias, _), error = self.layers[depth], self.errors[depth]
        negated = self._substitute(-weight, -bias - error)
        return self._substitute(weight, bias - error), Planes(-negated.slope, -negated.offset, [])

    def _around_second(self) -> tuple[Planes, Planes]:
        """`_around(1)`, multiplied in an order that takes half the work and needs no width × width matrix for a box."""
        (first, second, *_), lines = self.layers, self.lines[0]
        lower = lines.lower_offset + lines.lower_slope * (first.bias - self.errors[0])
        upper = lines.upper_offset + lines.upper_slope * (first.bias + self.errors[0])

        def through(slope: Tensor, offset: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
            slopes = product((slope[:, None] * first.weight.T.contiguous()).flatten(0, 1), weight.T)
            return slopes.unflatten(0, (len(slope), -1)).mT, product(offset, weight.T)

        slope, offset = through(lines.upper_slope + lines.lower_slope, upper + lower, second.weight / 2)
        tilt, lift = through(lines.upper_slope - lines.lower_slope, upper - lower, second.weight.abs() / 2)
        offset, lift = offset + second.bias, lift + self.errors[1]
        return Planes(slope - tilt, offset - lift, []), Planes(slope + tilt, offset + lift, [])

    def _substitute(self, slope: Tensor, offset: Tensor) -> Planes:
        """From a function of the deepest activations that have lines so far, back to one of the inputs."""
        weights: list[Tensor] = []
        for depth in reversed(range(len(self.lines))):
            (weight, bias, _), lines, error = self.layers[depth], self.lines[depth], self.errors[depth]
            weights.insert(0, slope)
            rising, falling = slope.clamp(min=0), slope.clamp(max=0)
            # No line slopes downwards, so the worst error is negative under a rising weight.
            offset = (
                offset
                + _apply(rising, lines.lower_offset + lines.lower_slope * (bias - error))
                + _apply(falling, lines.upper_offset + lines.upper_slope * (bias + error))
            )
            slope = (rising * lines.lower_slope[:, None]).addcmul_(falling, lines.upper_slope[:, None])
            slope = product(slope.flatten(0, 1), weight).unflatten(0, slope.shape[:2])
        return Planes(slope, offset, weights)

    def _least_on_box(self, slope: Tensor, offset: Tensor) -> Tensor:
        return offset + _apply(slope, self.centre) - _apply(slope.abs(), self.radius)


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    """[n, m] from [n, m, k], or one [m, k] for all, and [n, k]."""
    return vectors @ matrices.T if matrices.dim() == 2 else (vectors[:, None] @ matrices.mT)[:, 0]
