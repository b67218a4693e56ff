"""Points, resolved: grids expanded, repeats dropped and contradictions refused."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.declarations import Point
from rllib_ntk.constraints.priority import least_conflict, winners
from rllib_ntk.errors import InputError, in_entry
from rllib_ntk.expressions.operations import LARGE
from rllib_ntk.expressions.parser import Parser

MAX_POINTS = 100_000
MAX_ENTRIES = 50_000_000  # points times (observation entries + cells)


@dataclass(frozen=True, eq=False)
class Points:
    """At ``states[i]`` the probability of ``cells[i]`` is at least, or equal to, ``target[i]``."""

    states: np.ndarray
    sides: np.ndarray  # as a `Bound`'s
    target: np.ndarray
    equal: np.ndarray
    owner: np.ndarray

    @property
    def cells(self) -> np.ndarray:
        return self.sides == 1

    def __len__(self) -> int:
        return len(self.states)


def expand_points(
    points: Mapping[int, Point], bounds: Mapping[int, Bound], parser: Parser, count: int
) -> Points:
    """``points`` and ``bounds`` are indexed by the constraint's position; there are ``count`` cells."""
    layout = parser.observations
    _check_size(list(points.values()), min(MAX_POINTS, MAX_ENTRIES // (layout.size + count)))
    states, owners, seen = [], [], set()
    for owner, point in points.items():
        with in_entry(f"{point.title}: at"):
            grid = _grid(point, parser)
        bound = bounds[owner]
        if bound.target == 1:
            raise InputError(
                f"{point.title}: no softmax gets as near to 0 as {point.bound[1]:g}. Write 0.001."
            )
        demand = (bound.cells.tobytes(), bound.target, bound.equal)
        for state, key in zip(grid, _as_observed(grid, layout.dtype), strict=True):
            if not bound.vacuous and (key, demand) not in seen:
                seen.add((key, demand))
                states.append(state)
                owners.append(owner)
    index = np.searchsorted(list(bounds), owners)
    return Points(
        np.array(states, dtype=np.float64).reshape(-1, layout.size),
        np.array([bound.sides for bound in bounds.values()], dtype=np.int8).reshape(-1, count)[index],
        np.array([bound.target for bound in bounds.values()], dtype=np.float64)[index],
        np.array([bound.equal for bound in bounds.values()], dtype=bool)[index],
        np.array(owners, dtype=np.int64),
    )


def _check_size(points: Sequence[Point], limit: int) -> None:
    total = 0
    for point in points:
        axes = point.at.values() if isinstance(point.at, Mapping) else ()
        total += math.prod(len(axis) for axis in axes if isinstance(axis, list))
        if total > limit:
            shown = f"{total:,}" if total < 10**15 else "over 10^15"
            raise InputError(
                f"{point.title}: at: the grids hold {shown} points so far; the limit is {limit:,} in all. "
                "Use shorter lists, or a region."
            )


def _grid(point: Point, parser: Parser) -> np.ndarray:
    layout = parser.observations
    if isinstance(point.at, Mapping):
        grid = np.append(np.zeros(layout.raw.size), layout.first_memory)[None]
        for i, axis in parser.by_position(point.at).items():
            values = np.atleast_1d(axis)
            grid = np.repeat(grid, len(values), axis=0)
            grid[:, i] = np.resize(values, len(grid))
    else:
        try:
            grid = np.append(np.array(point.at, np.float64).reshape(layout.raw.size), layout.first_memory)[
                None
            ]
        except ValueError:
            raise InputError(
                f"a plain list is one whole observation, of {layout.raw.size} numbers. "
                f"For several points, write a grid like {{{layout.names[0]}: [0, 1]}}."
            ) from None
    if np.abs(grid).max() > LARGE:
        raise InputError(f"{np.abs(grid).max():g} is too large. Numbers go up to {LARGE:g}.")
    layout.check_rows(grid)
    return grid


def _as_observed(states: np.ndarray, dtype: np.dtype) -> list[bytes]:
    """Keys that are equal where the network sees the same input. Adding 0 turns -0 into 0."""
    return [row.tobytes() for row in states.astype(dtype) + 0]


def find_contradiction(
    points: Points,
    bounds: Mapping[int, Bound],
    dtype: np.dtype,
    firing: Callable[[np.ndarray], list[list[int]]],
) -> tuple[np.ndarray, list[int]] | None:
    """A state, and constraints that cannot all hold there, none of which can be left out.

    ``firing`` gives, for each state, the keys in ``bounds`` of the rules and regions that apply.
    """
    rows = defaultdict(list)
    for row, key in enumerate(_as_observed(points.states, dtype)):
        rows[key].append(row)
    states = points.states[[group[0] for group in rows.values()]]
    checked = set()
    for state, group, fired in zip(states, rows.values(), firing(states.astype(dtype)), strict=True):
        owners = points.owner[group].tolist()
        if (case := (*owners, *fired)) not in checked:
            checked.add(case)
            if clash := _clash(owners, fired, bounds):
                return state, clash
    return None


def _clash(owners: list[int], fired: list[int], bounds: Mapping[int, Bound]) -> list[int]:
    # Rules may conflict with each other: one of them wins, and that is no fault of the points.
    kept = [fired[i] for i in winners([bounds[rule] for rule in fired])]
    for members in (owners, *([*owners, rule] for rule in fired), owners + kept):
        if conflict := least_conflict([bounds[i] for i in members], positive=True):
            return sorted(members[i] for i in conflict)
    return []
