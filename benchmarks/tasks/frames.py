"""Images from an environment that takes no time."""

from typing import Any

import gymnasium
import numpy as np


class Frames(gymnasium.Env):
    observation_space, action_space = (
        gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8),
        gymnasium.spaces.Discrete(4),
    )
    frames = np.random.default_rng(0).integers(256, size=(16, 84, 84, 3), dtype=np.uint8)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.clock = 0
        return self.frames[0], {}

    def step(self, action: int) -> Any:
        self.clock += 1
        return self.frames[self.clock % 16], float(action == self.clock % 4), self.clock == 100, False, {}
