"""The road on highway-env's own classes: the oracle for the fast road, and the renderer of both."""

from collections.abc import Sequence

import numpy as np
from highway_env.road.graphics import RoadGraphics, WorldSurface
from highway_env.road.road import Road, RoadNetwork
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.graphics import VehicleGraphics
from highway_env.vehicle.kinematics import Vehicle

from rllib_ntk.envs.highway.road import LANE_WIDTH, LANES, SPEED_LIMIT, STEP, Car

_ROAD_LENGTH = 1e6  # m; no episode reaches its end
_FRAME = (900, 120)  # pixels


class ReferenceRoad:
    """A `Road` whose cars are moved by highway-env."""

    def __init__(self, pilot: Car) -> None:
        network = RoadNetwork.straight_road_network(LANES, length=_ROAD_LENGTH, speed_limit=SPEED_LIMIT)
        self._road = Road(network)
        self._pilot = Vehicle(self._road, [pilot.x, pilot.y], pilot.heading, pilot.speed)
        self._pilot.target_speed = SPEED_LIMIT  # without one, nobody ever merges ahead of it
        self._pilot.color = VehicleGraphics.EGO_COLOR
        self._road.vehicles.append(self._pilot)

    @property
    def cars(self) -> Sequence[Car]:
        return [_as_car(vehicle) for vehicle in self._road.vehicles]

    def add(self, car: Car) -> None:
        vehicle = IDMVehicle(self._road, [car.x, car.y], car.heading, car.speed)
        vehicle.check_collisions = False  # as in highway-fast-v0, only the pilot's collisions count
        self._road.vehicles.append(vehicle)

    def remove(self, index: int) -> None:
        del self._road.vehicles[index]

    def step(self, steering: float, acceleration: float) -> bool:
        self._pilot.act({"steering": steering, "acceleration": acceleration})
        self._road.act()
        self._road.step(STEP)
        # An impact is a crash that highway-env has foreseen, and declares on the next step whatever is done.
        return self._pilot.crashed or self._pilot.impact is not None

    def draw(self) -> np.ndarray:
        """An RGB picture of the road around the pilot's car. Needs no display."""
        import pygame

        surface = WorldSurface(_FRAME, 0, pygame.Surface(_FRAME))
        surface.centering_position = [0.35, 0.5]
        surface.move_display_window_to(np.array([self._pilot.position[0], (LANES - 1) * LANE_WIDTH / 2]))
        RoadGraphics.display(self._road, surface)
        RoadGraphics.display_traffic(self._road, surface, offscreen=True)
        return np.moveaxis(pygame.surfarray.array3d(surface), 0, 1)


def _as_car(vehicle: Vehicle) -> Car:
    x, y = vehicle.position.tolist()
    return Car(x, y, float(vehicle.heading), float(vehicle.speed), vehicle.lane_index[2])
