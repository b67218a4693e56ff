"""Environments that keep their own books, or that tempt a careless reader."""

import sys
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

LARGEST = np.finfo(np.float32).max


class Drift(gymnasium.Env):
    """Ten steps at random states of a cube. Action 0 pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, size=2, **settings):
        self.observation_space, self.settings = spaces.Box(-1, 1, (size,)), settings

    def look(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)

    def tell(self, action):
        return {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        self.state = self.look()
        return self.state, {}

    def step(self, action):
        self.clock += 1
        info = self.tell(action)
        self.state = self.look()
        return self.state, float(action == 0), False, self.clock == 10, info


class Recycler(Drift):
    """Every episode costs 9, through containers that it overwrites."""

    def __init__(self):
        super().__init__()
        self.info = {"array": np.zeros(2), "inner": {"list": [0]}}

    def tell(self, action):
        self.info["array"][1] = self.info["inner"]["list"][0] = float(self.clock < 10)
        return self.info


def from_the_array(observation, action, reward, terminated, info):
    return info["array"][1]


class Reporter(Drift):
    """Every episode ends in a collision, which it reports under `key`."""

    key = "hit"

    def tell(self, action):
        over = self.clock == 10
        return {"stats": {self.key: 0.0}, "costs": [0, over]} | ({"outcome": "collision"} if over else {})


class Breakdown(Drift):
    """With probability `rate`, an episode ends in a breakdown that costs `size`."""

    def tell(self, action):
        broke = self.clock == 10 and self.np_random.random() < self.settings["rate"]
        wear = self.np_random.uniform(0, self.settings.get("wear", 0))
        return {"broke": float(broke), "cost": wear + broke * self.settings.get("size", 1000)}


class BadStart(Drift):
    def look(self):
        return np.float32([self.clock == 0, 0])


class Wanderer(Drift):
    """Its second feature leaves the space that it declares, and reaches 90."""

    def look(self):
        return np.float32([self.np_random.uniform(-1, 1), 10 * min(self.clock, 9)])


class RangeFinder(Drift):
    """Now and then nothing is in range. Action 0 is forbidden where the first feature is positive."""

    forbidden: ClassVar = []

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(np.float32([-1, 0]), np.float32([1, LARGEST]))

    def look(self):
        x, y = self.np_random.uniform(-1, 1, 2)
        return np.float32([x, LARGEST if y > 0.9 else abs(y)])

    def tell(self, action):
        self.forbidden.append(self.state[0] > 0 and action == 0)
        return {}


class Gauges(Drift):
    feature_names = ("speed", "fuel")

    def __init__(self):
        self.observation_space = spaces.Dict({name: spaces.Box(-1, 1, (1,)) for name in self.feature_names})

    def look(self):
        return {name: self.np_random.uniform(-1, 1, 1).astype(np.float32) for name in self.feature_names}

    def tell(self, action):
        return {"sped": float(self.state["speed"][0] > 0.5 and action == 0)}


class Sideways(Drift):
    def __init__(self):
        self.observation_space = spaces.Box(-1, 1, (2, 3))

    def look(self):
        return np.zeros((3, 2), np.float32)


class Quitter(Drift):
    def tell(self, action):
        return sys.exit(0) if self.clock == 5 else {}


class Hoarder(Drift):
    """Counts its copies in a list that it was given as a setting."""

    def tell(self, action):
        if not hasattr(self, "counted"):
            self.counted = self.settings["copies"].append(1)
        return {"copies": len(self.settings["copies"])}
