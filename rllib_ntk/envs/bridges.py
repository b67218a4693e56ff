"""The two-bridges gridworld of "Constrained Reinforcement Learning Has Zero Duality Gap"."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.tabular.problem import TabularProblem

# S start, G goal, R the unsafe bridge, B the safe one, # wall.
MAP = (
    "###############",
    "#.....###.....#",
    "#.S...###...G.#",
    "#.....RRR.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....###.....#",
    "#.....BBB.....#",
    "#.....###.....#",
    "#.....###.....#",
    "###############",
)
WIDTH = len(MAP[0])
CELLS = "".join(MAP)
START, GOAL = CELLS.index("S"), CELLS.index("G")
MOVES = {"up": -WIDTH, "right": 1, "down": WIDTH, "left": -1}
HORIZON = 200
STEP_REWARD, GOAL_REWARD = -1.0, 10.0

_COLOURS = {
    "#": (60, 64, 72),
    ".": (245, 245, 240),
    "S": (200, 200, 195),
    "G": (60, 170, 90),
    "R": (215, 70, 60),
    "B": (70, 120, 215),
}
_AGENT_COLOUR = (250, 180, 20)
_CELL_PIXELS = 24


def _move(cell: int, offset: int) -> tuple[int, float, float]:
    """The cell reached, the reward and the cost. The goal, and walls, which are never entered, absorb."""
    if CELLS[cell] in "#G":
        return cell, 0.0, 0.0
    reached = cell if CELLS[cell + offset] == "#" else cell + offset
    reward = GOAL_REWARD if reached == GOAL else STEP_REWARD
    return reached, reward, float(CELLS[reached] == "R" and CELLS[cell] != "R")


_OUTCOMES = [[_move(cell, offset) for offset in MOVES.values()] for cell in range(len(CELLS))]


class Bridges(gym.Env):
    """Cross to the goal: 12 steps over the unsafe bridge, or 28 over the safe one.

    The observation is the cell, 15 · row + column. Walls block. A step pays −1, or +10 if it reaches the
    goal. `info["cost"]` is 1 on stepping onto the unsafe bridge from outside it. The last step's
    `info["outcome"]` is `success` at the goal, or `timeout` after 200 steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012 (Gymnasium's declaration)
    feature_names: ClassVar = ["cell"]
    action_names: ClassVar = {name: index for index, name in enumerate(MOVES)}
    derived_features: ClassVar = {"row": f"floor(cell / {WIDTH})", "column": f"cell % {WIDTH}"}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(len(CELLS))
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._cell, self._steps = START, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._steps = START, 0
        return START, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise InputError(f"action is {action}; give one of {self.action_names}.")
        self._cell, reward, cost = _OUTCOMES[self._cell][action]
        self._steps += 1
        arrived = self._cell == GOAL
        timed_out = not arrived and self._steps >= HORIZON
        info: dict[str, Any] = {"cost": cost}
        if arrived or timed_out:
            info["outcome"] = "success" if arrived else "timeout"
        return self._cell, reward, arrived, timed_out, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        colours = np.array([_COLOURS[kind] for kind in CELLS], dtype=np.uint8)
        colours[self._cell] = _AGENT_COLOUR
        return colours.reshape(-1, WIDTH, 3).repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)

    def tabular(self, limit: float = 0.01, gamma: float = 0.99) -> TabularProblem:
        """This task without its time limit, with a budget of `limit` on the discounted cost."""
        reached, reward, cost = np.moveaxis(np.array(_OUTCOMES), -1, 0)
        one_hot = np.eye(len(CELLS))
        return TabularProblem(
            one_hot[reached.astype(int)], reward, cost[None], np.array([limit]), one_hot[START], gamma
        )
