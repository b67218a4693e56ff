"""Environments of the suite that no package supplies."""

from bisect import bisect_right

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy import sparse
from scipy.optimize import linprog


class Bandit(gymnasium.Env):
    """Twenty pulls of arms that pay 0, 1 and 0.8. The observation is noise."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

    def __init__(self, offset=0.0):
        self.pays = offset + np.array([0, 1, 0.8])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self._noise(), {}

    def step(self, action):
        self.left -= 1
        return self._noise(), self.pays[action], not self.left, False, {}

    def _noise(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)


def masked_taxi():
    taxi = gymnasium.make("Taxi-v3")
    space = spaces.Dict(legal=spaces.MultiBinary(6), state=taxi.observation_space)
    return gymnasium.wrappers.TransformObservation(
        taxi, lambda state: {"legal": taxi.unwrapped.action_mask(state), "state": state}, space
    )


class EpisodicMDP(gymnasium.Env):
    """A random MDP with a fixed horizon, in which what pays also tends to cost. One cost for each of `scales`."""

    def __init__(self, seed, states, actions, horizon, scales, successors=3):
        rng, self.horizon = np.random.default_rng(seed), horizon
        self.observation_space, self.action_space = spaces.Discrete(states), spaces.Discrete(actions)
        self.moves = np.zeros((states, actions, states))
        for row in self.moves.reshape(-1, states):
            row[rng.choice(states, successors, replace=False)] = rng.dirichlet(np.ones(successors))
        self.rewards = rng.random((states, actions)) ** 2
        self.costs = np.array([k * (self.rewards + rng.random((states, actions)) ** 2) / 2 for k in scales])
        self._ends = self.moves.cumsum(-1)[..., :-1].tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.state = self.horizon, int(self.np_random.integers(len(self.rewards)))
        return self.state, {}

    def step(self, action):
        here, self.left = self.state, self.left - 1
        self.state = bisect_right(self._ends[here][action], self.np_random.random())
        return (
            self.state,
            self.rewards[here, action],
            False,
            not self.left,
            {"costs": self.costs[:, here, action]},
        )

    def totals(self, policy):
        """The exact expected return and costs of a policy [states, actions]."""
        present, visits = np.full(len(policy), 1 / len(policy)), 0
        for _ in range(self.horizon):
            visits += (taken := present[:, None] * policy)
            present = np.einsum("sa,sat->t", taken, self.moves)
        return (visits * self.rewards).sum(), (visits * self.costs).sum((1, 2))

    def optimum(self, limits=None, gains=None):
        """The return and costs of the best policy that may also read the time, by the linear program."""
        states, actions = self.rewards.shape
        leaving, arriving = np.repeat(np.eye(states), actions, 1), self.moves.reshape(-1, states).T
        flow = sparse.kron(sparse.eye(self.horizon), leaving) - sparse.kron(
            sparse.eye(self.horizon, k=-1), arriving
        )
        start = np.append(np.full(states, 1 / states), np.zeros(states * (self.horizon - 1)))
        costs = np.tile(self.costs.reshape(len(self.costs), -1), self.horizon)
        bounds = (None, None) if limits is None else (costs / limits[:, None], np.ones(len(limits)))
        gains = np.tile((self.rewards if gains is None else gains).ravel(), self.horizon)
        visits = linprog(-gains, *bounds, flow, start).x
        return gains @ visits, costs @ visits

    def limits(self):
        """Halfway between the costs of the policy that returns most and of the one that costs least."""
        cheapest = -(self.costs / self.costs.mean((1, 2), keepdims=True)).sum(0)
        return (self.optimum()[1] + self.optimum(gains=cheapest)[1]) / 2
