"""Whether an expression is convex in the continuous parts of the action, and its derivatives in them.

The rules are those of disciplined convex programming (Grant and Boyd, 2006). All else counts as a coefficient.
"""

from collections.abc import Callable
from enum import Flag
from functools import cache

from rllib_ntk.errors import InputError
from rllib_ntk.expressions.graph import Graph

_SYMBOLS = {
    "mul": "a product of actions",
    "div": "a division by an action",
    "mod": "%",
    "pow": "a power other than 2",
    "number": "a comparison of actions",
}


class Curvature(Flag):
    """What is both convex and concave is affine."""

    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    AFFINE = 3

    def flipped(self) -> Curvature:
        return {self.CONVEX: self.CONCAVE, self.CONCAVE: self.CONVEX}.get(self, self)


class Calculus:
    """On the nodes of one graph, which it adds to."""

    def __init__(
        self, graph: Graph, continuous: set[int], span: Callable[[int], tuple[float, float]]
    ) -> None:
        """`continuous` are the parts that vary, and `span` gives the least and the greatest value of a node."""
        self.graph, self.continuous, self.span = graph, continuous, cache(span)
        self.zero, self.one = graph.constant(0.0), graph.constant(1.0)
        self._parts: list[frozenset[int]] = []
        self._curvatures: dict[int, Curvature] = {}
        self._slopes: dict[int, dict[int, int]] = {}

    def parts(self, position: int) -> frozenset[int]:
        """All the parts of the action that a node reads."""
        for node in self.graph.nodes[len(self._parts) : position + 1]:
            own = frozenset([node.value] if node.op == "action" else ())
            self._parts.append(own.union(*(self._parts[arg] for arg in node.args)))
        return self._parts[position]

    def varies(self, position: int) -> bool:
        return not self.parts(position).isdisjoint(self.continuous)

    def _upward(self, root: int) -> list[int]:
        """The varying nodes under `root`, arguments first. A long sum is too deep for recursion."""
        found, waiting = set(), [root]
        while waiting:
            if (position := waiting.pop()) not in found and self.varies(position):
                found.add(position)
                waiting += self.graph.nodes[position].args
        return sorted(found)

    def curvature(self, root: int) -> Curvature:
        """Raises InputError, with the reason, at a step that is neither convex nor concave."""
        for position in self._upward(root):
            if position not in self._curvatures:
                self._curvatures[position] = self._curvature(position)
        return self._curvatures.get(root, Curvature.AFFINE)

    def _curvature(self, position: int) -> Curvature:
        op, args = self.graph.nodes[position][:2]
        of = [self._curvatures.get(arg, Curvature.AFFINE) for arg in args]
        found, reason = Curvature.UNKNOWN, f"it has {_SYMBOLS.get(op, f'{op} of an action')}"
        if op in ("action", "saturate"):
            found = of[0] if of else Curvature.AFFINE
        elif op in ("add", "sub") or (op == "where" and not self.varies(args[0])):
            found = of[-2] & (of[-1].flipped() if op == "sub" else of[-1])
            reason = "it adds a convex term to a concave one"
        elif op == "neg":
            found = of[0].flipped()
        elif op in ("mul", "quotient", "div") and (
            fixed := [i for i in (1, 0)[: 1 + (op == "mul")] if not self.varies(args[i])]
        ):
            inner, (least, most) = of[1 - fixed[0]], self.span(args[fixed[0]])
            found = inner if least >= 0 else inner.flipped() if most <= 0 else inner & inner.flipped()
            reason = (
                "a curved term has a coefficient that may be negative. Bound that, or put it inside abs()"
            )
        elif op in ("max", "min"):
            found = of[0] & of[1] & (Curvature.CONVEX if op == "max" else Curvature.CONCAVE)
        elif (
            op in ("abs", "square")
            and (of[0] is Curvature.AFFINE or (of[0] is Curvature.CONVEX and self.span(args[0])[0] >= 0))
        ) or (op == "sqrt" and self._is_sum_of_squares(args[0])):
            found = Curvature.CONVEX
        if not found:
            raise InputError(reason)
        return found

    def _is_sum_of_squares(self, position: int) -> bool:
        op, args = self.graph.nodes[position][:2]
        if not self.varies(position):
            return self.span(position)[0] >= 0
        return op == "square" or (
            op in ("add", "mul", "quotient", "saturate") and all(map(self._is_sum_of_squares, args))
        )

    def slopes(self, root: int) -> dict[int, int]:
        """For each continuous part that a convex node reads, the node of its derivative: at a kink, a subgradient."""
        for position in self._upward(root):
            if position not in self._slopes:
                parts = sorted(self.parts(position) & self.continuous)
                self._slopes[position] = {part: self._slope(position, part) for part in parts}
        return self._slopes.get(root, {})

    def _slope(self, position: int, part: int) -> int:
        (op, args), apply = self.graph.nodes[position][:2], self.graph.apply
        d = [self._slopes.get(arg, {}).get(part, self.zero) for arg in args]
        match op:
            case "action" | "saturate":
                return d[0] if d else self.one
            case "add" if self.zero in d:
                return d[d[0] == self.zero]
            case "add" | "sub" | "neg":
                return d[0] if op == "sub" and d[1] == self.zero else apply(op, *d)
            case "mul":
                return self._times(*((d[0], args[1]) if self.varies(args[0]) else (d[1], args[0])))
            case "quotient" | "div":
                return apply("div", d[0], args[1])
            case "where":
                return apply("where", args[0], *d[1:])
            case "max" | "min":
                return apply("where", apply("le", *(args[::-1] if op == "max" else args)), *d)
            case "abs":
                return self._times(d[0], apply("sign", args[0]))
            case "square":
                return self._times(d[0], apply("add", args[0], args[0]))
        return apply("div", d[0], apply("add", position, position))  # of a square root

    def _times(self, first: int, second: int) -> int:
        return second if first == self.one else self.graph.apply("mul", first, second)

    def size(self, root: int) -> int:
        """The node for the sum of its terms' magnitudes. Its rounding error is in proportion to that."""
        terms, waiting, seen = [], [root], set()
        while waiting:
            if (position := waiting.pop()) in seen:
                continue
            seen.add(position)
            op, args = self.graph.nodes[position][:2]
            if op in ("add", "sub", "neg"):
                waiting += args
            else:
                terms.append(position if op in ("abs", "square") else self.graph.apply("abs", position))
        return self.graph.chain("add", terms)
