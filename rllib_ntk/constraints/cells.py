"""The cells of the action space: the pieces whose summed probability a constraint bounds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.spaces.actions import ActionLayout

MAX_CELLS = 4096


class Cells:
    """A partition of the action space such that every constraint's set of actions is a union of cells.

    Discrete: cell ``i`` is action ``start + i``. Box: the grid cut by the ends of all ``intervals``;
    a cell holds ``low <= action < high``.
    """

    def __init__(
        self, actions: ActionLayout, intervals: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    ) -> None:
        self.actions = actions
        self.count = actions.size
        if not actions.continuous:
            return
        ends = np.reshape(intervals, (-1, actions.size))
        self.cuts = [np.unique(column[np.isfinite(column)]) for column in ends.T]
        self.count = math.prod(len(cuts) + 1 for cuts in self.cuts)
        if self.count > MAX_CELLS:
            raise InputError(
                f"constraints: the action intervals cut the action space into {self.count:,} cells, and the "
                f"limit is {MAX_CELLS:,}. Let constraints share interval ends, or bound fewer dimensions."
            )
        self.low, self.high = np.empty((2, self.count, actions.size))
        remaining = np.arange(self.count)
        for i, cuts in reversed(list(enumerate(self.cuts))):
            remaining, position = np.divmod(remaining, len(cuts) + 1)
            self.low[:, i], self.high[:, i] = np.r_[-np.inf, cuts][position], np.r_[cuts, np.inf][position]

    def index(self, actions: Any) -> np.ndarray:
        """The cell of each action, given in the environment's units."""
        actions = np.asarray(actions)
        if not self.actions.continuous:
            return actions.astype(np.int64) - self.actions.start
        index = np.zeros(len(actions), dtype=np.int64)
        for i, cuts in enumerate(self.cuts):
            index = index * (len(cuts) + 1) + np.searchsorted(cuts, actions[:, i], side="right")
        return index

    def select(self, action: Any) -> np.ndarray:
        """``bool[count]``: the cells of a declaration's ``action``."""
        if self.actions.continuous:
            low, high = self.actions.interval(action)
            chosen = np.asarray(((self.low >= low) & (self.high <= high)).all(axis=1))
        elif isinstance(action, Mapping):
            raise InputError(
                "an interval needs a Box action space. Write a name, a number or a list of them."
            )
        else:
            chosen = np.zeros(self.count, dtype=bool)
            for entry in action if isinstance(action, list) else [action]:
                chosen[self.index(self.actions.values(entry))] = True
        if chosen.all():
            raise InputError(
                f"{action!r} covers every action, so its probability is always 1. Leave some out."
            )
        return chosen
