"""A user's environment, with a sibling module. Files in `notes` steer it, and it leaves a log there."""

import json
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from track_physics import moved


def _node():
    ray = sys.modules.get("ray")
    return ray and ray.is_initialized() and ray.get_runtime_context().get_node_id()


class Track(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-2.0, 2.0, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, notes=None):
        self.notes = notes and Path(notes)
        if self.notes and any(file.suffix != f".{os.getpid()}" for file in self.notes.glob("licence.*")):
            raise OSError("no licence for this process")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps, self.length = self.np_random.uniform(-1, 1), 0, self.np_random.integers(5, 15)
        if self.notes:
            entry = {"seed": seed, "pid": os.getpid(), "file": __file__, "node": _node()}
            with (self.notes / "resets").open("a") as log:
                log.write(json.dumps(entry) + "\n")
        return self._observation(), {}

    def step(self, action):
        if self._is_told("raise"):
            raise ValueError("the wheel came off")
        if self._is_told("crash"):
            os._exit(1)
        if self._is_told("hang"):
            time.sleep(3600)
        if self._is_told("slow"):
            time.sleep(0.02)
        self.x, self.steps = moved(self.x, action, self.np_random.normal(0, 0.05)), self.steps + 1
        return (
            self._observation(),
            self.x + 100 * self._is_told("win"),
            bool(self.steps == self.length),
            False,
            {},
        )

    def _is_told(self, word):
        """By a file of that name, or of that name and this process's id."""
        return bool(self.notes) and any(
            (self.notes / name).exists() for name in (word, f"{word}.{os.getpid()}")
        )

    def _observation(self):
        return np.array([self.x, self.steps / 10], np.float32)
