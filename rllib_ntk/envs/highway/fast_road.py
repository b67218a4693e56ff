"""highway-env's traffic model for a straight road, in scalar arithmetic.

highway-env handles any road network, and pays for it with small NumPy arrays in every neighbour
search. On a straight road the same equations need only floats. The tests hold this road to the
trajectories of `reference_road.ReferenceRoad`; the constants are those of highway-env's IDMVehicle.
"""

from collections.abc import Sequence
from math import asin, atan, copysign, cos, hypot, pi, sin, sqrt, tan

from rllib_ntk.envs.highway.road import (
    CAR_LENGTH,
    CAR_WIDTH,
    LANE_REACH,
    LANE_WIDTH,
    LANES,
    SPEED_LIMIT,
    STEP,
    Car,
    clip,
)

_MAX_SPEED = 40.0
_MAX_ACCELERATION = 6.0
_COMFORT_ACCELERATION = 3.0
_COMFORT_BRAKING = 5.0
_JAM_DISTANCE = 10.0  # between centres
_TIME_GAP = 1.5
_APPROACH = 2 * sqrt(_COMFORT_ACCELERATION * _COMFORT_BRAKING)

_LANE_CHANGE_DELAY = 1.0
_LANE_CHANGE_GAIN = 0.2
_BRAKING_IMPOSED = 2.0

_LATERAL_GAIN = 1 / 0.6
_HEADING_GAIN = 1 / 0.2
_MAX_HEADING = pi / 4
_MAX_SLIP = atan(tan(pi / 3) / 2)

_HALF_LENGTH = CAR_LENGTH / 2
_HALF_WIDTH = CAR_WIDTH / 2
_DIAGONAL = hypot(CAR_LENGTH, CAR_WIDTH)


class _Driver(Car):
    """A car, what its driver wants, and the controls held during the next step."""

    __slots__ = ("acceleration", "slip", "target_lane", "target_speed", "timer")

    def __init__(self, car: Car, target_speed: float, target_lane: int) -> None:
        super().__init__(car.x, car.y, car.heading, car.speed, car.lane)
        self.target_speed = target_speed
        self.target_lane = target_lane
        self.timer = (car.x + car.y) * pi % _LANE_CHANGE_DELAY  # staggers the drivers' decisions
        self.slip = 0.0
        self.acceleration = 0.0


class FastRoad:
    """A `Road` that needs neither highway-env nor NumPy."""

    def __init__(self, pilot: Car) -> None:
        # Nobody knows which lane the pilot wants, and it is taken to want the speed limit.
        self._drivers = [_Driver(pilot, SPEED_LIMIT, target_lane=-1)]

    @property
    def cars(self) -> Sequence[Car]:
        return self._drivers

    def add(self, car: Car) -> None:
        self._drivers.append(_Driver(car, min(car.speed, SPEED_LIMIT), car.lane))

    def remove(self, index: int) -> None:
        del self._drivers[index]

    def step(self, steering: float, acceleration: float) -> bool:
        pilot, *traffic = drivers = self._drivers
        pilot.slip = atan(tan(steering) / 2)
        pilot.acceleration = acceleration
        if pilot.speed > _MAX_SPEED:
            pilot.acceleration = min(acceleration, _MAX_SPEED - pilot.speed)
        lanes = _by_lane(drivers)
        for car in traffic:
            _drive(car, lanes, traffic)
        _move(drivers)
        reach = _DIAGONAL + pilot.speed * STEP
        for car in traffic:  # noqa: SIM110 (this runs on every step, and a generator is slower)
            if hypot(car.x - pilot.x, car.y - pilot.y) <= reach and _collides(pilot, car):
                return True
        return False


def _by_lane(drivers: list[_Driver]) -> list[list[_Driver]]:
    lanes: list[list[_Driver]] = [[] for _ in range(LANES)]
    for car in drivers:
        lane = car.lane
        lanes[lane].append(car)
        offset = car.y - lane * LANE_WIDTH
        if offset >= LANE_WIDTH - LANE_REACH and lane + 1 < LANES:
            lanes[lane + 1].append(car)
        elif offset <= LANE_REACH - LANE_WIDTH and lane > 0:
            lanes[lane - 1].append(car)
    return lanes


def _leader(car: _Driver, lane: list[_Driver]) -> _Driver | None:
    x, nearest = car.x, None
    for other in lane:
        if other.x >= x and other is not car and (nearest is None or other.x <= nearest.x):
            nearest = other
    return nearest


def _follower(car: _Driver, lane: list[_Driver]) -> _Driver | None:
    x, nearest = car.x, None
    for other in lane:
        if other.x < x and (nearest is None or other.x > nearest.x):
            nearest = other
    return nearest


def _wanted_distance(car: _Driver, leader: _Driver) -> float:
    speed = car.speed
    closing = speed - leader.speed * cos(leader.heading - car.heading)
    return _JAM_DISTANCE + speed * (_TIME_GAP + closing / _APPROACH)


def _idm(car: _Driver, leader: _Driver | None) -> float:
    """The Intelligent Driver Model: a (1 - (v / v0)^4 - (wanted distance / distance)^2)."""
    free = 1.0 - (car.speed / car.target_speed) ** 4 if car.speed > 0.0 else 1.0
    if leader is None:
        return _COMFORT_ACCELERATION * free
    distance = leader.x - car.x
    crowding = _wanted_distance(car, leader) / (distance if distance > 0.01 else 0.01)
    return _COMFORT_ACCELERATION * (free - crowding * crowding)


def _drive(car: _Driver, lanes: list[list[_Driver]], traffic: list[_Driver]) -> None:
    """Choose a traffic car's lane and controls."""
    acceleration = _idm(car, _leader(car, lanes[car.lane]))
    if car.target_lane != car.lane:
        _give_way(car, traffic)
    elif car.timer > _LANE_CHANGE_DELAY:
        car.timer = 0.0
        _choose_lane(car, lanes, acceleration)
    if car.target_lane != car.lane:
        acceleration = min(acceleration, _idm(car, _leader(car, lanes[car.target_lane])))
    car.acceleration = acceleration if acceleration > -_MAX_ACCELERATION else -_MAX_ACCELERATION
    car.timer += STEP
    offset = car.target_lane * LANE_WIDTH - car.y
    car.slip = _slip_towards(car, offset) if offset or car.heading else 0.0


def _give_way(car: _Driver, traffic: list[_Driver]) -> None:
    """Abandon a lane change if a car just ahead is moving into the same lane."""
    for other in traffic:
        merging = other.target_lane == car.target_lane != other.lane
        if merging and 0.0 < other.x - car.x < _wanted_distance(car, other):
            car.target_lane = car.lane
            return


def _choose_lane(car: _Driver, lanes: list[list[_Driver]], acceleration: float) -> None:
    """MOBIL without politeness: change lanes if it pays, and the new follower need not brake hard."""
    if abs(car.speed) < 1.0:
        return
    for lane in (car.lane - 1, car.lane + 1):
        if 0 <= lane < LANES and _idm(car, _leader(car, lanes[lane])) - acceleration >= _LANE_CHANGE_GAIN:
            follower = _follower(car, lanes[lane])
            if follower is None or _idm(follower, car) >= -_BRAKING_IMPOSED:
                car.target_lane = lane


def _slip_towards(car: _Driver, offset: float) -> float:
    """The slip angle that closes a lateral offset: a position loop around a heading loop."""
    speed = car.speed if abs(car.speed) > 0.01 else copysign(0.01, car.speed)
    heading = clip(asin(clip(_LATERAL_GAIN * offset / speed, -1.0, 1.0)), -_MAX_HEADING, _MAX_HEADING)
    turn_rate = _HEADING_GAIN * (heading - car.heading)
    return clip(asin(clip(_HALF_LENGTH / speed * turn_rate, -1.0, 1.0)), -_MAX_SLIP, _MAX_SLIP)


def _move(drivers: list[_Driver]) -> None:
    """One Euler step of the kinematic bicycle model."""
    for car in drivers:
        travelled = car.speed * STEP
        car.speed += car.acceleration * STEP
        if not (car.slip or car.heading):
            car.x += travelled
            continue
        course = car.heading + car.slip
        car.x += travelled * cos(course)
        car.y += travelled * sin(course)
        car.heading += travelled * sin(car.slip) / _HALF_LENGTH
        lane = round(car.y / LANE_WIDTH)
        car.lane = 0 if lane < 0 else lane if lane < LANES else LANES - 1


def _collides(a: Car, b: Car) -> bool:
    """The separating-axis test for two rectangles, with `a` swept by one step of their relative motion."""
    sweep_x = (a.speed * cos(a.heading) - b.speed * cos(b.heading)) * STEP
    sweep_y = (a.speed * sin(a.heading) - b.speed * sin(b.heading)) * STEP
    aligned, crossed = abs(cos(a.heading - b.heading)), abs(sin(a.heading - b.heading))
    along = _HALF_LENGTH * (1.0 + aligned) + _HALF_WIDTH * crossed
    across = _HALF_WIDTH * (1.0 + aligned) + _HALF_LENGTH * crossed
    for heading in (a.heading, b.heading):
        c, s = cos(heading), sin(heading)
        for axis_x, axis_y, extent in ((-s, c, across), (c, s, along)):
            now = (a.x - b.x) * axis_x + (a.y - b.y) * axis_y
            later = now + sweep_x * axis_x + sweep_y * axis_y
            if min(now, later) > extent or max(now, later) < -extent:
                return False
    return True
