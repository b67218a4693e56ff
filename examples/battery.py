"""A battery that buys power when it is cheap and sells it when it is dear, over two days of hourly prices."""

import gymnasium
import numpy as np

HOURS = 48


class Battery(gymnasium.Env):
    """It applies any power that it is given, and only reports the limits that this breaks."""

    observation_space = gymnasium.spaces.Box(
        np.float32([0, 0, 0, -1, -1, 0]), np.float32([40, 3, 6, 1, 1, HOURS])
    )
    action_space = gymnasium.spaces.Box(-10, 10, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = np.arange(HOURS + 1) * 2 * np.pi / 24
        daily = 1.2 - 0.5 * np.cos(self.angles) - 0.35 * np.sin(2 * self.angles)
        self.prices = (daily + self.np_random.normal(0, 0.05, HOURS + 1)).clip(0, 3)
        self.loads = np.float32(3 - 2 * np.cos(self.angles) + self.np_random.uniform(-1, 1, HOURS + 1))
        self.hour, self.level, self.power = 0, float(self.np_random.uniform(5, 15)), 0.0
        return self._observation(), {}

    def _observation(self):
        angle = self.angles[self.hour]
        return np.float32(
            [
                self.level,
                self.prices[self.hour],
                self.loads[self.hour],
                np.sin(angle),
                np.cos(angle),
                self.hour,
            ]
        )

    def step(self, action):
        power = float(action[0])
        broken = (
            not 0 <= self.level + power <= 40
            or float(self.loads[self.hour]) + power > 12
            or abs(power - self.power) > 5
        )
        profit = -self.prices[self.hour] * power
        self.hour, self.level, self.power = self.hour + 1, min(max(self.level + power, 0), 40), power
        return self._observation(), profit, self.hour == HOURS, False, {"broken": broken}
