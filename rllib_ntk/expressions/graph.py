"""Expression trees, stored so that equal subtrees are one node."""

from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.expressions.operations import COMPARISONS, LARGE, TINY, TRUTHS, as_printed, operations

MAX_NODES = 50_000
SAFE = 1e150  # the product of two such values is still a finite float64


class Node(NamedTuple):
    """An operation on earlier nodes, a constant (``op == "constant"``) or an input."""

    op: str
    args: tuple[int, ...] = ()
    value: Any = None  # the constant, or which entry of the input
    truth: bool = False
    reach: float = LARGE  # no value of the node is larger than this


class Graph:
    """Nodes in an order that puts arguments first. A node is known by its position."""

    def __init__(self, narrow: np.ndarray) -> None:
        self.narrow = narrow  # bool [features]: the float32 ones, which are read as they print
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        if node not in self._positions:
            if len(self.nodes) >= MAX_NODES:
                raise InputError(
                    f"the expressions hold more than {MAX_NODES:,} operations in all. Use fewer."
                )
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def alias(self, node: Node, position: int) -> None:
        """From now on `node` is the one at `position`."""
        self._positions[node] = position

    def constant(self, value: float | bool) -> int:
        return self.add(Node("constant", value=value, truth=isinstance(value, bool), reach=abs(value)))

    def value(self, position: int) -> Any:
        """The node's value if it is a constant, else None."""
        node = self.nodes[position]
        return node.value if node.op == "constant" else None

    def apply(self, op: str, *args: int) -> int:
        """The node for ``op(*args)``: folded if constant, and cut to ±LARGE where it could overflow later."""
        values = [self.value(arg) for arg in args]
        if None not in values:
            return self._fold(op, values)
        if op == "pow" and values[1] == 2:
            op, args = "square", args[:1]
        elif op == "div" and values[1] is not None and abs(values[1]) >= TINY:
            op = "quotient"
        elif op in COMPARISONS:
            args = self._comparable(*args), self._comparable(*args[::-1])
        reach = self._reach(op, [self.nodes[arg].reach for arg in args])
        position = self.add(Node(op, args, truth=op in TRUTHS, reach=reach))
        return position if reach <= SAFE else self.add(Node("saturate", (position,)))

    def chain(self, op: str, args: list[int]) -> int:
        """``op`` over one or more arguments, from the left."""
        result = args[0]
        for arg in args[1:]:
            result = self.apply(op, result, arg)
        return result

    def _comparable(self, side: int, other: int) -> int:
        """A constant beside a float32 feature is rounded as the feature was, so that `x >= 1 / 3` holds at 1/3."""
        value, feature = self.value(side), self.nodes[other]
        if value is None or feature.op != "obs" or not self.narrow[feature.value] or abs(value) >= LARGE:
            return side
        return self.constant(float(as_printed(np.float64(np.float32(value)))))

    def _fold(self, op: str, values: list[Any]) -> int:
        with np.errstate(all="ignore"):
            result = operations(np)[op](*map(np.asarray, values)).item()
        if op in ("pow", "exp", "mul", "square") and abs(result) > 0.999 * LARGE:
            raise InputError(f"a constant in it is too large. Numbers stay below {LARGE:g}.")
        return self.constant(result)

    @staticmethod
    def _reach(op: str, reaches: list[float]) -> float:
        if op in ("mul", "square"):
            return reaches[0] * reaches[-1]
        if op == "quotient":
            return reaches[0] / reaches[1]
        if op in ("add", "sub"):
            return sum(reaches)
        return (
            max(LARGE, *reaches)
            if op in ("neg", "abs", "min", "max", "floor", "sqrt", "mod", "where")
            else LARGE
        )
