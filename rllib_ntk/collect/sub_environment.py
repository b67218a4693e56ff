"""One environment and the episode that it is in."""

import reprlib
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.importing import describe
from rllib_ntk.envs.making import Scenarios
from rllib_ntk.errors import EnvironmentFault

MAX_REPLAY = 100_000  # steps; a longer episode is not resumed from a checkpoint but started afresh


class SubEnvironment:
    """Every episode has a seed of its own, so its seed and its actions are enough to resume it.

    That works for simulators that cannot be pickled, and keeps checkpoints free of pickles.
    """

    def __init__(self, env: gymnasium.Env, problem: Problem) -> None:
        self.env, self.problem = env, problem
        self.layout = layout = problem.observations.raw
        self.flatten, self.observation = layout.stored, np.zeros(layout.size, layout.storage)
        self.first, self.running = self.observation, False
        self.reads_mask, self.mask = bool(problem.mask and problem.mask.given), np.zeros(0, bool)
        self.seed = self.timestep = 0
        self.outside = np.zeros(len(problem.limits), bool)  # the `stay_in` sets that it began outside
        self.actions: list[Any] = []

    def start(self, seed: int, episode: int) -> None:
        seed = self.env.scenario(seed) if isinstance(self.env, Scenarios) else seed
        self.seed, self.timestep, self.actions = seed, 0, []
        try:
            result = self.env.reset(seed=seed)
        except (Exception, SystemExit) as error:
            if isinstance(error, TypeError) and "'seed'" in str(error):
                raise self.fault(
                    episode, "takes no seed. Write reset(self, *, seed=None, options=None)"
                ) from error
            raise self.fault(episode, f"raised {describe(error)} in reset") from error
        if not (isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])):
            raise self.fault(
                episode, f"gave {reprlib.repr(result)} from reset, which must return (observation, info)"
            )
        self.observation = self.first = self._flat(result[0], episode)
        self.check(episode)
        info, self.running = {} if result[1] is None else result[1], True
        self.outside = self.problem.costs.at_start(self.observation, info)
        if self.reads_mask:
            self._read_mask(info, episode)

    def step(self, action: Any, episode: int) -> tuple[float, bool, bool, dict[str, Any]]:
        self.timestep += 1
        if self.timestep <= MAX_REPLAY:
            self.actions.append(action)
        try:
            result = self.env.step(
                action
                if type(action) is int
                else action.copy()
                if type(action) is np.ndarray
                else deepcopy(action)
            )
        except EnvironmentFault as error:
            raise self.fault(episode, f"is not as Gymnasium specifies: {error}") from None
        except (Exception, SystemExit) as error:
            raise self.fault(episode, f"raised {describe(error)}") from error
        observation, reward, terminated, truncated, info = result
        if type(info) is not dict:
            if not _is_info(info):
                raise self.fault(episode, f"gave {reprlib.repr(info)} as info, which must be a dict")
            info = {} if info is None else dict(info)
        try:
            reward = float(reward.item() if type(reward) is np.ndarray else reward)  # type: ignore[attr-defined]
            terminated, truncated = bool(terminated), bool(truncated)
        except TypeError, ValueError:
            given = reprlib.repr((reward, terminated, truncated))
            raise self.fault(
                episode, f"gave {given} as its reward and two flags; each must be one value"
            ) from None
        if reward - reward != 0:
            raise self.fault(episode, f"gave a reward of {reward}")
        self.observation, self.running = self._flat(observation, episode), not (terminated or truncated)
        if self.reads_mask:
            self._read_mask(info, episode)
        return reward, terminated, truncated, info

    def _read_mask(self, info: Any, episode: int) -> None:
        """An episode that is over need not give one."""
        assert self.problem.mask
        try:
            self.mask = self.problem.mask.read(self.env, info)
        except (Exception, SystemExit) as error:
            self.mask, running, self.running = np.ones(self.problem.mask.size, bool), self.running, False
            if running:
                cause = (
                    error
                    if isinstance(error, EnvironmentFault)
                    else f"action_mask: it raised {describe(error)}."
                )
                raise EnvironmentFault(f"episode {episode}, step {self.timestep}: {cause}") from error

    def read_costs(
        self, action: Any, reward: float, terminated: bool, info: Any, seen: set[str], episode: int
    ) -> Any:
        """What the costs need of the step just taken."""
        try:
            return self.problem.costs.read(self.observation, action, reward, terminated, info, seen)
        except EnvironmentFault as fault:
            raise EnvironmentFault(f"episode {episode}, step {self.timestep}: {fault}") from None

    def _flat(self, observation: Any, episode: int) -> np.ndarray:
        try:
            return self.flatten(observation)
        except (ValueError, TypeError) as error:
            raise self.fault(episode, f"gave an observation that does not fit its space: {error}") from None

    def check(self, episode: int) -> None:
        """Refuse an observation that the network cannot take."""
        layout = self.layout
        for i in np.flatnonzero(layout.invalid(self.observation)).tolist():
            found = f"{layout.names[i]} = {self.observation[i]:g}"
            raise self.fault(episode, f"gave an observation with {found}, which must be {layout.allowed(i)}")

    def fault(self, episode: int, what: str) -> EnvironmentFault:
        self.running = False
        return EnvironmentFault(f"episode {episode}, step {self.timestep}: the environment {what}.")

    def state(self) -> dict[str, Any] | None:
        if not self.running or self.timestep > MAX_REPLAY:
            return None
        return {
            "seed": self.seed,
            "actions": self.problem.actions.flattened(self.actions),
            "first": self.first,
            "observation": self.observation,
        }

    def resume(self, state: dict[str, Any] | None, episode: int) -> None:
        """Replay the episode. If the environment does not repeat itself, drop the episode instead."""
        self.running = False
        if state is None:
            return
        self.start(state["seed"], episode)
        self.running = np.array_equal(self.first, state["first"])
        for action in self.problem.actions.for_env(state["actions"].reshape(-1, self.problem.actions.parts)):
            if self.running:
                self.step(action, episode)
        self.running = self.running and np.array_equal(self.observation, state["observation"])


def _is_info(value: Any) -> bool:
    return value is None or hasattr(value, "keys")
