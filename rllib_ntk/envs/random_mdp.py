"""Small random constrained MDPs with a known optimum, to check a learner against."""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.tabular.duality import best_response, minimise_dual
from rllib_ntk.tabular.problem import TabularProblem

GAMMA = 0.9
MAX_DRAWS = 200
SMALLEST_MULTIPLIER = 0.1  # rewards and costs share a scale, so a smaller one hardly binds
LARGEST_UNIFORM_SHARE = 0.85  # of the optimum's return; above it there is too little to learn


class RandomMDP(gym.Env):
    """The MDP that `seed` names. Rewards and costs, `info["cost_0"]` and so on, lie in [0, 1].

    With budgets `over: discounted`, `gamma: 0.9` and `at_most` its `limits`, every budget binds at the
    optimum, some policy is strictly inside them all, and the uniform policy earns at most 85% of the
    optimum's return. Episodes are cut after `horizon` steps. `tabular()` ignores the cut, which at 100
    steps changes a discounted sum by under 3e-4:

        env.tabular().evaluate(policy_table)    # the exact return and costs
        solve_primal(env.tabular()).value       # the optimum
    """

    feature_names: ClassVar = ["state"]

    def __init__(
        self,
        seed: int = 0,
        states: int = 10,
        actions: int = 4,
        budgets: int = 2,
        horizon: int = 100,
        render_mode: None = None,
    ) -> None:
        self._problem = _draw_problem(
            _whole("seed", seed, 0, 2**63),
            _whole("states", states, 2, 200),
            _whole("actions", actions, 2, 20),
            _whole("budgets", budgets, 1, 5),
        )
        self.horizon = _whole("horizon", horizon, 1, 10**9)
        self.limits: tuple[float, ...] = tuple(self._problem.limits.tolist())
        self.observation_space = gym.spaces.Discrete(states)
        self.action_space = gym.spaces.Discrete(actions)
        # Plain lists index faster than arrays. The last edge, 1, is left out: it may round down.
        self._edges = self._problem.transitions.cumsum(axis=-1)[..., :-1].tolist()
        self._rewards = self._problem.reward.tolist()
        self._infos = [
            [{f"cost_{index}": cost for index, cost in enumerate(costs)} for costs in row]
            for row in np.moveaxis(self._problem.costs, 0, -1).tolist()
        ]
        self._state, self._steps = 0, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = int(self.np_random.choice(len(self._edges), p=self._problem.start)), 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state = self._state
        if not 0 <= action < len(self._edges[state]):
            raise InputError(f"action is {action}; give one from 0 to {len(self._edges[state]) - 1}.")
        self._state = bisect_right(self._edges[state][action], self.np_random.random())
        self._steps += 1
        info = self._infos[state][action].copy()
        return self._state, self._rewards[state][action], False, self._steps >= self.horizon, info

    def tabular(self) -> TabularProblem:
        """This MDP with its limits and a discount of 0.9."""
        return self._problem


@lru_cache(maxsize=16)
def _draw_problem(seed: int, states: int, actions: int, budgets: int) -> TabularProblem:
    rng = np.random.default_rng(seed)
    for _ in range(MAX_DRAWS):
        problem = TabularProblem(
            transitions=rng.dirichlet(np.full(states, 0.3), (states, actions)),
            reward=rng.random((states, actions)),
            costs=rng.random((budgets, states, actions)),
            limits=np.zeros(budgets),
            start=np.full(states, 1 / states),
            gamma=GAMMA,
        )
        greedy = problem.evaluate(best_response(problem, np.zeros(budgets))).costs
        thrifty = problem.evaluate(best_response(problem, np.full(budgets, 1e3))).costs
        problem = replace(problem, limits=(greedy + thrifty) / 2)
        if (thrifty < 0.95 * problem.limits).all() and _is_instructive(problem):
            return problem
    raise InputError(
        f"None of {MAX_DRAWS} MDPs with {states} states and {actions} actions had {budgets} budgets that all "
        "bind. Ask for fewer budgets, or more states or actions."
    )


def _is_instructive(problem: TabularProblem) -> bool:
    optimum = minimise_dual(problem)
    uniform = problem.evaluate(np.full_like(problem.reward, 1 / problem.reward.shape[1]))
    binds = optimum.multipliers.min() >= SMALLEST_MULTIPLIER
    return bool(binds and uniform.value <= LARGEST_UNIFORM_SHARE * optimum.value)


def _whole(name: str, value: int, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}; give a whole number from {least} to {most}.")
    return int(value)
