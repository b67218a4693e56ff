"""The latest steps, from which an off-policy agent draws multi-step transitions."""

from typing import NamedTuple

import numpy as np

from rllib_ntk.collect.rollout import Rollout

MAX_BYTES = 2**31


class Transitions(NamedTuple):
    """Q(s, a) is to be `sums` + `discounts` · Q(s′, a′). Signals are the reward, then each cost."""

    states: np.ndarray
    actions: np.ndarray
    at_stake: np.ndarray  # [n, signals]: the sum had not ended before this step
    sums: np.ndarray  # [n, signals]
    discounts: np.ndarray  # [n, signals]
    next_states: np.ndarray
    masks: np.ndarray
    next_masks: np.ndarray


class Replay:
    """A ring of rows. A segment takes one row for each step, and one more for the state that it reached."""

    def __init__(self, steps: int) -> None:
        self.capacity, self.end = steps, 0  # `end` counts all rows ever written
        self.columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self.end, self.capacity)

    def add(self, rollout: Rollout, signals: np.ndarray, discounts: np.ndarray) -> None:
        """`signals` and `discounts` are [steps, signals], the latter 0 where a sum ends."""
        count, segments = len(rollout), len(rollout.reached)
        steps = {
            "states": rollout.observations,
            "masks": rollout.masks,
            "actions": rollout.actions,
            "at_stake": np.column_stack([np.ones(count, bool), ~rollout.settled]),
            "signals": signals,
            "discounts": discounts.astype(np.float32),
            "is_step": np.ones(count, bool),
        }
        if not self.columns:
            self.capacity = min(self.capacity, MAX_BYTES // sum(each[:1].nbytes for each in steps.values()))
            self.columns = {
                name: np.zeros((self.capacity, *each.shape[1:]), each.dtype) for name, each in steps.items()
            }
        after = np.flatnonzero(rollout.last) + 1
        places = np.arange(self.end, self.end + count + segments)[-self.capacity :] % self.capacity
        reached = {"states": rollout.reached, "masks": rollout.reached_masks}
        for name, each in steps.items():
            rows = np.insert(each, after, reached.get(name, 0), axis=0)
            self.columns[name][places] = rows[-self.capacity :]
        self.end += count + segments

    def draw(
        self, count: int, length: int, centre: np.ndarray | float, rng: np.random.Generator
    ) -> Transitions:
        """Of up to `length` steps each, which a segment's end cuts short. `centre` is taken off each step."""
        column, oldest = self.columns, self.end - len(self)
        rows = (oldest + rng.integers(len(self), size=count)) % self.capacity
        while len(ends := np.flatnonzero(~column["is_step"][rows])):
            rows[ends] = (oldest + rng.integers(len(self), size=len(ends))) % self.capacity
        sums, discounts = np.zeros((count, column["signals"].shape[1])), np.ones((count, 1))
        reached = rows
        for _ in range(length):
            goes = column["is_step"][reached]
            sums += discounts * (column["signals"][reached] - centre) * goes[:, None]
            discounts = discounts * np.where(goes[:, None], column["discounts"][reached], 1)
            reached = (reached + goes) % self.capacity
        states, actions, at_stake = (column[name][rows] for name in ("states", "actions", "at_stake"))
        masks = column["masks"][rows], column["masks"][reached]
        return Transitions(states, actions, at_stake, sums, discounts, column["states"][reached], *masks)
