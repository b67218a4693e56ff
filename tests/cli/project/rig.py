"""A user's environment whose spaces, lengths and faults are settings."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from rig_parts.prices import price

OBSERVATIONS = {
    "vector": Box(-1, 1, (2,)),
    "discrete": Discrete(5, start=2),
    "multi_discrete": MultiDiscrete([3, 4]),
    "dict": Dict(gear=Discrete(3), goal=Box(-1, 1, (2,)), lamps=MultiBinary(2)),
    "tuple": Tuple([Discrete(2), Box(-1, 1, ())]),
    "table": Box(-500, 500, (2, 3), np.float64),
    "image": Box(0, 255, (6, 6, 3), np.uint8),
}
ACTIONS = {"switch": Discrete(2), "signed": Discrete(3, start=-1), "valve": Box(10, 50, (1,))}


class Rig(gymnasium.Env):
    def __init__(self, sees="vector", does="switch", length=4, six_values=False, fault=None):
        self.observation_space, self.action_space = OBSERVATIONS[sees], ACTIONS[does]
        self.length, self.six_values, self.fault = length, six_values, fault

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.clock += 1
        observation, reward, cost = self._observation(), float(np.sum(action)), price(self.clock)
        if self.clock == 3 and self.fault == "exception":
            raise KeyError("a loose wire")
        if self.clock == 3 and self.fault == "observation":
            observation[1] = np.inf
        if self.clock == 3 and self.fault == "cost":
            cost = np.nan
        if self.six_values:
            return observation, reward, cost, self.clock == self.length, False, {}
        info = {"cost": cost} if cost else {}
        return observation, reward, self.clock == self.length, False, info | {"outcome": "=done"}

    def _observation(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()
