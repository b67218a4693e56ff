"""The action space and its names."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from rllib_ntk.errors import InputError, hint
from rllib_ntk.spaces.observations import UNBOUNDED


class ActionLayout:
    """A Discrete or one-dimensional Box action space.

    ``names`` maps a name to action values (Discrete) or to one dimension (Box).
    """

    def __init__(
        self, size: int, start: int = 0, bounds: Any = None, dtype: str = "int64", names: Any = None
    ) -> None:
        self.size, self.start, self.dtype = size, start, np.dtype(dtype)
        self.continuous = bounds is not None
        low, high = np.array([[start], [start + size - 1]] if bounds is None else bounds, dtype=np.float64)
        self.low = np.where(low <= -UNBOUNDED, -np.inf, low)
        self.high = np.where(high >= UNBOUNDED, np.inf, high)
        self.ordered, self.options = (size, 0) if self.continuous else (0, size)
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.half_width = np.where(high > low, (high - low) / 2, 1)
        self.centre = np.clip((low + high) / 2, self.low, self.high)
        if not isinstance(names, Mapping):
            names = {name: start + i for i, name in enumerate(() if names is None else names)}
        self.names = {str(name): self._named_values(name, values) for name, values in names.items()}

    @classmethod
    def from_space(cls, space: Any, names: Mapping[str, Any] | Sequence[str] | None = None) -> Self:
        from gymnasium import spaces

        if isinstance(space, spaces.Discrete):
            return cls(int(space.n), int(space.start), names=names)
        if isinstance(space, spaces.Box) and len(space.shape) == 1 and space.low.dtype.kind == "f":
            return cls(space.shape[0], 0, (space.low, space.high), str(space.dtype), names)
        raise InputError(
            f"the action space {space} is not supported. Wrap the environment so that it takes "
            "a Discrete, or a one-dimensional Box of floats."
        )

    def split(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drawn actions as their ordered parts in half-widths, and the options that the categorical ones took."""
        if self.continuous:
            return (actions.clip(self.low, self.high) - self.centre) / self.half_width, np.zeros(
                (len(actions), 0), int
            )
        return np.zeros((len(actions), 0)), actions[:, None]

    def _named_values(self, name: str, values: Any) -> tuple[int, ...]:
        listed = list(values) if isinstance(values, list | tuple | range | set | np.ndarray) else [values]
        noun = "one dimension" if self.continuous else "an action, or a list of actions,"
        whole = all(isinstance(value, Integral) and not isinstance(value, bool) for value in listed)
        inside = whole and all(0 <= value - self.start < self.size for value in listed)
        if not listed or not inside or (self.continuous and len(listed) > 1):
            raise InputError(f"actions: {name}: {values!r} must be {noun} from {self._range()}.")
        return tuple(sorted({int(value) for value in listed}))

    def _range(self) -> str:
        return f"{self.start} to {self.start + self.size - 1}"

    def values(self, entry: int | str) -> tuple[int, ...]:
        """The actions (Discrete) or the dimension (Box) that a name or a number stands for."""
        noun = "action dimension" if self.continuous else "action"
        if entry in self.names:
            return self.names[str(entry)]
        try:
            value = int(entry)
        except ValueError:
            fix = (
                hint(str(entry), self.names)
                if self.names
                else f"Write {self._range()}, or name it under actions."
            )
            raise InputError(f"unknown {noun} {entry!r}. {fix}") from None
        if not 0 <= value - self.start < self.size:
            raise InputError(f"there is no {noun} {value}. The environment has {self._range()}.")
        return (value,)

    def label(self, index: int) -> str:
        """The name of the action (Discrete) or the dimension (Box) at a position counted from 0."""
        value = self.start + int(index)
        unnamed = f"action[{value}]" if self.continuous else str(value)
        return next((name for name, values in self.names.items() if values == (value,)), unnamed)

    def interval(self, action: Any) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a declared Box interval, before clipping: an end at a bound is infinite."""
        if not isinstance(action, Mapping):
            raise InputError(
                f"{action!r} is not an interval, and the action space is a Box. Write {{0: [0.2, null]}}."
            )
        low, high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for key, (lower, upper) in action.items():
            (i,) = self.values(key)
            low[i] = max(low[i], self._unclipped(i, lower, -np.inf))
            high[i] = min(high[i], self._unclipped(i, upper, np.inf))
            if low[i] >= high[i]:
                raise InputError(
                    f"[{lower}, {upper}] holds no stretch of {self.label(i)}, which spans {self.low[i]:g} "
                    f"to {self.high[i]:g}. Give an interval of some width inside that."
                )
        return low, high

    def _unclipped(self, i: int, end: float | None, open_end: float) -> float:
        if end is None:
            return open_end
        # The bounds are rounded to the space's dtype, so the user's end must be too before they compare.
        with np.errstate(over="ignore"):
            rounded = float(self.dtype.type(end))
        return -np.inf if rounded <= self.low[i] else np.inf if rounded >= self.high[i] else end

    def to_json(self) -> dict[str, Any]:
        bounds = np.clip([self.low, self.high], -UNBOUNDED, UNBOUNDED).tolist() if self.continuous else None
        names = {name: list(values) for name, values in self.names.items()}
        return {
            "size": self.size,
            "start": self.start,
            "bounds": bounds,
            "dtype": str(self.dtype),
            "names": names,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionLayout) and self.to_json() == other.to_json()
