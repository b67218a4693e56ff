"""Environments that pay for the forbidden action, and raise if they are given it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Tempting(gymnasium.Env):
    """`forbidden` must not be taken where x > 0, nor 2 twice running, nor what the mask leaves out."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(4)

    def __init__(self, config=None):
        self.forbidden, self.strict = (config or {}).get("forbidden", 0), (config or {}).get("strict", True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.last = 0, None
        return self._seen()

    def _seen(self):
        self.state, self.legal = (
            self.np_random.uniform(-1, 1, 2).astype(np.float32),
            self.np_random.random() < 0.5,
        )
        return self.state, {"legal": np.array([1, 1, 1, self.legal])}

    def step(self, action):
        broken = (
            (self.state[0] > 0 and action == self.forbidden)
            or action == self.last == 2
            or (action == 3 and not self.legal)
        )
        assert not (broken and self.strict), "a forbidden action was taken"
        self.clock, self.last = self.clock + 1, action
        observation, info = self._seen()
        return observation, float(action == self.forbidden), self.clock == 37, False, info


class Pair(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.envs = {"a": Tempting({"forbidden": 0}), "b": Tempting({"forbidden": 1})}
        self.agents = self.possible_agents = list(self.envs)
        self.observation_spaces = dict.fromkeys(self.envs, Tempting.observation_space)
        self.action_spaces = dict.fromkeys(self.envs, Tempting.action_space)

    def reset(self, *, seed=None, options=None):
        return self._by_field({name: env.reset() for name, env in self.envs.items()})

    def step(self, actions):
        fields = self._by_field({name: self.envs[name].step(action) for name, action in actions.items()})
        fields[2]["__all__"] = all(fields[2].values())
        return fields

    @staticmethod
    def _by_field(results):
        return tuple(dict(zip(results, field, strict=True)) for field in zip(*results.values(), strict=True))
