"""Any supported action as one flat vector of parts, with their names."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from rllib_ntk.errors import InputError, hint
from rllib_ntk.spaces.parts import UNBOUNDED, Part, Path, by_key, read_space

MAX_VALUES = 100_000  # of all the discrete parts together

type Selection = dict[int, np.ndarray]
"""A set of actions. For some parts: which values a discrete one may take, or the two ends of a continuous one."""


class ActionLayout:
    """Each part is one number: categorical, or ordered (an entry of a Box, whole or continuous).

    The network has one output for each ordered part, followed by one for each option of the categorical ones.
    `names` maps a name to actions if the space is one Discrete, and otherwise to one part.
    """

    def __init__(self, root: Part, bounds: np.ndarray, names: Any = None) -> None:
        self.root, self.parts, self.single = root, root.size, root.kind == "discrete"
        self.low = np.where(bounds[0] <= -UNBOUNDED, -np.inf, bounds[0])
        self.high = np.where(bounds[1] >= UNBOUNDED, np.inf, bounds[1])
        self.types = root.per_entry(lambda part: np.dtype(part.dtype).char)
        self.whole, self.is_ordered = (
            ~np.isin(self.types, list("efdg")),
            root.per_entry(lambda part: part.kind == "box"),
        )
        self._narrow = [(kind, self.types == kind) for kind in "ef" if kind in self.types]
        counts = np.where(self.whole, self.high - self.low + 1, 0)
        if counts.sum() > MAX_VALUES:
            raise InputError(
                f"env: the discrete parts of its action take {counts.sum():,.0f} values in all, and the limit is "
                f"{MAX_VALUES:,}. Bound them more tightly, or make them a Box of floats."
            )
        self.counts, self.continuous = counts.astype(int), not self.whole.any()
        self.ordered, self.options = int(self.is_ordered.sum()), int(self.counts[~self.is_ordered].sum())
        self.size, self.start = self.ordered + self.options, int(self.low[0]) if self.single else 0
        options = self.counts * ~self.is_ordered
        self.outputs = np.where(
            self.is_ordered, self.is_ordered.cumsum() - 1, self.ordered + options.cumsum() - options
        )
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.half_width = np.where(high > low, (high - low) / 2, 1)
        self.centre = np.clip((low + high) / 2, self.low, self.high)
        if not isinstance(names, Mapping):
            listed = tuple(() if names is None else names)
            listed = by_key(root, listed, "actions", "action") if len(listed) == self.parts else listed
            names = {name: self.start + i for i, name in enumerate(listed)}
        self.names = {str(name): self._named_values(name, values) for name, values in names.items()}

    @classmethod
    def from_space(cls, space: Any, names: Mapping[str, Any] | Sequence[str] | None = None) -> Self:
        return cls(*read_space(space, "action"), names)

    def rounded(self, actions: Any, xp: Any = np) -> Any:
        """[n, parts] in float64: as the environment will see them, inside its bounds and at its precision."""
        actions = xp.minimum(xp.maximum(actions, self.low), self.high)
        if xp is not np:
            return xp.where(self.types == "f", actions.to(xp.float32).to(xp.float64), actions)
        for kind, own in self._narrow:
            actions = np.where(own, actions.astype(kind), actions)
        return actions

    def for_env(self, actions: np.ndarray) -> Sequence[Any]:
        """Each of `actions` [n, parts], ready for `env.step`."""
        if self.single:
            return actions[:, 0].astype(int).tolist()
        if not self.root.children:
            return [
                array[0, ...] for array in actions.astype(self.root.dtype).reshape(-1, 1, *self.root.shape)
            ]
        return [self.root.build(row) for row in actions]

    def flattened(self, actions: Sequence[Any]) -> np.ndarray:
        """The inverse of `for_env`."""
        rows = (
            [np.concatenate(self.root.arrays(action)) for action in actions]
            if self.root.children
            else actions
        )
        return np.array(rows, np.float64).reshape(-1, self.parts)

    def split(self, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A head's draws, as their ordered parts in half-widths and the options that the categorical ones took."""
        if self.single:
            return np.zeros((len(drawn), 0)), drawn[:, None]
        scaled = (drawn.clip(self.low, self.high) - self.centre) / self.half_width
        options = (drawn - self.low + self.outputs - self.ordered)[:, ~self.is_ordered]
        return scaled[:, self.is_ordered], options.astype(int)

    def _named_values(self, name: str, values: Any) -> tuple[int, ...]:
        listed = list(values) if isinstance(values, list | tuple | range | set | np.ndarray) else [values]
        noun = "an action, or a list of actions," if self.single else "one dimension"
        whole = all(isinstance(value, Integral) and not isinstance(value, bool) for value in listed)
        if not (
            listed
            and whole
            and all(value in self._range for value in listed)
            and (self.single or len(listed) == 1)
        ):
            raise InputError(
                f"actions: {name}: {values!r} must be {noun} from {self._range[0]} to {self._range[-1]}."
            )
        return tuple(sorted({int(value) for value in listed}))

    @property
    def _range(self) -> range:
        return range(self.start, self.start + (self.size if self.single else self.parts))

    def values(self, entry: int | str) -> tuple[int, ...]:
        """The actions of a Discrete, or else the one part, that a name, a number or an address stands for."""
        noun, span = "action" if self.single else "action dimension", f"{self._range[0]} to {self._range[-1]}"
        if entry in self.names:
            return self.names[str(entry)]
        if (
            not self.single
            and (path := _path(str(entry)))
            and (len(path) > 1 or path[0] in dict(self.root.children))
        ):
            return (self.root.locate(path, "action"),)
        try:
            value = int(entry)
        except ValueError:
            known = [*self.names, *(key for key, _ in self.root.children if isinstance(key, str))]
            fix = hint(str(entry), known) if known else f"Write {span}, or name it under actions."
            raise InputError(f"unknown {noun} {entry!r}. {fix}") from None
        if value not in self._range:
            raise InputError(f"there is no {noun} {value}. The environment has {span}.")
        return (value,)

    def locate(self, path: Path) -> int:
        """The part that an expression calls `action` followed by `path`."""
        if path in ((), (0,)) and self.parts == 1:
            return 0
        if self.single:
            raise InputError("a Discrete action has no parts. Write 'action == NAME'.")
        if not path:
            raise InputError(
                f"the action has {self.parts} dimensions. Write one, as in {self.root.addresses('action')[0]}."
            )
        return self.values(path[0])[0] if len(path) == 1 else self.root.locate(path, "action")

    def label(self, index: int) -> str:
        """The name of a Discrete's action, or else of a part, at a position counted from 0."""
        value = self.start + int(index)
        named = next((name for name, values in self.names.items() if values == (value,)), None)
        return named or (str(value) if self.single else self.root.addresses("action")[value])

    def select(self, action: Any) -> Selection:
        """What a declaration's `action` says. Of an interval, an end at or past a bound of the space is infinite."""
        if self.single:
            if isinstance(action, Mapping):
                raise InputError(
                    "an interval needs a Box action space. Write a name, a number or a list of them."
                )
            values = [
                value
                for entry in (action if isinstance(action, list) else [action])
                for value in self.values(entry)
            ]
            return {0: np.isin(self._range, values)}
        if not isinstance(action, Mapping):
            example = "{0: [0.2, null]}" if self.continuous else "{0: [0, 1]}, for its part 0"
            raise InputError(
                f"{action!r} is not an interval, and the action space is no Discrete. Write {example}."
            )
        selection: Selection = {}
        for key, given in action.items():
            if (part := self.values(key)[0]) in selection:
                raise InputError(f"{key!r} names {self.label(part)} again. Give it once.")
            selection[part] = self._choice(part, given) if self.whole[part] else self._interval(part, given)
        return selection

    def is_interval(self, part: int, given: Sequence[Any]) -> bool:
        """Two numbers are the ends of an interval on an ordered part, and two values on a categorical one."""
        return len(given) == 2 and (None in given or bool(self.is_ordered[part]))

    def _choice(self, part: int, given: Sequence[Any]) -> np.ndarray:
        values = np.arange(self.low[part], self.high[part] + 1)
        if self.is_interval(part, given):
            chosen = (values >= (-np.inf if given[0] is None else given[0])) & (
                values <= (np.inf if given[1] is None else given[1])
            )
        else:
            chosen = np.isin(values, given) & np.isin(given, values).all()
        if not chosen.any():
            shown = ", ".join("null" if value is None else f"{value:g}" for value in dict.fromkeys(given))
            raise InputError(
                f"[{shown}] does not fit {self.label(part)}, a whole number from {values[0]:g} to {values[-1]:g}."
            )
        return chosen

    def _interval(self, part: int, given: Sequence[Any]) -> np.ndarray:
        ends = np.array(
            [self._unclipped(part, end, far) for end, far in zip(given, (-np.inf, np.inf), strict=False)]
        )
        if len(given) != 2 or ends[0] >= ends[1]:
            raise InputError(
                f"{list(given)} holds no stretch of {self.label(part)}, which spans {self.low[part]:g} "
                f"to {self.high[part]:g}. Give [low, high], of some width, inside that."
            )
        return ends

    def _unclipped(self, part: int, end: float | None, open_end: float) -> float:
        if end is None:
            return open_end
        # The bounds are rounded to the space's dtype, so the user's end must be too before they compare.
        with np.errstate(over="ignore"):
            rounded = float(np.array(end).astype(self.types[part]))
        return -np.inf if rounded <= self.low[part] else np.inf if rounded >= self.high[part] else end

    def to_json(self) -> dict[str, Any]:
        return {
            "root": self.root.to_json(),
            "bounds": np.clip([self.low, self.high], -UNBOUNDED, UNBOUNDED).tolist(),
            "names": {name: list(values) for name, values in self.names.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        if "root" in data:
            return cls(Part.from_json(data["root"]), np.array(data["bounds"]), data["names"])
        if data["bounds"]:  # format 1 had one Discrete or one vector
            return cls(Part("box", (data["size"],), data["dtype"]), np.array(data["bounds"]), data["names"])
        ends = data["start"] + np.array([[0.0], [data["size"] - 1]])
        return cls(Part("discrete", (), data["dtype"]), ends, data["names"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionLayout) and self.to_json() == other.to_json()


def _path(text: str) -> Path:
    """`arm.joints[1, 0]` as ("arm", "joints", 1, 0)."""
    steps = re.findall(r"[^.\[\],'\s]+", text.removeprefix("action.").removeprefix("action["))
    return tuple(int(step) if step.isdecimal() else step for step in steps)
