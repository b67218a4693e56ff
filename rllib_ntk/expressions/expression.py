"""Parsed expressions, and their evaluation on arrays, tensors and intervals."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from rllib_ntk.expressions.graph import Graph, Node
from rllib_ntk.expressions.intervals import INTERVAL_OPERATIONS, Interval
from rllib_ntk.expressions.operations import LARGE, as_printed, operations

type Inputs = Callable[[Node], Any]
"""Gives the values of a step input, such as a part of the action."""


class Program:
    """Several expressions as one flat list of instructions, with what they share computed once.

    The registers are the observation's ``columns``, the ``step_inputs``, the constants, and then one
    for each instruction. Arithmetic is float64 on every backend, so they agree on who is past a threshold.
    """

    def __init__(self, graph: Graph, roots: Sequence[int]) -> None:
        nodes, needed = graph.nodes, set(roots)
        for position in range(max(roots, default=-1), -1, -1):
            if position in needed:
                needed.update(nodes[position].args)
        rank = {"obs": 0, "constant": 2}
        order = sorted(needed, key=lambda i: (3 if nodes[i].args else rank.get(nodes[i].op, 1), i))
        register = {position: i for i, position in enumerate(order)}
        used = [nodes[position] for position in order]
        self.columns = np.array([node.value for node in used if node.op == "obs"], dtype=np.intp)
        self._narrow = graph.narrow[self.columns]
        self.step_inputs: list[Node] = [node for node in used if not node.args and node.op not in rank]
        self._constants = [np.asarray(node.value)[()] for node in used if node.op == "constant"]
        self._instructions = [
            (node.op, _getter([register[i] for i in node.args])) for node in used if node.args
        ]
        self._results = [register[root] for root in roots]

    def _run(self, registers: list[Any], table: Mapping[str, Callable[..., Any]]) -> list[Any]:
        push = registers.append
        with np.errstate(all="ignore"):  # a quotient or a power may overflow before it is cut to ±LARGE
            for op, arguments in self._instructions:
                push(table[op](*arguments(registers)))
        return [registers[i] for i in self._results]

    def _read(self, flat: np.ndarray) -> np.ndarray:
        columns = np.asarray(flat).T.take(self.columns, axis=0).astype(np.float64, copy=False)
        if not len(columns):
            return columns
        columns = np.minimum(np.maximum(columns, -LARGE), LARGE)
        if self._narrow.all():
            return as_printed(columns)
        if self._narrow.any():
            columns[self._narrow] = as_printed(columns[self._narrow])
        return columns

    def on_arrays(self, flat: np.ndarray, dtype: Any, step_values: Sequence[np.ndarray] = ()) -> np.ndarray:
        """``[n, expressions]``. ``step_values`` has an array for each of ``step_inputs``."""
        if len(flat) == 1 and not step_values:  # NumPy's scalars are ten times as quick as its arrays
            return np.array([self._run([*self._read(flat)[:, 0], *self._constants], operations(np))], dtype)
        results = self._run([*self._read(flat), *step_values, *self._constants], operations(np))
        return stacked(results, flat, np, dtype)

    def given(self, flat: Any, xp: Any = np, across: bool = False) -> Callable[[Inputs], list[Any]]:
        """The expressions as a function of the step inputs, on NumPy or by operations that can be traced.

        With `across` the features are columns [n, 1], so that each state meets a whole row of actions.
        """
        if xp is np:
            columns, constants = list(self._read(flat)), self._constants
        else:
            wide = flat.to(xp.float64)
            columns = [wide[:, i].clip(-LARGE, LARGE) for i in self.columns.tolist()]
            columns = [
                as_printed(x, xp) if narrow else x for x, narrow in zip(columns, self._narrow, strict=True)
            ]
            constants = [wide.tape.value(constant) for constant in self._constants]
        columns = [column[:, None] for column in columns] if across else columns
        return lambda inputs: self._run(
            [*columns, *map(inputs, self.step_inputs), *constants], operations(xp)
        )

    def on_intervals(
        self,
        low: np.ndarray,
        high: np.ndarray,
        step_ranges: Sequence[Interval] = (),
        table: Mapping[str, Callable[..., Any]] = INTERVAL_OPERATIONS,
    ) -> list[Interval]:
        """For each expression, the least and the greatest value ``[n]`` over each box."""
        features = zip(self._read(low), self._read(high), strict=True)
        results = self._run([*features, *step_ranges, *((c, c) for c in self._constants)], table)
        return [(np.full(len(low), least), np.full(len(low), most)) for least, most in results]


def stacked(results: Sequence[Any], flat: Any, xp: Any = np, dtype: Any = np.float64) -> Any:
    """[n, results], for the n rows of `flat`. A result may be one number for all. In a graph they become float64."""
    if xp is not np:
        zero = xp.zeros_like(flat[:, 0])
        return xp.column_stack([zero + result for result in results])
    table = np.empty((len(flat), len(results)), dtype)
    for i, result in enumerate(results):
        table[:, i] = result
    return table


def _getter(registers: list[int]) -> Callable[[list[Any]], Any]:
    """Picks an instruction's arguments, always as a sequence."""
    first = registers[0]
    return itemgetter(*registers) if len(registers) > 1 else itemgetter(slice(first, first + 1))


class Expression:
    """One node of a graph, with the text it came from. ``flat`` is ``[n, d]`` throughout."""

    def __init__(self, text: str, graph: Graph, root: int) -> None:
        self.text, self.graph, self.root = text, graph, root
        self.is_truth = graph.nodes[root].truth

    @cached_property
    def program(self) -> Program:
        return Program(self.graph, [self.root])

    @property
    def features(self) -> tuple[int, ...]:
        """The flat positions of the observation that it reads."""
        return tuple(sorted(self.program.columns.tolist()))

    def evaluate(self, flat: Any, xp: Any = np) -> Any:
        """``[n]`` truths or float64 numbers; ``xp`` is NumPy, or the namespace that writes an ONNX graph."""
        if xp is np:
            return self.program.on_arrays(flat, bool if self.is_truth else np.float64)[:, 0]
        values = stacked(self.program.given(flat, xp)(lambda node: None), flat.to(xp.float64), xp)[:, 0]
        return values > 0 if self.is_truth else values

    def over_boxes(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """A least and a greatest value for each box. For a truth: (must hold, may hold)."""
        return self.program.on_intervals(low, high)[0]

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"
