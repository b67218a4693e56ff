"""Short rollouts of a policy that knows nothing, with and without the rules as its shield."""

from contextlib import closing
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.evaluate.playing import CHUNK_NUMBERS, Played, Player
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.deciding import Decider, Decision, Draw, choose
from rllib_ntk.policy.guard import Guard

EPISODES = 1000
_CHUNK = 32  # steps between looks at the clock


class RandomPolicy:
    """Uniform over the actions. Where a Box is unbounded, it reaches 1 beyond zero and every interval's end.

    It is its own head.
    """

    noise_size = 0

    def __init__(self, problem: Problem) -> None:
        self.head, self.guard, self.actions, self.cells = self, Guard(problem), problem.actions, problem.cells
        actions, cells = problem.actions, problem.cells
        ends = [np.r_[cuts, actions.low[i], actions.high[i]] for i, cuts in enumerate(cells.cuts)]
        reach = np.array([abs(each).max(where=np.isfinite(each), initial=0) + 1 for each in ends])
        self.ends = np.maximum(actions.low, -reach), np.minimum(actions.high, reach)
        low, high = (end[cells.piece_part] for end in self.ends)
        lengths = cells.piece_high.clip(low, high) - cells.piece_low.clip(low, high)
        self.logits = np.append(np.log(np.where(lengths > 0, lengths, 1)), 0)[cells.pieces].sum(1)
        self._decider = Decider(self.guard, self)

    def decide(
        self, flat: np.ndarray, rng: np.random.Generator, guard: bool | None, noise: Any, masks: Any
    ) -> Decision:
        return self._decider.sample(flat, flat, masks, bool(guard), rng)

    def cell_logits(self, rows: np.ndarray, xp: Any) -> np.ndarray:
        return np.tile(self.logits, (len(rows), 1))

    def draw(self, rows: np.ndarray, guarded: Any, rng: np.random.Generator, noise: Any) -> Draw:
        cells, logp = choose(self._decider.distribution(rows, None)[0] if guarded is None else guarded, rng)
        return Draw(rng.uniform(*(end.clip(*self.ends) for end in self.cells.box(cells))), cells, logp)

    def applied(self, actions: np.ndarray) -> np.ndarray:
        return self.actions.rounded(actions)


class Trial(NamedTuple):
    """A random policy's episodes, and the states that it visited."""

    played: Played  # without the episode that the end of the rollout cut, unless that is the only one
    states: np.ndarray
    broken: np.ndarray  # [states, `problem.counted`]


def roll_out(experiment: Experiment, problem: Problem, guard: bool, steps: int, seconds: float) -> Trial:
    """Play a uniformly random policy, for at most that many steps and seconds."""
    states, broken = list[np.ndarray](), list[np.ndarray]()
    steps = min(steps, max(1, CHUNK_NUMBERS // problem.observations.size))

    def watch(rollout: Rollout) -> bool:
        states.append(rollout.observations)
        broken.append(rollout.broken)
        return monotonic() > deadline or sum(map(len, states)) >= steps

    # One environment: with several, the long episodes would be the ones that are cut.
    with closing(Player(experiment, problem, _CHUNK, copies=1)) as player:
        deadline, seed = monotonic() + seconds, stream(experiment.seed, "evaluating")
        played = player.play(RandomPolicy(problem), EPISODES, seed, guard, watch=watch)
    if played.cut < len(played.episodes):
        played = Played(played.episodes[: len(played.episodes) - played.cut], info_seen=played.info_seen)
    return Trial(played, np.concatenate(states), np.concatenate(broken))
