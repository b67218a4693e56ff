"""Keeps a fixed number of cars around the pilot: one that falls out of range returns at the other end."""

from collections.abc import Sequence

import numpy as np

from rllib_ntk.envs.highway.road import LANE_REACH, LANE_WIDTH, LANES, Car, Road

MAX_CARS = 12  # more would not always find room

_SPEEDS = (17.0, 26.0)  # m/s
_SPACING = 25.0  # m between the centres of a new car and any other in its lane
# Distances from the pilot. Cars come and go beyond the range of its sensors.
_AHEAD = (110.0, 200.0)
_BEHIND = (-120.0, -110.0)
_AT_START = (-80.0, 200.0)
_CLEAR_AT_START = 50.0


def populate(road: Road, count: int, random: np.random.Generator) -> None:
    """Put `count` cars on the road, none of them close to the pilot in its lane."""
    pilot = road.cars[0]
    while len(road.cars) <= count:
        car = _draw(road.cars, _AT_START, random)
        if car and (car.lane != pilot.lane or abs(car.x - pilot.x) > _CLEAR_AT_START):
            road.add(car)


def recycle(road: Road, random: np.random.Generator) -> None:
    """Replace the first car that is out of range. If its new place is taken, the next step retries."""
    cars = road.cars
    first, last = cars[0].x + _BEHIND[0], cars[0].x + _AHEAD[1]
    for index, old in enumerate(cars):
        if not first <= old.x <= last:
            if new := _draw(cars, _AHEAD if old.x < first else _BEHIND, random):
                road.remove(index)
                road.add(new)
            return


def _draw(cars: Sequence[Car], stretch: tuple[float, float], random: np.random.Generator) -> Car | None:
    """A random car on a stretch of road measured from the pilot, or None if its place is taken."""
    x = cars[0].x + random.uniform(*stretch)
    lane = int(random.integers(LANES))
    y = lane * LANE_WIDTH
    if any(abs(car.x - x) < _SPACING and abs(car.y - y) <= LANE_REACH for car in cars):
        return None
    return Car(x, y, 0.0, random.uniform(*_SPEEDS), lane)
