"""Environments small enough that the right answer is known."""

import gymnasium
import numpy as np
from gymnasium import spaces

SQUARE = spaces.Box(-1, 1, (2,), np.float32)


class Plane(gymnasium.Env):
    """Every step shows a fresh uniform state of the square, and pays `pay(state, action)`."""

    def __init__(self, pay=lambda state, action: float(np.sum(action) == 0), actions=None, length=8):
        self.observation_space, self.action_space = SQUARE, actions or spaces.Discrete(3)
        self.pay, self.length, self.received = pay, length, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._move(), {}

    def _move(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state

    def step(self, action):
        self.clock += 1
        self.received.append(action)
        reward = self.pay(self.state, action)
        return self._move(), reward, self.clock == self.length, False, {}


class Cue(gymnasium.Env):
    """Shows one of two cues as `show(cue, rng)`, and pays `prize` for the action of the same number."""

    def __init__(self, space, show, prize=1.0, length=4):
        self.observation_space, self.action_space = space, spaces.Discrete(2)
        self.show, self.prize, self.length = show, prize, length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._move(), {}

    def _move(self):
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue, self.np_random)

    def step(self, action):
        self.clock += 1
        reward = self.prize * (action == self.cue)
        return self._move(), reward, self.clock == self.length, False, {}


class Toll(gymnasium.Env):
    """Action 1 pays 1 and costs `price`; action 0 does neither, and its info has no cost. None is endless.

    So a policy that takes action 1 with probability p has return `length · p` and cost `length · p · price`.
    """

    def __init__(self, price=1.0, length=4):
        self.observation_space, self.action_space = SQUARE, spaces.Discrete(2)
        self.price, self.length = price, length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.clock += 1
        info = {"cost": self.price} if action else {}
        return np.zeros(2, np.float32), float(action), False, self.clock == self.length, info


class Fork(Toll):
    """The first action chooses: one free step, or ten that each pay 1 and cost 1."""

    def step(self, action):
        self.long = action if self.clock == 0 else self.long
        self.clock += 1
        over = not self.long or self.clock == 10
        return np.float32([1, 0]), float(self.long), over, False, {"cost": float(self.long)}


class Log(list):
    """An episode's steps, and the x at which it started."""

    start = None


class Lottery(gymnasium.Env):
    """An episode's length is drawn from `lengths`, whatever the actions. All else is noise.

    Finished episodes are appended to `log`, as lists of (x reached, reward, cost).
    """

    def __init__(self, log, lengths=(1, 3, 20)):
        self.observation_space, self.action_space = SQUARE, spaces.Discrete(2)
        self.log, self.lengths = log, lengths

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.steps = self.lengths[self.np_random.integers(len(self.lengths))], Log()
        first = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.steps.start = first[0]
        return first, {}

    def step(self, action):
        x, y, reward, cost = self.np_random.uniform(-1, 1, 4).astype(np.float32).tolist()
        self.steps.append((x, reward, cost))
        over = len(self.steps) == self.length
        if over:
            self.log.append(self.steps)
        return np.array([x, y], np.float32), reward, over and y > 0, over and y <= 0, {"cost": cost}


class Faulty(gymnasium.Wrapper):
    """Passes the `at`-th step's result through `spoil`."""

    def __init__(self, env, at, spoil):
        super().__init__(env)
        self.left, self.spoil = at, spoil

    def step(self, action):
        self.left -= 1
        result = self.env.step(action)
        return result if self.left else self.spoil(*result)
