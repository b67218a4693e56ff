"""Any supported observation as one flat vector, in the environment's own units."""

import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rllib_ntk.errors import InputError, hint

UNBOUNDED = 1e30  # environments write "no bound" as the largest float32
Path = tuple[int | str, ...]


@dataclass(frozen=True)
class Part:
    """One array of an observation, or a Dict or Tuple of parts."""

    kind: str  # "box", "discrete", "multi", "dict" or "tuple"
    shape: tuple[int, ...] = ()
    dtype: str = ""
    children: tuple[tuple[int | str, "Part"], ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(child.size for _, child in self.children) if self.children else math.prod(self.shape)

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Part"]]:
        if not self.children:
            yield path, self
        for key, child in self.children:
            yield from child.leaves((*path, key))

    def arrays(self, observation: Any, path: Path = ()) -> list[np.ndarray]:
        """Its leaves, flat. Raises ValueError for another shape: reshaping would move entries to other names."""
        if self.children:
            try:
                parts = [(child, observation[key], (*path, key)) for key, child in self.children]
            except (KeyError, IndexError, TypeError):
                keys = [key for key, _ in self.children]
                raise ValueError(
                    f"{address(path)} is {reprlib.repr(observation)}, without the parts {keys}"
                ) from None
            return [array for child, part, inner in parts for array in child.arrays(part, inner)]
        array = np.asarray(observation, np.float32 if self.dtype == "float32" else None)
        if array.shape != self.shape and not array.size == self.size == 1:
            raise ValueError(f"{address(path)} has shape {array.shape}, where its space says {self.shape}")
        return [array.reshape(self.size)]

    def build(self, row: np.ndarray) -> Any:
        if not self.children:
            return int(row[0]) if self.kind == "discrete" else row.reshape(self.shape).astype(self.dtype)
        pieces = np.split(row, np.cumsum([child.size for _, child in self.children])[:-1])
        built = {key: child.build(piece) for (key, child), piece in zip(self.children, pieces, strict=True)}
        return built if self.kind == "dict" else tuple(built.values())

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        children = tuple((key, cls.from_json(child)) for key, child in data["children"])
        return cls(data["kind"], tuple(data["shape"]), data["dtype"], children)

    def to_json(self) -> dict[str, Any]:
        children = [[key, child.to_json()] for key, child in self.children]
        return asdict(self) | {"shape": list(self.shape), "children": children}


def _read_space(space: Any) -> tuple[Part, np.ndarray]:
    """The part, and three rows: each entry's low, high and number of categories."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        keyed = isinstance(space, spaces.Dict)
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        read = {key: _read_space(child) for key, child in items}
        children = tuple((key, part) for key, (part, _) in read.items())
        return Part("dict" if keyed else "tuple", children=children), np.hstack([b for _, b in read.values()])
    rows: tuple[Any, Any, Any]
    if isinstance(space, spaces.Box):
        kind, rows = "box", (space.low, space.high, 0)
    elif isinstance(space, spaces.Discrete):
        kind, rows = "discrete", (space.start, int(space.start) + int(space.n) - 1, space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, rows = "multi", (space.start, np.add(space.start, space.nvec) - 1, space.nvec)
    elif isinstance(space, spaces.MultiBinary):
        kind, rows = "multi", (0, 1, 2)
    else:
        raise InputError(
            f"the observation space {space} has no fixed vector form. Wrap the environment so that it gives "
            "a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of these."
        )
    shape = tuple(int(n) for n in space.shape or ())
    bounds = np.array([np.broadcast_to(row, shape).ravel() for row in rows], dtype=np.float64)
    return Part(kind, shape, str(space.dtype)), bounds


def address(path: Path, index: tuple[int, ...] = ()) -> str:
    """An entry as an expression writes it: ``obs.key[1, 0]``."""
    steps = (f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path)
    return "obs" + "".join(steps) + (f"[{', '.join(map(str, index))}]" if index else "")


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


def _by_key(root: Part, names: tuple[str, ...]) -> tuple[str, ...]:
    """Gymnasium sorts a Dict's keys. So a name that is a key, or starts with one and `_`, goes with that key."""
    leaves = [
        (str(path[-1]) if path and isinstance(path[-1], str) else "", part.size)
        for path, part in root.leaves()
    ]
    counts = Counter(key for key, _ in leaves)
    keys = sorted((key for key in counts if key and counts[key] == 1), key=len, reverse=True)
    owners = [next((key for key in keys if f"{name}_".startswith(f"{key}_")), None) for name in names]
    places = [key for key, size in leaves for _ in range(size)]
    if all(owner in (None, place) for owner, place in zip(owners, places, strict=False)):
        return names
    groups = {
        key: [name for name, owner in zip(names, owners, strict=True) if owner == key]
        for key in (*keys, None)
    }
    ordered = [groups.get(key) or groups[None] for key, _ in leaves]
    if [len(group) for group in ordered] != [size for _, size in leaves] or sum(map(len, ordered)) != len(
        set().union(*ordered)
    ):
        raise InputError(
            f"features: {', '.join(names)} are not in the observation's order, which Gymnasium keeps as "
            f"{', '.join(address(path) for path, _ in root.leaves())}. List the names in that order."
        )
    return tuple(name for group in ordered for name in group)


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
        leaves = [part for _, part in root.leaves()]
        types = np.repeat([np.dtype(part.dtype).char for part in leaves], [part.size for part in leaves])
        self.narrow = types == "f"  # the float32 entries
        self.whole = ~np.isin(types, list("efdg"))  # those that hold whole numbers
        self._wide_integers = self.whole & (np.maximum(-self.low, self.high) > 2**24)
        wide = (types == "d").any() or self._wide_integers.any()
        self.dtype = np.dtype(np.float64 if wide else np.float32)
        self.shape = root.shape if root.kind == "box" else None

    @classmethod
    def from_space(cls, space: Any, names: Sequence[str] | None = None) -> Self:
        root, bounds = _read_space(space)
        return cls(root, bounds, _by_key(root, _checked_names(names, root.size)) or None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.features or tuple(
            address(path, index) for path, part in self.root.leaves() for index in np.ndindex(part.shape)
        )

    def locate(self, path: Path) -> int:
        """The flat position of ``obs[path[0]][path[1]]...``."""
        part, offset, depth = self.root, 0, 0
        while part.children:
            keys = [key for key, _ in part.children]
            if depth == len(path) and part.size == 1:
                return offset
            if depth == len(path) or path[depth] not in keys:
                wanted = address(path[: depth + 1])
                options = [address((*path[:depth], key)) for key in keys]
                raise InputError(f"{wanted} is not one number of the observation. {hint(wanted, options)}")
            position = keys.index(path[depth])
            offset += sum(child.size for _, child in part.children[:position])
            part, depth = part.children[position][1], depth + 1
        index, shape = path[depth:], part.shape or (1,)
        if not index and part.size == 1:
            return offset
        if len(index) != len(shape) or not all(
            isinstance(i, int) and -n <= i < n for i, n in zip(index, shape, strict=True)
        ):
            first = address(path[:depth], tuple(0 for _ in part.shape))
            last = address(path[:depth], tuple(n - 1 for n in part.shape))
            raise InputError(
                f"{address(path)} is not one number of the observation. Write {first} to {last}."
            )
        return offset + int(np.ravel_multi_index(np.array(index), shape, mode="wrap"))

    def flatten(self, observation: Any) -> np.ndarray:
        """A new ``[size]`` array: environments may reuse their buffers."""
        if type(observation) is np.ndarray and observation.shape == self.shape:
            return observation.astype(self.dtype).ravel()
        return np.concatenate(self.root.arrays(observation), dtype=self.dtype, casting="unsafe")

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
        if np.count_nonzero(self.categories):
            bad |= (self.categories > 0) & ((rows < self.low) | (rows > self.high) | (rows != np.floor(rows)))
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
            row, i = np.argwhere(bad)[0]
            raise InputError(
                f"{self.names[i]} is {rows[row, i]:g} in observation {row}; it must be {self.allowed(i)}."
            )

    def unflatten(self, row: Any) -> Any:
        return self.root.build(np.asarray(row))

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
