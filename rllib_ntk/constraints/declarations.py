"""Constraints and budgets as the user writes them, before any environment is known."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from rllib_ntk.constraints.callables import import_path
from rllib_ntk.constraints.fields import (
    Action,
    At,
    Formula,
    Name,
    Number,
    Probability,
    Text,
    Within,
    probability,
)
from rllib_ntk.errors import InputError, hint, in_entry

EPISODE_COLUMNS = ("episode", "env_steps", "return", "length", "outcome")


class Declaration(BaseModel):
    """What they all share: an optional name, and errors that quote it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Name | None = None

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        try:
            super().__init__(name=name, **keys)
        except ValidationError as error:
            title = self.kind if name is None else f"{self.kind} {str(name)!r}"
            raise InputError(f"{title}: {self._explain(error)}") from None

    @property
    def kind(self) -> str:
        """``point``, ``region``, ``rule``, ``require`` or ``budget``."""
        return type(self).__name__.lower()

    @property
    def title(self) -> str:
        """How messages name it: ``rule 'lean'``."""
        return self.kind if self.name is None else f"{self.kind} {self.name!r}"

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        # A misspelt key also leaves the right one missing, and the misspelling is the cause.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        key = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] == "extra_forbidden":
            return f"unknown key {key!r}. {hint(key, cls.model_fields)}"
        if first["type"] == "missing":
            return f"the key {key!r} is missing. Add it."
        reason = first.get("ctx", {}).get("error") or f"{first['msg']}, not {first['input']!r}."
        return f"{key}: {reason}" if key else str(reason)

    def _only_one_of(self, *keys: str) -> str:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            fix = " For a range, write two entries." if given == ["at_least", "at_most"] else ""
            raise InputError(f"give exactly one of {', '.join(keys)}; found {found}.{fix}")
        return given[0]

    def to_json(self) -> dict[str, Any]:
        """The entry as a file holds it. A callable that has no import path raises InputError."""
        for key, value in self:
            if callable(value):
                with in_entry(f"{self.title}: {key}"):
                    import_path(value)
        return self.model_dump(mode="json", exclude_none=True)


class ActionBound(Declaration):
    """A bound on the summed probability of a set of actions."""

    action: Action
    at_least: Probability | None = None
    at_most: Probability | None = None
    equals: Probability | None = None

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        self._only_one_of("at_least", "at_most", "equals")
        return self

    @property
    def bound(self) -> tuple[str, float]:
        """The key that was given, and its value."""
        key = self._only_one_of("at_least", "at_most", "equals")
        return key, getattr(self, key)

    @property
    def is_upper(self) -> bool:
        """Whether it asks for less of its actions, and so for more of the others."""
        return self.at_most is not None or self.equals == 0


class Point(ActionBound):
    """A bound at single states. Lists in ``at`` make a grid, and features left out are 0."""

    at: At

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        super().__init__(name=name, **keys)

    @model_validator(mode="after")
    def _is_reachable(self) -> Self:
        key, value = self.bound
        if (key, value) in {("at_least", 1), ("at_most", 0), ("equals", 0), ("equals", 1)}:
            raise InputError(
                f"{key}: no softmax reaches a probability of {value:g}. Write {abs(value - 0.001):g}, "
                "or use a rule or a region, where it is an exact mask."
            )
        return self


class Region(ActionBound):
    """A bound on a box of states, optionally cut by ``when``. Features left out span their whole range."""

    within: Within
    when: Formula | None = None

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        super().__init__(name=name, **keys)


class Rule(ActionBound):
    """A bound on every visited state where ``when`` holds. A callable gets one raw observation."""

    when: Formula

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        super().__init__(name=name, **keys)


class Require(Declaration):
    """A condition on the state and `action` that holds on every step, or on those where `when` does."""

    require: Text
    when: Text | None = None

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        super().__init__(name=name, **keys)


class Budget(Declaration):
    """A limit on the mean over episodes of a cost, or the probability to ``stay_in`` a set throughout.

    A callable cost gets ``(observation, action, reward, terminated, info)``; a callable ``stay_in`` gets
    the observation. Either way the observation is the one the step reached. ``worst`` is the most that one
    episode can cost, as ``over`` measures it; with ``at_least``, the least.
    """

    cost: Formula | None = None
    stay_in: Formula | None = None
    at_most: Number | None = None
    at_least: Number | None = None
    probability: Probability | None = None
    over: Literal["sum", "mean", "discounted"] = "sum"
    gamma: Number | None = None
    worst: Number | None = None

    def __init__(self, name: str | None = None, **keys: Any) -> None:
        super().__init__(name=name, **keys)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.name in EPISODE_COLUMNS:
            raise InputError(f"name: {self.name!r} is already a column of episodes.csv. Choose another name.")
        if self.gamma is not None and self.over != "discounted":
            raise InputError("gamma applies only with 'over: discounted'. Add that, or remove gamma.")
        if self.gamma is not None and not 0 < self.gamma <= 1:
            raise InputError(f"gamma: {self.gamma:g} is not above 0 and at most 1. Write one like 0.99.")
        if self._only_one_of("cost", "stay_in") == "cost":
            if self.probability is not None:
                raise InputError("probability goes with stay_in. A cost takes at_most or at_least.")
            sense = self._only_one_of("at_least", "at_most")
            limit, extreme = getattr(self, sense), "most" if sense == "at_most" else "least"
            if self.worst is not None and (self.worst < limit if sense == "at_most" else self.worst > limit):
                raise InputError(
                    f"worst: {self.worst:g} is inside the limit of {limit:g}, so no episode could break it. "
                    f"Give the {extreme} that one whole episode can cost."
                )
        else:
            if self.at_most is not None or self.over != "sum" or self.worst is not None:
                raise InputError(
                    "stay_in takes only a probability, like 'at_least: 0.99'; no at_most, over or worst."
                )
            probability(getattr(self, self._only_one_of("at_least", "probability")))
        return self


def as_constraint(entry: Any) -> Point | Region | Rule | Require:
    """A declaration, or the one that a mapping's ``require``, ``at``, ``within`` or ``when`` key chooses."""
    if isinstance(entry, Point | Region | Rule | Require):
        return entry
    if isinstance(entry, Budget):
        raise InputError(f"budget {entry.name!r} is listed under constraints. Move it to budgets.")
    keys = _keys_of(entry, "constraint", "when, action and at_least")
    title = f"constraint {str(keys['name'])!r}" if "name" in keys else "constraint"
    if "at" in keys and ("within" in keys or "when" in keys):
        raise InputError(
            f"{title}: 'at' names single states, so it cannot go with 'within' or 'when'. Keep one."
        )
    for key, kind in (("require", Require), ("at", Point), ("within", Region), ("when", Rule)):
        if key in keys:
            return kind(**keys)
    if "cost" in keys or "stay_in" in keys:
        raise InputError(f"{title} has a cost, so it is a budget. Move it to budgets.")
    known = [*Region.model_fields, "at", "require"]
    for key in keys:
        if key not in known:
            raise InputError(f"{title}: unknown key {key!r}. {hint(key, known)}")
    raise InputError(
        f"{title}: say where it holds, with 'at' (points), 'within' (a region) or 'when' (a rule); or write 'require'."
    )


def as_budget(entry: Any) -> Budget:
    """A `Budget`, from one or from a mapping of its keys."""
    if isinstance(entry, ActionBound | Require):
        raise InputError(f"{entry.kind} {entry.name!r} is listed under budgets. Move it to constraints.")
    return entry if isinstance(entry, Budget) else Budget(**_keys_of(entry, "budget", "cost and at_most"))


def _keys_of(entry: Any, kind: str, example: str) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise InputError(f"a {kind} is a mapping with keys like {example}, not {entry!r}.")
    if "self" in entry:
        raise InputError(f"{kind}: unknown key 'self'. Remove it.")
    return {str(key): value for key, value in entry.items()}


Constraint = Annotated[Point | Region | Rule | Require, BeforeValidator(as_constraint)]
