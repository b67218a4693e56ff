"""Budgets, resolved: what each one sums, and its limit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rllib_ntk.constraints.bounds import complement
from rllib_ntk.constraints.conditions import resolve_formula
from rllib_ntk.constraints.declarations import Budget
from rllib_ntk.constraints.info import fact_of
from rllib_ntk.constraints.monitors import monitors_under
from rllib_ntk.errors import in_entry
from rllib_ntk.expressions.expression import Expression, Program
from rllib_ntk.expressions.parser import Parser

DEFAULT_GAMMA = 0.99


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
    reads: tuple[str, ...]  # what `info` must have been seen to hold
    declaration: Budget
    cost: Expression | Callable[..., Any]


def limit_of(budget: Budget) -> float:
    """The bound on the mean cost. A ``stay_in`` budget's cost is leaving."""
    (value,) = (v for v in (budget.at_most, budget.at_least, budget.probability) if v is not None)
    return value if budget.stay_in is None else complement(value)


def resolve_limit(budget: Budget, parser: Parser) -> Limit:
    """A budget, with its names looked up in the environment's spaces."""
    once = budget.stay_in is not None
    with in_entry("stay_in" if once else "cost"):
        cost = resolve_formula(budget.stay_in if once else budget.cost, parser, truth=once, step=True)
    keys: list[str] = []
    if isinstance(cost, Expression):
        watched = [node.value[1] for node in monitors_under(parser, [cost.root])]
        inputs = Program(parser.graph, [cost.root, *watched]).step_inputs
        keys = [fact_of(node) for node in inputs if node.op.startswith("info")]
        if once:
            cost = Expression(f"not ({cost.text})", parser.graph, parser.graph.apply("not", cost.root))
    return Limit(
        name=str(budget.name),
        limit=limit_of(budget),
        sign=1 if once or budget.at_most is not None else -1,
        over=budget.over,
        gamma=(budget.gamma or DEFAULT_GAMMA) if budget.over == "discounted" else 1.0,
        once=once,
        reads=tuple(dict.fromkeys(keys)),
        declaration=budget,
        cost=cost,
    )
