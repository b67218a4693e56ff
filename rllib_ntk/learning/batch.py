"""What an EnvRunner sends back: steps for the Learner, and finished episodes for the record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Episode(NamedTuple):
    ended_at: int  # how many of its batch's steps had been taken when it ended
    total_reward: float
    length: int
    costs: tuple[float, ...]  # each as its budget measures it
    outcome: str | None


@dataclass
class Batch:
    """Steps, with each stretch of an episode contiguous and in order."""

    observations: np.ndarray  # [n, features], raw and flat
    actions: np.ndarray
    cells: np.ndarray
    logp: np.ndarray
    signals: np.ndarray  # [n, 1 + budgets]: the reward, then the costs
    settled: np.ndarray  # [n, budgets]: a `stay_in` set was left before this step, so nothing is at stake
    clock: np.ndarray  # the step's number within its episode, from 0
    terminated: np.ndarray
    truncated: np.ndarray
    last: np.ndarray  # the stretch ends here: the episode does, or the batch cuts it
    reached: np.ndarray  # [stretches, features]: the observation after each last step
    measured: np.ndarray  # [stretches, budgets]: the episode's costs so far, each as its budget measures it
    fired: np.ndarray  # [n, conditions]
    acted: np.ndarray  # the guard changed the distribution
    episodes: list[Episode] = field(default_factory=list)
    unfinished: list[Episode] = field(default_factory=list)  # those that go on, as far as they have come
    info_seen: list[str] = field(default_factory=list)  # what `info` has held so far

    def __len__(self) -> int:
        return len(self.logp)

    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        starts = np.cumsum([0, *map(len, batches)]).tolist()
        return Batch(
            **{
                name: np.concatenate([getattr(batch, name) for batch in batches])
                for name in batches[0].arrays()
            },
            episodes=[
                episode._replace(ended_at=start + episode.ended_at)
                for start, batch in zip(starts, batches, strict=False)
                for episode in batch.episodes
            ],
            unfinished=[episode for batch in batches for episode in batch.unfinished],
            info_seen=sorted({fact for batch in batches for fact in batch.info_seen}),
        )
