"""Two stores that are supplied by one truck."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

DEMANDS, MARGINS = np.array([30, 35]), np.array([3.0, 2.0])


class Inventory(gymnasium.Env):
    """It delivers any order that it is given, and only reports the limits that this breaks."""

    observation_space = Dict({"factory_stock": Box(0, 80, (), int), "retail_stock": Box(0, 80, (), int)})
    action_space = Dict({"factory": Box(0, 60, (), int), "retail": Box(0, 60, (), int)})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock = 0, self.np_random.integers(0, 40, 2)
        return self._observation(), {}

    def _observation(self):
        return {"factory_stock": np.array(self.stock[0]), "retail_stock": np.array(self.stock[1])}

    def step(self, action):
        orders, demand = np.array([action["factory"], action["retail"]]), self.np_random.poisson(DEMANDS)
        broken = bool(orders.sum() > 75 or (self.stock + orders > 80).any())
        stock = np.minimum(self.stock + orders, 80)
        sold = np.minimum(stock, demand)
        self.day, self.stock = self.day + 1, stock - sold
        info = {"broken": broken, "missed": (demand - sold).sum()}
        return self._observation(), MARGINS @ sold - 0.5 * self.stock.sum(), False, self.day == 30, info
