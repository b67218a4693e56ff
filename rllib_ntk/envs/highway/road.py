"""A straight road: what the pilot task needs of a simulator, whichever one moves the cars.

Coordinates are highway-env's. x runs along the road and y grows to the right, with the centre of
lane i at y = 4 i. A positive heading or steering angle turns right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

LANES = 3
LANE_WIDTH = 4.0  # m
ROAD_WIDTH = LANES * LANE_WIDTH
CAR_LENGTH = 5.0
CAR_WIDTH = 2.0
SPEED_LIMIT = 30.0  # m/s
STEP = 0.2  # s

# A car counts in every lane that its body reaches into, so one that changes lanes is in two.
LANE_REACH = (LANE_WIDTH + CAR_WIDTH) / 2


def clip(value: float, low: float, high: float) -> float:
    """`numpy.clip` for one float, without its overhead."""
    return low if value < low else high if value > high else value


@dataclass(slots=True)
class Car:
    """A car's centre, heading and speed, and the lane whose centre is nearest."""

    x: float
    y: float
    heading: float
    speed: float
    lane: int


class Road(Protocol):
    """Moves the pilot's car as told, and the traffic by IDM (speed) and MOBIL (lane changes)."""

    @property
    def cars(self) -> Sequence[Car]:
        """The pilot's car, then the traffic. To be read, not changed."""

    def add(self, car: Car) -> None:
        """Add a car of the traffic, which wants to keep the speed it starts with."""

    def remove(self, index: int) -> None:
        """Remove `cars[index]`."""

    def step(self, steering: float, acceleration: float) -> bool:
        """Advance one step. True if the pilot's car touches another, or will within the next step."""
