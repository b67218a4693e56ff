"""Any supported observation as one flat vector, in the environment's own units."""

import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.spaces.parts import UNBOUNDED, Part, address, by_key, read_space


def _checked_names(names: Sequence[str] | None, size: int) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"features: {reprlib.repr(names)} is not a list of names. Write [x, x_dot, ...].")
    if len(names) != size:
        raise InputError(
            f"features: {len(names)} names for an observation of {size} entries. Name every entry in order, "
            "or name only some under define, like 'speed: obs[1]'."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"features: {name!r} is used {count} times. Give each entry its own name.")
    return tuple(str(name) for name in names)


LEAST_SIDE, MOST_CHANNELS = 7, 16


class Image(NamedTuple):
    """Where one lies in the flat vector."""

    start: int
    shape: tuple[int, ...]  # as the space has it
    channels_last: bool

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def _images(root: Part) -> list[Image]:
    """The Boxes of bytes that have a height and a width, and perhaps a few channels first or last."""
    found, start = [], 0
    for _, part in root.leaves():
        shape = (*part.shape, 1) if len(part.shape) == 2 else part.shape
        if part.kind == "box" and part.dtype == "uint8" and len(shape) == 3:
            last = shape[2] <= shape[0]
            if (
                min(shape[:2] if last else shape[1:]) >= LEAST_SIDE
                and shape[2 if last else 0] <= MOST_CHANNELS
            ):
                found.append(Image(start, shape, last))
        start += part.size
    return found


class ObservationLayout:
    """Where each number of a raw observation sits in the flat vector, with its name and bounds.

    A categorical entry holds its raw value, from ``low`` to ``low + categories - 1``.
    """

    def __init__(self, root: Part, bounds: np.ndarray, names: Sequence[str] | None = None) -> None:
        self.root = root
        self.size = root.size
        self.features = _checked_names(names, self.size)
        self.low = np.where(bounds[0] <= -UNBOUNDED, -np.inf, bounds[0])
        self.high = np.where(bounds[1] >= UNBOUNDED, np.inf, bounds[1])
        self.categories = bounds[2].astype(np.int64)
        self._coded = np.flatnonzero(self.categories)
        types = root.per_entry(lambda part: np.dtype(part.dtype).char)
        self.narrow = types == "f"  # the float32 entries
        self.whole = ~np.isin(types, list("efdg"))  # those that hold whole numbers
        self._wide_integers = self.whole & (np.maximum(-self.low, self.high) > 2**24)
        wide = (types == "d").any() or self._wide_integers.any()
        self.dtype = np.dtype(np.float64 if wide else np.float32)
        self.shape = root.shape if root.kind == "box" else None
        self.images = _images(root)
        fits_bytes = self.images and (self.whole & (self.low >= 0) & (self.high <= 255)).all()
        self.storage = np.dtype(np.uint8) if fits_bytes else self.dtype  # of a rollout's rows
        self.raw, self.first_memory = self, np.zeros(0)  # see `WithMemory`

    @classmethod
    def from_space(cls, space: Any, names: Sequence[str] | None = None) -> Self:
        root, bounds = read_space(space)
        return cls(root, bounds, by_key(root, _checked_names(names, root.size), "features", "obs") or None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.features or self.root.addresses("obs")

    def flatten(self, observation: Any) -> np.ndarray:
        """A new ``[size]`` array: environments may reuse their buffers."""
        if type(observation) is np.ndarray and observation.shape == self.shape:
            return observation.astype(self.dtype).ravel()
        return np.concatenate(self.root.arrays(observation), dtype=self.dtype, casting="unsafe")

    def stored(self, observation: Any) -> np.ndarray:
        """As `flatten`, in the type that a rollout has."""
        if self.storage != np.uint8:
            return self.flatten(observation)
        arrays = self.root.arrays(observation)
        if any(array.dtype != np.uint8 and (array.astype(np.uint8) != array).any() for array in arrays):
            raise ValueError("it must hold whole numbers from 0 to 255")
        return np.concatenate(arrays, dtype=np.uint8, casting="unsafe")

    def flatten_batch(self, observations: Any) -> np.ndarray:
        """``[n, size]`` from a user's raw observations or flat rows, checked."""
        try:
            rows = self._stack(observations)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            parts = ", ".join(f"{address(path)} of shape {part.shape}" for path, part in self.root.leaves())
            raise InputError(
                f"expected a batch of observations, each with {parts}, or flat rows of {self.size} numbers "
                f"({type(error).__name__}: {error}). Put a single observation in a list."
            ) from None
        self.check_rows(rows)
        return rows

    def _stack(self, observations: Any) -> np.ndarray:
        if isinstance(observations, Mapping):
            raise TypeError("got a mapping")
        if len(observations) == 0:
            return np.empty((0, self.size), self.dtype)
        if self.root.children and isinstance(observations[0], Mapping | tuple):
            return np.stack([self.flatten(observation) for observation in observations])
        rows = np.asarray(observations, dtype=self.dtype)
        raw = not self.root.children and (rows.shape[1:] == self.root.shape or rows[0].size == self.size == 1)
        if not raw and rows.shape[1:] != (self.size,):
            raise ValueError(f"got shape {rows.shape}")
        return rows.reshape(len(rows), self.size)

    def invalid(self, rows: np.ndarray) -> np.ndarray:
        """Marks numbers that are not finite or too long to hold, and categories that do not exist."""
        bad = ~np.isfinite(rows)
        if len(coded := self._coded):
            own = rows[..., coded]
            bad[..., coded] |= (own < self.low[coded]) | (own > self.high[coded]) | (own != np.floor(own))
        if self.dtype == np.float64:
            bad |= self._wide_integers & (abs(rows) >= 2**53)
        return bad

    def allowed(self, feature: int) -> str:
        """What an entry must be, for a message."""
        if self.categories[feature]:
            return f"a whole number from {self.low[feature]:g} to {self.high[feature]:g}"
        return "below 2^53, past which it would lose digits" if self._wide_integers[feature] else "finite"

    def check_rows(self, rows: np.ndarray) -> None:
        bad = self.invalid(rows)
        if bad.any():
            row, i = np.argwhere(bad)[0].tolist()
            raise InputError(
                f"{self.names[i]} is {rows[row, i]:g} in observation {row}; it must be {self.allowed(i)}."
            )

    def unflatten(self, row: Any) -> Any:
        return self.root.build(np.asarray(row)[: self.root.size])

    def to_json(self) -> dict[str, Any]:
        return {
            "root": self.root.to_json(),
            "features": list(self.features) or None,
            "low": np.maximum(self.low, -UNBOUNDED).tolist(),  # JSON has no infinity
            "high": np.minimum(self.high, UNBOUNDED).tolist(),
            "categories": self.categories.tolist(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        bounds = np.array([data["low"], data["high"], data["categories"]], dtype=np.float64)
        return cls(Part.from_json(data["root"]), bounds, data["features"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObservationLayout) and self.to_json() == other.to_json()


class WithMemory(ObservationLayout):
    """An observation's features, followed by what the constraints remember of the episode, all in float64."""

    def __init__(self, raw: ObservationLayout, names: Sequence[str], ranges: np.ndarray) -> None:
        """`ranges` has three rows: each remembered number's least and greatest value, and its first."""
        vars(self).update(vars(raw))
        self.raw, self.first_memory, self.size, self.dtype = (
            raw,
            ranges[2],
            raw.size + len(names),
            np.dtype(np.float64),
        )
        self.names, self.storage = (*raw.names, *names), self.dtype
        self.low, self.high = np.append(raw.low, ranges[0]), np.append(raw.high, ranges[1])
        for name in "categories", "narrow", "whole", "_wide_integers":
            setattr(self, name, np.pad(getattr(raw, name), (0, len(names))))

    def flatten_batch(self, observations: Any) -> np.ndarray:
        """Raw observations get the memory of an episode's first step. Flat rows may bring their own."""
        if isinstance(observations, np.ndarray) and observations.shape[1:] == (self.size,):
            self.check_rows(observations)
            return observations.astype(np.float64)
        rows = self.raw.flatten_batch(observations)
        return np.hstack([rows, np.tile(self.first_memory, (len(rows), 1))])
