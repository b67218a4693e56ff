"""Carry the continuous parts of an action into the convex set that the constraints leave.

Bounds on one part are a clip. For the rest, each round projects onto the tangent plane of the inequality that is
furthest off, while keeping to the plane before it (Camerini, Fratta and Maffioli, 1975). That ends near the closest
point, and an action that is inside already stays where it is. All of it runs on NumPy and in an ONNX graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rllib_ntk.constraints.clauses import Inequality
from rllib_ntk.constraints.requirements import MARGIN, TOLERANCE, step_inputs
from rllib_ntk.core.repeat import repeat
from rllib_ntk.expressions.expression import Program, stacked
from rllib_ntk.expressions.graph import Graph
from rllib_ntk.spaces.actions import ActionLayout

MAX_ROUNDS = 200
_FAR, _TINY = 1e100, 1e-200


def _clip(x: Any, low: Any, high: Any, xp: Any) -> Any:
    return xp.minimum(xp.maximum(x, low), high)


class ConvexMap:
    """Where the inequalities leave no action, the one of lower rank wins."""

    def __init__(self, actions: ActionLayout, graph: Graph, clauses: Sequence[Inequality]) -> None:
        self.actions = actions
        self.bounds = [each for each in clauses if each.affine and len(each.slopes) == 1]
        self.couplings = [
            each for each in clauses if each.slopes and not (each.affine and len(each.slopes) == 1)
        ]
        self._of_bounds, self._of_couplings = (
            _program(graph, group) for group in (self.bounds, self.couplings)
        )
        self._ranks, self._margins = (
            [np.array([of(each) for each in group], float) for group in (self.bounds, self.couplings)]
            for of in (lambda each: each.rank, lambda each: MARGIN * (not each.equal))
        )
        by_part = [
            [i for i, each in enumerate(self.bounds) if part in each.slopes] for part in range(actions.parts)
        ]
        depth = max(map(len, by_part))
        self._slots = [[own[i] if i < len(own) else 0 for own in by_part] for i in range(depth)]
        self._filled = np.arange(depth)[:, None] < [len(own) for own in by_part]
        numbers = iter(range(1 + 2 * len(self.couplings), 10**9))
        self._places = [
            [next(numbers) if part in each.slopes else 0 for part in range(actions.parts)]
            for each in self.couplings
        ]
        self._last_rank = 1 + max(each.rank for each in clauses)

    def __call__(self, flat: Any, fired: Any, drawn: Any, cell: tuple[Any, Any] | None, xp: Any = np) -> Any:
        """`drawn` [n, parts] is inside the action space. It stays in the box `cell` too, if the constraints allow."""
        limits = self._limits(flat, fired, drawn, xp) if self.bounds else []
        if not self.couplings:
            return _clip(drawn, *self._box(limits, None, xp), xp)
        evaluate, zero = self._of_couplings.given(flat, xp), xp.zeros_like(drawn[:, 0])[:, None]

        def solve(counts: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
            """For the inequalities whose ranks `counts` accepts: the action, and where it meets them all."""
            low, high = self._box(limits, counts(self._ranks[0]) if limits else None, xp)
            if cell:
                keeps = counts(np.array([self._last_rank], float))
                low, high = (
                    xp.where(keeps, _clip(end, low, high, xp), own)
                    for end, own in zip(cell, (low, high), strict=True)
                )
            found, met = self._project(
                lambda a: stacked(evaluate(step_inputs(a, fired)), flat, xp),
                drawn,
                low,
                high,
                counts(self._ranks[1]),
                xp,
            )
            if limits:
                own = found[:, [next(iter(each.slopes)) for each in self.bounds]]
                met = met & ~(((own < limits[2][0]) | (own > limits[2][1])) & counts(self._ranks[0])).any(1)
            return found, met

        def one_more(best: Any, accepted: Any, rank: Any) -> list[Any]:
            tried = accepted | (np.arange(self._last_rank + 1.0) == rank)
            found, met = solve(lambda ranks: tried[:, ranks.astype(int).tolist()])
            taken = met[:, None]
            return [(~whole).any(0), xp.where(taken, found, best), xp.where(taken, tried, accepted), rank + 1]

        found, whole = solve(lambda ranks: zero + ranks >= 0)
        nothing = zero + np.zeros(self._last_rank + 1) > 0
        best = repeat(one_more, self._last_rank + 1, (~whole).any(0), drawn, nothing, zero)[0]
        return xp.where(whole[:, None], found, best)

    def _limits(self, flat: Any, fired: Any, drawn: Any, xp: Any) -> list[tuple[Any, Any]]:
        """The ends [n, bounds] that each bound sets: as written, a margin inside that, and a tolerance outside."""
        count, at_zero = len(self.bounds), drawn * (1.0 * self.actions.whole)
        table = stacked(self._of_bounds.given(flat, xp)(step_inputs(at_zero, fired)), flat, xp)
        excess, size, slope = (table[:, list(range(1 + i * count, 1 + (i + 1) * count))] for i in range(3))
        divisor, rooms = xp.where(slope == 0, -1.0, -slope), [0.0, self._margins[0], -TOLERANCE]
        ends = [(excess + room * size) / divisor for room in rooms[: 2 + bool(self.couplings)]]
        return [(xp.where(slope < 0, end, -_FAR), xp.where(slope > 0, end, _FAR)) for end in ends]

    def _box(self, limits: list[tuple[Any, Any]], counted: Any, xp: Any) -> tuple[Any, Any]:
        """Each bound narrows what the earlier ones left. One that misses it leaves its nearest end."""
        low, high = self.actions.low, self.actions.high
        for least, most in limits[:2]:
            for slot, filled in zip(self._slots, self._filled, strict=True):
                counts = filled if counted is None else counted[:, slot] & filled
                low, high = (
                    _clip(xp.where(counts, end[:, slot], far), low, high, xp)
                    for end, far in ((least, -_FAR), (most, _FAR))
                )
        return low, high

    def _project(
        self, evaluate: Callable[[Any], Any], drawn: Any, low: Any, high: Any, counted: Any, xp: Any
    ) -> tuple[Any, Any]:
        count, scale, margins = len(self.couplings), self.actions.half_width, self._margins[1]
        enough = np.where(margins > 0, margins / 2, -TOLERANCE / 20)

        def one_round(action: Any, last: Any, _: Any) -> list[Any]:
            table = evaluate(action)
            excess, size = (table[:, list(range(1 + i * count, 1 + (i + 1) * count))] for i in range(2))
            unmet, wanted = counted & (excess + enough * size > 0), excess + margins * size
            normals = table[:, self._places] * scale
            distances = xp.where(unmet, wanted / xp.sqrt((normals * normals).sum(2) + _TINY), -1.0)
            furthest = xp.argmax(distances, 1)[:, None] == np.arange(float(count))
            normal = direction = (normals * furthest[:, :, None]).sum(1)
            for bend in False, True:
                direction = (
                    direction - xp.minimum((direction * last).sum(1), 0.0)[:, None] * last
                    if bend
                    else direction
                )
                direction = xp.where(
                    ((action <= low) & (direction > 0)) | ((action >= high) & (direction < 0)), 0.0, direction
                )
            square = (direction * direction).sum(1)
            moving = unmet.any(1) & (square > 1e-12 * (normal * normal).sum(1))
            stride = xp.where(moving, (wanted * furthest).sum(1) / (square + _TINY), 0.0)
            moved = _clip(action - stride[:, None] * direction * scale, low, high, xp)
            met = ~(moving | (counted & (excess > TOLERANCE * size)).any(1))
            return [
                moving.any(0),
                moved,
                xp.where(moving[:, None], direction / xp.sqrt(square + _TINY)[:, None], last),
                met,
            ]

        start = _clip(drawn, low, high, xp)
        everywhere = xp.zeros_like(start[:, 0]) == 0
        action, _, met = repeat(
            one_round, MAX_ROUNDS, everywhere.any(0), start, xp.zeros_like(start), everywhere
        )
        return action, met


def _program(graph: Graph, clauses: Sequence[Inequality]) -> Program:
    """Its columns are a zero, then the excesses, the sizes, and the slopes that are not always zero."""
    slopes = [node for each in clauses for node in each.slopes.values()]
    return Program(
        graph,
        [graph.constant(0.0), *(each.excess for each in clauses), *(each.size for each in clauses), *slopes],
    )
