"""How rules and regions get in each other's way, on a sample of states."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rllib_ntk.constraints.priority import feasible_point, implications, lower_bounds
from rllib_ntk.constraints.problem import MAX_SHOWN, Condition, Problem
from rllib_ntk.evaluate.phrases import counted
from rllib_ntk.policy.guard import Guard

type Note = dict[str, Any]

MAX_PAIRS = 8  # of opposed conditions, for each condition, that are tried for touching
_SAMPLE, _NEAREST, _HALVINGS = 200, 16, 14


def note(kind: str, text: str, **figures: Any) -> Note:
    """One finding about a constraint."""
    return {"kind": kind, "text": text, **figures}


class Clashes:
    """How the rules and regions get in each other's way at some states."""

    def __init__(self, problem: Problem, states: np.ndarray) -> None:
        self.problem, self.conditions, self.states = problem, problem.conditions, states
        self.guard, self.fired = Guard(problem), problem.fired(states)
        self.kept = self.guard.kept(self.fired)

    def notes(self, index: int) -> Iterator[Note]:
        """About one condition. A clash of two is told at the later one, which is the one that yields."""
        if not self.fired[:, index].any():
            return
        earlier = np.flatnonzero(self.fired[:, :index].any(0)).tolist()
        opposed = [other for other in earlier if self._opposed(other, index)]
        yield from self._conflict(index, opposed)
        yield from self._implied(index)
        for other in [other for other in opposed if not self.fired[:, [other, index]].all(1).any()][
            :MAX_PAIRS
        ]:
            if (border := self._border(other, index)) is not None:
                yield note(
                    "touch",
                    f"It touches {self._names([other])}, which wants the opposite, near "
                    f"{self._where(border, [other, index])}. No network can switch at once, so the guard will "
                    "keep acting there. Leave a gap between them.",
                    state=border.tolist(),
                )

    def _opposed(self, first: int, second: int) -> bool:
        return feasible_point([self.conditions[first], self.conditions[second]]) is None

    def _conflict(self, index: int, opposed: list[int]) -> Iterator[Note]:
        lost, fired = np.flatnonzero(self.fired[:, index] & ~self.kept[:, index]), self.fired[:, index].sum()
        if not len(lost):
            return
        winners = np.flatnonzero(self.kept[lost[0], :index]).tolist()
        rivals = [other for other in winners if other in opposed] or winners
        state = self.states[lost[0]]
        yield note(
            "conflict",
            f"It conflicts with what outranks it on {counted(len(lost), 'state')} of {fired:,}, "
            f"and yields: to {self._names(rivals)} at {self._where(state, [*rivals, index])}.",
            state=state.tolist(),
        )
        if len(lost) == fired:
            yield note(
                "shadowed", "It is shadowed: it yielded wherever it fired. Move it up, or narrow the others."
            )

    def _implied(self, index: int) -> Iterator[Note]:
        this, here = self.conditions[index], self.fired[:, index]
        stronger = [
            other
            for other, that in enumerate(self.conditions)
            if other != index and self.kept[here, other].any() and _implies(that, this)
            if other < index or not (_implies(this, that) and (self.fired[:, other] == here).all())
        ]
        if self.kept[here][:, stronger].any(1).all():
            yield note(
                "shadowed", f"It is shadowed: wherever it fired, {self._names(stronger)} asked as much."
            )

    def _border(self, first: int, second: int) -> np.ndarray | None:
        """A state where `first` has just stopped holding and `second` holds: bisect between near pairs of states."""
        a, b = (self.states[self.fired[:, index]] for index in (first, second))
        a, b = (rows[:: -(-len(rows) // _SAMPLE)].astype(np.float64) for rows in (a, b))
        spread = self.states.std(0, dtype=np.float64)
        u, v = ((rows - a[0]) / np.where(spread > 0, spread, 1) for rows in (a, b))
        distances = (u**2).sum(1)[:, None] + (v**2).sum(1) - 2 * u @ v.T
        i, j = np.unravel_index(distances.argsort(axis=None)[:_NEAREST], distances.shape)
        # Only a feature that was seen between two values can be cut there: not a category, nor a flag in a Box.
        inner = (self.states > self.states.min(0)) & (self.states < self.states.max(0))
        stepwise = (self.problem.observations.categories > 0) | ~inner.any(0)
        inside, outside = a[i], np.where(stepwise, a[i], b[j])
        step = (outside - inside) / 2 ** (
            _HALVINGS - 4
        )  # past the border itself, which `<` and `>` both leave out
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            holds = self.conditions[first].holds(middle)[:, None]
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        return next(iter(outside[self.conditions[second].holds(outside + step)]), None)

    def _where(self, state: np.ndarray, indices: list[int]) -> str:
        """Only the features that these conditions read; a callable may read any."""
        conditions, names = [self.conditions[index] for index in indices], self.problem.observations.names
        read = sorted({feature for condition in conditions for feature in condition.test.features})
        if not 0 < len(read) <= MAX_SHOWN or any(callable(condition.when) for condition in conditions):
            return self.problem.describe_state(state)
        return ", ".join(f"{names[feature]}={state[feature]:.4g}" for feature in read)

    def _names(self, indices: list[int]) -> str:
        return " and ".join(repr(self.conditions[index].name) for index in indices)


def _implies(that: Condition, this: Condition) -> bool:
    sets, targets = lower_bounds([this, that])
    (implied,) = implications(1.0 * sets, targets, np.ones((1, sets.shape[1])))
    return bool(implied[: 1 + this.equal, 1 + this.equal :].any(1).all())
