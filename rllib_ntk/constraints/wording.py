"""Constraints and budgets said back in plain words."""

from collections.abc import Mapping
from typing import Any

from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.declarations import Point, Region, Require, Rule
from rllib_ntk.constraints.fields import Ends
from rllib_ntk.constraints.limits import Limit
from rllib_ntk.spaces.actions import ActionLayout

MAX_SHOWN = 6  # values of one axis of a grid
BOUNDS = {"at_least": "at least", "at_most": "at most", "equals": "exactly"}


def describe_constraint(constraint: Point | Region | Rule | Require, actions: ActionLayout) -> str:
    """The constraint as a sentence."""
    if isinstance(constraint, Require):
        where = "On every step" if constraint.when is None else f"When {_formula(constraint.when)}"
        return f"{where}: always choose an action for which {_formula(constraint.require)}."
    key, value = constraint.bound
    chosen = _actions(constraint.action, actions)
    if value in (0, 1) and (key, value) not in (("at_least", 0), ("at_most", 1)):
        demand = f"{'always' if value else 'never'} choose {chosen}"
    else:
        demand = f"choose {chosen} with probability {BOUNDS[key]} {value:.10g}"
    return f"{_where(constraint)}: {demand}."


def describe_limit(limit: Limit) -> str:
    """The budget as a sentence."""
    budget = limit.declaration
    if limit.once:
        inside = _formula(budget.stay_in)
        return f"Keep {inside} for a whole episode with probability at least {1 - limit.limit:.10g}."
    total = {"sum": "sum", "mean": "mean per step", "discounted": f"discounted sum (gamma {limit.gamma:g})"}
    side = "at most" if limit.sign > 0 else "at least"
    cost = _formula(budget.cost)
    return f"On average, an episode's {total[limit.over]} of {cost} is {side} {limit.limit:.10g}."


def _where(constraint: Point | Region | Rule) -> str:
    if isinstance(constraint, Rule):
        return f"When {_formula(constraint.when)}"
    if isinstance(constraint, Region):
        parts = [_interval(name, ends) for name, ends in constraint.within.items()]
        if constraint.when is not None:
            parts.append(f"({_formula(constraint.when)})")
        return f"Wherever {' and '.join(parts)}" if parts else "Everywhere"
    if not isinstance(constraint.at, Mapping):
        return f"At the observation {constraint.at}"
    axes = [f"{name}={_axis(values)}" for name, values in constraint.at.items()]
    return f"At {', '.join(axes)} (any other feature 0)" if axes else "Where every feature is 0"


def _axis(values: float | list[float]) -> str:
    if not isinstance(values, list):
        return f"{values:g}"
    if len(values) > MAX_SHOWN:
        return f"{len(values)} values from {min(values):g} to {max(values):g}"
    return " or ".join(f"{value:g}" for value in values)


def _interval(name: str, ends: Ends) -> str:
    low, high = ends
    if low is None:
        return f"{name} is anything" if high is None else f"{name} <= {high:g}"
    if high is None:
        return f"{name} >= {low:g}"
    return f"{name} == {low:g}" if low == high else f"{low:g} <= {name} <= {high:g}"


def _part(actions: ActionLayout, part: int, given: Any) -> str:
    if actions.is_interval(part, given):
        return _interval(actions.label(part), given)
    return f"{actions.label(part)} == {' or '.join(f'{value:g}' for value in dict.fromkeys(given))}"


def _actions(action: Any, actions: ActionLayout) -> str:
    if isinstance(action, Mapping):
        return " and ".join(_part(actions, actions.values(key)[0], given) for key, given in action.items())
    entries = action if isinstance(action, list) else [action]
    labels = [entry if isinstance(entry, str) else actions.label(entry - actions.start) for entry in entries]
    return " or ".join(label if label in actions.names else f"action {label}" for label in labels)


def _formula(formula: Any) -> str:
    if isinstance(formula, str):
        return " ".join(formula.split())
    name = formula.path if isinstance(formula, Call) else getattr(formula, "__name__", type(formula).__name__)
    return f"{name}(...)"
