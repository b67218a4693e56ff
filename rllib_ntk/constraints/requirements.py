"""All the `require`s of a problem: which cells they leave open, and whether an action met them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.clauses import Choice, Inequality
from rllib_ntk.constraints.priority import narrowed
from rllib_ntk.expressions.expression import Inputs, Program
from rllib_ntk.expressions.graph import Graph

# As shares of the summed sizes of an inequality's terms: the guard keeps a margin inside it, so that it also holds in
# the environment's own arithmetic. Where there is no room for that, it may be off by the tolerance.
MARGIN, TOLERANCE = 1e-6, 2e-6


def step_inputs(actions: Any, fired: Any) -> Inputs:
    """From `actions` [n, parts] and `fired` [n, conditions]."""
    return lambda node: (actions if node.op == "action" else fired)[:, node.value]


class Requirements:
    """`clauses` are in order of priority. Among them are the exact rules on the same parts, so that they rank too."""

    def __init__(
        self, graph: Graph, cells: Cells, clauses: Sequence[Choice | Inequality], names: dict[int, str]
    ) -> None:
        """`names` are those of the `require`s, by rank."""
        self.graph, self.cells, self.names, self.clauses = graph, cells, list(names.values()), clauses
        self.parts = frozenset().union(*(each.parts for each in clauses))
        self.inequalities = [each for each in clauses if isinstance(each, Inequality) and each.slopes]
        self.choices = [each for each in clauses if isinstance(each, Choice) and each.parts]
        self.masked = [each for each in self.choices if len(set(cells.factor_of[list(each.parts)])) == 1]
        self._of_masked = Program(graph, [each.holds for each in self.masked])
        read = frozenset().union(*(each.parts for each in self.masked))
        self._values = {part: cells.actions.low[part] + cells.positions(part) for part in read}
        self.roots = [self._root([each for each in clauses if each.rank == rank]) for rank in names]
        self._of_all = Program(graph, self.roots)

    def __len__(self) -> int:
        return len(self.names)

    def _root(self, clauses: Sequence[Choice | Inequality]) -> int:
        apply, tolerance = self.graph.apply, self.graph.constant(TOLERANCE)
        holds = [
            each.holds
            if isinstance(each, Choice)
            else apply("le", each.excess, apply("mul", tolerance, each.size))
            for each in clauses
        ]
        return self.graph.chain("and", holds)

    def broken(self, flat: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """bool [n, requires], for the actions [n, parts] that the environment got."""
        return ~self._of_all.on_arrays(
            flat, bool, [actions[:, node.value] for node in self._of_all.step_inputs]
        )

    def narrow(self, flat: Any, fired: Any, legal: Any, xp: Any = np) -> Any:
        """bool [n, cells]: those that are `legal`, or any if that is None, and meet the clauses within one factor."""
        if legal is None:
            legal = xp.zeros_like(flat[:, [0]]) == np.zeros(self.cells.count)
        factors = [legal[:, self.cells.scope(factor)] for factor in range(len(self.cells.factors))]
        evaluate = self._of_masked.given(flat, xp, across=True)
        results = evaluate(
            lambda node: self._values[node.value] if node.op == "action" else fired[:, [node.value]]
        )
        for clause, holds in zip(self.masked, results, strict=True):
            factor = self.cells.factor_of[min(clause.parts)]
            factors[factor] = narrowed(factors[factor], holds, xp)
        return xp.hstack(factors)
