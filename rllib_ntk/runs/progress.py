"""How far a run has come, and whether that is far enough."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rllib_ntk.experiment.schema import Stop
from rllib_ntk.learning.batch import Batch

WINDOW = 100


@dataclass
class Progress:
    updates: int = 0
    episodes: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    returns: list[float] = field(default_factory=list)  # of the last WINDOW episodes
    lengths: list[int] = field(default_factory=list)
    costs: list[list[float]] = field(default_factory=list)  # of the same episodes, per budget
    outcomes: dict[str, int] = field(default_factory=dict)
    info_keys: list[str] = field(default_factory=list)
    conflicts: int = 0  # steps on which a rule or region lost to an earlier one
    shrunk_updates: int = 0  # shrunk or undone, because the points could not be restored
    fired: list[int] = field(default_factory=list)  # steps, per rule and region
    guard_rate: float = 0.0  # in the last update
    cost_moments: list[list[float]] = field(default_factory=list)  # per budget: episodes' Σ |c| and Σ c·|c|

    def add(self, batch: Batch, figures: dict[str, Any], seconds: float) -> None:
        self.updates += 1
        self.episodes += len(batch.episodes)
        self.env_steps += len(batch)
        self.seconds += seconds
        self.returns = (self.returns + [episode.total_reward for episode in batch.episodes])[-WINDOW:]
        self.lengths = (self.lengths + [episode.length for episode in batch.episodes])[-WINDOW:]
        self.costs = (self.costs + [[*map(float, each.costs)] for each in batch.episodes[-WINDOW:]])[-WINDOW:]
        outcomes = Counter(episode.outcome for episode in batch.episodes if episode.outcome is not None)
        self.outcomes = dict((outcomes + Counter(self.outcomes)).most_common(WINDOW))
        self.info_keys = sorted({*self.info_keys, *batch.info_keys})
        self.conflicts += figures["conflicts"]
        self.shrunk_updates += figures["step_kept"] < 1
        self.fired = (batch.fired.sum(0) + (self.fired or 0)).tolist()
        self.guard_rate = float(batch.acted.mean())
        if batch.episodes:
            costs = np.array([episode.costs for episode in batch.episodes])
            moments = np.column_stack([abs(costs).sum(0), (costs * abs(costs)).sum(0)])
            self.cost_moments = (moments + (self.cost_moments or 0)).tolist()

    @property
    def cost_sizes(self) -> list[float | None]:
        """Per budget, what an episode typically cost when it cost anything. None if none did."""
        return [weighted / total if total else None for total, weighted in self.cost_moments]

    @property
    def mean_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    def shares_of(self, stop: Stop) -> dict[str, float]:
        """For each stop that is set, how much of the way to it has been gone."""
        counts = {name: getattr(stop, name) for name in ("episodes", "env_steps", "seconds")}
        shares = {name: getattr(self, name) / limit for name, limit in counts.items() if limit is not None}
        if stop.mean_return is not None:
            shares["mean_return"] = float(
                len(self.returns) == WINDOW and fmean(self.returns) >= stop.mean_return
            )
        return shares

    def reached(self, stop: Stop) -> str | None:
        """The name of a stop that has been reached."""
        return next((name for name, share in self.shares_of(stop).items() if share >= 1), None)

    def state(self) -> dict[str, Any]:
        return asdict(self)
