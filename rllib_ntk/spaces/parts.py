"""The tree of arrays that a Gymnasium space is, and the address of each number in it."""

import math
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from rllib_ntk.errors import InputError, hint

UNBOUNDED = 1e30  # environments write "no bound" as the largest float32
type Path = tuple[int | str, ...]


@dataclass(frozen=True)
class Part:
    """One array of an observation or an action, or a Dict or Tuple of parts."""

    kind: str  # "box", "discrete", "multi", "dict" or "tuple"
    shape: tuple[int, ...] = ()
    dtype: str = ""
    children: tuple[tuple[int | str, Part], ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(child.size for _, child in self.children) if self.children else math.prod(self.shape)

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, Part]]:
        if not self.children:
            yield path, self
        for key, child in self.children:
            yield from child.leaves((*path, key))

    def arrays(self, observation: Any, path: Path = ()) -> list[np.ndarray]:
        """Its leaves, flat. Raises ValueError for another shape: reshaping would move entries to other names."""
        if self.children:
            try:
                parts = [(child, observation[key], (*path, key)) for key, child in self.children]
            except KeyError, IndexError, TypeError:
                keys = [key for key, _ in self.children]
                raise ValueError(
                    f"{address(path)} is {reprlib.repr(observation)}, without the parts {keys}"
                ) from None
            return [array for child, part, inner in parts for array in child.arrays(part, inner)]
        array = np.asarray(observation, np.float32 if self.dtype == "float32" else None)
        if array.shape != self.shape and not array.size == self.size == 1:
            raise ValueError(f"{address(path)} has shape {array.shape}, where its space says {self.shape}")
        return [array.reshape(self.size)]

    def rows(self, batch: Any) -> np.ndarray:
        """[n, size], from a batch whose axis is inside each part of a Dict or Tuple. Raises ValueError as `arrays`."""
        if self.children:
            return np.hstack([child.rows(batch[key]) for key, child in self.children])
        array = np.asarray(batch, np.float32 if self.dtype == "float32" else None)
        if array.shape[1:] != self.shape and not array.size == len(array) * self.size == len(array):
            raise ValueError(
                f"a batch has shape {array.shape}, where each of its rows must have {self.shape}"
            )
        return array.reshape(len(array), self.size)

    def batch(self, rows: np.ndarray) -> Any:
        """The inverse of `rows`."""
        if not self.children:
            return rows.reshape(len(rows), *self.shape).astype(self.dtype)
        pieces = np.split(rows, np.cumsum([child.size for _, child in self.children])[:-1], axis=1)
        built = {key: child.batch(piece) for (key, child), piece in zip(self.children, pieces, strict=True)}
        return built if self.kind == "dict" else tuple(built.values())

    def addresses(self, root: str) -> tuple[str, ...]:
        """Of its entries, in order, as an expression writes them."""
        return tuple(
            address(path, index, root) for path, part in self.leaves() for index in np.ndindex(part.shape)
        )

    def per_entry(self, of: Callable[[Part], Any]) -> np.ndarray:
        """[size]: what `of` says of the array that each entry is in."""
        leaves = [part for _, part in self.leaves()]
        return np.repeat([of(part) for part in leaves], [part.size for part in leaves])

    def under(self, path: Path) -> list[int]:
        """The flat positions of all entries whose address starts with `path`."""
        entries = ((*own, *index) for own, part in self.leaves() for index in np.ndindex(part.shape))
        return [position for position, entry in enumerate(entries) if entry[: len(path)] == path]

    def locate(self, path: Path, root: str) -> int:
        """The flat position of ``root[path[0]][path[1]]...``."""
        part, offset, depth, at = self, 0, 0, partial(address, root=root)
        wrong = f"is not one number of the {'observation' if root == 'obs' else root}."
        while part.children:
            keys = [key for key, _ in part.children]
            if depth == len(path) and part.size == 1:
                return offset
            if depth == len(path) or path[depth] not in keys:
                wanted = at(path[: depth + 1])
                raise InputError(
                    f"{wanted} {wrong} {hint(wanted, [at((*path[:depth], key)) for key in keys])}"
                )
            position = keys.index(path[depth])
            offset += sum(child.size for _, child in part.children[:position])
            part, depth = part.children[position][1], depth + 1
        index, shape = path[depth:], part.shape or (1,)
        if not index and part.size == 1:
            return offset
        if len(index) != len(shape) or not all(
            isinstance(i, int) and -n <= i < n for i, n in zip(index, shape, strict=True)
        ):
            first, last = (at(path[:depth], tuple(end * (n - 1) for n in part.shape)) for end in (0, 1))
            raise InputError(f"{at(path)} {wrong} Write {first} to {last}.")
        return offset + int(np.ravel_multi_index(np.array(index), shape, mode="wrap"))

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


def read_space(space: Any, noun: str = "observation") -> tuple[Part, np.ndarray]:
    """The part, and three rows: each entry's low, high and number of categories."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        keyed = isinstance(space, spaces.Dict)
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        read = {key: read_space(child, noun) for key, child in items}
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
            f"the {noun} space {space} has no fixed vector form. Wrap the environment so that it is "
            "a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of these."
        )
    shape = tuple(int(n) for n in space.shape or ())
    bounds = np.array([np.broadcast_to(row, shape).ravel() for row in rows], dtype=np.float64)
    return Part(kind, shape, str(space.dtype)), bounds


def address(path: Path, index: tuple[int, ...] = (), root: str = "obs") -> str:
    """An entry as an expression writes it: ``obs.key[1, 0]``."""
    steps = (f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path)
    return root + "".join(steps) + (f"[{', '.join(map(str, index))}]" if index else "")


def by_key(root: Part, names: tuple[str, ...], entry: str, of: str) -> tuple[str, ...]:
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
            f"{entry}: {', '.join(names)} are not in the space's order, which Gymnasium keeps as "
            f"{', '.join(address(path, root=of) for path, _ in root.leaves())}. List the names in that order."
        )
    return tuple(name for group in ordered for name in group)
