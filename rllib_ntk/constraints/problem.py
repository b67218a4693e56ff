"""All that a user declared, checked against one environment's spaces and ready to compute with."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from rllib_ntk.constraints.action_mask import ActionMask
from rllib_ntk.constraints.bounds import Bound, normalise
from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.cells import FEW, Cells
from rllib_ntk.constraints.clauses import Choice, Inequality, clauses_of, node_of_mask
from rllib_ntk.constraints.conditions import Condition, resolve_condition
from rllib_ntk.constraints.costs import Costs, Steps
from rllib_ntk.constraints.declarations import (
    ActionBound,
    Budget,
    Constraint,
    Declaration,
    Point,
    Require,
    as_budget,
    as_constraint,
)
from rllib_ntk.constraints.info import keys_in, misspelling_of
from rllib_ntk.constraints.limits import Limit, resolve_limit
from rllib_ntk.constraints.monitors import Monitors, span_of
from rllib_ntk.constraints.points import Points, expand_points, find_contradiction
from rllib_ntk.constraints.requirements import Requirements
from rllib_ntk.constraints.wording import describe_constraint, describe_limit
from rllib_ntk.errors import InputError, hint, in_entry
from rllib_ntk.expressions.convexity import Calculus
from rllib_ntk.expressions.expression import Expression, Program
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.parser import Parser
from rllib_ntk.spaces.actions import ActionLayout, Selection
from rllib_ntk.spaces.observations import ObservationLayout

__all__ = ["Condition", "Limit", "Points", "Problem", "Steps"]

FORMAT = 2
MAX_SHOWN = 40  # features of one state
MASK = "action_mask"  # its name among the verdicts


class Problem:
    """Constraints and budgets resolved to ``points``, ``conditions``, ``requirements`` and ``limits``.

    Every bound reads "at least" or "equals": at most c on a set is at least 1 − c on the other cells.
    A bound that every policy meets, such as ``at_least: 0``, makes no point and no condition.

    ``conditions`` are in order of priority: the exact ones, then the others, each in the file's order.
    ``observations`` ends with what the constraints' ``monitors`` remember.
    """

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        define: Mapping[str, str] | None = None,
        constraints: Sequence[Constraint] = (),
        budgets: Sequence[Budget] = (),
        action_mask: str | None = None,
    ) -> None:
        self.actions, self.define = actions, {name: str(text) for name, text in (define or {}).items()}
        self.constraints = _named([as_constraint(entry) for entry in constraints], "constraint")
        self.budgets = _named([as_budget(entry) for entry in budgets], "budget")
        self.mask = ActionMask(action_mask, observations, actions) if action_mask else None
        names = [entry.name for entry in (*self.constraints, *self.budgets)] + [MASK] * bool(self.mask)
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(
                    f"the name {name!r} is used {count} times. Give each constraint and budget its own."
                )
        self._parser = Parser(observations, actions, self.define)
        self.monitors = self._monitors()
        self.observations = self._parser.observations
        self._resolve_constraints()
        self.counted = self.requirements.names + [MASK] * bool(self.mask)  # their breaches, on every step
        self.limits: list[Limit] = []
        of_costs = Parser(observations, actions, self.define)  # in a budget, monitors are no features
        for budget in self.budgets:
            with in_entry(budget.title):
                self.limits.append(resolve_limit(budget, of_costs))
        self.costs = Costs(self.limits, of_costs)

    def _monitors(self) -> Monitors:
        roots = []
        for entry in self.constraints:
            for text in (getattr(entry, key, None) for key in ("when", "require")):
                with suppress(InputError):  # it is raised again below, with its constraint's name
                    roots += [self._parser.parse(text, step=True).root] if isinstance(text, str) else []
        if monitors := Monitors(self._parser, roots):
            monitors.become_features()
        return monitors

    def _resolve_constraints(self) -> None:
        parser = self._parser
        continuous = set(np.flatnonzero(~self.actions.whole).tolist())
        calculus, clauses, sets = Calculus(parser.graph, continuous, partial(span_of, parser)), [], []
        for rank, entry in enumerate(self.constraints):
            with in_entry(entry.title):
                if isinstance(entry, Require):
                    clauses += self._clauses(calculus, rank, entry)
                    continue
                with in_entry("action"):
                    sets += [(rank, entry, *each) for each in self._selections(entry)]
        couplings = [each.parts for each in clauses if isinstance(each, Choice)]
        self.cells = Cells(self.actions, [selection for *_, selection in sets], couplings)
        points, bounds, found = {}, {}, []
        for rank, entry, name, selection in sets:
            with in_entry(f"{entry.title}: action"):
                bound = normalise(entry, selection, self.cells)
            if isinstance(entry, Point):
                points[rank], bounds[rank] = entry, bound
                continue
            with in_entry(entry.title):
                condition = resolve_condition(entry, name, bound, parser)
            found += [] if bound.vacuous else [(condition, rank, selection)]
        found.sort(key=lambda each: not each[0].exact)
        self.conditions: list[Condition] = [condition for condition, *_ in found]
        required = frozenset().union(*(each.parts for each in clauses))
        for index, (condition, rank, selection) in enumerate(found):
            if condition.exact and not required.isdisjoint(selection):
                with in_entry(
                    f"{condition.declaration.title}: it shares a part of the action with a `require`"
                ):
                    fires = parser.graph.add(Node("fired", value=index, truth=True))
                    clauses += clauses_of(
                        calculus, rank, node_of_mask(calculus, self.cells, selection, condition), fires
                    )
        requires = {
            rank: str(entry.name) for rank, entry in enumerate(self.constraints) if entry.kind == "require"
        }
        self.requirements = Requirements(
            parser.graph, self.cells, sorted(clauses, key=lambda each: each.rank), requires
        )
        self._tests = Program(parser.graph, [condition.test.root for condition in self.conditions])
        self._callables = [k for k, condition in enumerate(self.conditions) if callable(condition.when)]
        self.points: Points = expand_points(points, bounds, parser, self.cells.count)
        self._refuse_contradictions(bounds, [rank for _, rank, _ in found])

    def _clauses(self, calculus: Calculus, rank: int, entry: Require) -> list[Choice | Inequality]:
        with in_entry("when"):
            when = None if entry.when is None else self._parser.parse(entry.when, True, action=True).root
        with in_entry("require"):
            root = self._parser.parse(entry.require, True, action=True).root
            if not calculus.parts(root):
                raise InputError(
                    "it does not read `action`, so no choice can meet it. Write a budget with stay_in."
                )
            return clauses_of(calculus, rank, root, when)

    def _selections(self, entry: ActionBound) -> list[tuple[str, Selection]]:
        """A mask on many parts at once is a mask on each, and need not couple them."""
        selection, counts = self.actions.select(entry.action), self.actions.counts
        narrow = {
            i: own for i, own in selection.items() if not (own.all() if counts[i] else np.isinf(own).all())
        }
        cells = np.prod([counts[i] or 1 + np.isfinite(own).sum() for i, own in narrow.items()], dtype=float)
        if entry.at_most is not None or entry.bound[1] < 1 or len(narrow) < 2 or cells <= FEW:
            return [(str(entry.name), narrow)]
        return [(f"{entry.name} ({self.actions.label(part)})", {part: own}) for part, own in narrow.items()]

    def _refuse_contradictions(self, of_points: dict[int, Bound], ranks: list[int]) -> None:
        count = len(self.constraints)

        def firing(states: np.ndarray) -> list[list[int]]:
            return [(count + np.flatnonzero(row)).tolist() for row in self.fired(states)]

        bounds = of_points | dict(enumerate(self.conditions, count))
        if found := find_contradiction(self.points, bounds, self.observations.dtype, firing):
            state, clash = found
            positions = sorted(i if i < count else ranks[i - count] for i in clash)
            *titles, last = (self.constraints[i].title for i in positions)
            raise InputError(
                f"{', '.join(titles)} and {last} contradict each other at {self.describe_state(state)}: "
                "no softmax meets them together. Loosen a bound, or move the point."
            )

    def remembered(self, flat: Any, actions: Any, xp: Any = np) -> Any:
        """[n, monitors]: the memory for the next step, after `actions` [n, parts] were taken at `flat`."""
        held = flat[:, self.observations.raw.size : self.observations.size]
        return self.monitors.after(held, flat, lambda node: actions[:, node.value], xp)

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
        if self.mask and name == MASK:
            return f"Take only the actions that {self.mask.source} allows."
        for constraint in self.constraints:
            if constraint.name == name:
                return describe_constraint(constraint, self.actions)
        for condition in self.conditions:
            if condition.name == name:
                return describe_constraint(condition.declaration, self.actions)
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
            "observations": self.observations.raw.to_json(),
            "actions": self.actions.to_json(),
            "action_mask": self.mask and self.mask.source,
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
        return cls(*layouts, data["define"], constraints, kept, data.get("action_mask"))


def _named[D: Declaration](entries: list[D], noun: str) -> list[D]:
    return [
        entry if entry.name else entry.model_copy(update={"name": f"{noun} {number}"})
        for number, entry in enumerate(entries, start=1)
    ]
