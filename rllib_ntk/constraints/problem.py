"""All that a user declared, checked against one environment's spaces and ready to compute with."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from rllib_ntk.constraints.bounds import Bound, normalise
from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.conditions import Condition, resolve_condition
from rllib_ntk.constraints.costs import Costs, Steps
from rllib_ntk.constraints.declarations import (
    Budget,
    Constraint,
    Declaration,
    Point,
    as_budget,
    as_constraint,
)
from rllib_ntk.constraints.info import keys_in, misspelling_of
from rllib_ntk.constraints.limits import Limit, resolve_limit
from rllib_ntk.constraints.points import Points, expand_points, find_contradiction
from rllib_ntk.constraints.wording import describe_constraint, describe_limit
from rllib_ntk.errors import InputError, hint, in_entry
from rllib_ntk.expressions.expression import Expression, Program
from rllib_ntk.expressions.parser import Parser
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout

__all__ = ["Condition", "Limit", "Points", "Problem", "Steps"]

FORMAT = 1
MAX_SHOWN = 40  # features of one state
D = TypeVar("D", bound=Declaration)


class Problem:
    """Constraints and budgets resolved to ``points``, ``conditions`` and ``limits``.

    Every bound reads "at least" or "equals": at most c on a set is at least 1 − c on the other cells.
    A bound that every policy meets, such as ``at_least: 0``, makes no point and no condition.

    ``conditions`` are in order of priority: the exact ones, then the others, each in the file's order.
    """

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        define: Mapping[str, str] | None = None,
        constraints: Sequence[Constraint] = (),
        budgets: Sequence[Budget] = (),
    ) -> None:
        self.observations, self.actions = observations, actions
        self.define = {name: str(text) for name, text in (define or {}).items()}
        self.constraints = _named([as_constraint(entry) for entry in constraints], "constraint")
        self.budgets = _named([as_budget(entry) for entry in budgets], "budget")
        for name, count in Counter(entry.name for entry in (*self.constraints, *self.budgets)).items():
            if count > 1:
                raise InputError(
                    f"the name {name!r} is used {count} times. Give each constraint and budget its own."
                )
        self._parser = Parser(observations, actions, self.define)
        self.cells = self._cut_cells()
        self._resolve_constraints()
        self.limits: list[Limit] = []
        for budget in self.budgets:
            with in_entry(budget.title):
                self.limits.append(resolve_limit(budget, self._parser))
        self.costs = Costs(self.limits, self._parser)

    def _cut_cells(self) -> Cells:
        intervals = []
        for constraint in self.constraints if self.actions.continuous else ():
            with in_entry(f"{constraint.title}: action"):
                intervals.append(self.actions.interval(constraint.action))
        return Cells(self.actions, intervals)

    def _resolve_constraints(self) -> None:
        bounds, points, conditions = [], {}, {}
        for i, constraint in enumerate(self.constraints):
            with in_entry(f"{constraint.title}: action"):
                bounds.append(normalise(constraint, self.cells))
            if isinstance(constraint, Point):
                points[i] = constraint
                continue
            with in_entry(constraint.title):
                condition = resolve_condition(constraint, bounds[i], self._parser)
            if not bounds[i].vacuous:
                conditions[i] = condition
        conditions = dict(sorted(conditions.items(), key=lambda entry: not entry[1].exact))
        self.conditions: list[Condition] = list(conditions.values())
        self._tests = Program(self._parser.graph, [condition.test.root for condition in self.conditions])
        self._callables = [k for k, condition in enumerate(self.conditions) if callable(condition.when)]
        self.points: Points = expand_points(points, bounds, self._parser, self.cells.count)
        self._refuse_contradictions(bounds, np.array(list(conditions), dtype=np.int64))

    def _refuse_contradictions(self, bounds: list[Bound], positions: np.ndarray) -> None:
        def firing(states: np.ndarray) -> list[list[int]]:
            return [positions[row].tolist() for row in self.fired(states)]

        if found := find_contradiction(self.points, bounds, self.observations.dtype, firing):
            state, clash = found
            *titles, last = (self.constraints[i].title for i in clash)
            raise InputError(
                f"{', '.join(titles)} and {last} contradict each other at {self.describe_state(state)}: "
                "no softmax meets them together. Loosen a bound, or move the point."
            )

    def fired(self, flat: np.ndarray) -> np.ndarray:
        """``bool[n, k]``: which conditions hold on each flat observation."""
        if not self.conditions:
            return np.zeros((len(flat), 0), dtype=bool)
        fired = self._tests.on_arrays(flat, bool)
        for k in self._callables:
            self.conditions[k].ask_callable(flat, fired[:, k])
        return fired

    def check_info_keys(self, seen: Collection[str]) -> None:
        """Raises InputError if a cost reads an info key that looks like a misspelling of a seen one."""
        used = [fact for limit in self.limits for fact in limit.reads]
        for limit in self.limits:
            for fact in limit.reads:
                if fact not in seen and (near := misspelling_of(fact, seen, used)):
                    raise InputError(
                        f"{limit.declaration.title}: info has no key {fact!r}. Did you mean {near!r}? "
                        f"Keys seen: {', '.join(keys_in(seen))}."
                    )

    def expression(self, text: str) -> Expression:
        """Any expression of the observation, with this problem's names."""
        return self._parser.parse(text)

    def describe(self, name: str) -> str:
        """The constraint or budget of that name, in plain words."""
        for constraint in self.constraints:
            if constraint.name == name:
                return describe_constraint(constraint, self.actions)
        for limit in self.limits:
            if limit.name == name:
                return describe_limit(limit)
        known = [str(entry.name) for entry in (*self.constraints, *self.budgets)]
        raise InputError(f"no constraint or budget is called {name!r}. {hint(name, known)}")

    def describe_state(self, flat: Any) -> str:
        """A flat state, as its features' names and values."""
        pairs = zip(self.observations.names[:MAX_SHOWN], flat, strict=False)
        more = ", ..." if self.observations.size > MAX_SHOWN else ""
        return ", ".join(f"{name}={float(value) + 0:.6g}" for name, value in pairs) + more

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "observations": self.observations.to_json(),
            "actions": self.actions.to_json(),
            "define": dict(self.define),
            "constraints": [constraint.to_json() for constraint in self.constraints],
            "budgets": [budget.to_json() for budget in self.budgets],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], allow_code: bool = False, budgets: bool = True) -> Self:
        """Imports a stored callable only if ``allow_code``. With ``budgets=False`` they are left out."""
        if data.get("format") not in range(1, FORMAT + 1):
            raise InputError(
                f"the constraints are stored in format {data.get('format')!r}, and this version reads "
                f"up to format {FORMAT}. Upgrade rllib-ntk."
            )
        constraints = [as_constraint(entry) for entry in data["constraints"]]
        kept = [as_budget(entry) for entry in data["budgets"]] if budgets else []
        for entry in (*constraints, *kept):
            for key, value in entry:
                if isinstance(value, Call) and not allow_code:
                    raise InputError(
                        f"{entry.title}: {key} is the Python function {value.path!r}, and importing it runs "
                        "its module. If you trust it, pass allow_code=True."
                    )
        layouts = ObservationLayout.from_json(data["observations"]), ActionLayout.from_json(data["actions"])
        return cls(*layouts, data["define"], constraints, kept)


def _named(entries: list[D], noun: str) -> list[D]:
    return [
        entry if entry.name else entry.model_copy(update={"name": f"{noun} {number}"})
        for number, entry in enumerate(entries, start=1)
    ]
