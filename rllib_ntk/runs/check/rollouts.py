"""Short rollouts of a policy that knows nothing, with and without the rules as its shield."""

from contextlib import closing
from time import monotonic
from typing import NamedTuple

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.evaluate.playing import CHUNK_NUMBERS, Played, Player
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.guard import Guard, guarded

EPISODES = 1000
_CHUNK = 32  # steps between looks at the clock


class RandomPolicy:
    """Uniform over the actions. Where a Box is unbounded, it reaches 1 beyond zero and every interval's end."""

    noise_size = 0

    def __init__(self, problem: Problem) -> None:
        self.problem, self.head = problem, self
        self.guard = Guard(problem.conditions, problem.cells.count)
        self.logits, actions, cells = np.zeros(problem.cells.count), problem.actions, problem.cells
        if actions.continuous:
            ends = np.vstack([cells.low, cells.high, actions.low, actions.high])
            reach = abs(ends).max(0, where=np.isfinite(ends), initial=0) + 1
            low, high = np.maximum(actions.low, -reach), np.minimum(actions.high, reach)
            self.low, self.high = cells.low.clip(low, high), cells.high.clip(low, high)
            self.logits = np.log(np.where(high > low, self.high - self.low, 1)).sum(1)

    def decide(
        self, flat: np.ndarray, rng: np.random.Generator, guard: bool | None, noise: np.ndarray | None
    ) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        fired = self.problem.fired(flat)
        p, _, acted = guarded(
            np.tile(self.logits, (len(flat), 1)), self.guard.active_sets(fired & bool(guard))
        )
        cells = rng.multinomial(1, p).argmax(1)
        actions = rng.uniform(self.low[cells], self.high[cells]) if self.problem.actions.continuous else cells
        return (actions, cells, np.zeros(len(flat))), fired, acted

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        layout = self.problem.actions
        return actions.astype(layout.dtype) if layout.continuous else actions + layout.start


class Trial(NamedTuple):
    """A random policy's episodes, and the states that it visited."""

    played: Played  # without the episode that the end of the rollout cut, unless that is the only one
    states: np.ndarray


def roll_out(experiment: Experiment, problem: Problem, guard: bool, steps: int, seconds: float) -> Trial:
    """Play a uniformly random policy, for at most that many steps and seconds."""
    states: list[np.ndarray] = []
    steps = min(steps, max(1, CHUNK_NUMBERS // problem.observations.size))

    def watch(rollout: Rollout) -> bool:
        states.append(rollout.observations)
        return monotonic() > deadline or sum(map(len, states)) >= steps

    # One environment: with several, the long episodes would be the ones that are cut.
    with closing(Player(experiment, problem, _CHUNK, copies=1)) as player:
        deadline, seed = monotonic() + seconds, stream(experiment.seed, "evaluating")
        played = player.play(RandomPolicy(problem), EPISODES, seed, guard, watch=watch)
    if played.cut < len(played.episodes):
        played = Played(played.episodes[: len(played.episodes) - played.cut], info_seen=played.info_seen)
    return Trial(played, np.concatenate(states))
