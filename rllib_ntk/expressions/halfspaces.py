"""The linear inequalities that a condition implies. A proof need not cover what they cut off."""

from typing import NamedTuple

import numpy as np

from rllib_ntk.expressions.expression import Expression
from rllib_ntk.expressions.graph import Node

SLACK = 1e-7  # relative to the terms' sizes: a float32 is read as it prints, up to half a unit in its last place away
MAX_HALFSPACES = 16


class _Affine(NamedTuple):
    slope: np.ndarray
    offset: float
    size: float  # no term that went into it is larger

    def times(self, factor: float) -> _Affine:
        return _Affine(self.slope * factor, self.offset * factor, self.size * abs(factor))

    def plus(self, other: _Affine) -> _Affine:
        return _Affine(self.slope + other.slope, self.offset + other.offset, self.size + other.size)


class Halfspaces(NamedTuple):
    """normals @ x ≤ limits."""

    normals: np.ndarray  # [k, features]
    limits: np.ndarray  # [k]

    def shrink(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Smaller boxes that keep every state within the halfspaces. One that has none ends with low > high."""
        for normal, limit in zip(self.normals, self.limits, strict=True):
            room = limit - np.where(normal > 0, low, high) @ normal
            travel = room[:, None] / np.where(normal == 0, 1, abs(normal))
            low, high = (
                np.where(normal < 0, np.maximum(low, high - travel), low),
                np.where(normal > 0, np.minimum(high, low + travel), high),
            )
        return low, high


def implied_halfspaces(test: Expression, low: np.ndarray, high: np.ndarray) -> Halfspaces:
    """The linear comparisons that `test` joins by `and`, for states in the finite box from `low` to `high`."""
    nodes, reach = test.graph.nodes, np.maximum(-low, high)
    forms: dict[int, _Affine] = {}
    for position, node in enumerate(nodes[: test.root]):
        if all(arg in forms for arg in node.args) and (form := _affine(node, forms, reach)):
            forms[position] = form
    found, required = [], {test.root}
    for position in range(test.root, -1, -1):
        op, args = nodes[position][:2]
        if position in required and op == "and":
            required.update(args)
        elif position in required and op in ("lt", "le") and all(arg in forms for arg in args):
            found.append(forms[args[0]].plus(forms[args[1]].times(-1)))
    found = [form for form in found if form.slope.any() and np.isfinite(form.size)]
    found = sorted(found, key=lambda form: -np.count_nonzero(form.slope))[:MAX_HALFSPACES]
    return Halfspaces(
        np.reshape([form.slope for form in found], (-1, len(low))),
        np.array([SLACK * form.size - form.offset for form in found]),
    )


def _affine(node: Node, forms: dict[int, _Affine], reach: np.ndarray) -> _Affine | None:
    args = [forms[arg] for arg in node.args]
    match node.op:
        case "obs":
            return _Affine(1.0 * (np.arange(len(reach)) == node.value), 0.0, reach[node.value])
        case "constant":
            return _Affine(np.zeros(len(reach)), float(node.value), abs(float(node.value)))
        case "neg":
            return args[0].times(-1)
        case "add" | "sub":
            return args[0].plus(args[1].times(1 if node.op == "add" else -1))
        case "quotient":
            return args[0].times(1 / args[1].offset)
        case "mul":
            for factor, other in args, args[::-1]:
                if not factor.slope.any():
                    return other.times(factor.offset)._replace(size=factor.size * other.size)
    return None
