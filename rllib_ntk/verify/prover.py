"""Branch and bound: split a property's box until every piece is proved, or a state breaks the property."""

import numpy as np
import torch

from rllib_ntk.verify.output_bounds import Floor, OutputBounds, obstacle
from rllib_ntk.verify.properties import Property

MAX_OPEN_NUMBERS = 10_000_000  # in the boxes that wait
MAX_STUCK = 1000  # single states too close to the bound to call
WEAK_STATES = 64
PATIENCE = 4.0  # a box whose bound must get r times tighter is expected to take r to this power in splits


class Prover:
    """Works a batch of boxes at each `advance`, so that the caller decides how long to go on.

    It reads no clock: the same weights and `rng` give the same steps.
    """

    def __init__(self, prop: Property, rng: np.random.Generator) -> None:
        self.prop, self.obstacle, self.boxes = prop, obstacle(prop.policy, prop.condition.sides), 0
        self.counterexample: np.ndarray | None = None
        self.weak = np.zeros((0, prop.layout.size), prop.layout.dtype)  # the worst states seen, worst first
        self.weak_room = np.zeros(0)
        self._low, self._high, self._priority = prop.low[None], prop.high[None], np.zeros(1)
        self._stuck, self._stuck_volume, self._proved_volume = 0, 0.0, 0.0
        self._look_at(prop.search(rng))
        if not self.obstacle:
            self._bounds = OutputBounds(prop.policy, prop.halfspaces)

    @property
    def verdict(self) -> str:
        if self.counterexample is not None:
            return "violated"
        return "unknown" if len(self._low) or self._stuck else "proved"

    @property
    def can_advance(self) -> bool:
        """It can go on past a counterexample, to see how much of the rest holds."""
        return not self.obstacle and len(self._low) > 0

    @property
    def share_proved(self) -> float:
        """Of the volume where the property applies. Boxes that `when` cuts count against it only, so it is no more."""
        if self.verdict == "proved" or not self._proved_volume:
            return float(self.verdict == "proved")
        rest = self._volume(self._low, self._high).sum() + self._stuck_volume
        return float(self._proved_volume / (self._proved_volume + rest))

    def advance(self) -> None:
        low, high = self._take()
        may, must = self.prop.over_boxes(low, high)
        may &= (low <= high).all(1)
        if may.any():
            self._settle(low[may], high[may], must[may])
        if self._stuck > MAX_STUCK or (self._stuck and not len(self._low)):
            self.obstacle = "at some states the network is within rounding error of the bound"
        elif self._low.size > MAX_OPEN_NUMBERS:
            self.obstacle = f"{len(self._low):,} undecided boxes is the limit"

    def _take(self) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that promise the most volume for the work."""
        count, taken = min(self._bounds.batch, len(self._low)), np.zeros(len(self._low), bool)
        taken[np.argpartition(-self._priority, count - 1)[:count]] = True
        boxes, rest = (self._low[taken], self._high[taken]), np.flatnonzero(~taken)
        holes, movers = np.flatnonzero(taken[: len(rest)]), rest[rest >= len(rest)]
        for array in self._low, self._high, self._priority:
            array[holes] = array[movers]
        self._low, self._high, self._priority = (
            a[: len(rest)] for a in (self._low, self._high, self._priority)
        )
        return boxes

    def _settle(self, low: np.ndarray, high: np.ndarray, inside: np.ndarray) -> None:
        self.boxes += len(low)
        floor, proved = self._weakest_side(low, high)
        self._proved_volume += self._volume(low, high)[proved & inside].sum()
        if proved.all():
            return
        low, high, inside, _, gap, corner, branching_score = (a[~proved] for a in (low, high, inside, *floor))
        middle = self._middle(low, high)
        at_middle, at_corner = self._look_at(np.vstack([middle, corner])).reshape(2, -1)
        # Where the network really fails, but outside `when`, no tighter bound helps: the edge must be found.
        widths = (high - low) / np.maximum(self.prop.high - self.prop.low, 1e-300)
        edge = widths * self.prop.features_read()
        to_edge = ~inside & (np.minimum(at_middle, at_corner) < 0) & edge.any(1)
        score = np.where(to_edge[:, None], edge, branching_score + 1e-12 * widths)
        tightening = 1 + (-gap).clip(0, 1e6) / np.fmax(np.minimum(at_middle, at_corner), 1e-2)
        priority = np.log(self._volume(low, high) + 1e-300) - PATIENCE * np.log(tightening)
        single = (low == high).all(1)
        self._stuck += int(single.sum())
        self._stuck_volume += self._volume(low, high)[single].sum()
        feature = np.where(high > low, score, -1).argmax(1)
        self._split(*(a[~single] for a in (low, high, middle, feature, priority)))

    def _weakest_side(self, low: np.ndarray, high: np.ndarray) -> tuple[Floor, np.ndarray]:
        """For each box, the floor of its worse side with `odds` counted from the bound; and whether all sides hold."""
        floors, proved = [], np.ones(len(low), bool)
        for cells, bound in self.prop.sides:
            floor = self._bounds.floor(low, high, cells)
            proved &= floor.probability >= bound
            floors.append(floor._replace(odds=floor.odds - np.log(bound / (1 - bound))))
        worst = np.argmin([floor.odds for floor in floors], axis=0), np.arange(len(low))
        return Floor(*(np.array(field)[worst] for field in zip(*floors, strict=True))), proved

    def _middle(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """An observable state, below `high` wherever there is a choice."""
        middle = ((low + high) / 2).astype(self.prop.layout.dtype)
        middle = np.where(self.prop.whole, np.floor((low + high) / 2), middle)
        return np.where(middle < high, middle, low)

    def _split(
        self, low: np.ndarray, high: np.ndarray, middle: np.ndarray, feature: np.ndarray, priority: np.ndarray
    ) -> None:
        cut = np.arange(low.shape[1]) == feature[:, None]
        low, high = self.prop.tighten(
            np.vstack([low, np.where(cut, np.nextafter(middle, np.inf), low)]),
            np.vstack([np.where(cut, middle, high), high]),
        )
        some = (low <= high).all(1)
        self._low, self._high = np.vstack([self._low, low[some]]), np.vstack([self._high, high[some]])
        self._priority = np.r_[self._priority, np.tile(priority, 2)[some]]

    @torch.no_grad()
    def _look_at(self, states: np.ndarray) -> np.ndarray:
        """The real network's room at `states`. Remembers the weakest of those where the property applies."""
        states = states.astype(self.prop.layout.dtype)
        room = self.prop.room(torch.tensor(states)).numpy()
        notable = np.flatnonzero(room < (self.weak_room[-1] if len(self.weak) == WEAK_STATES else np.inf))
        if len(notable) and len(notable := notable[self.prop.applies(states[notable])]):
            seen, first = np.unique(np.vstack([self.weak, states[notable]]), axis=0, return_index=True)
            rooms = np.r_[self.weak_room, room[notable]][first]
            order = rooms.argsort(kind="stable")[:WEAK_STATES]
            self.weak, self.weak_room = seen[order], rooms[order]
            if self.weak_room[0] < 0 and self.prop.is_broken_at(self.weak[0]):
                self.counterexample = self.weak[0]
        return room

    def _volume(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """As a share of the property's box, over the features that vary in it."""
        whole, full = self.prop.whole, self.prop.high - self.prop.low + self.prop.whole
        return ((high - low + whole)[:, full > 0] / full[full > 0]).prod(1)
