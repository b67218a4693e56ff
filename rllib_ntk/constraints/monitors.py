"""What `previous`, `steps_since` and `so_far` remember of an episode."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.expressions.expression import Inputs, Program, stacked
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.operations import COMPARISONS, LARGE
from rllib_ntk.expressions.parser import Parser
from rllib_ntk.spaces.observations import WithMemory

MAX_MONITORS = 1000


def span_of(parser: Parser, position: int) -> tuple[float, float]:
    """The least and the greatest value of a node, as far as the spaces tell."""
    program, actions, layout = Program(parser.graph, [position]), parser.actions, parser.observations
    ends = np.clip([actions.low, actions.high], -LARGE, LARGE)
    ranges: list[Any] = [
        tuple(
            ends[:, node.value]
            if node.op == "action"
            else np.array([False, True] if node.truth else [-LARGE, LARGE])
        )
        for node in program.step_inputs
    ]
    least, most = program.on_intervals(layout.low[None], layout.high[None], ranges)[0]
    return float(least[0]), float(most[0])


def monitors_under(parser: Parser, roots: Sequence[int]) -> list[Node]:
    """Those that the nodes `roots` depend on, through other monitors too."""
    found: list[Node] = []
    while new := [n for n in Program(parser.graph, roots).step_inputs if n.op == "memory" and n not in found]:
        found, roots = found + new, [node.value[1] for node in new]
    return found


class Monitors:
    """Each holds one number. `first` is what they hold on an episode's first step."""

    def __init__(self, parser: Parser, roots: Sequence[int]) -> None:
        self.parser, self.nodes = parser, monitors_under(parser, roots)
        if len(self.nodes) > MAX_MONITORS:
            raise InputError(
                f"constraints: they remember {len(self.nodes):,} numbers; the limit is {MAX_MONITORS:,}."
            )
        self.names = [parser.monitor_names[node] for node in self.nodes]
        self.watched = [node.value[1] for node in self.nodes]
        kinds = np.array([node.value[0] for node in self.nodes], str)
        self.counts, self.sums = kinds == "steps_since", kinds == "so_far"
        self._has, self._carried = Counter(kinds.tolist()), 1.0 * self.sums
        self.first = np.array([self._never(node, roots) for node in self.nodes]) * self.counts
        self.program = Program(parser.graph, self.watched)

    def __len__(self) -> int:
        return len(self.nodes)

    def _never(self, node: Node, roots: Sequence[int]) -> float:
        """Where a count is only compared with numbers, it can stop just past them. The network then reads it well."""
        graph = self.parser.graph
        position = graph.add(node)
        uses = [other for other in graph.nodes if position in other.args]
        others: list[Any] = [
            graph.value(arg) if use.op in COMPARISONS else None
            for use in uses
            for arg in use.args
            if arg != position
        ]
        if position in (*roots, *self.watched) or None in others or len(others) != len(uses):
            return LARGE
        return float(np.floor(max([0, *others])) + 1)

    def become_features(self) -> None:
        """Append them to the parser's features, so that the network, the guard and proofs all see them."""
        parser, graph = self.parser, self.parser.graph
        for node in self.program.step_inputs:
            if node.op not in ("action", "memory"):
                raise InputError(
                    f"constraints: they cannot remember {node.op.removesuffix('_is')}, which a deployed policy is "
                    "not given. Put that number into the observation, or use it in a budget."
                )
        least, most = np.array([span_of(parser, position) for position in self.watched]).T
        low, high = np.minimum(least, 0), np.maximum(most, 0)
        low, high = (np.where(self.sums, LARGE * np.sign(end), end) for end in (low, high))
        ends = np.array([np.where(self.counts, 1, low), np.where(self.counts, self.first, high)])
        ends = np.where(abs(ends) < LARGE, ends, np.copysign(np.inf, ends))
        for feature, node in enumerate(self.nodes, parser.observations.size):
            graph.nodes[graph.add(node)] = Node("obs", value=feature)
            graph.alias(Node("obs", value=feature), graph.add(node))
        parser.observations = WithMemory(parser.observations, self.names, np.vstack([ends, self.first]))
        graph.narrow = parser.observations.narrow
        self.program = Program(graph, self.watched)

    def after(self, held: Any, flat: Any, inputs: Inputs, xp: Any = np) -> Any:
        """[n, monitors] for the next step, from what they `held` on this one, and the state and `inputs` of it."""
        seen = stacked(self.program.given(flat, xp)(inputs), flat, xp)
        if self._has["steps_since"]:
            seen = xp.where(self.counts, xp.where(seen > 0, 1.0, xp.minimum(held + 1, self.first)), seen)
        return (
            xp.minimum(xp.maximum(seen + held * self._carried, -LARGE), LARGE)
            if self._has["so_far"]
            else seen
        )
