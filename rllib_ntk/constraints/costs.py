"""The cost of each step under every budget, and the most that an expression can make it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.info import NONZERO, InfoReader, fact_of, finite_number, row_of
from rllib_ntk.constraints.limits import Limit
from rllib_ntk.constraints.monitors import Monitors
from rllib_ntk.expressions.expression import Expression, Program
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.intervals import INTERVAL_OPERATIONS, Interval
from rllib_ntk.expressions.operations import COMPARISONS, LARGE, as_printed
from rllib_ntk.expressions.parser import Parser

_UNBOUNDED = 1e12  # a range this wide comes from an input that has none
_ANY_COMPARISON = INTERVAL_OPERATIONS | dict.fromkeys(COMPARISONS, lambda a, b: (np.False_, np.True_))


class Steps(NamedTuple):
    """`n` steps: the flat observations they reached, and actions in the environment's units."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: Any
    truncated: Any
    readings: Any  # what `Costs.read` gave on each
    memory: Any = None  # what `Costs.remember` gave for each


class Costs:
    """What depends on `info` is read as each step is taken. The rest is computed for a whole batch at once."""

    def __init__(self, limits: Sequence[Limit], parser: Parser) -> None:
        self._limits, self._observations, self._actions = limits, parser.observations, parser.actions
        zero = parser.graph.constant(0.0)
        roots = [limit.cost.root if isinstance(limit.cost, Expression) else zero for limit in limits]
        self._program = Program(parser.graph, roots)
        self.monitors = Monitors(parser, roots)
        inputs = dict.fromkeys(self._program.step_inputs + self.monitors.program.step_inputs)
        self._info_nodes = [node for node in inputs if node.op.startswith("info")]
        self._reader = InfoReader(self._info_nodes)
        self.width = len(self._info_nodes) + sum(callable(limit.cost) for limit in limits)  # of the readings
        self._functions = {i: limit.cost for i, limit in enumerate(limits) if callable(limit.cost)}

    def read(
        self, flat: np.ndarray, action: Any, reward: float, terminated: bool, info: Mapping, seen: set[str]
    ) -> list[float]:
        """One step's readings: its numbers from `info`, then each Python function's cost. Adds to `seen`."""
        readings = self._reader.read(info, seen)
        for column, function in self._functions.items():
            readings.append(
                self._call(self._limits[column], function, flat, action, reward, terminated, info)
            )
        return readings

    def read_batch(self, steps: Steps, info: Mapping, rows: np.ndarray, seen: set[str]) -> np.ndarray:
        """`read`, for the `steps` that those `rows` of a vector environment took."""
        readings = self._reader.read_batch(info, rows, seen)
        if not self._functions:
            return readings
        each = zip(
            steps.observations,
            self._actions.for_env(steps.actions),
            steps.rewards,
            steps.terminated,
            rows,
            strict=True,
        )
        by_row = [self.read(*step, row_of(info, row), seen) for *step, row in each]  # type: ignore[call-arg]
        return np.array(by_row)

    @property
    def features(self) -> list[int]:
        """Those of the state reached that a cost may read."""
        return list(range(self._observations.size)) if self._functions else self._program.columns.tolist()

    def __call__(self, steps: Steps) -> np.ndarray:
        """float64 [n, budgets]."""
        if not (len(steps.observations) and self._limits):
            return np.zeros((len(steps.observations), len(self._limits)))
        readings = np.reshape(steps.readings, (len(steps.observations), -1)).T
        values = [self._step_input(node, steps, readings) for node in self._program.step_inputs]
        costs = self._program.on_arrays(steps.observations, np.float64, values)
        costs[:, list(self._functions)] = readings[len(self._info_nodes) :].T
        return costs

    def remember(self, held: np.ndarray, flat: np.ndarray, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """[n, monitors] as the costs read them on these `steps` from the states `flat`, and as the next will hold."""
        steps, readings = steps._replace(memory=held), np.reshape(steps.readings, (len(flat), -1)).T
        after = self.monitors.after(held, flat, lambda node: self._step_input(node, steps, readings))
        return np.where(self.monitors.sums, after, held), after

    def at_start(self, flat: np.ndarray, info: Mapping[Any, Any]) -> np.ndarray:
        """bool [budgets]: the `stay_in` sets that an episode starts outside of, whatever its first step brings."""
        outside = np.zeros(len(self._limits), bool)
        if not any(limit.once for limit in self._limits):
            return outside
        known = dict(zip(self._info_nodes, self._reader.read(info, set(), absent=np.nan), strict=True))
        inputs = [
            self._range(node) if np.isnan(value := known.get(node, np.nan)) else _point(node, value)
            for node in self._program.step_inputs
        ]
        least = [low[0] for low, _ in self._program.on_intervals(flat[None], flat[None], inputs)]
        for column, limit in enumerate(self._limits):
            if limit.once:
                outside[column] = (
                    self._call(limit, limit.cost, flat) if callable(limit.cost) else least[column]
                )
        return outside

    def most_harm(self, column: int, last: bool) -> float:
        """The largest sign × cost of an episode's `last` step, or of any other, by the expression and the spaces.

        Infinite where they set no bound.
        """
        ends = () if last else ("terminated", "truncated")
        inputs = [
            _point(node, 0) if node.op in ends else self._range(node) for node in self._program.step_inputs
        ]
        return self._harm(
            column, self._observations.low, self._observations.high, inputs, INTERVAL_OPERATIONS
        )

    def event_harm(self, column: int, seen: Collection[str]) -> float:
        """What one step's events could add to sign × cost where that has no bound: 1000 for `1000 * info.crash`.

        An event is a comparison, or a number in `info` that has always been 0, which is taken for a flag.
        """
        inputs = [
            self._range(node)
            if node.truth
            else (np.float64(0), np.float64(node.op == "info" and fact_of(node) + NONZERO not in seen))
            for node in self._program.step_inputs
        ]
        origin = np.zeros(self._observations.size)
        harm = self._harm(column, origin, origin, inputs, _ANY_COMPARISON)
        return harm if np.isfinite(harm) else 0.0

    def _harm(
        self, column: int, low: np.ndarray, high: np.ndarray, inputs: list[Interval], table: Mapping[str, Any]
    ) -> float:
        least, most = self._program.on_intervals(low[None], high[None], inputs, table)[column]
        harm = float(most[0]) if self._limits[column].sign > 0 else -float(least[0])
        return harm if harm < _UNBOUNDED and column not in self._functions else np.inf

    def _range(self, node: Node) -> Interval:
        if node.truth:
            return np.False_, np.True_
        if node.op == "action":
            return self._actions.low[node.value].clip(-LARGE), self._actions.high[node.value].clip(max=LARGE)
        return np.float64(-LARGE), np.float64(LARGE)

    def _call(self, limit: Limit, function: Callable[..., Any], flat: np.ndarray, *step: Any) -> float:
        observation = self._observations.unflatten(flat)
        result = function(observation) if limit.once else function(observation, *step)
        cost = finite_number(result, limit.declaration.title, ": the function's result")
        return float(not cost) if limit.once else cost

    def _step_input(self, node: Node, steps: Steps, readings: np.ndarray) -> np.ndarray:
        if node.op == "action":
            values = np.reshape(steps.actions, (len(steps.actions), -1))[:, node.value]
            values = (
                as_printed(values.astype(np.float64)) if self._actions.types[node.value] == "f" else values
            )
        elif node.op == "memory":
            values = steps.memory[:, self.monitors.nodes.index(node)]
        elif node in self._info_nodes:
            values = readings[self._info_nodes.index(node)]
        else:
            values = steps.rewards if node.op == "reward" else getattr(steps, node.op)
        return np.asarray(values, bool) if node.truth else np.asarray(values, np.float64).clip(-LARGE, LARGE)


def _point(node: Node, value: float) -> Interval:
    end = np.bool_(value) if node.truth else np.float64(value)
    return end, end
