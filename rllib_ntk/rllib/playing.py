"""Fresh episodes on a pool of runners, for model selection, judging and evaluation."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from rllib_ntk.cluster.runner_pool import RunnerPool
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.evaluate.playing import LONGEST, Played
from rllib_ntk.policy.policy import Deterministic

FIRST_SHARE, GROWTH, ROUND_NUMBERS = (
    16,
    4,
    20_000_000,
)  # the last bounds the observations that one runner sends back


class PooledPlayer:
    """As a `Player`. The episodes are dealt out in rounds, whose sizes and seeds do not depend on who is quickest."""

    def __init__(self, runners: RunnerPool) -> None:
        self.runners = runners

    def play(
        self,
        policy: Any,
        episodes: int,
        seed: np.random.SeedSequence,
        guard: bool | None = None,
        steps: float = inf,
        longest: int = LONGEST,
        watch: Callable[[Rollout], Any] | None = None,
    ) -> Played:
        indices, played, share = self.runners.indices, Played(), FIRST_SHARE
        size = (policy.policy if isinstance(policy, Deterministic) else policy).problem.observations.size
        shared = {"policy": policy, "guard": guard, "keeps": bool(watch), "longest": longest}
        while (left := episodes - len(played.episodes)) > 0 and played.steps < steps and not played.cut:
            dealt, done = min(left, share * len(indices)), len(played.episodes)
            own = {
                index: {
                    "episodes": len(range(place, dealt, len(indices))),
                    "seed": np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, done, place)),
                    "steps": (steps - played.steps) / min(dealt, len(indices)),
                }
                for place, index in enumerate(indices[:dealt])
            }
            for found, rollouts in self.runners.call("play", own, **shared).values():
                played += found
                for rollout in rollouts if watch else ():
                    watch(rollout)  # type: ignore[misc]
            numbers = played.steps / len(played.episodes) * size
            share = max(FIRST_SHARE, min(GROWTH * share, int(ROUND_NUMBERS / numbers)))
        return played

    def close(self) -> None:
        """The runners outlive it."""
