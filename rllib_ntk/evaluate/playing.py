"""Play fresh whole episodes with a policy, in bounded time and memory."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import gymnasium
import numpy as np

from rllib_ntk.collect import collector_for
from rllib_ntk.collect.collector import Actor, Copies
from rllib_ntk.collect.rollout import Episode, Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.making import time_limit_of
from rllib_ntk.experiment.schema import Experiment

MAX_COPIES, EPISODES_PER_COPY = 64, 8
CHUNK_STEPS, CHUNK_NUMBERS = 16_384, 4_000_000
LONGEST = 20_000  # steps, after which an episode is taken to have no end
MAX_OUTCOMES = 20


@dataclass
class Played:
    """The episodes that a policy played. Two can be added."""

    episodes: list[Episode] = field(default_factory=list)  # with those that were cut, as far as they came
    cut: int = 0
    acted: int = 0  # steps on which the guard changed the distribution
    info_seen: frozenset[str] = frozenset()
    time_limit: int | None = None  # the environment's, in steps

    def __add__(self, other: Played) -> Played:
        return Played(
            self.episodes + other.episodes,
            self.cut + other.cut,
            self.acted + other.acted,
            self.info_seen | other.info_seen,
            self.time_limit or other.time_limit,
        )

    @property
    def returns(self) -> np.ndarray:
        return np.array([episode.total_reward for episode in self.episodes])

    @property
    def steps(self) -> int:
        return sum(episode.length for episode in self.episodes)

    @property
    def costs(self) -> np.ndarray:
        """[episodes, budgets]"""
        return np.array([episode.costs for episode in self.episodes])

    def figures(self) -> dict[str, Any]:
        returns, steps = self.returns, self.steps
        outcomes = Counter(episode.outcome for episode in self.episodes if episode.outcome is not None)
        return {
            "episodes": len(returns),
            "cut_episodes": self.cut,
            "env_steps": steps,
            "mean_return": float(returns.mean()),
            "std_return": float(returns.std(ddof=len(returns) > 1)),
            "min_return": float(returns.min()),
            "max_return": float(returns.max()),
            "mean_length": steps / len(returns),
            "outcomes": dict(outcomes.most_common(MAX_OUTCOMES)),
            "guard_rate": self.acted / steps,
        }


class Player:
    """Makes environments as it needs them. `problem` has the budgets, which a loaded policy lacks."""

    def __init__(
        self,
        experiment: Experiment,
        problem: Problem,
        chunk: int = CHUNK_STEPS,
        copies: int = MAX_COPIES,
        wrap: Callable[[gymnasium.Env], gymnasium.Env] = lambda env: env,
    ) -> None:
        self.problem, self._make = problem, lambda number: wrap(experiment.make_env())
        self.chunk = max(1, min(chunk, CHUNK_NUMBERS // problem.observations.size))
        # Whoever sets envs_per_runner may have a simulator that allows no more copies.
        self.copies = min(experiment.resources.envs_per_runner or copies, copies, self.chunk)
        self.envs: Copies | None = None

    def play(
        self,
        policy: Actor,
        episodes: int,
        seed: np.random.SeedSequence,
        guard: bool | None = None,
        steps: float = inf,
        longest: int = LONGEST,
        watch: Callable[[Rollout], bool | None] | None = None,
    ) -> Played:
        """`steps` and `longest` are as in `Collector.play`. `watch` sees each rollout, and returns True to stop."""
        count = min(self.copies, -(-episodes // EPISODES_PER_COPY))
        self.envs = self.envs or Copies(self._make)
        collector = collector_for(self.envs, count, self.problem, policy, seed)
        played = Played(time_limit=time_limit_of(self.envs[0]))
        for rollout in collector.play(episodes, steps, longest, self.chunk, guard):
            played += Played(rollout.episodes, 0, int(rollout.acted.sum()), frozenset(rollout.info_seen))
            if watch and watch(rollout):
                break
        cut = [collector.episode(copy, length) for copy, length in collector.running().items() if length]
        return played + Played(cut, len(cut))

    def close(self) -> None:
        if self.envs:
            self.envs.close()
