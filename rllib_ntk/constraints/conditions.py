"""Rules and regions, resolved: where each one applies, and what it demands there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.declarations import Region, Rule
from rllib_ntk.constraints.fields import Ends
from rllib_ntk.errors import InputError, in_entry
from rllib_ntk.expressions.expression import Expression
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.operations import LARGE
from rllib_ntk.expressions.parser import Parser
from rllib_ntk.spaces.observations import ObservationLayout

type Box = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Condition(Bound):
    """A rule or a region: a bound, and where it applies. A ``target`` of 1 is an exact mask.

    ``test`` is the ends written in ``within`` and a ``when`` expression. The other ends of ``box`` come from
    the observation space and are not tested, so an environment that oversteps its space is still guarded.
    """

    name: str  # the declaration's, unless that is a mask on many parts, and has one condition for each
    declaration: Region | Rule
    box: Box | None
    written: np.ndarray  # bool [2, features]: the low and high ends of `box` that `within` gives
    when: Expression | Callable[[Any], Any] | None
    test: Expression
    observations: ObservationLayout

    def features_read(self) -> np.ndarray:
        """``bool[d]``: the features that decide whether it fires. A Python function may read any."""
        return np.isin(np.arange(self.observations.size), self.test.features) | callable(self.when)

    def holds(self, flat: np.ndarray) -> np.ndarray:
        """``bool[n]`` for flat observations ``[n, d]``."""
        return self.ask_callable(flat, self.test.evaluate(flat))

    def ask_callable(self, flat: np.ndarray, passed: np.ndarray) -> np.ndarray:
        """Narrows the rows that ``passed`` the test, in place, to those that a callable ``when`` accepts."""
        if callable(self.when):
            for i in np.flatnonzero(passed):
                answer = np.asarray(self.when(self.observations.unflatten(flat[i])))
                if answer.size != 1 or answer.item() not in (0, 1):
                    raise InputError(
                        f"{self.declaration.title}: when returned {answer.tolist()!r}. Return True or False."
                    )
                passed[i] = answer.item()
        return passed

    def holds_on(self, flat: Any, xp: Any) -> Any:
        """``holds`` on a tensor of ``xp``, by operations that can be traced."""
        if callable(self.when):
            raise InputError(
                f"{self.declaration.title}: when is a Python function, which cannot be exported. "
                "Write it as an expression."
            )
        return self.test.evaluate(flat, xp)

    def over_boxes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each box: may it hold somewhere, and must it hold everywhere? Both err only toward doubt."""
        must, may = self.test.over_boxes(low, high)
        return may, must & (not callable(self.when))


def resolve_condition(declaration: Region | Rule, name: str, bound: Bound, parser: Parser) -> Condition:
    """A rule or region, with its names looked up in the environment's spaces."""
    box: Box | None = None
    parts: list[int] = []
    written = np.zeros((2, parser.observations.size * isinstance(declaration, Region)), bool)
    if isinstance(declaration, Region):
        with in_entry("within"):
            box, parts = _resolve_box(declaration.within, parser)
            for feature, ends in parser.by_position(declaration.within).items():
                written[:, feature] = [end is not None for end in ends]
    with in_entry("when"):
        when = resolve_formula(declaration.when, parser, truth=True)
    if isinstance(when, Expression):
        parts.append(when.root)
    root = parser.graph.chain("and", parts or [parser.graph.constant(True)])
    test = Expression(declaration.title, parser.graph, root)
    where = {"box": box, "written": written, "when": when, "test": test, "observations": parser.observations}
    return Condition(**vars(bound), name=name, declaration=declaration, **where)


def resolve_formula(formula: Any, parser: Parser, truth: bool, step: bool = False) -> Any:
    """Text becomes an Expression and an import path a function; a function or None stays as it is."""
    if isinstance(formula, str):
        return parser.parse(formula, truth, step)
    return formula.load() if isinstance(formula, Call) else formula


def _resolve_box(within: Mapping[str, Ends], parser: Parser) -> tuple[Box, list[int]]:
    """The box, and a comparison for each end that was written."""
    layout, graph = parser.observations, parser.graph
    low, high, parts = layout.low.copy(), layout.high.copy(), []
    for i, (lower, upper) in parser.by_position(within).items():
        feature, narrow = graph.add(Node("obs", value=i)), layout.narrow[i]
        if lower is not None:
            low[i] = max(np.ceil(lower), low[i]) if layout.categories[i] else min(_roundings(lower, narrow))
            parts.append(graph.apply("le", graph.constant(float(low[i])), feature))
        if upper is not None:
            high[i] = (
                min(np.floor(upper), high[i]) if layout.categories[i] else max(_roundings(upper, narrow))
            )
            parts.append(graph.apply("le", feature, graph.constant(float(high[i]))))
        if max(low[i], layout.low[i]) > min(high[i], layout.high[i]):
            raise InputError(
                f"[{lower}, {upper}] holds no value of {layout.names[i]}, which spans {layout.low[i]:g} to "
                f"{layout.high[i]:g}. Use the environment's own units."
            )
    unbounded = [layout.names[i] for i in np.flatnonzero(np.maximum(-low, high) >= LARGE)]
    if unbounded:
        raise InputError(
            f"the region is unbounded in {', '.join(unbounded[:20])}. Give both ends, like "
            f"'{unbounded[0]}: [-2, 2]', or write a rule with 'when' alone."
        )
    return (low, high), parts


def _roundings(end: float, narrow: bool) -> tuple[float, float]:
    """An end and its float32 rounding: an observation that sits on an edge must count as inside."""
    end = min(max(end, -LARGE), LARGE)
    return end, float(np.float32(end)) if narrow and abs(end) < LARGE else end
