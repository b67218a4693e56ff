"""What an EnvRunner sends back: steps for the Learner, and finished episodes for the record."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np


class Episode(NamedTuple):
    """One episode's totals."""

    ended_at: int  # how many of its rollout's steps had been taken when it ended
    total_reward: float
    length: int
    costs: tuple[float, ...]  # each as its budget measures it
    outcome: str | None
    seed: int | None = None  # of its reset


@dataclass
class Rollout:
    """n steps, in segments. A segment is a run of consecutive steps of one episode."""

    observations: np.ndarray  # [n, features], raw and flat
    actions: np.ndarray  # as drawn, before clipping and before the guard maps them
    cells: np.ndarray  # [n, factors]
    logp: np.ndarray
    rewards: np.ndarray
    costs: np.ndarray  # [n, budgets]
    settled: np.ndarray  # [n, budgets]: a `stay_in` set was left before this step, so nothing is at stake
    timesteps: np.ndarray  # the step's number within its episode, from 0
    terminated: np.ndarray
    truncated: np.ndarray
    last: np.ndarray  # the segment ends here: the episode does, or the rollout cuts it
    reached: np.ndarray  # [segments, features]: the observation after each last step
    measured: np.ndarray  # [segments, budgets]: the episode's costs so far, each as its budget measures it
    fired: np.ndarray  # [n, conditions]
    kept: np.ndarray  # the same, less those that lost a conflict
    acted: np.ndarray  # the guard changed the distribution, or moved the action
    broken: np.ndarray  # [n, `problem.counted`]: the `require`s and the mask that the action broke
    masks: np.ndarray  # [n, flags]: the environment's, unless they are in the observation
    reached_masks: np.ndarray  # [segments, flags]
    episodes: list[Episode] = field(default_factory=list)
    unfinished: list[Episode] = field(default_factory=list)  # those that go on, as far as they have come
    info_seen: list[str] = field(default_factory=list)  # what `info` has held so far

    def __len__(self) -> int:
        return len(self.logp)

    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def state(self) -> dict[str, Any]:
        """Plain values and arrays, with the episodes that ended."""
        return self.arrays() | {"episodes": [list(episode) for episode in self.episodes]}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Rollout:
        return replace(Rollout(**state), episodes=[Episode(*each) for each in state["episodes"]])

    @staticmethod
    def join(rollouts: Sequence[Rollout]) -> Rollout:
        if len(rollouts) == 1:
            return rollouts[0]
        starts = np.cumsum([0, *map(len, rollouts)]).tolist()
        return Rollout(
            **{
                name: np.concatenate([getattr(rollout, name) for rollout in rollouts])
                for name in rollouts[0].arrays()
            },
            episodes=[
                episode._replace(ended_at=start + episode.ended_at)
                for start, rollout in zip(starts, rollouts, strict=False)
                for episode in rollout.episodes
            ],
            unfinished=[episode for rollout in rollouts for episode in rollout.unfinished],
            info_seen=sorted({fact for rollout in rollouts for fact in rollout.info_seen}),
        )
