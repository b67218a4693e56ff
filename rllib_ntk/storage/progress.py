"""How far a run has come, and whether that is far enough."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.experiment.schema import Stop

WINDOW = 100
BARREN_SHARE, BARREN_STEPS = 0.01, 1024  # the rewards' variance left unexplained, over so many steps


@dataclass
class Progress:
    """A run's counters, and its latest episodes."""

    updates: int = 0
    episodes: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    returns: list[float] = field(default_factory=list)  # of the last WINDOW episodes
    lengths: list[int] = field(default_factory=list)
    costs: list[list[float]] = field(default_factory=list)  # of the same episodes, per budget
    outcomes: dict[str, int] = field(default_factory=dict)
    info_seen: list[str] = field(default_factory=list)
    conflicts: int = 0  # steps on which a rule or region lost to an earlier one
    shrunk_updates: int = 0  # shrunk or undone, because the points could not be restored
    fired: dict[str, int] = field(default_factory=dict)  # steps on which each constraint applied, by name
    lost: dict[str, int] = field(
        default_factory=dict
    )  # those of them on which it lost a conflict, or was broken
    guard_rate: float = 0.0  # in the last update
    beyond: dict[str, list[float]] = field(
        default_factory=dict
    )  # the range of each feature that left its space

    barren: bool = False  # the last rollout's rewards told of nothing but the size of the actions

    def add(self, problem: Problem, rollout: Rollout, metrics: dict[str, Any], seconds: float) -> None:
        self.updates += 1
        self.episodes += len(rollout.episodes)
        self.env_steps += len(rollout)
        self.seconds += seconds
        self.returns = (self.returns + [episode.total_reward for episode in rollout.episodes])[-WINDOW:]
        self.lengths = (self.lengths + [episode.length for episode in rollout.episodes])[-WINDOW:]
        self.costs = (self.costs + [[*map(float, each.costs)] for each in rollout.episodes[-WINDOW:]])[
            -WINDOW:
        ]
        outcomes = Counter(episode.outcome for episode in rollout.episodes if episode.outcome is not None)
        self.outcomes = dict((outcomes + Counter(self.outcomes)).most_common(WINDOW))
        self.info_seen = sorted({*self.info_seen, *rollout.info_seen})
        self.conflicts += metrics["conflicts"]
        self.shrunk_updates += metrics["step_kept"] < 1
        names = [*(condition.name for condition in problem.conditions), *problem.counted]
        applied = [*rollout.fired.sum(0), *[len(rollout)] * len(problem.counted)]
        losses = np.hstack([rollout.fired != rollout.kept, rollout.broken]).sum(0)
        for name, fired, lost in zip(names, applied, losses, strict=True):
            self.fired[name] = self.fired.get(name, 0) + int(fired)
            self.lost[name] = self.lost.get(name, 0) + int(lost)
        self.guard_rate = metrics["guard_rate"]
        self.barren = _is_barren(problem, rollout)
        self.widen(problem, rollout.observations.min(0), rollout.observations.max(0))

    def widen(self, problem: Problem, low: np.ndarray, high: np.ndarray) -> None:
        """Note the features whose range, from `low` to `high`, is not within the observation space."""
        for i in np.flatnonzero((low < problem.observations.low) | (high > problem.observations.high)):
            least, most = self.beyond.get(str(i), (np.inf, -np.inf))
            self.beyond[str(i)] = [min(least, float(low[i])), max(most, float(high[i]))]

    def features_beyond(self) -> dict[int, tuple[float, float]]:
        return {int(feature): (low, high) for feature, (low, high) in self.beyond.items()}

    @property
    def mean_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    def shares_of(self, stop: Stop) -> dict[str, float]:
        """For each stop that is set, how much of the way to it has been gone."""
        counts = {name: getattr(stop, name) for name in ("episodes", "env_steps", "seconds")}
        shares = {
            name: getattr(self, name) / limit if limit else 1
            for name, limit in counts.items()
            if limit is not None
        }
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


def _is_barren(problem: Problem, rollout: Rollout) -> bool:
    """Whether the rewards are a constant, less a charge for effort: as they are until a goal has been found."""
    if not problem.actions.ordered:
        return False
    sizes, rewards = (
        abs(problem.actions.split(rollout.actions[:BARREN_STEPS])[0]),
        rollout.rewards[:BARREN_STEPS],
    )
    terms = np.column_stack([np.ones(len(sizes)), sizes, sizes**2])
    left = rewards - terms @ np.linalg.lstsq(terms, rewards, rcond=None)[0]
    return bool(not np.ptp(rewards) or left.var() < BARREN_SHARE * rewards.var())
