"""Budgets, resolved: the limit of each, and the cost of every step."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.bounds import complement
from rllib_ntk.constraints.conditions import resolve_formula
from rllib_ntk.constraints.declarations import Budget
from rllib_ntk.constraints.expression import Expression, Program
from rllib_ntk.constraints.graph import Node
from rllib_ntk.constraints.names import in_entry
from rllib_ntk.constraints.observations import Path
from rllib_ntk.constraints.operations import LARGE
from rllib_ntk.constraints.parser import Parser
from rllib_ntk.errors import EnvironmentFault, InputError

DEFAULT_GAMMA = 0.99
TYPO_SIMILARITY = 0.75  # "cots" and "cost" just reach it


class Steps(NamedTuple):
    """``n`` steps: the flat observations they reached, and actions in the environment's units."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: Any
    truncated: Any
    infos: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Limit:
    """The budget is met when ``sign * (mean episode cost - limit) <= 0``.

    With ``once``, only the first nonzero cost of an episode counts; whoever knows the episodes applies that.
    """

    name: str
    limit: float
    sign: int
    over: str
    gamma: float
    once: bool
    info_keys: tuple[str, ...]
    declaration: Budget
    cost: Expression | Callable[..., Any]


def limit_of(budget: Budget) -> float:
    """The bound on the mean cost. A ``stay_in`` budget's cost is leaving."""
    (value,) = (v for v in (budget.at_most, budget.at_least, budget.probability) if v is not None)
    return value if budget.stay_in is None else complement(value)


def resolve_limit(budget: Budget, parser: Parser) -> Limit:
    once = budget.stay_in is not None
    with in_entry("stay_in" if once else "cost"):
        cost = resolve_formula(budget.stay_in if once else budget.cost, parser, truth=once, step=True)
    keys: list[str] = []
    if isinstance(cost, Expression):
        inputs = cost.program.step_inputs
        keys = [str(_info_path(node)[0]) for node in inputs if node.op in ("info", "info_is")]
        if once:
            cost = Expression(f"not ({cost.text})", parser.graph, parser.graph.apply("not", cost.root))
    return Limit(
        name=str(budget.name),
        limit=limit_of(budget),
        sign=1 if once or budget.at_most is not None else -1,
        over=budget.over,
        gamma=(budget.gamma or DEFAULT_GAMMA) if budget.over == "discounted" else 1.0,
        once=once,
        info_keys=tuple(dict.fromkeys(keys)),
        declaration=budget,
        cost=cost,
    )


class Costs:
    """Computes every budget's cost on a batch of steps."""

    def __init__(self, limits: Sequence[Limit], parser: Parser) -> None:
        self._limits, self._observations, self._actions = limits, parser.observations, parser.actions
        zero = parser.graph.constant(0.0)
        roots = [limit.cost.root if isinstance(limit.cost, Expression) else zero for limit in limits]
        self._program = Program(parser.graph, roots)

    def __call__(self, steps: Steps) -> np.ndarray:
        if not len(steps.observations):
            return np.zeros((0, len(self._limits)))
        values = [_step_input(node, steps) for node in self._program.step_inputs]
        costs = self._program.on_arrays(steps.observations, np.float64, values)
        for column, limit in enumerate(self._limits):
            if callable(limit.cost):
                costs[:, column] = [self._call(limit, limit.cost, steps, i) for i in range(len(costs))]
        return costs

    def _call(self, limit: Limit, function: Callable[..., Any], steps: Steps, i: int) -> float:
        observation = self._observations.unflatten(steps.observations[i])
        source = f"{limit.declaration.title}: the function's result"
        if limit.once:
            return float(not _finite(function(observation), source))
        action = steps.actions[i] if self._actions.continuous else int(steps.actions[i])
        reward, terminated = float(steps.rewards[i]), bool(steps.terminated[i])
        return _finite(function(observation, action, reward, terminated, steps.infos[i]), source)


def _step_input(node: Node, steps: Steps) -> np.ndarray:
    if node.op in ("terminated", "truncated"):
        return np.asarray(getattr(steps, node.op), dtype=bool)
    if node.op == "reward":
        values = steps.rewards
    elif node.op == "action":
        values = np.reshape(steps.actions, (len(steps.actions), -1))[:, node.value]
    else:
        path = _info_path(node)
        found = [_look_up(info, path) for info in steps.infos]
        if node.op == "info_is":
            return np.array([isinstance(value, str) and value == node.value[1] for value in found])
        source = f"info.{'.'.join(map(str, path))}"
        values = [0.0 if value is None else _finite(value, source) for value in found]
    return np.asarray(values, dtype=np.float64).clip(-LARGE, LARGE)


def _info_path(node: Node) -> Path:
    return node.value[0] if node.op == "info_is" else node.value


def _look_up(value: Any, path: Path) -> Any:
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def _finite(value: Any, source: str) -> float:
    if isinstance(value, str):
        raise InputError(f"{source} is the text {value!r}, not a number. Compare it, as in == {value!r}.")
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise InputError(f"{source} is {value!r}; a cost needs one number. Pick a part, as in [0].") from None
    if not math.isfinite(number):
        raise EnvironmentFault(f"{source} is {number}; a cost must be finite.")
    return number


def check_info_keys(limits: Sequence[Limit], seen: Iterable[Any]) -> None:
    """Refuses a key that was never seen and looks like a misspelling of one that was.

    A key that is merely rare is let through: one beside a key that some budget uses, and one of a
    numbered or lettered family such as ``cost_1`` and ``cost_2``.
    """
    present = {key for key in seen if isinstance(key, str)}
    unused = sorted(present.difference(*(limit.info_keys for limit in limits)))
    for limit in limits:
        for key in limit.info_keys:
            others = {other.lower(): other for other in unused if not _siblings(key, other)}
            if key not in present and (near := get_close_matches(key.lower(), others, 1, TYPO_SIMILARITY)):
                raise InputError(
                    f"{limit.declaration.title}: info has no key {key!r}. Did you mean {others[near[0]]!r}? "
                    f"Keys seen: {', '.join(sorted(present))}."
                )


def _siblings(a: str, b: str) -> bool:
    first, second = (re.fullmatch(r"(.*?)(\d+|_[a-z])", key) for key in (a, b))
    return first is not None and second is not None and first[1] == second[1]
