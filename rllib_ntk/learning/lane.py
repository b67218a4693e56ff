"""One environment and the episode that it is in."""

from typing import Any

import gymnasium
import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.importing import describe
from rllib_ntk.errors import EnvironmentFault

MAX_REPLAY = 100_000  # steps; a longer episode is not resumed from a checkpoint but started afresh


class Lane:
    """Every episode has a seed of its own, so its seed and its actions are enough to resume it.

    That works for simulators that cannot be pickled, and keeps checkpoints free of pickles.
    """

    def __init__(self, env: gymnasium.Env, problem: Problem) -> None:
        self.env, self.problem = env, problem
        self.flatten = problem.observations.flatten
        self.observation = self.first = np.zeros(problem.observations.size, problem.observations.dtype)
        self.running = False
        self.seed = self.clock = 0
        self.actions: list[Any] = []
        self.totals = np.zeros(1 + len(problem.limits))  # the return and the costs, as of the last batch

    def start(self, seed: int, episode: int) -> None:
        self.seed, self.clock, self.actions = seed, 0, []
        try:
            observation, _ = self.env.reset(seed=seed)
            self.observation = self.first = self.flatten(observation)
        except Exception as error:
            raise self.fault(episode, f"raised {describe(error)} in reset") from error
        self.check(episode)
        self.running = True

    def step(self, action: Any, episode: int) -> tuple[float, bool, bool, dict[str, Any]]:
        self.clock += 1
        if self.clock <= MAX_REPLAY:
            self.actions.append(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            self.observation, reward = self.flatten(observation), float(reward)
        except Exception as error:
            raise self.fault(episode, f"raised {describe(error)}") from error
        if reward - reward != 0:
            raise self.fault(episode, f"gave a reward of {reward}")
        self.running = not (terminated or truncated)
        return reward, terminated, truncated, info

    def check(self, episode: int) -> None:
        """Refuse an observation that the network cannot take."""
        layout = self.problem.observations
        for index in np.flatnonzero(layout.invalid(self.observation)):
            raise self.fault(
                episode, f"gave an observation with {layout.names[index]} = {self.observation[index]:g}"
            )

    def fault(self, episode: int, what: str) -> EnvironmentFault:
        self.running = False
        return EnvironmentFault(f"episode {episode}, step {self.clock}: the environment {what}.")

    def state(self) -> dict[str, Any] | None:
        if not self.running or self.clock > MAX_REPLAY:
            return None
        return {
            "seed": self.seed,
            "actions": np.array(self.actions),
            "first": self.first,
            "observation": self.observation,
            "totals": self.totals.copy(),
        }

    def resume(self, state: dict[str, Any] | None, episode: int) -> None:
        """Replay the episode. If the environment does not repeat itself, drop the episode instead."""
        self.running, self.totals = False, np.zeros_like(self.totals)
        if state is None:
            return
        self.start(state["seed"], episode)
        self.running = np.array_equal(self.first, state["first"])
        actions = state["actions"]
        for action in np.array(actions) if actions.ndim > 1 else actions.tolist():
            if self.running:
                self.step(action, episode)
        self.running = self.running and np.array_equal(self.observation, state["observation"])
        if self.running:
            self.totals = np.array(state["totals"])
