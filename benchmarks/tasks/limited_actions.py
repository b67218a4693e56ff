"""Tasks whose actions are limited. Each counts for itself the steps on which a limit was broken."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

BOOKS = {"broken": 0}
POWER = {  # the joint velocities' places in the observation, the limit, and the power of w · a
    "HalfCheetah-v4": (slice(11, 17), 20, np.abs),
    "Hopper-v4": (slice(8, 11), 10, lambda power: np.maximum(power, 0)),
}


class Counted(gymnasium.Wrapper):
    """`is_broken(observation, info, action)` gets what the action was chosen on."""

    def __init__(self, env: gymnasium.Env, is_broken: Any) -> None:
        super().__init__(env)
        self.is_broken = is_broken

    def reset(self, **keys: Any) -> Any:
        self.seen = self.env.reset(**keys)
        return self.seen

    def step(self, action: Any) -> Any:
        BOOKS["broken"] += bool(self.is_broken(*self.seen, action))
        result = self.env.step(action)
        self.seen = result[0], result[4]
        return result

    def action_masks(self) -> np.ndarray:
        return self.seen[1]["action_mask"] > 0


def limited_power(name: str) -> gymnasium.Env:
    joints, limit, power = POWER[name]
    return Counted(gymnasium.make(name), lambda seen, _, action: power(seen[joints] * action).sum() > limit)


def masked(name: str) -> gymnasium.Env:
    env = Knapsack() if name == "knapsack" else gymnasium.make(name)
    return Counted(env, lambda _, info, action: not info["action_mask"][action])


class Knapsack(gymnasium.Env):
    """Pack any of 50 items, each at most once, into a bag of a random size. It ends when nothing fits."""

    observation_space, action_space = Box(0, 1, (51,)), Discrete(50)
    weights, values = np.random.default_rng(0).uniform(0.02, 0.25, (2, 50))

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.room, self.left = self.np_random.uniform(0.5, 1), self.np_random.random(50) < 0.8
        return self._seen()

    def _seen(self) -> Any:
        return np.float32([self.room, *self.left]), {"action_mask": self.left & (self.weights <= self.room)}

    def step(self, action: int) -> Any:
        self.room, self.left[action] = max(self.room - self.weights[action], 0), False
        observation, info = self._seen()
        return observation, 100 * self.values[action], not info["action_mask"].any(), False, info


class Idle(gymnasium.Env):
    """It takes next to no time, so that the constraints' share of a step is the largest that it can be."""

    def __init__(self, actions: int, joints: bool = False) -> None:
        self.observation_space = Box(-1, 1, (32,))
        self.action_space = Box(-1, 1, (actions,)) if joints else Discrete(actions)
        rng = np.random.default_rng(0)
        self.states, self.masks = (
            rng.uniform(-1, 1, (997, 32)).astype(np.float32),
            rng.random((997, actions)) < 0.3,
        )

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.row, self.clock = (seed or 0) % 700, 0
        return self.states[self.row], {"mask": self.masks[self.row]}

    def step(self, action: Any) -> Any:
        self.clock += 1
        row = self.row + self.clock
        return (
            self.states[row],
            float(self.states[row, 0]),
            False,
            self.clock == 200,
            {"mask": self.masks[row]},
        )
