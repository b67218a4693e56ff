"""The obstacle course of "Constrained Reinforcement Learning Has Zero Duality Gap".

The geometry is the poster's. It gives no dynamics or reward, so those are this project's.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np

from rllib_ntk.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.patches import Patch

SIZE = 10.0
GOAL = (8.5, 1.5)
GOAL_RADIUS = 0.5
HORIZON = 100
STRIDE = 0.3  # per axis; even a diagonal step (0.42) is under half the thinnest obstacle's width
START_CLEARANCE = 0.2
POSTER_STARTS = ((1.0, 9.0), (8.0, 9.5), (0.5, 2.5), (5.0, 6.0))


class Ellipse:
    """An ellipse whose first semi-axis is turned anticlockwise from the x axis by `degrees`."""

    def __init__(self, centre: tuple[float, float], semi_axes: tuple[float, float], degrees: float) -> None:
        self.centre, self.semi_axes, self.degrees = centre, semi_axes, degrees
        self._cos, self._sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def contains(self, x: float, y: float, margin: float = 0.0) -> bool:
        dx, dy = x - self.centre[0], y - self.centre[1]
        along = (dx * self._cos + dy * self._sin) / (self.semi_axes[0] + margin)
        across = (dy * self._cos - dx * self._sin) / (self.semi_axes[1] + margin)
        return along * along + across * across <= 1

    def patches(self) -> list[Patch]:
        from matplotlib import patches

        return [
            patches.Ellipse(self.centre, 2 * self.semi_axes[0], 2 * self.semi_axes[1], angle=self.degrees)
        ]


@dataclass(frozen=True)
class Rectangles:
    """A union of rectangles, each (left, right, bottom, top)."""

    parts: tuple[tuple[float, float, float, float], ...]

    def contains(self, x: float, y: float, margin: float = 0.0) -> bool:
        for left, right, bottom, top in self.parts:
            if left - margin <= x <= right + margin and bottom - margin <= y <= top + margin:
                return True
        return False

    def patches(self) -> list[Patch]:
        from matplotlib.patches import Rectangle

        return [Rectangle((left, low), right - left, high - low) for left, right, low, high in self.parts]


OBSTACLES: dict[str, Ellipse | Rectangles] = {
    "circle": Ellipse((4.5, 4.5), (1, 1), 0),
    "lower_ellipse": Ellipse((2.5, 2.5), (2, 1), -45),
    "rectangle": Rectangles(((7.5, 8.5, 5, 9),)),
    "upper_ellipse": Ellipse((4, 7.5), (2.25, 0.75), 45),
    "l_shape": Rectangles(((6, 7, 1, 4), (6, 9, 3, 4))),
}


def draw_map(ax: Axes) -> None:
    """Draw the square and the goal, and the obstacles in colours C0 to C4, in the order of `OBSTACLES`."""
    from matplotlib.patches import Circle

    for index, obstacle in enumerate(OBSTACLES.values()):
        for patch in obstacle.patches():
            patch.set(facecolor=f"C{index}", edgecolor="none")
            ax.add_patch(patch)
    ax.add_patch(Circle(GOAL, GOAL_RADIUS, fill=False, linestyle="--"))
    ax.plot(*GOAL, "k*")
    ax.set(xlim=(0, SIZE), ylim=(0, SIZE), aspect="equal")


class Navigation(gym.Env):
    """Move a point to the goal and stay there, past five obstacles that cost but do not block.

    The observation is (x, y) in [0, 10]². The action is a velocity, clipped to [−1, 1]², and a step moves
    by 0.3 times it. The reward is minus a tenth of the distance from the point reached to the goal.
    `info[name]` is 1 while inside the obstacle of that name. Every episode lasts 100 steps, and its last
    `info["outcome"]` is `success` within 0.5 of the goal, or else `missed`.

    Episodes start anywhere clear of the obstacles, or at `reset(options={"start": (x, y)})`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012 (Gymnasium's declaration)
    feature_names: ClassVar = ["x", "y"]
    draw_map = staticmethod(draw_map)

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0.0, SIZE, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
        self._path = [POSTER_STARTS[0]]

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start = _checked_start(options["start"]) if options and "start" in options else self._random_start()
        self._path = [start]
        return np.array(start, dtype=np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        x_speed, y_speed = np.asarray(action).tolist()
        x, y = self._path[-1]
        x, y = _advance(x, x_speed), _advance(y, y_speed)
        self._path.append((x, y))
        distance = math.hypot(x - GOAL[0], y - GOAL[1])
        info: dict[str, Any] = {name: float(shape.contains(x, y)) for name, shape in OBSTACLES.items()}
        finished = len(self._path) > HORIZON
        if finished:
            info["outcome"] = "success" if distance <= GOAL_RADIUS else "missed"
        return np.array((x, y), dtype=np.float32), -distance / SIZE, False, finished, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        canvas = FigureCanvasAgg(Figure(figsize=(4, 4), dpi=100))
        ax = canvas.figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
        draw_map(ax)
        ax.plot(*np.transpose(self._path), "k-o", markevery=[-1])
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3]

    def _random_start(self) -> tuple[float, float]:
        while True:
            x, y = self.np_random.uniform(0, SIZE, 2).tolist()
            if not any(shape.contains(x, y, START_CLEARANCE) for shape in OBSTACLES.values()):
                return x, y


def _advance(position: float, speed: float) -> float:
    # Comparisons, as min and max would double the time of a step.
    position += STRIDE * (-1.0 if speed < -1.0 else 1.0 if speed > 1.0 else speed)
    return 0.0 if position < 0.0 else SIZE if position > SIZE else position


def _checked_start(start: Any) -> tuple[float, float]:
    refusal = InputError(f"start is {start!r}; give (x, y), both from 0 to {SIZE:g}.")
    try:
        x, y = np.asarray(start, dtype=np.float64).reshape(2).tolist()
    except TypeError, ValueError:
        raise refusal from None
    if not (0 <= x <= SIZE and 0 <= y <= SIZE):
        raise refusal
    return x, y
