"""The cells of the action space: the pieces whose summed probability a constraint bounds."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.spaces.actions import ActionLayout, Selection
from rllib_ntk.transfers import beside

MAX_CELLS = 4096  # of a factor with several parts
MAX_MASKED = 512  # of parts that only `require` couples; beyond it an action is searched for instead
FEW = 32  # a Box that is cut into no more cells than this is one factor


def connected(parts: Iterable[int], couplings: Iterable[Collection[int]]) -> list[list[int]]:
    """The groups that the `couplings` join the `parts` into."""
    groups = {part: {part} for part in parts}
    for coupling in couplings:
        joined = set().union(*(groups.get(part, ()) for part in coupling))
        groups |= dict.fromkeys(joined, joined)
    return [sorted(group) for part, group in sorted(groups.items()) if part == min(group)]


class Cells:
    """Parts that constraints couple form a factor. Factors are independent, and each has its own cells.

    A discrete part's pieces are its values. A continuous part's lie between the ends of the constraints' intervals,
    with `low <= action < high`. A cell is one piece of each of its factor's parts, and cells are numbered factor by
    factor. Pieces are numbered too: first all discrete values, as in an action mask, and then the others.
    """

    def __init__(
        self,
        actions: ActionLayout,
        selections: Sequence[Selection] = (),
        couplings: Sequence[Collection[int]] = (),
    ) -> None:
        """`selections` are the constraints' sets of actions, and `couplings` the discrete parts that `require` ties."""
        self.actions, whole = actions, actions.whole
        ends = [
            np.ravel([each[i] for each in selections if i in each and not whole[i]])
            for i in range(actions.parts)
        ]
        self.cuts = [np.unique(column[np.isfinite(column)]) for column in ends]
        self.sizes = np.where(whole, actions.counts, [len(cuts) + 1 for cuts in self.cuts])
        self.cut = np.flatnonzero(~whole & (self.sizes > 1)).tolist()
        divided = [*np.flatnonzero(whole).tolist(), *self.cut]
        large = {
            part
            for group in connected(divided, [*selections, *couplings])
            if self._size(group) > MAX_MASKED
            for part in group
        }
        self.factors = connected(
            divided, [*selections, *(each for each in couplings if large.isdisjoint(each))]
        )
        if actions.continuous and self._size(divided) <= FEW:
            self.factors = [divided]
        if (most := max(self._size(parts) * (len(parts) > 1) for parts in self.factors)) > MAX_CELLS:
            raise InputError(
                f"constraints: their sets of actions cut the parts that they couple into {most:,} cells, and the "
                f"limit is {MAX_CELLS:,}. Let each constraint bound fewer parts at once."
            )
        self.widths = np.array([self._size(parts) for parts in self.factors])
        self.starts, self.count, self.width = (
            self.widths.cumsum() - self.widths,
            int(self.widths.sum()),
            int(self.widths.max()),
        )
        self.valid = np.arange(self.width) < self.widths[:, None]  # [factors, width]: no padding
        self._slots = self.starts[:, None] + np.arange(self.width) * self.valid
        self.factor_of, self.strides = np.zeros((2, actions.parts), int)
        for number, parts in enumerate(self.factors):
            self.factor_of[parts] = number
            self.strides[parts] = [self._size(parts[i + 1 :]) for i in range(len(parts))]
        order = [*divided, *sorted(set(range(actions.parts)) - set(divided))]
        self.first_piece = np.zeros(actions.parts, int)
        self.first_piece[order] = self.sizes[order].cumsum() - self.sizes[order]
        self.piece_part = np.repeat(order, self.sizes[order])
        self.piece_low, self.piece_high = np.hstack([self._ends(part) for part in order])

    def _size(self, parts: Sequence[int]) -> int:
        return math.prod(self.sizes[list(parts)].tolist())

    def _ends(self, part: int) -> np.ndarray:
        if self.actions.whole[part]:
            return np.tile(self.actions.low[part] + np.arange(self.sizes[part]), (2, 1))
        return np.array([np.r_[-np.inf, self.cuts[part]], np.r_[self.cuts[part], np.inf]])

    def scope(self, factor: int) -> slice:
        """Its cells."""
        return slice(int(self.starts[factor]), int(self.starts[factor] + self.widths[factor]))

    def positions(self, part: int) -> np.ndarray:
        """For each cell of the part's factor, which of the part's pieces it has."""
        return np.arange(self.widths[self.factor_of[part]]) // max(self.strides[part], 1) % self.sizes[part]

    @cached_property
    def pieces(self) -> np.ndarray:
        """[cells, the most parts in a factor]: each cell's pieces, padded with -1."""
        table = np.full((self.count, max(1, *map(len, self.factors))), -1)
        for factor, parts in enumerate(self.factors):
            for column, part in enumerate(parts):
                table[self.scope(factor), column] = self.first_piece[part] + self.positions(part)
        return table

    @cached_property
    def corners(self) -> np.ndarray:
        """[2, cells, parts]: each cell's low and high ends. They are infinite along other factors' parts."""
        corners = np.full((2, self.count, self.actions.parts), np.inf) * [[[-1]], [[1]]]
        pieces = self.pieces[cells_and_columns := np.nonzero(self.pieces >= 0)]
        corners[:, cells_and_columns[0], self.piece_part[pieces]] = (
            self.piece_low[pieces],
            self.piece_high[pieces],
        )
        return corners

    @property
    def low(self) -> np.ndarray:
        return self.corners[0]

    @property
    def high(self) -> np.ndarray:
        return self.corners[1]

    @cached_property
    def _inner(self) -> np.ndarray:
        """The pieces' ends, moved in so that rounding to the environment's precision cannot carry an action out."""
        ends = np.array([self.piece_low, self.piece_high])
        for kind in set("efd").intersection(self.actions.types.tolist()):
            own = self.actions.types[self.piece_part] == kind
            rounded = ends[:, own].astype(kind)
            ends[:, own] = np.where(np.isfinite(rounded), np.nextafter(rounded, rounded[::-1]), rounded)
        return ends

    def box(self, chosen: Any, xp: Any = np) -> tuple[Any, Any]:
        """The ends [n, parts] of the actions in the `chosen` cells [n, factors], numbered within their factors."""
        steps = xp.floor(chosen[:, self.factor_of.tolist()] / np.maximum(self.strides, 1.0))
        pieces = steps - xp.floor(steps / (1.0 * self.sizes)) * (1.0 * self.sizes) + 1.0 * self.first_piece
        low, high = (xp.take(ends, pieces.astype(int) if xp is np else pieces) for ends in self._inner)
        return low, high

    def index(self, actions: np.ndarray) -> np.ndarray:
        """[n, factors]: the cells of `actions` [n, parts], numbered within their factors."""
        chosen = np.zeros((len(actions), len(self.factors)), int)
        for part in self.cut:
            chosen[:, self.factor_of[part]] += (
                self.cuts[part].searchsorted(actions[:, part], "right") * self.strides[part]
            )
        if (whole := self.actions.whole).any():
            offsets = (actions[:, whole] - self.actions.low[whole]).astype(int) * self.strides[whole]
            np.add.at(chosen.T, self.factor_of[whole], offsets.T)
        return chosen

    def select(self, selection: Selection) -> tuple[np.ndarray, slice]:
        """bool [cells] for a set of actions, and the cells of its factor."""
        narrowing = [part for part in selection if self.sizes[part] > 1]
        chosen, scope = (
            np.zeros(self.count, bool),
            self.scope(self.factor_of[narrowing[0] if narrowing else 0]),
        )
        chosen[scope] = True
        for part in narrowing:
            inside, (low, high) = selection[part], self._ends(part)
            inside = inside if self.actions.whole[part] else (low >= inside[0]) & (high <= inside[1])
            chosen[scope] &= inside[self.positions(part)]
        return chosen, scope

    def open_options(self, allowed: np.ndarray) -> np.ndarray:
        """bool [n, options]: the values of the categorical parts that some cell that is `allowed` [n, cells] has."""
        if self.actions.single:
            return allowed
        options = np.flatnonzero(~self.actions.is_ordered[self.piece_part])
        return allowed @ (self.pieces[:, :, None] == options).any(1).astype(np.float32) > 0

    def padded(self, values: Any) -> Any:
        """[n, cells] as [n, factors, width]. The padding repeats each factor's first cell."""
        return values[:, None] if len(self.factors) == 1 else values[:, beside(values, self._slots)]

    def joined(self, values: Any) -> Any:
        """The inverse of `padded`."""
        return values[:, 0] if len(self.factors) == 1 else values[:, *np.nonzero(self.valid)]
