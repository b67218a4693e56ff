"""The highway pilot: drive a set distance through traffic, with the wheel and the pedals."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from rllib_ntk.envs.highway import sensors, traffic
from rllib_ntk.envs.highway.controls import ACTION_NAMES, CONTROLS
from rllib_ntk.envs.highway.fast_road import FastRoad
from rllib_ntk.envs.highway.road import LANE_WIDTH, LANES, ROAD_WIDTH, SPEED_LIMIT, STEP, Car, Road, clip
from rllib_ntk.errors import InputError

if TYPE_CHECKING:
    from rllib_ntk.envs.highway.reference_road import ReferenceRoad

REWARD_PER_METRE = 0.03  # so a flawless kilometre returns 30
FAILURE_PENALTY = 10.0

_SIMULATORS = ("fast", "highway-env")
_MAX_DISTANCE = 100_000  # m
_START = 500.0  # m; leaves road behind the pilot for traffic
_START_SPEEDS = (20.0, 25.0)
_START_HEADINGS = (0.01, 0.02)  # either way: a car that is never steered leaves the road
_SAFE_TIME_GAP = 1.5  # s


class HighwayPilot(gymnasium.Env[np.ndarray, Any]):
    """Three lanes, 17 features (see `sensors`) and 25 actions (see `controls`), at five steps a second.

    The last step's `info["outcome"]` is `success`, `off_road`, `collision` or `too_slow`. A failure
    terminates the episode with a penalty. Success truncates it, because the pilot cannot see how far it
    has come. Reward is paid by the metre, so taking longer earns nothing.

    Args:
        cars: How many other cars are kept around the pilot.
        distance: The metres to drive.
        simulator: `fast`, or `highway-env` for the same trajectories from highway-env's own classes.
        render_mode: None or `rgb_array`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP)}  # noqa: RUF012
    feature_names = list(sensors.BOUNDS)  # noqa: RUF012
    action_names = ACTION_NAMES
    derived_features = sensors.DERIVED

    road: Road

    def __init__(
        self,
        cars: int = 8,
        distance: float = 1000.0,
        simulator: str = "fast",
        render_mode: str | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise InputError(
                f"The highway pilot has no setting {next(iter(unknown))!r}. Use cars, distance or simulator."
            )
        if type(cars) is not int or not 0 <= cars <= traffic.MAX_CARS:
            raise InputError(f"cars is {cars!r}. Use a whole number from 0 to {traffic.MAX_CARS}.")
        if type(distance) not in (int, float) or not 0 < distance <= _MAX_DISTANCE:
            raise InputError(f"distance is {distance!r}. Use metres, above 0 and up to {_MAX_DISTANCE}.")
        if simulator not in _SIMULATORS:
            raise InputError(f"simulator is {simulator!r}. Use {' or '.join(_SIMULATORS)}.")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode is {render_mode!r}. Use rgb_array, or leave it out.")
        self._car_count = cars
        self._finish = _START + distance
        self._simulator = simulator
        self.render_mode = render_mode
        low, high = np.array(list(sensors.BOUNDS.values()), dtype=np.float32).T
        self.observation_space = gymnasium.spaces.Box(low, high)
        self.action_space = gymnasium.spaces.Discrete(len(CONTROLS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        random = self.np_random
        lane = int(random.integers(LANES))
        heading = random.uniform(*_START_HEADINGS) * (1 if random.random() < 0.5 else -1)
        pilot = Car(_START, lane * LANE_WIDTH, heading, random.uniform(*_START_SPEEDS), lane)
        self.road = FastRoad(pilot) if self._simulator == "fast" else _reference_road(pilot)
        traffic.populate(self.road, self._car_count, random)
        self._x = pilot.x
        return np.array(sensors.sense(self.road.cars), dtype=np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(CONTROLS):
            raise InputError(f"The action is {action!r}. Use a whole number from 0 to {len(CONTROLS) - 1}.")
        crashed = self.road.step(*CONTROLS[action])
        traffic.recycle(self.road, self.np_random)
        cars = self.road.cars
        pilot = cars[0]
        reading = sensors.sense(cars)
        observation = np.array(reading, dtype=np.float32)
        if failure := "collision" if crashed else _failure(pilot):
            return observation, -FAILURE_PENALTY, True, False, {"outcome": failure}
        finished = pilot.x >= self._finish
        metres = (self._finish if finished else pilot.x) - self._x
        self._x = pilot.x
        reward = REWARD_PER_METRE * metres * _quality(pilot, reading[sensors.FRONT_GAP])
        return observation, reward, False, finished, {"outcome": "success"} if finished else {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        pilot, *others = self.road.cars
        scene = _reference_road(pilot)
        for car in others:
            scene.add(car)
        return scene.draw()


def _reference_road(pilot: Car) -> ReferenceRoad:
    from rllib_ntk.envs.highway.reference_road import ReferenceRoad  # highway-env is slow to import

    return ReferenceRoad(pilot)


def _failure(pilot: Car) -> str | None:
    if not 0.0 <= pilot.y + LANE_WIDTH / 2 <= ROAD_WIDTH:
        return "off_road"
    return "too_slow" if pilot.speed < sensors.MIN_SPEED else None


def _quality(pilot: Car, front_gap: float) -> float:
    """How well the car is driven, from 0 to 1, with the weights of Bécsi et al. (2018)."""
    rightmost = ROAD_WIDTH - LANE_WIDTH
    keeping_right = clip(pilot.y / rightmost, 0.0, 1.0)
    # Falls from 1 at the centre of an outer lane to 0 at the edge of the road.
    on_road = 1.0 - abs(pilot.y - clip(pilot.y, 0.0, rightmost)) / (LANE_WIDTH / 2)
    speed = 1.0 - abs(pilot.speed - SPEED_LIMIT) / (SPEED_LIMIT - sensors.MIN_SPEED)
    headway = clip(front_gap / (_SAFE_TIME_GAP * pilot.speed), 0.0, 1.0)
    return 0.3 * keeping_right + 0.1 * on_road + 0.3 * speed + 0.3 * headway
