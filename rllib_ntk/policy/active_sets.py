"""Which rules and regions hold sway where, and what they then ask of each factor of the action."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.priority import feasible_point, lower_bounds, narrowed, needed, winners

CACHED_PATTERNS, CACHED_NUMBERS = 4096, 4_000_000


class ActiveSet(NamedTuple):
    """What to enforce at n states. Each factor's cells are padded to one width, as `Cells.padded` has them."""

    kept: np.ndarray  # [n, conditions]: fires, and does not conflict with what outranks it
    allowed: np.ndarray  # [n, factors, width]: what the exact constraints leave
    sets: np.ndarray  # [n, factors, bounds, width] of 0 and 1
    targets: np.ndarray  # [n, factors, bounds]; 0 is padding
    feasible: (
        np.ndarray
    )  # [n, factors, width]: a distribution that meets them all. Empty if there are no bounds.

    def rows(self, index: Any) -> ActiveSet:
        return ActiveSet(*(field[index] for field in self))

    def by_factor(self) -> list[np.ndarray]:
        """`sets`, `targets` and `feasible`, with one row for each state and factor."""
        return [field.reshape(field.shape[0] * field.shape[1], *field.shape[2:]) for field in self[2:]]


class ActiveSets:
    """Masks alone are settled for all states at once. Where there are other bounds, each case is solved and cached.

    Any number of threads may share it: the cache only maps a case to its answer, which is never changed.
    """

    def __init__(self, conditions: Sequence[Bound], cells: Cells) -> None:
        self.cells, self._cache = cells, dict[tuple[int, bytes], ActiveSet]()
        self.factors = cells.starts.searchsorted([each.scope.start for each in conditions])
        self.bounds = [Bound(each.cells[each.scope], each.target, each.equal) for each in conditions]
        is_soft = np.isin(self.factors, self.factors[[not each.exact for each in conditions]])
        self.soft = {int(factor): np.flatnonzero(self.factors == factor) for factor in self.factors[is_soft]}
        self._masks = np.flatnonzero(~is_soft)
        banned = np.array([conditions[k].rest for k in self._masks.tolist()], np.float32).reshape(
            -1, cells.count
        )
        self._banned = cells.padded(banned).reshape(len(banned), cells.valid.size)
        self._capacity = max(16, min(CACHED_PATTERNS, CACHED_NUMBERS // (len(conditions) + 4 * cells.width)))

    def __call__(self, fired: np.ndarray, legal: np.ndarray | None = None) -> ActiveSet:
        """For `fired` [n, conditions], among the cells that are `legal` [n, cells]."""
        if len(fired) == len(self.soft) == len(self.cells.factors) == 1:
            return self._look_up(0, fired, legal)[0][0]
        cells, kept = self.cells, fired.copy()
        allowed = (
            cells.valid[None].repeat(len(fired), 0) if legal is None else cells.padded(legal) & cells.valid
        )
        if len(self._masks):
            allowed = self._masked(allowed, kept)
        found = {factor: self._look_up(factor, fired, legal) for factor in self.soft if len(fired)}
        count = max((case.targets.size for cases, _ in found.values() for case in cases), default=0)
        shape = *allowed.shape[:2], count
        sets, targets = np.zeros((*shape, cells.width)), np.zeros(shape)
        feasible = np.zeros((*shape[:2], cells.width if count else 0))
        for factor, (cases, numbers) in found.items():
            own = [
                np.concatenate(field) for field in zip(*(_padded(case, count) for case in cases), strict=True)
            ]
            kept[:, self.soft[factor]], width = own[0][numbers], cells.widths[factor]
            allowed[:, factor, :width] = own[1][numbers, 0]
            if count:
                sets[:, factor, :, :width], targets[:, factor] = own[2][numbers, 0], own[3][numbers, 0]
                feasible[:, factor, :width] = own[4][numbers, 0]
        return ActiveSet(kept, allowed, sets, targets, feasible)

    def kept(self, fired: np.ndarray, legal: np.ndarray | None = None) -> np.ndarray:
        """`fired`, less the conditions that lose a conflict."""
        rows = max(1, CACHED_NUMBERS // 8 // self.cells.valid.size)
        parts = [slice(start, start + rows) for start in range(0, len(fired), rows)] if fired.any() else []
        found = [self(fired[part], None if legal is None else legal[part]).kept for part in parts]
        return np.concatenate(found) if found else fired

    def _masked(self, allowed: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """What the masks leave. Those that would leave nothing are struck from `kept`."""
        left = allowed & (kept[:, self._masks] @ self._banned == 0).reshape(allowed.shape)
        if not (any_left := left.any(2)).all():
            rows = np.flatnonzero(~any_left.all(1))
            open_ = allowed[rows]
            for k, banned in zip(self._masks, self._banned.reshape(-1, *allowed.shape[1:]) > 0, strict=True):
                open_ = narrowed(open_, ~(banned & kept[rows, k, None, None]))
                kept[rows, k] &= ~(open_ & banned).any((1, 2))
            left[rows] = open_
        return left

    def _look_up(
        self, factor: int, fired: np.ndarray, legal: np.ndarray | None
    ) -> tuple[list[ActiveSet], list[int]]:
        """The answers to a factor's distinct cases, and which of them each row has."""
        cases = fired if len(self.soft[factor]) == fired.shape[1] else fired[:, self.soft[factor]]
        if legal is not None:
            cases = np.hstack([cases, legal[:, self.cells.scope(factor)]])
        distinct: dict[bytes, int] = {}
        numbers = [distinct.setdefault(row.tobytes(), len(distinct)) for row in cases]
        return [self._cached(factor, case) for case in distinct], numbers

    def _cached(self, factor: int, case: bytes) -> ActiveSet:
        if (found := self._cache.get((factor, case))) is None:
            if len(self._cache) >= self._capacity:
                self._cache = {}
            found = self._cache[factor, case] = self._solved(factor, np.frombuffer(case, bool))
        return found

    def _solved(self, factor: int, case: np.ndarray) -> ActiveSet:
        """For one state and one factor. `case` is which of its conditions fire, then perhaps which cells are legal."""
        members, width = self.soft[factor], self.cells.widths[factor]
        fired, legal = np.split(case, [len(members)])
        indices, kept = np.flatnonzero(fired), np.zeros_like(fired)
        demands = [Bound(legal if len(legal) else np.ones(width, bool), 1, False)]
        demands += [self.bounds[k] for k in members[indices]]
        won = winners(demands) if len(indices) else [0]
        kept[indices[np.array(won[1:], int) - 1]], demands = True, [demands[i] for i in won]
        (sets, targets), feasible = lower_bounds(demands), np.asarray(feasible_point(demands))
        allowed, soft = sets[targets == 1].all(0), targets < 1
        sets, targets = 1.0 * (sets & allowed)[soft], targets[soft]
        (left,) = needed(np.ones((1, len(sets)), bool), sets, targets, allowed[None])
        return ActiveSet(
            kept[None], *(each[None, None] for each in (allowed, sets[left], targets[left], feasible))
        )


def _padded(case: ActiveSet, count: int) -> ActiveSet:
    """With `count` bounds."""
    if (own := case.targets.size) == count:
        return case
    sets, targets = np.zeros((1, 1, count, case.allowed.size)), np.zeros((1, 1, count))
    sets[:, :, :own], targets[:, :, :own] = case.sets, case.targets
    return ActiveSet(case.kept, case.allowed, sets, targets, case.feasible)
