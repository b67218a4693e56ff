"""Carry discrete parts whose combinations are too many to mask to the nearest one that the constraints allow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.clauses import Choice
from rllib_ntk.constraints.priority import narrowed
from rllib_ntk.expressions.expression import Program
from rllib_ntk.expressions.graph import Graph, Node

MAX_GRID = 20_000  # up to this many combinations are all tried
LINE_STEPS = 256  # beyond that, this many on the way from the drawn action to the lowest, and to the highest


class DiscreteSearch:
    """For one group of coupled `parts`. It runs on NumPy and in an ONNX graph."""

    def __init__(self, cells: Cells, graph: Graph, parts: list[int], clauses: Sequence[Choice]) -> None:
        self.cells, self.parts, actions = cells, parts, cells.actions
        self.program, self.grid = Program(graph, [each.holds for each in clauses]), None
        counts = actions.counts[parts].tolist()
        if math.prod(counts) <= MAX_GRID:
            self.grid = np.indices(counts).reshape(len(parts), -1) + actions.low[parts, None]
        self.shares = np.tile(np.linspace(0, 1, min(LINE_STEPS, sum(counts)) + 1), 2)

    def __call__(self, flat: Any, fired: Any, drawn: Any, mask: Any, xp: Any = np) -> Any:
        """`drawn` [n, all parts], with these parts changed where they break a clause."""
        if xp is not np:
            return self._nearest(flat, fired, drawn, mask, xp)
        as_drawn = self._verdicts(flat, fired, drawn, {}, np)
        rows = np.flatnonzero(
            ~np.all([np.broadcast_to(each, (len(flat), 1))[:, 0] for each in as_drawn], axis=0)
        )
        drawn = drawn.copy()
        for some in np.array_split(rows, len(rows) // 64 + 1) if len(rows) else ():
            drawn[some] = self._nearest(
                flat[some], fired[some], drawn[some], None if mask is None else mask[some], np
            )
        return drawn

    def _verdicts(self, flat: Any, fired: Any, drawn: Any, tried: dict[int, Any], xp: Any) -> list[Any]:
        def inputs(node: Node) -> Any:
            if node.op == "action" and node.value in tried:
                return tried[node.value]
            return (drawn if node.op == "action" else fired)[:, [node.value]]

        return self.program.given(flat, xp, across=True)(inputs)

    def _nearest(self, flat: Any, fired: Any, drawn: Any, mask: Any, xp: Any) -> Any:
        actions, tried = self.cells.actions, self._candidates(drawn, xp)
        distance = sum(
            ((tried[part] - drawn[:, [part]]) / actions.half_width[part]) ** 2.0 for part in self.parts
        )
        open_ = distance >= 0
        for part in self.parts if mask is not None else ():
            places = (
                xp.zeros_like(distance)
                + tried[part]
                + float(self.cells.first_piece[part] - actions.low[part])
            )
            open_ = narrowed(
                open_, xp.take_along_axis(mask, places.astype(int) if xp is np else places, 1), xp
            )
        for holds in self._verdicts(flat, fired, drawn, tried, xp):
            open_ = narrowed(open_, holds, xp)
        best = xp.argmax(xp.where(open_, -distance, -np.inf), 1)[:, None] == np.arange(float(self._count))
        return xp.column_stack(
            [
                (tried[part] * best).sum(1) if part in tried else drawn[:, part]
                for part in range(actions.parts)
            ]
        )

    @property
    def _count(self) -> int:
        return len(self.shares) if self.grid is None else self.grid.shape[1]

    def _candidates(self, drawn: Any, xp: Any) -> dict[int, Any]:
        """Each part's values. Along a line the parts take their steps in turn, the last first."""
        if self.grid is not None:
            return dict(zip(self.parts, self.grid, strict=True))
        actions, tried = self.cells.actions, {}
        for turn, part in enumerate(self.parts):
            way = np.repeat([actions.low[part], actions.high[part]], len(self.shares) // 2) - drawn[:, [part]]
            tried[part] = drawn[:, [part]] + xp.sign(way) * xp.floor(
                abs(way) * self.shares + (turn + 0.5) / len(self.parts)
            )
        return tried
